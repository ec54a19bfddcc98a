"""What the planner is told of the pods that can wait, are held by our gate, or may be moved."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from scaling.model.decision import Note
from scaling.model.jobs import POD_SOURCE, Job, RunningJob
from scaling.model.placement import HELD, INFLEXIBLE, Flexibility, Steering
from scaling.planner.wording import counted, some_of
from scaling.workloads.kubernetes.disruption_budgets import DisruptionBudgets
from scaling.workloads.kubernetes.gate_patches import without
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.occupancy import Room
from scaling.workloads.kubernetes.pods import Pod


class SteerablePods:
    def __init__(self, inventory: ClusterObjects) -> None:
        self._inventory = inventory
        self.pods = {pod.id: pod for pod in inventory.pods if pod.placement and not pod.finished}

    def waiting(self, jobs: Iterable[Job]) -> list[Job]:
        pods = self.pods
        if self._inventory.owning_jobs:
            # A pod that says nothing may have its group's or team's default wait, which its Job bounds too.
            pods = pods | {pod.id: pod for pod in self._inventory.pods if pod.waiting and self._inventory.job_of(pod)}
        return [self._waiting(job, pods[job.id]) if job.id in pods else job for job in jobs]

    def mark_running(self, rooms: Iterable[Room]) -> list[RunningJob]:
        """Completes the rooms' running jobs, and returns those that it has changed."""
        marked = []
        for room in rooms if self.pods else ():
            room.running = [self._running(job) if job.id in self.pods else job for job in room.running]
            marked += [job for job in room.running if job.id in self.pods]
        return marked

    def left_out(self, reported: Collection[str]) -> list[Pod]:
        """The pods with our gate that are not demand and will not become so. Nobody else would let them start."""
        gated = (pod for pod in self.pods.values() if pod.has_our_gate and not pod.stop_by and pod.id not in reported)
        return [pod for pod in gated if pod.is_held or pod.is_never_held or not self._inventory.serves(pod.namespace)]

    def owed_to_their_jobs(self) -> list[Pod]:
        """Those that were readied for a move, and not evicted. They may have ended since."""
        return [pod for pod in self._inventory.pods if pod.placement and pod.placement.tracking.is_owed]

    def problems(self) -> Iterator[tuple[Pod, str]]:
        for pod in self.pods.values():
            if pod.placement and pod.placement.problem and self._inventory.serves(pod.namespace):
                yield pod, pod.placement.problem

    def notes(self, left_out: Collection[Pod]) -> Iterator[Note]:
        problems = [f"{pod.id} {problem}" for pod, problem in self.problems()]
        if problems:
            yield Note(POD_SOURCE, f"has pods with a bad annotation: {some_of(problems, separator='; ')}")
        if left_out:
            names = some_of(pod.id for pod in left_out)
            text = f"has {counted(len(left_out), 'gated pod')} to let through unsteered, as no demand: {names}"
            yield Note(POD_SOURCE, text)

    def objection_to_remaking(self, pod: Pod) -> str | None:
        """Why evicting the pod would lose it, cost it a retry or harm others, if it might."""
        assert pod.placement is not None
        if pod.protected_by:
            return f"it is marked {pod.protected_by}"
        if pod.needs.blocked_reason:
            return f"it {pod.needs.blocked_reason}"
        if pod.gang and pod.gang.size != 1 and not pod.gang.is_by_default:
            return "it is in a gang, whose pods can be moved together only as a Kueue Workload"
        if pod.owning_job is None:
            return "only a Job is sure to replace an evicted pod without using up a retry"
        job = self._inventory.job_of(pod)
        return job.objection_to_evicting() if job else "its Job could not be read"

    def _waiting(self, job: Job, pod: Pod) -> Job:
        admitted = pod.placement.admitted if pod.placement else None
        shape, steering = job.shape, None
        if pod.is_held:
            steering = HELD
        elif admitted:
            # A pod that has a node is here for its node's eviction notice, and stands for its successor.
            can_be_taken_back = bool(admitted.required) and not pod.node and not self.objection_to_remaking(pod)
            shape = without(shape, admitted.required if can_be_taken_back or pod.node else (), admitted.preferred)
            steering = Steering(admitted_to=admitted.destination) if can_be_taken_back else None
        # `Demand` has overruled what the pod allows if its gang is waiting for it.
        flexibility = self._flexibility(pod) if job.flexibility is pod.flexibility else job.flexibility
        objection = self.objection_to_remaking(pod) if flexibility.movable and steering else None
        return replace(job, shape=shape, flexibility=flexibility, steering=steering, immovable_because=objection)

    def _running(self, job: RunningJob) -> RunningJob:
        pod = self.pods[job.id]
        assert pod.placement is not None
        admitted = pod.placement.admitted
        job = replace(job, flexibility=self._flexibility(pod), grace_s=pod.placement.termination_grace_s)
        if admitted:
            job = replace(job, shape=without(job.shape, admitted.required, admitted.preferred))
        if not job.flexibility.movable:
            return job
        if pod.stop_by or not pod.node or not self._inventory.serves(pod.namespace):
            return replace(job, flexibility=replace(job.flexibility, movable=False))
        objection = self.objection_to_remaking(pod)
        if objection is None and pod.expendable:
            objection = "its priority is too low for Poolcast to steer its next pod"
        if objection is None:
            of_budgets = self._budgets.objection_to_evicting(pod)
            objection = of_budgets and f"it {of_budgets}"
        if objection:
            return replace(job, immovable_because=objection)
        return replace(job, steering=Steering(admitted_to=admitted.destination if admitted else None))

    def _flexibility(self, pod: Pod) -> Flexibility:
        """A Job's pods share one allowance, or each replacement would start it afresh."""
        own, job = pod.flexibility, self._inventory.job_of(pod)
        if job is None:
            return own
        is_later = job.started_at is not None and job.started_at < pod.created_at
        flexibility = replace(own, cut_off_at=job.cut_off_at, first_submitted_at=job.started_at if is_later else None)
        return INFLEXIBLE if flexibility == INFLEXIBLE else flexibility

    @cached_property
    def _budgets(self) -> DisruptionBudgets:
        return DisruptionBudgets(self._inventory.budgets, self._inventory.pods)
