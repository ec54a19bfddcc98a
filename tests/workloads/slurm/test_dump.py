"""Saved replies: the recorded ones of Slurm 22.05, 24.05 and 25.05, and broken ones.

The recorded replies are from Slurm-web (https://github.com/rackslab/Slurm-web, MIT).
"""

import json
from collections import Counter
from datetime import timedelta

import pytest

from catalog.errors import InputError
from scaling.model.nodes import CordonState
from scaling.model.resources import MIB
from scaling.workloads.slurm import read_dump
from scaling.workloads.source import SourceError
from tests.builders import NOW
from tests.components import shared_data
from tests.workloads.slurm.replies import job, layout

later_releases = pytest.mark.parametrize("release", ["24.05", "25.05"])


def recorded(release, name):
    return json.loads(shared_data(f"slurm/{release}/slurm-{name}.json").read_text())


def report_of(release, name):
    return read_dump(recorded(release, name), name, NOW)


def test_an_empty_partition_has_demand():
    jobs = {each.name: layout(each.shape) for each in report_of("22.05", "jobs-zero-nodes").jobs if not each.obstacle}
    assert jobs == {"z-cpu": (1, 1, 100, 0), "z-gpu": (1, 1, 100, 1), "z-mem": (1, 1, 4096, 0), "z-n2": (2, 1, 100, 0)}


def test_a_queue_of_every_kind():
    report = report_of("22.05", "jobs-pending")
    assert {each.name: (each.count, *layout(each.shape)) for each in report.jobs} == {
        "gres": (1, 1, 2, 4096, 2),
        "typed": (1, 1, 1, 1024, 1),
        "gpus": (1, 1, 1, 2048, 2),
        "pertask": (1, 1, 2, 200, 2),
        "arr": (3, 1, 1, 100, 1),
        "begin": (1, 1, 1, 100, 0),
        "multi": (1, 2, 1, 100, 4),
        "excl": (1, 1, 1, 0, 0),
    }
    assert [each.name for each in report.jobs if each.shape.whole_node] == ["excl"]
    assert [each.name for each in report.jobs if (each.not_before or NOW) > NOW + timedelta(minutes=30)] == ["begin"]
    assert Counter((run.ending, run.runtime_s) for run in report.runs) == {("cancelled", None): 7, ("failed", None): 2}


def test_the_reply_to_a_bad_token_is_not_an_empty_queue(server):
    with pytest.raises(InputError, match="Failed while looking for jobs"):
        report_of("22.05", "bad-token")
    server.answers["/jobs"] = 200, recorded("22.05", "bad-token")
    with pytest.raises(SourceError, match="Failed while looking for jobs"):
        server.source().read({}, NOW)


@later_releases
@pytest.mark.parametrize(
    ("name", "given", "asked"),
    [
        ("gres", [4], (1, 4)),
        ("multi-nodes", [4, 4], (1, 8)),
        ("multi-types", [1], (1, 1)),
        ("per-node", [1, 1], (2, 1)),
        ("per-socket", [2], (1, 4)),
        ("per-task", [4], (1, 4)),
        ("type", [1], (1, 1)),
    ],
)
def test_each_way_of_asking_for_gpus(release, name, given, asked):
    document = recorded(release, f"job-gpus-{name}")
    report = read_dump(document, name, NOW)
    assert not report.jobs
    assert [node.occupancy.running[0].shape.resources.gpus for node in report.nodes.values()] == given
    document["jobs"][0]["job_state"] = ["PENDING"]
    shape = read_dump(document, name, NOW).jobs[0].shape
    assert (shape.nodes, shape.resources.gpus) == asked


@pytest.mark.parametrize(
    ("release", "name", "need"),
    [
        ("24.05", "job-gpus-pending", (1, 1, 512, 4)),
        ("25.05", "job-gpus-pending", (1, 1, 512, 4)),
        ("24.05", "job-pending", (1, 64, 32768, 0)),
        ("25.05", "job-pending", (1, 128, 65536, 0)),
    ],
)
def test_a_job_with_a_begin_time(release, name, need):
    (waiting,) = report_of(release, name).jobs
    assert (layout(waiting.shape), waiting.not_before) == (need, NOW + timedelta(hours=1))


