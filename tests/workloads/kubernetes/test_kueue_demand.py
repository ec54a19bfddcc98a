"""What a Workload that names our AdmissionCheck comes to in a report."""

from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.model.decision import ActionKind
from scaling.model.placement import HELD, Destination, Flexibility
from scaling.model.pools import Priority
from scaling.planner import plan as decide
from tests.builders import A100, NOW, ago
from tests.workloads.kubernetes import objects
from tests.workloads.kubernetes.kueue_objects import (
    SPOT,
    TOLERATE_SPOT,
    WORKLOAD,
    check,
    check_state,
    cluster_queue,
    condition,
    flavor,
    local_queue,
    workload,
)
from tests.workloads.kubernetes.objects import ZONE, bound, node, pod, stamp, template, waiting
from tests.workloads.kubernetes.planning import aks_pool, scene_of
from tests.workloads.kubernetes.plans import listed_pool, planner
from tests.workloads.kubernetes.test_kueue import CONSUMES, ONE_ZONE, asked
from tests.workloads.kubernetes.test_provisioning import booked, having

JOB = f"default/workload/{WORKLOAD}/0"
ON_SPOT = check_state(state="Ready", selector={SPOT: "spot"})
ITS_POD = {"annotations": {"kueue.x-k8s.io/workload": WORKLOAD}, "owner": "Job/train", "gpus": 1}
STEERED = ITS_POD | {"nodeSelector": {SPOT: "spot"}, "tolerations": TOLERATE_SPOT}
MOVABLE = template(gpus=1, tolerations=TOLERATE_SPOT, annotations={"poolcast/movable": "true"})
NOTICE = condition("VMEventScheduled") | {"message": "Preempt Started"}
GATED = {"schedulingGates": [{"name": "poolcast/placement"}]}


@pytest.fixture
def plan(tmp_path, capsys):
    return planner(tmp_path, capsys)


def report_of(*items, **options):
    """Of two objects with one name, a dump keeps the first."""
    return objects.report_of(*items, check(), flavor(), cluster_queue(), local_queue(), **options)


def spot_node(name="spot"):
    return node(name, "spot", gpus=1, labels={SPOT: "spot"}, taints=TOLERATE_SPOT)


def admitted(**fields):
    return workload(ON_SPOT, conditions=["Admitted"], **fields)


def running_movable(*others, count=1, **fields):
    made = workload(check_state(state="Ready"), count=count, pods=MOVABLE, conditions=["Admitted", "PodsReady"])
    pods = [bound(f"p{n}", "n", **ITS_POD) for n in range(count)]
    return report_of(*others, node("n", "gpu", gpus=count), made | fields, *pods).nodes["n"].occupancy.running


def test_a_workload_with_quota_is_a_held_gang_with_the_marks_of_its_template_and_its_own():
    marks = {"poolcast/max-wait-s": "60", "poolcast/movable": "true", "poolcast/checkpoint-s": "600"}
    made = workload(count=3, pods=template(gpus=1, annotations=marks))
    made["metadata"] |= {"annotations": {"poolcast/max-wait-s": "7200"}, "creationTimestamp": stamp(ago(hours=1))}
    made["spec"]["maximumExecutionTimeSeconds"] = 9000
    (job,) = report_of(made, team="kueue_queue").jobs
    assert (job.id, job.count, job.gang, job.steering) == (JOB, 3, f"workload/default/{WORKLOAD}", HELD)
    assert (job.name, job.team, job.checkpoint_s, job.time_limit_s) == ("train", "vision", 600, 9000)
    assert job.flexibility == Flexibility(max_wait_s=7200, movable=True, first_submitted_at=ago(hours=1))


def test_a_bad_annotation_is_named_and_holds_nothing():
    report = report_of(workload(pods=template(annotations={"poolcast/deadline": "Monday"})))
    assert (report.jobs[0].flexibility.max_wait_s, "poolcast/deadline: 'Monday'" in report.notes[0].text) == (0, True)


@pytest.mark.parametrize(("assigned", "succeeded", "needed"), [(2, 0, 2), (5, 2, 3), (3, 2, 3)])
def test_only_the_pods_that_it_will_have_are_asked_for(assigned, succeeded, needed):
    made = workload(count=5)
    made["status"]["admission"]["podSetAssignments"][0]["count"] = assigned
    made["status"]["reclaimablePods"] = [{"name": "main", "count": succeeded}]
    assert [job.count for job in report_of(made).jobs] == [needed]


