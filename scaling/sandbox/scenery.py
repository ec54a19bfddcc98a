"""The clusters that the sandbox starts with, and the jobs that the demo plays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from catalog.sizes import BUILTIN_REGION
from scaling.sandbox.aks import SimulatedAks, Timings
from scaling.sandbox.submitter import SimulatedJob
from scaling.simulation.traces import read_trace

CLUSTER = "sandbox"
SYSTEM_POOL = "system"
FLEET = "global"
# Its GPUs cost a fifth more than those of the first cluster's region.
SECOND_CLUSTER, SECOND_REGION = "south", "southcentralus"
BRISK_TIMINGS = Timings(
    scale=timedelta(seconds=10),
    delete=timedelta(seconds=3),
    update=timedelta(seconds=2),
    failure=timedelta(seconds=4),
    boot=timedelta(seconds=8),
    gpu_boot=timedelta(seconds=10),
)

_GPU_SIZES = [f"Standard_NC{cpus}ads_A100_v4" for cpus in (24, 48, 96)]
_OTHER_GPU_SIZES = ["Standard_ND24rs"]
_CPU_SIZES = [f"Standard_D{cpus}ds_v5" for cpus in (2, 4, 8, 16, 32, 64)] + ["Standard_E32ds_v5", "Standard_E64ds_v5"]
_CLUSTER_SETTINGS = """\
  {cluster}:
    resource_id: {resource_id}
    kubernetes: false  # Its jobs are messages, and none is a pod.
    queue: {{job_resource_policy: gpu_proportional}}
    groups:
      gpu:
        pools: [gpu]
        vm_sizes: {gpu_sizes}
        priorities: {gpu_priorities}
        max_nodes: 200
        idle_time: {idle_time}
      cpu:
        template: {system_pool}
        vm_sizes: {cpu_sizes}
        priorities: {cpu_priorities}
        max_nodes: 200
        idle_time: {idle_time}
"""
_CLOUD_SETTINGS = """\
cloud:
  azure:
    region:
      eastus2: {representativeZone: "1"}
"""
_FLEET_SETTINGS = f"""\
default_cluster: {CLUSTER}
fleets:
  {FLEET}:
    clusters: [{CLUSTER}, {SECOND_CLUSTER}]
    home: {CLUSTER}
"""


def set_the_scene(
    aks: SimulatedAks,
    idle_time: str,
    cpu_priorities: Sequence[str] = ("regular",),
    gpu_priorities: Sequence[str] = ("regular",),
    *,
    as_fleet: bool = False,
) -> str:
    """Makes a cluster whose GPU pool is in a full zone, and returns the configuration. A fleet adds a second region."""
    regions = {CLUSTER: BUILTIN_REGION, SECOND_CLUSTER: SECOND_REGION} if as_fleet else {CLUSTER: BUILTIN_REGION}
    configuration = "clusters:\n"
    for cluster, region in regions.items():
        resource_id = aks.add_cluster(cluster, location=region)
        aks.add_pool(cluster, SYSTEM_POOL, "Standard_D4ds_v5", count=1, mode="System")
        aks.add_pool(cluster, "gpu", _GPU_SIZES[0], zones=["1"], taints=["sku=gpu:NoSchedule"])
        configuration += _CLUSTER_SETTINGS.format(
            cluster=cluster,
            resource_id=resource_id,
            system_pool=SYSTEM_POOL,
            gpu_sizes=_GPU_SIZES + _OTHER_GPU_SIZES,
            cpu_sizes=_CPU_SIZES,
            cpu_priorities=list(cpu_priorities),
            gpu_priorities=list(gpu_priorities),
            idle_time=idle_time,
        )
    for size in _GPU_SIZES:
        aks.set_capacity(size, "1", 0, region=BUILTIN_REGION)
    return configuration + (_FLEET_SETTINGS if as_fleet else "") + _CLOUD_SETTINGS


def set_spot_gpus(aks: SimulatedAks, *, available: bool) -> None:
    """In the zones that have GPUs at all."""
    for size in _GPU_SIZES:
        for zone in ("2", "3"):
            aks.set_capacity(size, zone, None if available else 0, priority="spot")


@dataclass(frozen=True, slots=True)
class Story:
    jobs: Sequence[SimulatedJob]
    # There are no spot GPUs until then. With `None`, the cluster uses no spot at all.
    spot_gpus_from: datetime | None = None


def built_in_story(start: datetime) -> Story:
    def job(
        name: str, number: int, *, after: int, lasts: int, cpus: int, gib: int, gpus: int = 0, nodes: int = 1
    ) -> SimulatedJob:
        return SimulatedJob(
            id=f"{name}-{number}",
            name=name,
            submit_at=start + timedelta(minutes=after),
            runtime=timedelta(minutes=lasts),
            cpus=cpus,
            memory_mib=gib * 1024,
            gpus=gpus,
            nodes=nodes,
            spot=not gpus,
        )

    def flexible(name: str, *, lasts: int) -> SimulatedJob:
        on_a_gpu = job(name, 1, after=45, lasts=lasts, cpus=20, gib=180, gpus=1)
        return replace(on_a_gpu, spot=True, checkpoint_every=timedelta(minutes=10))

    preprocess = job("preprocess", 1, after=0, lasts=12, cpus=12, gib=32)
    jobs = [
        replace(preprocess, checkpoint_every=timedelta(minutes=3), evict_after=timedelta(minutes=4)),
        *(job("finetune", number, after=1, lasts=15, cpus=20, gib=180, gpus=1) for number in (1, 2)),
        job("pretrain", 1, after=9, lasts=25, cpus=80, gib=720, gpus=4, nodes=2),
        *(job("evaluate", number, after=24, lasts=13, cpus=3, gib=8) for number in (1, 2, 3)),
        replace(flexible("train", lasts=360), movable=True),
        replace(flexible("sweep", lasts=30), max_wait_s=4 * 3600),
    ]
    return Story(jobs, spot_gpus_from=start + timedelta(minutes=55))


def story_of_trace(path: Path, most: int, start: datetime) -> Story:
    jobs = read_trace(path)[:most]
    first_s = min((job.submit_s for job in jobs), default=0)
    played = [
        SimulatedJob(
            id=str(job.job_id),
            name=job.name,
            user=job.user,
            submit_at=start + timedelta(seconds=job.submit_s - first_s),
            runtime=timedelta(seconds=job.runtime_s),
            cpus=job.cpus,
            memory_mib=job.memory_mib,
            gpus=int(job.gpus),
            nodes=job.nodes,
            max_wait_s=job.max_wait_s,
            movable=job.movable,
        )
        for job in jobs
    ]
    return Story(played)