@later_releases
def test_every_job_of_a_busy_cluster_is_accounted_for(release):
    states = {str(each["job_id"]): each["job_state"][0] for each in recorded(release, "jobs")["jobs"]}
    report = report_of(release, "jobs")
    endings = {"COMPLETED": "finished", "CANCELLED": "cancelled", "FAILED": "failed", "TIMEOUT": "failed"}
    found = {each.id: "PENDING" for each in report.jobs} | {run.id: run.ending for run in report.runs}
    found |= {each.id: "RUNNING" for node in report.nodes.values() for each in node.occupancy.running}
    assert found == {job_id: endings.get(state, state) for job_id, state in states.items()}


@pytest.mark.parametrize(
    ("release", "name", "cordon", "free_gpus"),
    [
        ("22.05", "nodes", CordonState.OPEN, 0),
        ("22.05", "node-draining", CordonState.FOREIGN, 0),
        ("24.05", "node-with-gpus-model-allocated", CordonState.OPEN, 0),
        # Both idle nodes were recorded while a job was still completing on them.
        ("24.05", "node-with-gpus-model-idle", CordonState.OPEN, 4),
        ("25.05", "node-with-gpus-model-allocated", CordonState.OPEN, 0),
        ("25.05", "node-with-gpus-model-idle", CordonState.OPEN, 4),
        ("25.05", "node-with-gpus-model-mixed", CordonState.OPEN, 3),
    ],
)
def test_recorded_nodes(server, release, name, cordon, free_gpus):
    (record,) = server.nodes = recorded(release, name)["nodes"]
    source = server.source(node_names={"pattern": r"\D+(\d)", "machine": r"aks-gpu-1-vmss00000\1"})
    (node,) = source.read({}, NOW).nodes.values()
    assert (node.ready, node.cordon, node.occupancy.free.gpus, bool(node.occupancy.pins)) == (
        True,
        cordon,
        free_gpus,
        True,
    )
    assert node.allocatable[:3] == (record["cpus"] * 1000, record["real_memory"] * MIB, 4)
    with pytest.raises(InputError, match="holds Slurm's nodes"):
        report_of(release, name)


def test_the_mixed_forms_of_v0_0_39_are_read():
    number = {"set": True, "infinite": False, "number": 4}
    record = job(cpus=number, time_limit={**number, "infinite": True}, exclusive=["true"]) | {"job_state": "PENDING"}
    (waiting,) = read_dump({"jobs": [record]}, "q.json", NOW).jobs
    assert (layout(waiting.shape), waiting.shape.whole_node, waiting.time_limit_s) == ((1, 4, 400, 0), True, None)


def test_the_identity_comes_from_the_field_that_is_named():
    report = read_dump({"jobs": [job(comment="align"), job()]}, "q.json", NOW, identity_field="comment")
    assert [each.identity for each in report.jobs] == ["align", ""]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "holds no list of jobs"),
        ({"jobs": None}, "jobs: should be a valid list"),
        ({"jobs": [{"job_id": 1}]}, "jobs.0.job_state"),
        ({"jobs": [job(), job(cpus="many")]}, "jobs.1.cpus"),
        ({"jobs": [job(cpus=-5)]}, "jobs.0.cpus"),
        ({"jobs": [job(tres_per_job="gres/gpu=x")]}, "jobs.0.tres_per_job: has 'x'"),
        ({"jobs": [job(array_task_string="1-x")]}, "jobs.0.array_task_string"),
    ],
)
def test_a_broken_dump_is_refused_with_its_place(document, message):
    with pytest.raises(InputError, match=f"q.json: {message}"):
        read_dump(document, "q.json", NOW)


@pytest.mark.parametrize(("version", "notes"), [("v0.0.44", 0), ("v0.0.45", 1)])
def test_a_list_that_cannot_show_exclusive_jobs_says_so(version, notes):
    document = {"jobs": [job(shared=[])], "meta": {"plugin": {"data_parser": f"data_parser/{version}"}}}
    assert ["--json=v0.0.44" in note.text for note in read_dump(document, "squeue.json", NOW).notes] == [True] * notes
