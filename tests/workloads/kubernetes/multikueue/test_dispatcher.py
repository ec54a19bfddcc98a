"""Poolcast as MultiKueue's dispatcher, on three real API servers, with a stand-in for Kueue's controllers."""

from datetime import timedelta

import pytest
import yaml

from scaling.config.kubernetes import KubernetesSettings
from scaling.config.multikueue import MultiKueueSettings
from scaling.fleet.assignments import handover
from scaling.model.decision import Action, ActionKind
from scaling.model.fleet import Assignment, Custody, Terms
from scaling.model.placement import HELD, Destination, Placement
from scaling.model.pools import Offering, Priority
from scaling.workloads.kubernetes import api, watch
from scaling.workloads.kubernetes.multikueue.inbox import MultiKueueInbox
from scaling.workloads.source import SourceError
from tests.builders import A100
from tests.components import ROOT
from tests.fleet_rig import FLEET
from tests.workloads.kubernetes.control_plane import wait_for
from tests.workloads.kubernetes.kueue_objects import WORKLOAD
from tests.workloads.kubernetes.kueue_stand_in import is_true
from tests.workloads.kubernetes.multikueue import fleet
from tests.workloads.kubernetes.multikueue.fleet import NAMES, Regions, events_of, fleet_job
from tests.workloads.kubernetes.multikueue.stand_in import MultiKueueStandIn, apply_status
from tests.workloads.kubernetes.multikueue.test_inbox import rights_for_owners
from tests.workloads.kubernetes.relay import relaying, rights_in
from tests.workloads.kubernetes.test_kueue_check import JOB, MOVABLE, TO_SPOT, add_spot_node
from tests.workloads.kubernetes.test_source import now

pytestmark = pytest.mark.xdist_group("kubernetes")


def still_ours():
    pass


class Dispatcher:
    """Calls the inbox as the fleet step does. Each call is by a new process, which knows only what is stored."""

    def __init__(self, planes):
        self.planes, self.kueue = planes, MultiKueueStandIn(planes.manager, planes.workers, now)
        self.unreadable = set()

    def inbox(self, **of_manager):
        def api_of(name, **settings):
            plane = getattr(self.planes, name)
            token = "expired" if name in self.unreadable else plane.poolcast_token
            return api.Api(KubernetesSettings(**settings), plane.aks_kubeconfig.encode, lambda scope: token)

        block = MultiKueueSettings(manager="hub", cluster_names=NAMES)
        workers = {name: api_of(name) for name in ("east", "west")}
        return MultiKueueInbox(FLEET, block, api_of("manager", **of_manager), workers, KubernetesSettings())

    def submit(self, job=None):
        self.planes.manager.create(job or fleet_job())
        self.kueue.sync()

    @property
    def job(self):
        (job,) = self.inbox().read(now())
        return job

    @property
    def original(self):
        return self.planes.manager.get("Workload", WORKLOAD)

    @property
    def nominated(self):
        return self.original["status"].get("nominatedClusterNames", [])

    def send(self, cluster, inbox=None):
        inbox = inbox or self.inbox()
        (job,) = inbox.read(now())
        step, terms = handover(cluster, Custody.GIVEN, "$3 there", now()), Terms(data_in="east")
        given = Assignment(
            key=job.key, job=job.id, inbox="", cluster=cluster, custody=step.custody, terms=terms, trail=(step,)
        )
        inbox.send(job, given, now(), still_ours)

    def withdraw(self):
        inbox = self.inbox()
        (job,) = inbox.read(now())
        return inbox.withdraw(job, now(), still_ours)

    def tell(self, unplaced=None):
        inbox = self.inbox()
        (job,) = inbox.read(now())
        inbox.tell({job.key: unplaced} if unplaced else {}, now(), still_ours)
        return self.original["metadata"].get("annotations", {}).get("poolcast/status")

    def source(self):
        return self.planes.east.source(fleets=[FLEET])

    def steer(self, kind, destination, jobs=(JOB,)):
        source = self.source()
        source.read({}, now())
        placement = Placement(source=source.name, jobs=tuple(jobs), destination=destination)
        action = Action(kind=kind, group="g", pool="p", offering=Offering(A100), reason="why", placement=placement)
        return source.steer(action, now(), still_ours)

    def hold_in_east(self, job=None):
        self.submit(job)
        self.send("east")
        self.kueue.sync()

    def run_in_east(self, job=None):
        east = self.planes.east
        add_spot_node(east)
        self.hold_in_east(job)
        assert self.steer(ActionKind.ADMIT, TO_SPOT) == {}
        self.kueue.sync()
        east.let_scheduler_catch_up()
        (pod,) = east.all("Pod")
        east.patch("Pod", pod, {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})
        self.kueue.sync()
        return pod

    def end_pod(self, name, phase="Failed"):
        self.planes.east.patch("Pod", name, {"status": {"phase": phase}})


