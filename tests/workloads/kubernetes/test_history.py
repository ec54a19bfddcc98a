import json
from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.config.kubernetes import KubernetesSettings
from scaling.forecast.learner import Learner
from scaling.model.jobs import Ending
from scaling.model.resources import GIB, Resources
from scaling.workloads.kubernetes.documents import NodeDocument, PodDocument
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.report import make_report
from scaling.workloads.merge import KUBERNETES
from tests.builders import A100, NOW, ago
from tests.rig import Rig
from tests.workloads.kubernetes.objects import bound, node, report_of, service, stamp, waiting

ARGO = "workflows.argoproj.io"


class Readings:
    """One after another, with the memory going through JSON as it does in storage."""

    memory = None

    def __call__(self, minute, *pods, nodes=("n",)):
        inventory = ClusterObjects(KubernetesSettings(), NOW + timedelta(minutes=minute))
        for name in nodes:
            inventory.add(NodeDocument.model_validate(node(name)))
        for pod in pods:
            pod["metadata"].setdefault("creationTimestamp", stamp(ago(hours=1)))
            inventory.add(PodDocument.model_validate(pod))
        report, _ = make_report(inventory, self.memory or {}, "sample")
        self.memory = json.loads(json.dumps(report.memory))
        assert self.memory == report.memory
        return report


def test_a_finished_pod_is_one_run_however_long_it_lingers():
    read = Readings()
    done = bound(
        "p", "n", gpus=1, phase="Succeeded", started=ago(minutes=9), ended=ago(minutes=2), labels={"sample": "s"}
    )
    (run,) = read(0, done).runs
    assert (run.id, run.ending, run.runtime_s, run.identity) == ("default/p", Ending.FINISHED, 420, "s")
    assert (run.resources, run.node_names, run.user) == (Resources(1000, GIB, 1, pods=1), ("n",), "default")
    assert read(1, done).runs == read(2).runs == ()
    assert read.memory == {}


def test_an_evicted_pod_that_exits_cleanly_is_no_whole_run():
    evicted = bound("p", "n", phase="Succeeded", ended=NOW, meta={"deletionTimestamp": stamp(NOW)})
    evicted["status"]["conditions"] = [{"type": "DisruptionTarget", "status": "True"}]
    assert [run.ending for run in Readings()(0, evicted).runs] == [Ending.CANCELLED]


def attempt(name, since, until=None, phase="Running", marks=(("poolcast/checkpoint-s", "600"),)):
    """A pod of one Job. Its times are in minutes."""
    started, ended = NOW + timedelta(minutes=since), until and NOW + timedelta(minutes=until)
    fields = {"owner": "Job/train", "annotations": dict(marks), "meta": {"creationTimestamp": stamp(started)}}
    return bound(name, "n", phase=phase, started=started, ended=ended, **fields)


def test_a_job_that_was_resumed_twice_is_learnt_as_all_of_its_pods():
    read = Readings()
    read(100, attempt("a", 0, 100, "Failed"))
    read(300, attempt("b", 110))
    read(301, nodes=())
    read(400, attempt("c", 310))
    (run,) = read(401, attempt("c", 310, 400, "Succeeded")).runs
    assert (run.runtime_s, run.work_s, "interrupted" in read.memory) == (90 * 60, 380 * 60, False)
    in_one_go = replace(run, started_at=run.ended_at - timedelta(minutes=380), earlier_s=0)
    assert Learner().record_all([run]) == Learner().record_all([in_one_go])


@pytest.mark.parametrize(
    ("since", "fields"), [(110, {"marks": ()}), (0, {}), (200, {})], ids=["afresh", "beside it", "another Job"]
)
def test_a_pod_that_went_on_from_no_other_is_learnt_alone(since, fields):
    read = Readings()
    read(100, attempt("a", 0, 100, "Failed", **fields))
    (run,) = read(400, attempt("b", since, 400, "Succeeded", **fields)).runs
    assert (run.earlier_s, "interrupted" in read.memory) == (0, False)


def test_a_pod_seen_running_and_then_failed_is_one_failed_run():
    read = Readings()
    read(0, bound("p", "n"))
    assert [run.ending for run in read(1, bound("p", "n", phase="Failed", ended=NOW)).runs] == [Ending.FAILED]


def test_a_running_pod_that_vanishes_ended_when_it_was_last_seen_even_after_a_crash():
    read = Readings()
    read(0, bound("p", "n"))
    read(20, bound("p", "n"))
    before = read.memory
    (run,) = read(21).runs
    assert (run.ending, run.runtime_s) == (Ending.FINISHED, 1200)
    read.memory = before
    assert read(300).runs == (run,)


def test_a_pod_that_was_stopped_or_lost_its_node_is_no_success():
    read = Readings()
    read(0, bound("a", "n", meta={"deletionTimestamp": stamp(NOW)}), bound("b", "spot"), nodes=("n", "spot"))
    assert {run.id: run.ending for run in read(1).runs} == {"default/a": Ending.CANCELLED, "default/b": Ending.FAILED}


