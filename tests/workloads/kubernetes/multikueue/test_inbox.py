"""The inbox over objects in memory: what binds a job, and what one tenant's job may cost the others."""

import json
from datetime import timedelta

import pytest
import yaml

from scaling.config.fleets import Fleet
from scaling.config.kubernetes import KubernetesSettings
from scaling.config.multikueue import MultiKueueSettings
from scaling.fleet.assignments import handover, terms_of
from scaling.model.fleet import Assignment, Custody, Terms
from scaling.workloads.kubernetes.api import RefusedError
from scaling.workloads.kubernetes.documents import PodDocument
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.kueue_documents import AdmissionCheck, KueueWorkload
from scaling.workloads.kubernetes.kueue_moves import KueueMoves
from scaling.workloads.kubernetes.mending import mended
from scaling.workloads.kubernetes.multikueue import manager, owners
from scaling.workloads.kubernetes.multikueue.inbox import MultiKueueInbox
from scaling.workloads.kubernetes.multikueue.recall import RECALL
from scaling.workloads.kubernetes.multikueue.record import ORIGIN_LABEL, RECORD
from scaling.workloads.source import SourceError
from tests.builders import NOW
from tests.components import ROOT
from tests.workloads.kubernetes.kueue_objects import check, check_state, workload
from tests.workloads.kubernetes.multikueue.fleet import manager_objects
from tests.workloads.kubernetes.multikueue.stand_in import CHECK
from tests.workloads.kubernetes.objects import bound, template
from tests.workloads.kubernetes.relay import rights_in

REGIONS = "poolcast/regions"
BOUND = {REGIONS: "westeurope"}
# Those for which Kueue has a MultiKueue adapter, and then their makers.
KINDS = {
    "batch/v1": ("Job", "CronJob"),
    "v1": ("Pod",),
    "apps/v1": ("StatefulSet", "ReplicaSet", "Deployment"),
    "jobset.x-k8s.io/v1alpha2": ("JobSet",),
    "leaderworkerset.x-k8s.io/v1": ("LeaderWorkerSet",),
    "kubeflow.org/v1": ("JAXJob", "PaddleJob", "PyTorchJob", "TFJob", "XGBoostJob"),
    "kubeflow.org/v2beta1": ("MPIJob",),
    "trainer.kubeflow.org/v1alpha1": ("TrainJob",),
    "ray.io/v1": ("RayCluster", "RayJob", "RayService"),
    "workload.codeflare.dev/v1beta2": ("AppWrapper",),
}
VERSIONS = {kind: version for version, kinds in KINDS.items() for kind in kinds}


def rights_for_owners():
    return {(version.rpartition("/")[0], f"{kind.lower()}s", "list") for kind, version in VERSIONS.items()}


class Server:
    """In place of an `Api`. It selects by kind and namespace only, and notes writes without making them."""

    def __init__(self, *objects):
        self.objects, self.lists, self.writes = list(objects), [], []
        # By a part of the path: the status of its refusal.
        self.refusals = {}

    def items(self, path, kind, **selectors):
        self.lists.append(path)
        self._refuse(path)
        for each in self.objects:
            scope = f"/namespaces/{each['metadata'].get('namespace')}" if "/namespaces/" in path else ""
            if path.endswith(f"/{each['apiVersion']}{scope}/{each['kind'].lower()}s"):
                yield mended(kind, json.loads(json.dumps(each)))

    def get(self, path, kind):
        workloads = (each for each in self.objects if each["kind"] == "Workload")
        return next(mended(kind, each) for each in workloads if path.startswith(mended(KueueWorkload, each).path))

    def patch(self, path, version, written, kind):
        self._refuse(path)
        self.writes.append((path, written))
        return self.get(path, kind)

    apply = patch

    def _refuse(self, path):
        for part, status in self.refusals.items():
            if part in path:
                raise RefusedError(status, f"refused with {status}")

    def statuses_written(self):
        return [written["status"] for _, written in self.writes if "status" in written]


@pytest.fixture(autouse=True)
def _no_watch(monkeypatch):
    def read(self, now):
        return list(self._api.items(f"/apis/{self._version}/workloads", KueueWorkload))

    monkeypatch.setattr(manager.Manager, "_read_workloads", read)


def owner(kind="JobSet", name="train", namespace="default", of=(), **metadata):
    metadata |= {"name": name, "namespace": namespace, "uid": f"{kind}-{name}", "ownerReferences": references(of)}
    return {"apiVersion": VERSIONS[kind], "kind": kind, "metadata": metadata}


def references(objects):
    return [{key: (each | each["metadata"])[key] for key in ("apiVersion", "kind", "name", "uid")} for each in objects]