@pytest.fixture
def dispatcher(planes):
    return Dispatcher(planes)


@pytest.fixture
def sync(dispatcher):
    def sync_kueue(rig):
        dispatcher.kueue.now = rig.clock.now
        dispatcher.kueue.sync()

    return sync_kueue


def test_a_job_leaves_a_full_region_and_runs_in_the_other(planes, sync):
    fleet.leaves_a_full_region(planes, sync)


def test_an_evicted_job_changes_region_where_its_checkpoint_follows(planes, sync):
    fleet.follows_its_checkpoint_after_an_eviction(planes, sync)


def test_a_copy_is_held_by_a_spent_budget(planes, sync):
    spent = {"teams": {"default": {"monthly_budget": 0}}}
    rig = Regions(planes, sync, each={"east": spent, "west": spent})
    add_spot_node(planes.east)
    rig.run(seconds=30)
    planes.manager.create(fleet_job())
    rig.run(minutes=2)
    assert any("budget" in message for message in events_of(planes.manager))
    assert (planes.east.all("Job"), planes.west.all("Job"), rig.bought()) == ({}, {}, {"east": 0, "west": 0})


def test_the_stand_in_fails_on_a_merge_patch_and_on_a_partial_apply_as_kueue_does(planes, dispatcher):
    planes.east.patch("ClusterQueue", "main", {"spec": {"admissionChecksStrategy": None}})
    dispatcher.submit()
    planes.manager.patch("Workload", WORKLOAD, {"status": {"nominatedClusterNames": ["east"]}})
    dispatcher.kueue.sync()
    assert (bool(planes.east.all("Pod")), is_true(dispatcher.original, "Admitted")) == (True, False)

    apply_status(planes.manager, WORKLOAD, {"nominatedClusterNames": ["east"]})
    assert "admission" not in dispatcher.original["status"]


def test_a_held_copy_is_the_same_job_in_its_cluster_and_can_be_withdrawn_at_once(planes, dispatcher):
    dispatcher.hold_in_east(fleet_job(annotations=MOVABLE))
    job, (held,) = dispatcher.job, dispatcher.source().read({}, now()).jobs
    assert (job.id, job.sent_to, job.clusters, job.started_in) == ("default/train", "east", ("east", "west"), None)
    assert (held.fleet_key, held.steering, held.can_be_moved) == (job.key, HELD, True)
    for field in ("shape", "name", "team", "work_id", "flexibility"):
        assert getattr(held, field) == getattr(job.parts[0], field)
    assert [each.fleet_key for each in planes.east.source(fleets=["another"]).read({}, now()).jobs] == [""]

    assert dispatcher.withdraw()
    dispatcher.kueue.sync()
    assert (dispatcher.job.sent_to, planes.east.all("Workload")) == (None, {})


def test_only_a_cluster_that_is_listed_and_active_is_nominated(planes, dispatcher):
    dispatcher.submit()
    planes.manager.patch("MultiKueueConfig", "all", {"spec": {"clusters": ["east"]}})
    assert dispatcher.job.clusters == ("east",)
    with pytest.raises(SourceError, match="not in its MultiKueueConfig"):
        dispatcher.send("west")
    dispatcher.kueue.connect("east", False)
    with pytest.raises(SourceError, match="is Active: east"):
        dispatcher.send("east")
    assert dispatcher.nominated == []


def test_a_copy_that_was_admitted_unknown_to_the_manager_is_not_withdrawn(dispatcher):
    dispatcher.hold_in_east()
    assert dispatcher.steer(ActionKind.ADMIT, None) == {}
    assert (dispatcher.withdraw(), dispatcher.nominated) == (False, ["east"])
    with pytest.raises(SourceError, match="may still start in east"):
        dispatcher.send("west")


