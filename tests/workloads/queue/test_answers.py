"""Holds and admissions, the ends of waits, and answers that cannot be stored."""

import traceback
from datetime import timedelta

import pytest
from azure.core.exceptions import ServiceRequestError

from scaling.client import InputError
from scaling.model.decision import ActionKind
from scaling.model.jobs import JobLocation
from scaling.model.nodes import CordonState
from scaling.model.placement import HELD, INFLEXIBLE, Flexibility, Steering
from scaling.model.reasons import ReasonCode
from scaling.runtime.answers import StoredAnswers, prune_answers, refuse, release_held_jobs
from scaling.store.names import ANSWERS_CONTAINER
from scaling.store.ports import LeaseLostError, StorageError
from scaling.workloads.merge import KUBERNETES, QUEUE, Workloads
from scaling.workloads.queue.messages import Message
from scaling.workloads.source import Report, SourceError
from tests.builders import NOW
from tests.rig import CLUSTER, Rig
from tests.workloads.queue.cycles import A100, HOUR_S, NODE, SPOT, Cycle
from tests.workloads.queue.submitters import request


@pytest.fixture
def rig():
    return Rig({"gpu": {"pools": ["gpu"]}})


def test_what_a_message_allows_reaches_its_job_waiting_and_running(rig):
    deadline = NOW + timedelta(days=3)
    rig.submit("a", max_wait_s=600, deadline=deadline.isoformat(), movable=True)
    rig.submit("plain")
    allowed = Flexibility(max_wait_s=600, deadline=deadline, movable=True)
    assert {name: job.flexibility for name, job in Cycle(rig).jobs.items()} == {"a": allowed, "plain": INFLEXIBLE}
    rig.start("a", NODE)
    running = Cycle(rig).running["a"]
    assert (running.flexibility, running.steering) == (allowed, None)
    assert "no `reply_key`" in running.immovable_because


def test_a_submitter_that_does_not_wait_is_not_steered_and_costs_no_call_to_blobs(rig):
    rig.submit("a", max_wait_s=HOUR_S)
    rig.app.cluster(CLUSTER)
    listings = rig.memory.calls["versions"]
    cycle = Cycle(rig).end()
    assert cycle.state_of() == (None, JobLocation.UNREPORTED)
    assert cycle.say(ActionKind.HOLD).keys() == {"a"}
    assert (rig.memory.calls["versions"], rig.memory.contents[ANSWERS_CONTAINER]) == (listings, {})


@pytest.mark.parametrize(
    ("fields", "group", "top"),
    [
        ({"max_wait_s": 60 * HOUR_S}, {}, {}),
        ({"deadline": (NOW + timedelta(hours=60)).isoformat()}, {}, {}),
        ({}, {"default_max_wait": "60h"}, {}),
        ({"team": "ml"}, {}, {"teams": {"ml": {"default_max_wait": "60h"}}}),
    ],
)
def test_a_job_expires_only_a_day_after_its_time_to_start(fields, group, top):
    rig = Rig({"gpu": {"pools": ["gpu"], **group}}, cluster=top)
    rig.submit("a", **fields)
    Cycle(rig)
    rig.skip(hours=83)
    assert Cycle(rig).state_of() == (None, JobLocation.UNREPORTED)
    rig.skip(hours=2)
    assert not Cycle(rig).jobs


def test_a_job_that_waited_for_days_is_not_overdue_once_it_starts(rig):
    rig.submit("a", max_wait_s=60 * HOUR_S, expected_runtime_s=1200)
    Cycle(rig)
    rig.skip(hours=59)
    rig.start("a", NODE)
    assert not Cycle(rig).report.notes