def test_its_flavor_another_checks_selector_and_its_topology_say_which_nodes_are_bought(plan):
    pools = [
        listed_pool("wide", A100, availabilityZones=["1", "2", "3"]),
        listed_pool("z2", A100, availabilityZones=["2"], nodeTaints=["team=a:NoSchedule"]),
    ]
    groups = {"g": {"pools": ["wide", "z2"], "make_pools": False}}
    tolerant = {"tolerations": [{"key": "team", "operator": "Exists"}]}

    def started(made, **of_flavor):
        return plan(pools, made, check(), flavor(**tolerant, **of_flavor), groups=groups).started

    assert started(workload(count=3)) == {"wide": 3}
    assert started(workload(count=3), nodeLabels={"agentpool": "z2"}) == {"z2": 3}
    assert started(workload(check_state(), check_state("other", "Ready", {ZONE: "eastus2-2"}))) == {"z2": 1}
    assert started(workload(count=3, pods=template(gpus=1, annotations=ONE_ZONE))) == {"z2": 3}


def changed(made, *path, to):
    holder = made
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = to
    return made


@pytest.mark.parametrize(
    "made",
    [
        changed(workload(), "status", "conditions", to=[]),
        changed(workload(), "spec", "active", to=False),
        workload(conditions=["Finished"]),
        workload(conditions=["Admitted"]),
        workload(conditions=["Evicted"]),
        workload(check_state("somebody-elses")),
        workload(check_state(), check_state("approval")),
    ],
    ids=["no quota", "deactivated", "finished", "running already", "preempted", "not ours", "behind another check"],
)
def test_these_workloads_are_no_demand(made):
    assert report_of(made, check("somebody-elses", "example.com/x")).jobs == ()


ASSIGNED = ("status", "admission", "podSetAssignments", 0)


@pytest.mark.parametrize(
    ("made", "why"),
    [
        (workload(pods={"spec": {"containers": "many"}}), "cannot be read"),
        (workload(pods=template(tolerations=TOLERATE_SPOT * 1001)), "past a limit"),
        (workload(count=20_001), "more than 20,000 pods"),
        (workload(count=0), "needs no pods"),
        (changed(workload(), "spec", "podSets", to=workload()["spec"]["podSets"] * 33), "limit of 32"),
        (changed(workload(), "metadata", "namespace", to="other"), "its namespace"),
        (workload(check_state(), check_state("fleet")), "another cluster"),
    ],
)
def test_one_that_cannot_be_read_or_is_not_ours_is_let_through_and_stops_no_other(made, why):
    fleet = check("fleet", "kueue.x-k8s.io/multikueue")
    report = report_of(made, workload(job="sound"), fleet, namespaces=("default",))
    assert [job.name for job in report.jobs] == ["sound"]
    assert [note for note in report.notes if "let through unsteered" in note.text and why in note.text]


@pytest.mark.parametrize(
    ("made", "why"),
    [
        (workload(pods=template("lots")), "asks for"),
        (workload(pods=template(schedulingGates=[{"name": "example.com/g"}])), "gate example.com/g"),
        (workload(pods=template(priority=-50)), "priority -50"),
        (changed(workload(), *ASSIGNED, "flavors", to={"cpu": "gone"}), "ResourceFlavor gone"),
        (changed(workload(count=2), *ASSIGNED, "topologyAssignment", to={"levels": [ZONE]}), "chosen its nodes"),
        (changed(workload(), "metadata", "annotations", to={"kueue.x-k8s.io/elastic-job": "true"}), "elastic"),
    ],
)
def test_one_that_cannot_be_bought_for_is_let_through_unless_its_team_has_spent_its_budget(made, why):
    snapshot, policy = scene_of([aks_pool("gpu", size=A100)], [made, check(), flavor()])
    (action,) = decide(snapshot, policy).actions
    assert (action.kind, action.placement.destination, why in action.reason) == (ActionKind.ADMIT, None, True)
    (action,) = decide(replace(snapshot, spent_teams={snapshot.jobs[0].team: "spent"}), policy).actions
    assert (action.kind, action.reason) == (ActionKind.HOLD, "spent")


def test_its_room_stays_its_own_between_ready_and_its_pods():
    nodes = node("regular", "gpu", gpus=1), spot_node("s1"), spot_node("s2")
    report = report_of(*nodes, admitted(count=2))
    assert (report.jobs, booked(report)) == ((), ["s1", "s2"])
    report = report_of(*nodes, admitted(count=2), bound("p", "s1", **STEERED))
    assert (report.jobs, booked(report)) == ((), ["s2"])
    # A pod that the scheduler has yet to try takes the room in place of the booking.
    assert report_of(*nodes, admitted(count=2), pod("p", **STEERED), pod("q", **STEERED)).jobs == ()
    assert booked(report_of(*nodes, admitted(count=2), now=NOW + timedelta(minutes=10))) == []