def test_a_copy_that_meets_no_check_and_starts_during_its_withdrawal_runs_once_and_is_bought_for(planes, dispatcher):
    planes.east.patch("ClusterQueue", "main", {"spec": {"admissionChecksStrategy": None}})
    dispatcher.submit()
    dispatcher.send("east")
    dispatcher.kueue.sync_manager()
    assert (dispatcher.withdraw(), dispatcher.nominated) == (False, [])
    dispatcher.kueue.sync()
    assert not dispatcher.withdraw()
    dispatcher.tell(unplaced="it is being withdrawn from east")
    dispatcher.kueue.sync()
    assert dispatcher.job.started_in == "east"
    planes.east.let_scheduler_catch_up()
    # With no key, it is demand whatever the fleet's row says.
    assert [(job.name, job.fleet_key) for job in dispatcher.source().read({}, now()).jobs] == [("train", "")]


def test_a_copy_that_kueue_may_be_about_to_make_is_withdrawn_only_at_a_second_look(dispatcher):
    dispatcher.submit()
    dispatcher.send("east")
    assert [dispatcher.withdraw(), dispatcher.withdraw()] == [False, True]


def test_from_a_cluster_that_cannot_be_read_only_a_copy_that_was_seen_held_is_withdrawn(dispatcher):
    dispatcher.hold_in_east()
    dispatcher.unreadable = {"east"}
    with pytest.raises(SourceError, match="has not been seen to be held"):
        dispatcher.withdraw()
    dispatcher.unreadable = set()
    dispatcher.tell()
    dispatcher.unreadable = {"east"}
    assert dispatcher.withdraw()


def test_a_job_whose_worker_was_lost_goes_nowhere_else_and_is_found_again(planes, dispatcher):
    pod = dispatcher.run_in_east()
    dispatcher.kueue.connect("east", False)
    dispatcher.kueue.time_out(WORKLOAD)
    dispatcher.kueue.has_quota = False
    dispatcher.kueue.sync()
    job = dispatcher.job
    assert (job.sent_to, job.last_ran_in, job.held_because) == ("east", "east", "it waits for quota on the manager")

    dispatcher.kueue.has_quota = True
    dispatcher.kueue.sync()
    assert "Stays with east, where it may still be running" in dispatcher.tell()
    assert (dispatcher.withdraw(), dispatcher.nominated) == (False, [])
    dispatcher.unreadable = {"east"}
    with pytest.raises(SourceError):
        dispatcher.withdraw()

    dispatcher.kueue.connect("east")
    dispatcher.tell()
    dispatcher.kueue.sync()
    assert (dispatcher.job.started_in, list(planes.east.all("Pod"))) == ("east", [pod])


def test_a_moved_job_comes_back_held_and_leaves_only_once_its_pods_have_stopped(dispatcher):
    pod = dispatcher.run_in_east(fleet_job(annotations=MOVABLE))
    (running,) = dispatcher.source().read({}, now()).nodes["spot"].occupancy.running
    assert (running.fleet_key, running.immovable_because) == (dispatcher.job.key, None)
    (anothers,) = dispatcher.planes.east.source().read({}, now()).nodes["spot"].occupancy.running
    assert "Poolcast did not dispatch it" in anothers.immovable_because
    to_west = Destination(priority=Priority.SPOT, cluster="west")
    assert dispatcher.steer(ActionKind.MOVE, to_west, [running.id]) == {}
    assert [job.is_held for job in dispatcher.source().read({}, now()).jobs] == [False]
    assert dispatcher.source().read({}, now() + timedelta(minutes=6)).jobs == ()
    for _ in range(2):
        dispatcher.tell()
        dispatcher.kueue.sync()
    assert (dispatcher.job.started_in, dispatcher.nominated) == (None, ["east"])
    assert not dispatcher.withdraw()
    assert [job.is_held for job in dispatcher.source().read({}, now()).jobs] == [False]

    dispatcher.end_pod(pod)
    assert [job.is_held for job in dispatcher.source().read({}, now()).jobs] == [True]
    assert (dispatcher.job.last_ran_in, dispatcher.job.stays_because) == ("east", None)
    assert dispatcher.withdraw()


