"""A fleet's messages and its schedulers have a step each, so that neither waits for the other."""

import pytest

from scaling.workloads.source import SourceError
from tests.fleet.clusters import held
from tests.fleet.parties import DictInbox
from tests.fleet_rig import FLEET
from tests.runtime.test_fleet import new_rig


def submit(rig, job_id, **fields):
    rig.submit(job_id, gpus=1, fleet=FLEET, reply_key=job_id[0] * 32, **fields)


def with_a_scheduler():
    rig, inbox = new_rig(), DictInbox()
    rig.use_inboxes(inbox)
    return rig, inbox


def test_message_jobs_get_their_clusters_while_a_scheduler_hangs():
    rig, inbox = with_a_scheduler()
    given_meanwhile = []

    def hang(now):
        submit(rig, "during")
        rig.step()  # as another invocation does
        given_meanwhile.extend(each.job for each in rig.board.assignments().values())
        raise SourceError("timed out")

    inbox.read = hang
    submit(rig, "before")
    rig.step()
    assert sorted(given_meanwhile) == ["before", "during"]
    assert ([note.subject for note in rig.last_step.notes], rig.last_step.live_jobs) == ([inbox.name], 2)


def test_a_schedulers_jobs_get_their_clusters_although_the_step_of_the_messages_fails(monkeypatch):
    rig, inbox = with_a_scheduler()
    job = inbox.add(held())
    monkeypatch.setattr("scaling.workloads.queue.inbox.QueueInbox.read", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rig.step()
    assert (inbox.jobs[job.fleet_key].sent_to, "ZeroDivisionError" in rig.last_step.error) == ("east", True)


def test_the_record_has_the_jobs_of_both_until_the_scheduler_is_no_longer_configured():
    rig, inbox = with_a_scheduler()
    rig.skip(minutes=4)  # every cluster is silent
    job = inbox.add(held())
    submit(rig, "message")
    rig.step()
    assert (rig.last_step.unplaced.keys(), rig.last_step.unplaced_count) == ({job.id, "message"}, 2)
    rig.use_inboxes()
    rig.step()
    assert (rig.last_step.unplaced.keys(), rig.last_step.live_jobs) == ({"message"}, 1)