def test_a_held_job_keeps_no_node_and_an_admitted_one_does(rig):
    before = Cycle(rig)
    ticket = request(rig, "a", gpus=1, max_wait_s=60 * HOUR_S)
    cycle, until = Cycle(rig), NOW + timedelta(hours=59)
    assert cycle.state_of() == (HELD, JobLocation.WAITING)
    assert not before.source.in_use([NODE], rig.now)
    assert not cycle.say(ActionKind.HOLD, until=until)
    assert ticket.poll() is None
    assert (ticket.answer.verdict, ticket.answer.reason, ticket.answer.until) == ("hold", "why", until)

    rig.skip(hours=30)
    rig.restart()
    cycle = Cycle(rig)
    assert cycle.state_of() == (HELD, JobLocation.WAITING)
    assert not cycle.say(ActionKind.ADMIT, destination=SPOT)
    assert NODE in cycle.source.in_use([NODE], rig.now)
    start = ticket.poll()
    assert (start.cluster, start.destination) == (CLUSTER, SPOT)
    spot_label = "kubernetes.azure.com/scalesetpriority"
    assert start.node_selector == {spot_label: "spot", "node.kubernetes.io/instance-type": A100}
    assert [toleration["key"] for toleration in start.tolerations] == [spot_label]
    rig.restart()
    assert Cycle(rig).end().state_of() == (Steering(admitted_to=SPOT), JobLocation.UNREPORTED)


def test_beside_kubernetes_the_time_to_start_counts_from_the_admission(rig):
    class Scheduler:
        name = KUBERNETES

    rig.use_schedulers(Scheduler())
    request(rig, "a", max_wait_s=60 * HOUR_S)
    Cycle(rig).end()
    rig.skip(hours=30)
    Cycle(rig).say(ActionKind.ADMIT)
    rig.skip(minutes=14)
    assert Cycle(rig).state_of() == (None, JobLocation.UNREPORTED)
    rig.skip(minutes=2)
    assert Cycle(rig).state_of() == (None, JobLocation.WAITING)


def test_an_admission_names_the_nodes_that_are_being_deleted(rig):
    ticket = request(rig, "a")
    cycle = Cycle(rig)
    cycle.source._cordons = lambda: {NODE: CordonState.DELETING, "another": CordonState.OPEN}
    cycle.source.read({}, rig.now)
    cycle.say(ActionKind.ADMIT)
    assert ticket.poll().avoid_nodes == (NODE,)


def test_an_admission_that_is_taken_back_protects_nodes_until_its_submitter_says_that_it_waits(rig):
    ticket = request(rig, "a", max_wait_s=60 * HOUR_S)
    Cycle(rig).say(ActionKind.ADMIT, destination=SPOT)
    Cycle(rig).say(ActionKind.HOLD)
    rig.skip(hours=2)
    Cycle(rig).say(ActionKind.HOLD, until=rig.now + timedelta(hours=9))
    assert Cycle(rig).state_of() == (HELD, JobLocation.UNREPORTED)
    assert ticket.poll() is None
    assert Cycle(rig).state_of() == (HELD, JobLocation.WAITING)


def test_saying_it_again_writes_nothing_and_a_stale_cycle_overwrites_nothing(rig):
    ticket = request(rig, "a")
    stale = Cycle(rig)
    Cycle(rig).say(ActionKind.ADMIT, destination=SPOT)
    writes = rig.memory.calls["swap"]
    rig.skip(seconds=10)
    assert not Cycle(rig).say(ActionKind.ADMIT, destination=SPOT)
    assert rig.memory.calls["swap"] == writes
    assert stale.say(ActionKind.HOLD) == {"a": "its answer has changed since the plan"}
    assert ticket.poll().destination == SPOT


def test_a_cycle_that_has_lost_its_lease_answers_nothing(rig):
    def lost():
        raise LeaseLostError

    request(rig, "a")
    with pytest.raises(LeaseLostError):
        Cycle(rig).say(ActionKind.ADMIT, still_ours=lost)
    assert not rig.memory.contents[ANSWERS_CONTAINER]


def test_a_hold_with_no_end_lasts_while_the_app_renews_it(rig):
    ticket = request(rig, "a")
    for _ in range(26 * 15):
        assert Cycle(rig).end().state_of() == (HELD, JobLocation.WAITING)
        assert ticket.poll() is None
        rig.skip(minutes=4)


@pytest.mark.parametrize("is_answered", [False, True])
@pytest.mark.parametrize(("max_wait_s", "ends_after_s"), [(None, 900), (60 * HOUR_S, 60 * HOUR_S)])
def test_a_wait_ends_by_itself_and_the_app_knows_it_first(rig, is_answered, max_wait_s, ends_after_s):
    ticket = request(rig, "a", max_wait_s=max_wait_s)
    cycle = Cycle(rig)
    if is_answered:
        cycle.end()
    rig.skip(seconds=ends_after_s - 60)
    assert ticket.poll() is None
    assert Cycle(rig).state_of() == (None, JobLocation.UNREPORTED)
    rig.skip(seconds=60)
    assert (ticket.poll().verdict, ticket.answer.destination) == ("start", None)