def test_a_job_with_finished_completions_is_not_taken_back_and_stays_if_kueue_requeues_it(planes, dispatcher):
    job = fleet_job(annotations=MOVABLE)
    job["spec"]["completions"] = 3
    first = dispatcher.run_in_east(job)
    dispatcher.end_pod(first, "Succeeded")
    wait_for(
        lambda: planes.east.get("Job", "train")["status"].get("succeeded") and len(planes.east.all("Pod")) == 2, ""
    )
    planes.east.delete("Pod", first)
    planes.east.let_scheduler_catch_up()
    dispatcher.kueue.sync()
    (running,) = dispatcher.source().read({}, now()).nodes["spot"].occupancy.running
    assert "finished completions" in running.immovable_because

    planes.east.delete("Node", "spot")
    dispatcher.end_pod(running.id.partition("/")[2])
    wait_for(lambda: any(not pod["spec"].get("nodeName") for pod in planes.east.all("Pod").values()), "a replacement")
    planes.east.let_scheduler_catch_up()
    waiting = dispatcher.source().read({}, now()).jobs
    assert [(each.steering, each.fleet_key) for each in waiting] == [(None, dispatcher.job.key)]

    dispatcher.kueue.time_out(WORKLOAD)
    dispatcher.kueue.sync()
    assert dispatcher.job.stays_because == "another cluster would redo its 1 finished completion"


def test_kueues_own_dispatcher_is_left_to_it_and_that_is_said(planes, dispatcher):
    dispatcher.kueue.all_at_once = True
    dispatcher.submit()
    why = dispatcher.job.held_because
    assert "multiKueue.dispatcherName" in why
    assert (dispatcher.tell(unplaced=why), dispatcher.nominated) == (f"Has no cluster: {why}", ["east", "worker-2"])
    # A copy that is made now has the record, but nothing says that the fleet has sent it.
    planes.east.delete("Workload", WORKLOAD)
    dispatcher.kueue.sync()
    assert [(job.is_held, job.fleet_key) for job in dispatcher.source().read({}, now()).jobs] == [(True, "")]


def test_a_job_that_was_sent_before_kueues_own_dispatcher_took_over_can_still_change_cluster(dispatcher):
    dispatcher.hold_in_east()
    dispatcher.kueue.all_at_once = True
    dispatcher.kueue.sync()
    assert (dispatcher.job.held_because, "multiKueue.dispatcherName" in dispatcher.tell()) == (None, True)
    dispatcher.send("west")
    assert (dispatcher.job.sent_to, dispatcher.nominated) == ("west", ["east", "worker-2"])


def test_a_watch_that_lags_never_shows_an_admitted_copy_as_held(dispatcher, monkeypatch):
    dispatcher.hold_in_east()
    source = dispatcher.source()
    assert [job.is_held for job in source.read({}, now()).jobs] == [True]
    assert dispatcher.steer(ActionKind.ADMIT, None) == {}
    monkeypatch.setattr(watch.WatchedList, "_may_watch", lambda self, now: True)
    monkeypatch.setattr(watch.WatchedList, "_try_to_catch_up", lambda self, trim: True)
    assert source.read({}, now()).jobs == ()


def test_an_idle_manager_costs_one_call_and_the_role_has_no_right_that_is_not_used(dispatcher, tmp_path, monkeypatch):
    manager = dispatcher.planes.manager
    with relaying(manager, tmp_path) as relay:
        inbox = dispatcher.inbox(kubeconfig=relay.kubeconfig)
        assert inbox.read(now()) == []
        inbox.tell({}, now(), still_ours)
        assert len(relay.requests) == 1

        dispatcher.submit()
        dispatcher.send("east", inbox)
        monkeypatch.setattr(api, "PAGE_SIZE", 0)
        assert [job.sent_to for job in inbox.read(now() + timedelta(seconds=10))] == ["east"]
    role, _ = yaml.safe_load_all((ROOT / "infra" / "multikueue-role.yaml").read_text())
    assert relay.rights_used() == rights_in(role) - rights_for_owners() | {("batch", "jobs", "list")}
    assert events_of(manager) == ["Sent to east: $3 there"]
