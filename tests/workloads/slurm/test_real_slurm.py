"""Against a real slurmctld and slurmrestd, with the real cycle and a simulated AKS."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from scaling.config.slurm import REST_VERSIONS
from scaling.model.decision import ActionKind, Decision
from scaling.model.nodes import CordonState
from scaling.workloads.slurm import SlurmSource
from scaling.workloads.slurm.rest import NotFoundError
from tests.builders import A100_X4
from tests.rig import Rig
from tests.workloads.slurm.replies import MACHINE, layout

pytestmark = pytest.mark.xdist_group("slurm")

# Nodes, and for each its CPUs, MiB and GPUs. The cluster's default is 100 MiB for each CPU.
REQUESTS = {
    "--gres=gpu": (1, 1, 100, 1),
    "--gres=gpu:a100:2 -c2 --mem=4G": (1, 2, 4096, 2),
    "--gpus=2 --mem-per-gpu=1G --cpus-per-gpu=3": (1, 6, 2048, 2),
    "--gpus=8": (1, 1, 100, 8),
    "--gpus=8 -N2": (2, 1, 100, 4),
    "--gpus=2 --ntasks-per-gpu=2": (1, 4, 400, 2),
    "--gpus-per-task=a100:1 -n2 -c2 --mem-per-cpu=1G": (1, 4, 4096, 2),
    "--gpus-per-socket=2 --sockets-per-node=2": (1, 1, 100, 4),
    "--gpus-per-node=4 -N2 --ntasks-per-node=4": (2, 4, 400, 4),
    "-n8 --ntasks-per-node=4": (2, 4, 400, 0),
    "-n8 -N2-4": (2, 4, 400, 0),
    "-n16": (1, 16, 1600, 0),
}


def now():
    return datetime.now(UTC)


def sources(slurm):
    """One for each REST version that this Slurm has."""
    found = []
    for version in REST_VERSIONS:
        source = SlurmSource(slurm.settings(version=version), environ=slurm.environ)
        try:
            source.read({}, now())
        except NotFoundError:
            continue
        found.append(source)
    assert found
    return found


def rig_for(slurm, environ, **changes):
    cluster = {"slurm": slurm.settings(partitions={"gpu": "gpu"}, **changes).model_dump(mode="json")}
    rig = Rig({"gpu": {"pools": ["gpu"], "idle_time": "2m"}}, cluster=cluster, environ=environ, start=now())
    rig.tick_every = timedelta(seconds=30)
    rig.add_pool("gpu", A100_X4)
    return rig


def bring_a_node(slurm, rig, script):
    job = slurm.submit("--gres=gpu:2", "--job-name=train", script=script)
    rig.run(minutes=20, until=rig.usable)
    (machine,) = rig.usable()
    slurm.join(machine)
    return job, machine


def test_a_gpu_job_gets_a_node_which_is_drained_and_removed_once_it_has_run(slurm):
    rig = rig_for(slurm, slurm.environ)
    job, machine = bring_a_node(slurm, rig, "until [ -e finish ]; do sleep 0.1; done")
    slurm.wait_until(lambda: slurm.state_of(job) == "RUNNING")
    rig.run(minutes=20)
    assert (rig.usable(), slurm.state_of(job), rig.actions(ActionKind.CLOSE)) == ([machine], "RUNNING", [])

    (slurm.home / "finish").touch()
    slurm.wait_until(lambda: slurm.state_of(job) == "COMPLETED")
    rig.run(minutes=20, until=lambda: rig.writes("POST"))
    assert slurm.run("sinfo", "-h", "-n", machine, "-o", "%T %E") == f"drained poolcast:deleting:{machine}"
    rig.run(minutes=20, until=lambda: not rig.machines())
    assert rig.counts_written() == [1]
    assert [(run.name, run.ending, run.resources.gpus, run.node_names) for run in rig.runs()] == [
        ("train", "finished", 2, (machine,))
    ]


def test_a_bad_token_removes_nothing(slurm):
    environ = dict(slurm.environ)
    rig = rig_for(slurm, environ)
    job, machine = bring_a_node(slurm, rig, "true")
    slurm.wait_until(lambda: slurm.state_of(job) == "COMPLETED")
    rig.cycle()
    claims = environ["TOKEN"].removeprefix("SLURM_JWT=").rpartition(".")[0]
    environ["TOKEN"] = f"{claims}.{'A' * 43}"
    rig.run(minutes=25)
    assert (rig.usable(), rig.writes("POST")) == ([machine], [])
    assert "slurm could not be read" in str(rig.state)
    assert claims not in f"{rig.state} {rig.decisions()}"

    environ["TOKEN"] = slurm.environ["TOKEN"]
    rig.run(minutes=20, until=lambda: not rig.machines())


def test_without_a_way_to_drain_nothing_is_removed(slurm):
    if not slurm.is_22_05:
        pytest.skip("this Slurm drains through REST")
    rig = rig_for(slurm, slurm.environ, scontrol=[])
    job, machine = bring_a_node(slurm, rig, "true")
    slurm.wait_until(lambda: slurm.state_of(job) == "COMPLETED")
    rig.run(minutes=10)
    assert rig.usable() == [machine]
    assert "cannot drain a node; set slurm.scontrol" in str(rig.state.notes)


def test_sbatch_options_are_read_on_an_empty_cluster(slurm):
    others = ["--exclusive", "--mem=0", "--array=0-9%3", "--dependency=afterok:1", "--hold", "--begin=now+1hour"]
    for options in (*REQUESTS, *others):
        slurm.submit(f"--job-name={options}", *options.split())
    for source in sources(slurm):
        jobs = {job.name: job for job in source.read({}, now()).jobs if not job.obstacle}
        assert {options: layout(jobs[options].shape) for options in REQUESTS} == REQUESTS
        assert {name for name, job in jobs.items() if job.shape.whole_node} == {"--exclusive", "--mem=0"}
        assert layout(jobs["--gpus=8"].shape.wider[0]) == (2, 1, 100, 4)
        assert jobs["--array=0-9%3"].count == 3
        assert jobs["--begin=now+1hour"].not_before > now() + timedelta(minutes=55)
        assert not jobs.keys() & {"--dependency=afterok:1", "--hold"}


def test_slurm_cancels_a_job_whose_limit_no_longer_fits_before_its_deadline(slurm):
    slurm.join(MACHINE)
    slurm.submit("--exclusive", script="sleep 60")
    doomed = slurm.submit("--time=1", "--deadline=now+67")
    with_minimum = slurm.submit("--time=60", "--time-min=1", "--deadline=now+600")
    patient = slurm.submit("--time=60", "--deadline=now+10hours")
    unlimited = slurm.submit("--deadline=now+10hours")
    for source in sources(slurm):
        allowed = {job.id: job.flexibility for job in source.read({}, now()).jobs}
        assert abs(allowed[patient].deadline - now() - timedelta(hours=10)) < timedelta(minutes=1)
        assert allowed[patient].max_wait_s == pytest.approx(8 * 3600, abs=5)
        assert (allowed[with_minimum].max_wait_s, allowed[unlimited].max_wait_s) == (0, 0)
    slurm.wait_until(lambda: slurm.state_of(doomed) == "DEADLINE")
    assert slurm.state_of(with_minimum) == "PENDING"


def test_marks_go_through_slurm_and_spare_an_administrators_drain(slurm):
    slurm.join(MACHINE)
    job = slurm.submit("--gres=gpu:1", script="sleep 60")
    slurm.wait_until(lambda: slurm.state_of(job) == "RUNNING")
    for source in sources(slurm):
        slurm.wait_until(lambda: slurm.responds(MACHINE))
        steps = (CordonState.CLOSED, CordonState.DELETING, CordonState.OPEN, CordonState.CLOSED, CordonState.OPEN)
        assert [source.set_cordon(MACHINE, cordon) for cordon in steps] == [True, True, False, True, True]
        assert source.in_use([MACHINE], now()) == {MACHINE: f"Slurm job {job} is on it"}
        assert source.read({}, now()).nodes[MACHINE].occupancy.free.gpus == 3
    slurm.run("scontrol", "update", f"NodeName={MACHINE}", "State=DRAIN", "Reason=fan")
    assert not any(source.set_cordon(MACHINE, cordon) for cordon in (CordonState.OPEN, CordonState.CLOSED))
    assert slurm.run("sinfo", "-h", "-n", MACHINE, "-o", "%E") == "fan"


def test_a_reused_name_is_opened_and_an_abandoned_one_is_forgotten(slurm):
    source = sources(slurm)[0]

    def cycle(at):
        report = source.read({}, at)
        source.tell(Decision(at=at), report, lambda: None)
        return report.nodes.get(MACHINE)

    def delete_the_machine():
        assert all(source.set_cordon(MACHINE, cordon) for cordon in (CordonState.CLOSED, CordonState.DELETING))
        slurm.stop("slurmd")

    slurm.join(MACHINE)
    delete_the_machine()
    # A boot counts as later than the drain only by more than two whole seconds.
    time.sleep(3.1)
    slurm.join(MACHINE, "-b")
    slurm.wait_until(lambda: (node := cycle(now())) and node.ready and node.cordon is CordonState.OPEN)

    delete_the_machine()
    # What slurmctld does by itself after SlurmdTimeout.
    slurm.run("scontrol", "update", f"NodeName={MACHINE}", "State=DOWN", f"Reason=poolcast:deleting:{MACHINE}")
    assert cycle(now() + timedelta(hours=2)) is None
    assert MACHINE not in slurm.run("sinfo", "-h", "-o", "%N")


def test_a_machine_that_slurm_refuses_buys_no_second_one_and_is_given_back(slurm):
    rig = rig_for(slurm, slurm.environ)
    slurm.submit("--gres=gpu:2")
    rig.run(minutes=20, until=rig.usable)
    (machine,) = rig.usable()
    # It is declared with four GPUs, and finds two.
    (slurm.home / "gres.conf").write_text(f"Name=gpu Type=a100 File={slurm.home}/gpu[0-1]\n")
    slurm.join(machine)
    slurm.wait_until(lambda: "gres/gpu" in slurm.run("sinfo", "-h", "-n", machine, "-o", "%E"))
    rig.run(minutes=5)
    assert rig.counts_written() == [1]
    rig.run(minutes=40, until=lambda: machine not in rig.machines())