def workload_of(*its_owners, state=None, sent=False, **fields):
    first = its_owners[0]["metadata"]
    made = workload(state or check_state(CHECK), job=first["name"], **fields)
    made["metadata"] |= {
        "namespace": first["namespace"],
        "uid": first["name"],
        "ownerReferences": references(its_owners),
    }
    if sent:
        made["metadata"]["annotations"] = {
            RECORD: json.dumps({"fleet": "gpus", "uid": first["name"], "sentTo": "east"})
        }
    return made


def submitted(*its_owners, **fields):
    return *its_owners, workload_of(*its_owners, **fields)


def inbox_over(*objects, worker=None, **settings):
    server, reading = Server(*manager_objects(), *objects), KubernetesSettings(events=False, **settings)
    workers = {"east": worker or Server()}
    return MultiKueueInbox("gpus", MultiKueueSettings(manager="hub"), server, workers, reading), server


def job_of(*objects, **settings):
    (job,) = inbox_over(*objects, **settings)[0].read(NOW)
    return job


def send(inbox, job, now):
    trail, terms = (handover("east", Custody.GIVEN, "cheap", now),), Terms(data_in="east")
    given = Assignment(
        key=job.key, job=job.id, inbox="", cluster="east", custody=Custody.GIVEN, terms=terms, trail=trail
    )
    inbox.send(job, given, now, lambda: None)


@pytest.mark.parametrize("kind", VERSIONS)
def test_a_binding_on_any_kind_of_owner_binds(kind):
    job = job_of(*submitted(owner(kind, annotations=BOUND)))
    assert (job.regions, job.held_because) == (("westeurope",), None)


def test_the_role_lets_those_kinds_be_listed_and_no_more():
    role, _ = yaml.safe_load_all((ROOT / "infra" / "multikueue-role.yaml").read_text())
    others = {right for right in rights_in(role) if right[0] != "kueue.x-k8s.io" and right[1] != "events"}
    assert others == rights_for_owners()


def test_a_binding_binds_the_whole_job_wherever_it_is_written():
    deployment = owner("Deployment", annotations=BOUND)
    replica_set = owner("ReplicaSet", of=[deployment])
    jobs = [{"template": {"metadata": {"annotations": BOUND}}}]
    of_one_pod_set = workload_of(owner())
    of_one_pod_set["spec"]["podSets"].append({"name": "idle", "count": 0, "template": template(annotations=BOUND)})
    for objects in (
        submitted(owner(labels=BOUND)),
        submitted(owner("Pod", "a"), owner("Pod", "b", annotations=BOUND)),
        (deployment, replica_set, *submitted(owner("Pod", of=[replica_set]))),
        submitted(owner() | {"spec": {"replicatedJobs": jobs}}),
        (owner(), of_one_pod_set),
    ):
        job = job_of(*objects)
        assert (job.regions, job.held_because) == (("westeurope",), None)


@pytest.mark.parametrize(
    "key",
    [
        *("poolcast/region", "poolcast.io/regions", "Poolcast-Regions", "poolcast/regoins", "polcast/regions"),
        *("poolcast/allowed-regions", "poolcast/checkpoint_follows"),
    ],
)
def test_a_key_that_is_nearly_a_mark_holds_the_job(key):
    assert "write poolcast/" in job_of(*submitted(owner(annotations={key: "westeurope"}))).held_because


def test_other_keys_hold_no_job():
    keys = ("region", "topology.kubernetes.io/region", "poolcast/checkpoint-s", "poolcast/required-labels")
    assert job_of(*submitted(owner(labels=dict.fromkeys(keys, "1")))).held_because is None


@pytest.mark.parametrize(("status", "why"), [(403, "may not list rayjobs.ray.io"), (404, "is installed"), (500, "500")])
def test_an_owner_that_cannot_be_read_holds_its_own_job_only(status, why):
    inbox, server = inbox_over(*submitted(owner("RayJob", "ray")), *submitted(owner()))
    server.refusals["rayjobs"] = status
    held, other = inbox.read(NOW)
    assert (why in held.held_because, other.held_because) == (True, None)
    server.refusals.clear()
    assert [job.held_because for job in inbox.read(NOW + timedelta(minutes=1))] == [None, None]


@pytest.mark.parametrize("field", [{"uid": "another"}, {"name": "a,b=c"}, {"apiVersion": "../../v1"}, {"kind": "a/b"}])
def test_a_reference_to_no_object_holds_the_job(field):
    made = workload_of(owner())
    made["metadata"]["ownerReferences"][0] |= field
    assert "cannot be read" in job_of(owner(), made).held_because