def test_a_submitter_that_cannot_read_its_renewed_hold_says_that_it_goes_on(rig):
    ticket = request(rig, "a")
    Cycle(rig).say(ActionKind.HOLD, until=NOW + timedelta(hours=9))
    ticket._read = lambda name: None
    rig.skip(minutes=15)
    assert ticket.poll().verdict == "start"
    assert Cycle(rig).state_of() == (None, JobLocation.UNREPORTED)


def test_pods_of_an_earlier_attempt_do_not_speak_for_a_held_job_but_those_of_an_admitted_one_do(rig):
    def beside_pods():
        return Workloads({QUEUE: Cycle(rig).report, KUBERNETES: Report(announced={"a": 1, "gang": 1})})

    request(rig, "a")
    request(rig, "gang", nodes=2)
    assert (len(beside_pods().jobs()), beside_pods().taken_over()) == (2, {})
    for job in ("a", "gang"):
        Cycle(rig).say(ActionKind.ADMIT, job, SPOT)
    (rest,) = beside_pods().jobs()
    assert (rest.id, rest.shape.nodes, rest.steering, beside_pods().taken_over()) == ("gang", 1, None, {"a": 1})


def test_a_wait_outlasts_an_outage_of_storage_that_is_longer_than_its_hold(rig):
    def down(_):
        raise ServiceRequestError("no answer")

    ticket = request(rig, "a")
    Cycle(rig).end()
    assert ticket.poll() is None
    working, (ticket._send, ticket._read) = (ticket._send, ticket._read), (down, down)
    rig.skip(minutes=20)
    assert ticket.poll() is None
    ticket._send, ticket._read = working
    assert ticket.poll().verdict == "start"


@pytest.mark.parametrize("is_dry_run", [False, True])
def test_an_admitted_job_that_nobody_will_steer_again_may_start_anywhere(rig, is_dry_run):
    ticket = request(rig, "a")
    Cycle(rig).say(ActionKind.ADMIT, destination=SPOT)
    if is_dry_run:
        assert [Cycle(rig).source.let_through(rig.now, lambda: None) for _ in range(2)] == [["a"], []]
    else:
        release_held_jobs(rig.storage.blobs, CLUSTER)
    assert (ticket.poll().verdict, ticket.answer.node_selector) == ("start", {})


def test_release_reaches_a_submitter_however_its_clusters_name_is_written(rig):
    ticket = request(rig, "a", max_wait_s=HOUR_S, cluster=CLUSTER)
    release_held_jobs(rig.storage.blobs, CLUSTER.upper())
    assert ticket.poll().verdict == "start"


@pytest.mark.parametrize("call", ["read", "swap", "remove"])
def test_no_error_of_storage_shows_a_key(rig, call):
    key, blobs = request(rig, "a").reply_key, rig.storage.blobs
    Cycle(rig).end()
    answers = StoredAnswers(blobs, CLUSTER, {})
    stored, working = answers.read([key])[key], getattr(blobs, call)

    def fail(container, name, *rest):
        if key in name:
            raise StorageError(f"could not {call} {container}/{name}")
        return working(container, name, *rest)

    setattr(blobs, call, fail)
    uses = [
        lambda: StoredAnswers(blobs, CLUSTER, {}).read([key]),
        lambda: answers.swap(key, stored.answer, stored.version),
        lambda: refuse(blobs, Message(job_id="a", reply_key=key), "why", rig.now),
        lambda: release_held_jobs(blobs, CLUSTER),
        lambda: list(prune_answers(rig.storage, [], rig.now + timedelta(days=2))),
        lambda: answers.forget([key]),
    ]
    shown = ""
    for use in uses:
        try:
            use()
        except (SourceError, StorageError):
            shown += traceback.format_exc()
    assert "answers/KEY.json" in shown
    assert key not in shown


def test_a_submitter_is_told_if_its_job_is_cancelled_rejected_or_has_anothers_id(rig):
    cancelled, rejected = request(rig, "a"), request(rig, "b", group="gpuu")
    rig.submit("c", user="one")
    Cycle(rig).end()
    rig.skip(minutes=1)
    rig.finish("a", "cancelled")
    rival = request(rig, "c", user="other")
    Cycle(rig).end()
    for ticket, why in ((cancelled, "reported as ended"), (rejected, "main has no gpuu$"), (rival, "id of its own")):
        with pytest.raises(InputError, match=why):
            ticket.poll()
    assert len(rig.rejected()) == 2
    assert not any(ticket.reply_key in each.message for each in rig.rejected() for ticket in (rejected, rival))