def test_pods_that_kueue_gates_are_counted_as_their_workload():
    made = workload(pods={"spec": template(gpus=1)["spec"]})
    made["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "Pod", "name": "p"}]
    gate = [{"name": "kueue.x-k8s.io/admission"}]
    report = report_of(made, pod("p", gpus=1, annotations={"poolcast/checkpoint-s": "60"}, schedulingGates=gate))
    assert ([(job.id, job.checkpoint_s) for job in report.jobs], report.notes) == ([(JOB, 60)], ())


def test_a_job_that_a_message_has_announced_is_counted_once():
    made = workload(count=2, pods=template(gpus=1, annotations={"poolcast/job-id": "run-41"}))
    assert report_of(made).announced == {"run-41": 2}


def test_beside_a_provisioning_request_it_is_counted_once_and_neither_waits_for_the_other():
    def beside(ours):
        made = workload(ours, check_state("capacity"), job="train-1a2b3")
        return made, check("capacity", "kueue.x-k8s.io/provisioning-request"), *asked(tolerations=TOLERATE_SPOT)

    assert [job.steering for job in report_of(*beside(check_state())).jobs] == [HELD]
    report = report_of(node("regular", "gpu", gpus=1), spot_node("s1"), spot_node("s2"), *beside(ON_SPOT))
    assert (report.jobs, booked(report)) == ((), ["s1"])


@pytest.mark.parametrize(
    "marks",
    [STEERED, STEERED | {"annotations": {}, "labels": {"batch.kubernetes.io/job-name": "train"}}],
    ids=["named on its pods", "known by their owner"],
)
def test_one_that_has_lost_its_spot_node_is_reported_without_our_selector(marks):
    regular = node("regular", "gpu", gpus=1)
    report = report_of(regular, admitted(), bound("old", "gone", **marks), waiting("new", **marks))
    (job,) = report.jobs
    assert (job.id, job.steering.admitted_to) == (JOB, Destination(priority=Priority.SPOT))
    assert job.refusal == "0/3 nodes are available"
    assert job.shape.constraints.mismatch_reason(report.nodes["regular"].profile, "regular") is None


def test_one_whose_later_pod_has_no_room_is_placed_afresh_although_kueue_calls_its_pods_ready():
    made = workload(ON_SPOT, conditions=["Admitted", "PodsReady"])
    (job,) = report_of(made, waiting("second", **STEERED)).jobs
    assert (job.id, job.steering.admitted_to) == (JOB, Destination(priority=Priority.SPOT))


def test_one_that_still_runs_in_part_is_not_offered_to_be_taken_back():
    report = report_of(spot_node(), admitted(count=2), bound("p", "spot", **STEERED), waiting("new", **STEERED))
    assert [(job.id, job.steering) for job in report.jobs] == [("default/new", None)]


def test_one_that_we_did_not_steer_or_that_is_preempting_is_not_offered_to_be_taken_back():
    unsteered = workload(check_state(state="Ready"), conditions=["Admitted"])
    assert [(job.id, job.steering) for job in report_of(unsteered, waiting("p", **ITS_POD)).jobs] == [
        ("default/p", None)
    ]
    preempting = changed(waiting("p", **STEERED), "status", "nominatedNodeName", to="spot")
    assert report_of(spot_node(), admitted(), preempting).jobs == ()


def test_one_that_a_check_has_evicted_stays_demand_but_cannot_be_admitted_yet():
    made = workload(conditions=["Admitted"])
    made["status"]["conditions"].append(condition("Evicted", reason="AdmissionCheck"))
    assert [job.steering for job in report_of(made).jobs] == [None]


def test_one_that_has_its_quota_again_waits_for_pods_that_were_read_before_they_were_told_to_stop():
    made = workload()
    made["status"]["conditions"].append(condition("Evicted", "False", "QuotaReserved"))
    assert [job.steering for job in report_of(made, node("n", "gpu", gpus=1), bound("p", "n", **ITS_POD)).jobs] == [
        None
    ]
    assert [job.steering for job in report_of(made).jobs] == [HELD]


def test_a_pod_on_an_evicted_node_is_not_counted_beside_its_workload():
    evicted = spot_node()
    evicted["status"]["conditions"] = [condition("Ready", "Unknown"), NOTICE]
    report = report_of(evicted, admitted(count=2), bound("p", "spot", **STEERED), waiting("new", **STEERED))
    assert [(job.id, job.count) for job in report.jobs] == [(JOB, 2)]


def test_the_pods_of_a_movable_workload_are_offered_as_one_gang():
    running = running_movable(count=2)
    assert [(job.gang, job.immovable_because) for job in running] == [(f"workload/default/{WORKLOAD}", None)] * 2
    assert running[0].steering.admitted_to == Destination(priority=Priority.REGULAR)


@pytest.mark.parametrize(
    "queues",
    [[cluster_queue(pending=1)], [cluster_queue(cohortName="all"), cluster_queue("b", pending=1, cohort="all")]],
    ids=["in its queue", "in its cohort"],
)
def test_it_is_not_moved_while_another_workload_would_take_its_quota(queues):
    assert "wait for quota" in running_movable(*queues)[0].immovable_because
    assert running_movable(cluster_queue("unrelated", pending=1))[0].immovable_because is None


def test_one_that_does_not_say_that_it_is_movable_is_not_offered():
    (job,) = report_of(spot_node(), admitted(), bound("p", "spot", **STEERED)).nodes["spot"].occupancy.running
    assert job.steering is None


def test_a_workload_that_says_that_it_is_not_movable_overrules_its_pods():
    made = workload(check_state(state="Ready"), pods=MOVABLE, conditions=["Admitted", "PodsReady"])
    made["metadata"]["annotations"] = {"poolcast/movable": "false"}
    marks = ITS_POD["annotations"] | {"poolcast/movable": "true"}
    (job,) = running_movable(made, bound("p0", "n", **ITS_POD | {"annotations": marks}))
    assert not job.flexibility.movable


def test_it_is_not_moved_if_its_cluster_queue_was_not_read():
    made = workload(check_state(state="Ready"), pods=MOVABLE, conditions=["Admitted", "PodsReady"])
    (job,) = running_movable(changed(made, "status", "admission", "clusterQueue", to="unread"))
    assert "ClusterQueue was not read" in job.immovable_because


def test_it_is_not_moved_while_its_queue_admits_nothing():
    assert "LocalQueue is not active" in running_movable(local_queue("False"))[0].immovable_because


def test_it_is_not_moved_while_one_of_its_pods_is_missing():
    made = workload(check_state(state="Ready"), count=2, pods=MOVABLE, conditions=["Admitted"])
    (job,) = report_of(made, node("n", "gpu", gpus=1), bound("p", "n", **ITS_POD)).nodes["n"].occupancy.running
    assert "not all pods" in job.immovable_because


def test_it_is_not_moved_once_a_pod_has_succeeded_since_the_others_might_not_come_back():
    made = workload(check_state(state="Ready"), count=2, pods=MOVABLE, conditions=["Admitted", "PodsReady"])
    made["status"]["reclaimablePods"] = [{"name": "main", "count": 1}]
    assert "have succeeded" in running_movable(made)[0].immovable_because


def test_a_mark_that_is_put_on_a_running_pod_keeps_it_where_it_is():
    marks = ITS_POD["annotations"] | {"karpenter.sh/do-not-disrupt": "true"}
    (job,) = running_movable(bound("p0", "n", **ITS_POD | {"annotations": marks}))
    assert "do-not-disrupt" in job.immovable_because


def test_the_next_attempt_of_an_indexed_job_is_the_work_that_was_moved():
    marks = ITS_POD["annotations"] | {"batch.kubernetes.io/job-completion-index": "0"}
    (moved,) = running_movable(bound("p0", "n", **ITS_POD | {"annotations": marks}))
    assert [job.work_id for job in report_of(workload(pods=MOVABLE)).jobs] == [moved.work_id]


def test_a_disruption_budget_keeps_it_where_it_is():
    everybody = objects.budget("all", "", selector={})
    assert "all" in running_movable(everybody)[0].immovable_because


def test_only_a_job_is_moved():
    owner = {"apiVersion": "ray.io/v1", "kind": "RayJob", "name": "train"}
    (job,) = running_movable(metadata={"name": WORKLOAD, "ownerReferences": [owner]})
    assert "only a Job" in job.immovable_because
    held = workload(pods=MOVABLE)
    assert report_of(held).jobs[0].can_be_moved
    assert not report_of(changed(held, "metadata", "ownerReferences", to=[owner])).jobs[0].can_be_moved


def test_a_request_whose_pods_will_wait_at_our_gate_is_bought_for_and_hands_its_room_to_them(plan):
    assert plan([listed_pool("gpu", A100)], *asked(**GATED)).started == {"gpu": 1}
    assert [job.steering for job in report_of(*asked(**GATED)).jobs] == [None]
    provisioned = node("a", "gpu", gpus=1), node("b", "gpu", gpus=1), *having(asked(2, **GATED), "Provisioned")
    assert booked(report_of(*provisioned)) == ["a", "b"]
    report = report_of(*provisioned, pod("p", gpus=1, **GATED, **CONSUMES))
    assert (booked(report), [(job.id, job.steering) for job in report.jobs]) == (["a"], [("default/p", HELD)])