def test_a_pod_that_is_pending_again_after_a_reboot_has_not_ended():
    read = Readings()
    read(0, bound("p", "n"))
    assert read(1, bound("p", "n", phase="Pending")).runs == ()
    assert len(read(2).runs) == 1


def test_services_and_pods_that_never_ran_leave_no_run():
    read = Readings()
    read(0, service("web", "n"), waiting("p"))
    assert read(1).runs == ()


def test_the_memory_stays_as_it_is_while_nothing_happens():
    read = Readings()
    idle = service("web", "n"), bound("done", "n", phase="Succeeded", ended=NOW, labels={"poolcast/job-id": "j"})
    assert read(0, *idle).memory == read(90, *idle).memory
    training = bound("p", "n", started=ago(days=1))
    assert read(100, training).memory == read(104, training).memory != read(106, training).memory


def test_an_announced_jobs_pods_are_counted_once_and_remembered_for_a_day():
    read = Readings()
    label, annotation = {"labels": {"poolcast/job-id": "run-41"}}, {"annotations": {"poolcast/job-id": "a b/c"}}
    assert read(0, waiting("a", **label), waiting("z", **annotation)).announced == {"run-41": 1, "a b/c": 1}
    assert read(1, bound("a", "n", **label), waiting("b", **label)).announced == {"run-41": 2, "a b/c": 1}
    assert read(2).announced == read(24 * 60).announced == {"run-41": 2, "a b/c": 1}
    assert read(26 * 60).announced == {}


def test_an_announced_job_is_alive_until_its_last_pod_has_ended():
    read, label = Readings(), {"labels": {"poolcast/job-id": "run-41"}}
    done = bound("a", "n", phase="Succeeded", ended=NOW, **label)
    assert read(0, done, waiting("b", **label)).announced_alive == {"run-41"}
    assert not read(1, done).announced_alive


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"labels": {"nextflow.io/processName": "STAR_ALIGN"}, "owner": "Job/nf-8a1f"}, "STAR_ALIGN"),
        (
            {
                "labels": {f"{ARGO}/workflow": "etl-x7k2p"},
                "annotations": {f"{ARGO}/node-name": "etl-x7k2p[1].align(3:file:a.b(1).bam)(0)"},
            },
            "etl.align",
        ),
        (
            {
                "labels": {f"{ARGO}/workflow": "alice-try", f"{ARGO}/workflow-template": "etl"},
                "annotations": {f"{ARGO}/node-name": "alice-try.sort"},
            },
            "etl.sort",
        ),
        ({"owner": "Job/nightly-report-29460960"}, "nightly-report"),
        ({"owner": "Job/train-9xq4z"}, "train"),
        ({"owner": "Job/train-large"}, "train-large"),
        ({"owner": "Job/snakejob-3f2b8c1e-5a6d-4e7f-8a9b-0c1d2e3f4a5b"}, "snakejob"),
        ({"owner": "ReplicaSet/web-7dbq9x6f4c", "labels": {"pod-template-hash": "7dbq9x6f4c"}}, "web"),
        ({"labels": {"dag_id": "etl", "task_id": "load"}}, "etl.load"),
        ({"meta": {"generateName": "render-"}}, "render"),
        ({"labels": {"poolcast/name": "mine"}, "owner": "Job/train"}, "mine"),
    ],
)
def test_a_job_is_named_without_what_is_random(fields, name):
    assert report_of(waiting("pod-abcde", **fields)).jobs[0].name == name


class PodsAlone:
    """Kubernetes for a rig's cycle, with those pods and no nodes."""

    name = KUBERNETES
    pods = ()

    def read(self, memory, now):
        inventory = ClusterObjects(KubernetesSettings(), now)
        for pod in self.pods:
            inventory.add(PodDocument.model_validate(pod))
        return make_report(inventory, memory, "")[0]

    def tell(self, decision, report, still_ours):
        return report.memory


def test_an_announced_jobs_pods_are_remembered_for_as_long_as_the_rest_of_it_waits():
    rig, kubernetes = Rig({"gpu": {"pools": ["gpu"], "max_nodes": 0}}), PodsAlone()
    rig.add_pool("gpu", A100)
    rig.use_schedulers(kubernetes)

    def remembered_after(**time):
        rig.skip(**time)
        rig.cycle()
        return set(rig.state.sources[KUBERNETES].get("announced", ()))

    rig.submit("sweep", gpus=1, count=3, max_wait_s=60 * 3600)
    kubernetes.pods = [waiting(name, labels={"poolcast/job-id": name}) for name in ("sweep", "reused")]
    rig.cycle()
    kubernetes.pods = ()
    assert remembered_after(minutes=10) == {"sweep", "reused"}
    rig.skip(minutes=10)
    rig.submit("reused", gpus=1, count=3, max_wait_s=60 * 3600)
    assert remembered_after(hours=40) == {"sweep"}
    rig.finish("sweep", "cancelled")
    assert remembered_after(minutes=1) == set()