def test_a_key_that_two_jobs_use_answers_only_the_first(rig):
    first = request(rig, "a")
    Cycle(rig).end()
    second = request(rig, "b", reply_key=first.reply_key)
    rig.skip(minutes=1)
    cycle = Cycle(rig).end()
    assert (cycle.state_of("a")[0], cycle.state_of("b")) == (HELD, (None, JobLocation.UNREPORTED))
    assert first.poll() is None
    with pytest.raises(InputError, match="another job's"):
        second.poll()


def test_if_answers_cannot_be_read_their_jobs_keep_nodes_and_other_jobs_are_served(rig):
    request(rig, "a")
    rig.submit("plain")
    Cycle(rig)

    def fail(container):
        raise StorageError("no such container")

    rig.memory.versions = fail
    cycle = Cycle(rig).end()
    assert (cycle.jobs.keys(), cycle.state_of()) == ({"a", "plain"}, (None, JobLocation.UNREPORTED))
    assert [note.code for note in cycle.report.notes] == [ReasonCode.HELD_TOO_LONG]


def test_a_dry_run_lets_a_waiting_submitter_through():
    rig = Rig({"gpu": {"pools": ["gpu"]}}, cluster={"dry_run": True})
    rig.add_pool("gpu", A100)
    ticket = request(rig, "a", gpus=1, max_wait_s=60 * HOUR_S)
    rig.cycle()
    assert (ticket.poll().destination, rig.writes()) == (None, [])


def test_release_reaches_answered_and_unanswered_submitters_of_its_cluster_only(rig):
    answered = request(rig, "a", max_wait_s=HOUR_S)
    stale = Cycle(rig).end()
    unanswered = request(rig, "b", max_wait_s=HOUR_S, cluster=CLUSTER)
    assert release_held_jobs(rig.storage.blobs, "another") == []
    assert (answered.poll(), unanswered.poll()) == (None, None)
    assert release_held_jobs(rig.storage.blobs, CLUSTER) == ["a"]
    assert stale.say(ActionKind.HOLD).keys() == {"a"}
    assert (answered.poll().verdict, unanswered.poll().verdict) == ("start", "start")
    assert {job.location for job in Cycle(rig).jobs.values()} == {JobLocation.UNREPORTED}
    rig.skip(seconds=2)
    assert request(rig, "later").poll() is None


def test_an_answer_goes_with_its_jobs_messages_and_a_stray_one_after_a_day(rig):
    def keys_stored():
        return {name.removesuffix(".json") for name in rig.memory.contents[ANSWERS_CONTAINER]}

    held = request(rig, "held", max_wait_s=60 * HOUR_S)
    request(rig, "a")
    rejected = request(rig, "b", group="none")
    Cycle(rig).end()
    rig.finish("a", "cancelled")
    for _ in range(3):
        Cycle(rig).end()
        rig.skip(minutes=11)
    list(prune_answers(rig.storage, [CLUSTER], rig.now))
    assert keys_stored() == {held.reply_key, rejected.reply_key}
    list(prune_answers(rig.storage, [CLUSTER], rig.now + timedelta(days=1)))
    assert keys_stored() == {held.reply_key}


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"reply_key": "run-41"}, "reply_key: should be 32 to 128"),
        ({"reply_key": "../state/" + "a" * 32}, "reply_key: should be 32 to 128"),
        ({"reply_key": "a" * 32, "count": 2}, "submit each copy by itself"),
        ({"max_wait_s": -1}, "max_wait_s"),
        ({"max_wait_s": 1e9}, "max_wait_s"),
        ({"max_wait": 60}, "did you mean max_wait_s"),
        ({"deadline": "2030-01-01T00:00:00"}, "deadline"),
        ({"movable": "perhaps"}, "movable"),
    ],
)
def test_a_bad_value_is_rejected_with_its_cause(rig, fields, problem):
    rig.submit("a", **fields)
    assert not Cycle(rig).jobs
    assert problem in rig.rejected()[0].reason
