"""Whether the running pods of a Kueue Workload can be moved. Kueue stops all of them or none."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from scaling.model.jobs import Job
from scaling.model.placement import Destination, Steering
from scaling.model.pools import Priority
from scaling.workloads.kubernetes.destinations import SPOT_LABEL
from scaling.workloads.kubernetes.disruption_budgets import DisruptionBudgets
from scaling.workloads.kubernetes.documents import Template
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.kueue_documents import KueueWorkload
from scaling.workloads.kubernetes.kueue_objects import pod_set_key, pods_by_workload
from scaling.workloads.kubernetes.multikueue.record import is_copy
from scaling.workloads.kubernetes.occupancy import Room
from scaling.workloads.kubernetes.pods import Pod, protection_of


class KueueMoves:
    def __init__(self, inventory: ClusterObjects, rooms: Mapping[str, Room]) -> None:
        self._inventory, self._rooms = inventory, rooms

    def offer(self, workload: KueueWorkload, job: Job, running: Sequence[Pod]) -> str | None:
        """Completes the running jobs of a Workload that says it is movable, and returns why it must stay, if it must.

        `job` is the Workload's. Its shape lacks our selector, as that of the next attempt will.
        """
        template = self._inventory.admitted[pod_set_key(workload, 0)]
        objection = next(self._objections(workload, template, job, running), None)
        for pod in running:
            room = self._rooms[pod.node]
            is_spot = room.host.profile.label_sets[0].get(SPOT_LABEL) == "spot"
            steering = Steering(admitted_to=Destination(priority=Priority.SPOT if is_spot else Priority.REGULAR))
            for position, before in enumerate(room.running):
                if before.id == pod.id:
                    room.running[position] = replace(
                        before,
                        shape=job.shape if workload.batch_job else before.shape,
                        # An Indexed Job's pods each have their own, and the Workload must find its move by this.
                        work_id=job.work_id or before.work_id,
                        gang=job.gang,
                        flexibility=job.flexibility,
                        grace_s=template.spec.termination_grace_period_seconds,
                        steering=None if objection else steering,
                        immovable_because=objection,
                    )
        return objection

    def forbid(self, running: Sequence[Pod]) -> None:
        """For a Workload that overrules what its pods say. Our gate would otherwise move them one by one."""
        for pod in running:
            room = self._rooms[pod.node]
            for position, job in enumerate(room.running):
                if job.id == pod.id:
                    room.running[position] = replace(job, flexibility=replace(job.flexibility, movable=False))

    def objection_of_multikueue(self, workload: KueueWorkload) -> str | None:
        """Against taking back a copy. Its Job would be deleted and made afresh, even in the same cluster."""
        if not is_copy(workload):
            return None
        if not self._inventory.gangs.kueue.fleet_key(workload):
            return "only its MultiKueue manager can take it back, and Poolcast did not dispatch it"
        job = self._inventory.owning_jobs.get(f"{workload.metadata.namespace}/{workload.batch_job}")
        if workload.batch_job and (job is None or job.status.succeeded):
            return "its Job may have finished completions, which MultiKueue would have it redo"
        if any(each.count for each in workload.status.reclaimable_pods) or self._succeeded[workload.metadata.id]:
            return "some of its pods have succeeded, and MultiKueue would have them run again"
        return None

    @cached_property
    def _succeeded(self) -> Mapping[str, list[Pod]]:
        """By Workload."""
        pods = (pod for pod in self._inventory.pods if pod.phase == "Succeeded")
        return pods_by_workload(self._inventory.gangs.kueue.with_our_check(), pods)

    def _objections(
        self, workload: KueueWorkload, template: Template, job: Job, running: Sequence[Pod]
    ) -> Iterator[str]:
        lasting = lasting_objection(workload, template)
        if lasting:
            yield lasting
        if len(running) != job.count:
            yield "not all pods of its Workload are running, and Kueue would place them all afresh"
        # The Workload does not show whether its Job has `completions`.
        if any(each.count for each in workload.status.reclaimable_pods):
            yield "some of its pods have succeeded, after which a Job with no completions makes no new ones"
        of_multikueue = self.objection_of_multikueue(workload)
        if of_multikueue:
            yield of_multikueue
        for pod in running:
            if pod.protected_by:
                yield f"it is marked {pod.protected_by}"
            # Kueue's eviction would pay a disruption budget no heed.
            of_budgets = self._budgets.objection_to_evicting(pod)
            if of_budgets:
                yield f"it {of_budgets}"
        yield from self._objections_of_queues(workload)

    def _objections_of_queues(self, workload: KueueWorkload) -> Iterator[str]:
        """Why it might not get its quota back at once."""
        kueue = self._inventory.gangs.kueue
        local_queue = kueue.local_queues.get(f"{workload.metadata.namespace}/{workload.spec.queue_name}")
        if local_queue is None or not local_queue.status.is_true("Active"):
            yield "its LocalQueue is not active, or was not read, so it might not be admitted again"
        queues = kueue.queues
        own = queues.get(workload.status.admission.cluster_queue) if workload.status.admission else None
        if own is None:
            yield "its ClusterQueue was not read, so it might lose its quota"
            return
        # An evicted Workload goes to the back of its queue, and the queues of a cohort borrow each other's quota.
        cohort = [queue for queue in queues.values() if own.spec.cohort and queue.spec.cohort == own.spec.cohort]
        if any(queue.status.pending_workloads for queue in (own, *cohort)):
            yield "other Workloads wait for quota, and would take its own"

    @cached_property
    def _budgets(self) -> DisruptionBudgets:
        return DisruptionBudgets(self._inventory.budgets, self._inventory.pods)


def lasting_objection(workload: KueueWorkload, template: Template) -> str | None:
    """Why it could never be moved, which is known before it starts."""
    if not workload.batch_job:
        return "of Kueue's Workloads, only a Job is known to go on after an eviction with no retry used up"
    mark = protection_of(template.metadata)
    return f"it is marked {mark}" if mark else None