def test_a_passing_failure_holds_no_waiting_job_but_none_is_sent_unread():
    inbox, server = inbox_over(*submitted(owner()))
    inbox.read(NOW)
    server.refusals["jobsets"] = 503
    assert inbox.read(NOW + timedelta(minutes=2))[0].held_because is None
    assert "503" in inbox.read(NOW + timedelta(minutes=10))[0].held_because

    server.refusals.clear()
    (job,) = inbox.read(NOW + timedelta(minutes=11))
    server.refusals["jobsets"] = 503
    with pytest.raises(SourceError, match="503"):
        send(inbox, job, NOW + timedelta(minutes=11))


def test_a_binding_that_is_added_to_a_waiting_job_is_seen_before_it_is_sent():
    its_job = owner("Job")
    inbox, server = inbox_over(*submitted(its_job))
    (job,) = inbox.read(NOW)
    its_job["metadata"]["annotations"] = BOUND
    with pytest.raises(SourceError, match="marks have changed"):
        send(inbox, job, NOW)
    (job,) = inbox.read(NOW + timedelta(seconds=1))
    assert (server.writes, job.regions) == ([], ("westeurope",))
    send(inbox, job, NOW + timedelta(seconds=1))
    assert server.statuses_written()[0]["nominatedClusterNames"] == ["east"]


def test_owners_are_kept_and_a_reading_makes_only_so_many_lists(monkeypatch):
    monkeypatch.setattr(owners, "MAX_LISTS_IN_A_READING", 2)
    inbox, server = inbox_over(*(each for name in "abc" for each in submitted(owner(name=name, namespace=name))))
    held = [[bool(job.held_because) for job in inbox.read(NOW + timedelta(seconds=at))] for at in range(3)]
    assert held == [[False, False, True], [False] * 3, [False] * 3]
    assert sum(path.endswith("jobsets") for path in server.lists) == 3


def test_a_team_that_only_the_owner_names_binds_the_job():
    fleet = Fleet.model_validate(
        {"clusters": ["east", "west"], "home": "east", "teams": {"eu": {"regions": ["westeurope"]}}}
    )
    job = job_of(*submitted(owner("Pod", labels={"team": "eu"})), team="label")
    assert terms_of(job, fleet).regions == ("westeurope",)


def test_a_write_that_fails_in_one_namespace_strands_no_other():
    huge, other = (submitted(owner(name=name, namespace=name), sent=True) for name in ("huge", "other"))
    inbox, server = inbox_over(*huge, *other)
    server.refusals["huge/workloads"] = 500
    inbox.read(NOW)
    with pytest.raises(SourceError, match="500"):
        inbox.tell({}, NOW, lambda: None)
    assert [status["nominatedClusterNames"] for status in server.statuses_written()] == [["east"]]


@pytest.mark.parametrize(("succeeded", "requeues"), [(0, 1), (1, 0)])
def test_a_job_that_finishes_a_completion_after_its_recall_is_not_stopped(succeeded, requeues):
    its_job = owner("Job")
    copy = workload(check_state(state="Ready") | {"message": RECALL + "cheaper"}, conditions=["Admitted"])
    running = submitted(its_job, state=check_state(CHECK, state="Ready"), conditions=["Admitted"], sent=True)
    inbox, server = inbox_over(*running, worker=Server(check(), copy))
    inbox.read(NOW)
    its_job["status"] = {"succeeded": succeeded}
    inbox.tell({}, NOW, lambda: None)
    assert [status["admissionChecks"][0]["state"] for status in server.statuses_written()] == ["Retry"] * requeues


def test_a_copy_that_could_start_unaided_is_withdrawn_from_where_it_may_no_longer_run():
    made = workload_of(owner(), sent=True)
    made["status"]["nominatedClusterNames"] = ["east"]
    inbox, server = inbox_over(owner(), made, worker=Server(workload() | {"status": {}}))
    (job,) = inbox.read(NOW)
    inbox.tell({job.key: "it is bound to westeurope"}, NOW, lambda: None)
    assert [status["nominatedClusterNames"] for status in server.statuses_written()] == [[]]


@pytest.mark.parametrize(("phase", "objects"), [("Succeeded", True), ("Failed", False)])
def test_a_copy_of_a_jobset_is_not_taken_back_once_a_pod_has_succeeded(phase, objects):
    copy = workload_of(owner(), state=check_state(state="Ready"), sent=True)
    copy["metadata"]["labels"] = {ORIGIN_LABEL: "hub"}
    ended = bound("first", "n", annotations={"kueue.x-k8s.io/workload": copy["metadata"]["name"]})
    inventory = ClusterObjects(KubernetesSettings(), NOW)
    inventory.add(mended(AdmissionCheck, check()))
    inventory.add(mended(PodDocument, ended | {"status": {"phase": phase}}))
    inventory.gangs.kueue.add_workload(mended(KueueWorkload, copy), ["gpus"])
    assert bool(KueueMoves(inventory, {}).objection_of_multikueue(mended(KueueWorkload, copy))) == objects
