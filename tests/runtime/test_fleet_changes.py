"""A fleet or one of its clusters is removed or renamed while it has jobs."""

from dataclasses import replace

import pytest

from catalog.errors import InputError
from scaling.config.configuration import Configuration
from scaling.model.reasons import ReasonCode
from scaling.runtime.stored_state import state_blob
from scaling.store.names import STATE_CONTAINER
from tests.fleet_rig import FLEET
from tests.runtime.test_fleet import clusters_of, new_rig, play

ONLY_WEST = {"clusters": ["west"], "home": "west"}


@pytest.fixture
def rig():
    rig = new_rig()
    rig.submitter = play(rig, minutes=2)
    rig.run(minutes=15, until=lambda: rig.submitter.running)
    assert clusters_of(rig.submitter) == ["east"]
    return rig


def changed(rig, change):
    clusters, fleet = rig.configuration["clusters"], rig.configuration["fleets"][FLEET]
    return {
        "fleet removed": {"fleets": {}},
        "fleet renamed": {"fleets": {"world": fleet}},
        "cluster removed": {"clusters": {"west": clusters["west"]}, "fleets": {FLEET: ONLY_WEST}},
        "cluster renamed": {
            "clusters": {"home": clusters["east"], "west": clusters["west"]},
            "fleets": {FLEET: {"clusters": ["home", "west"], "home": "home"}},
        },
    }[change]


def assert_runs_to_its_end_once(rig):
    rig.run(minutes=10, until=lambda: rig.submitter.is_done)
    assert ([job.cluster for job in rig.submitter.finished], rig.submitter.killed) == (["east"], [])


@pytest.mark.parametrize("change", ["fleet removed", "fleet renamed", "cluster removed", "cluster renamed"])
def test_a_change_that_would_strand_a_job_waits_for_its_end(rig, change):
    rig.configure(top=changed(rig, change))
    wanted = Configuration.model_validate(rig.configuration)
    with pytest.raises(InputError, match=r"is missing, and .* train"):
        rig.app.check(wanted)  # as `config push` does
    rig.run(seconds=20)
    assert any("train" in note.text for note in rig.at("west").state.notes if note.subject == "configuration")
    assert_runs_to_its_end_once(rig)
    rig.run(minutes=2, until=lambda: rig.app.configuration() == wanted)
    assert (rig.app.published.problem, rig.at("west").writes()) == (None, [])


def test_a_fleet_whose_job_has_no_cluster_yet_is_not_removed():
    rig = new_rig()
    rig.silent = {"east", "west"}
    rig.skip(minutes=4)
    play(rig)
    rig.run(seconds=10)
    rig.configure(top={"fleets": {}})
    assert (rig.board.assignments(), list(rig.app.configuration().fleets)) == ({}, [FLEET])


@pytest.mark.parametrize("loses_its_state", [False, True])
def test_a_cluster_that_leaves_its_fleet_sees_its_job_out_and_gets_no_other(rig, loses_its_state):
    rig.configure(fleet=ONLY_WEST)
    if loses_its_state:
        rig.storage.blobs.remove(STATE_CONTAINER, state_blob("east"))
    later = play(rig, "later")
    rig.run(seconds=30)
    assert rig.assignment("later").cluster == "west"
    assert any("sees its jobs out" in note.text for note in rig.at("east").state.notes)
    assert_runs_to_its_end_once(rig)
    rig.run(minutes=2, until=lambda: rig.at("east").state.fleet is None)
    assert ([run.id for run in rig.at("east").runs()], later.killed) == (["train"], [])


def test_a_cluster_joins_another_fleet_after_the_jobs_of_its_first(rig):
    rig.configure(top={"fleets": {FLEET: ONLY_WEST, "other": {"clusters": ["east"], "home": "east"}}})
    rig.run(seconds=30)
    assert rig.at("east").state.fleet == FLEET
    assert_runs_to_its_end_once(rig)
    rig.run(minutes=2, until=lambda: rig.at("east").state.fleet == "other")


def test_a_job_that_has_not_started_leaves_with_no_delay_when_its_cluster_is_removed():
    rig = new_rig()
    rig.silent = {"east"}
    submitter = play(rig)
    rig.run(seconds=5, until=lambda: rig.assignment("train"))
    rig.configure(top=changed(rig, "cluster removed"))
    rig.run(seconds=30, until=lambda: rig.assignment("train").cluster == "west")
    rig.run(minutes=15, until=lambda: submitter.running)
    assert clusters_of(submitter) == ["west"]


def test_a_claim_by_a_cluster_that_is_gone_raises_an_alarm(rig):
    """An instance with the old configuration can claim a job just after another has accepted the new one."""
    rig.each_step.clear()
    rig.board.swap(replace(rig.assignment("train"), key="late", job="late", cluster="gone", version=None))
    rig.step()
    (note,) = rig.last_step.notes
    assert (note.subject, note.code) == ("cluster gone", ReasonCode.JOB_LOST)


def test_the_rows_of_an_inbox_that_is_no_longer_configured_are_closed(rig):
    rig.board.swap(replace(rig.assignment("train"), key="ml/old", job="ml/old", inbox="former", version=None))
    rig.step()
    assert [each.job for each in rig.board.assignments().values()] == ["train"]


def test_a_clusters_name_is_not_given_to_another_while_it_may_run_a_job(rig):
    clusters = rig.configuration["clusters"]
    rebuilt = {**clusters["east"], "resource_id": clusters["east"]["resource_id"] + "-rebuilt"}
    wanted = Configuration.model_validate({**rig.configuration, "clusters": {**clusters, "east": rebuilt}})
    with pytest.raises(InputError, match=r"clusters\.east\.resource_id: .* train"):
        rig.app.check(wanted)
    in_capitals = {**clusters["east"], "resource_id": clusters["east"]["resource_id"].replace("/east", "/EAST")}
    rig.app.check(Configuration.model_validate({**rig.configuration, "clusters": {**clusters, "east": in_capitals}}))
    assert_runs_to_its_end_once(rig)
    rig.run(minutes=1, until=lambda: not rig.board.assignments())
    rig.app.check(wanted)
