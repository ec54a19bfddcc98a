"""A cluster's Kueue objects, and the templates of the Workloads that name our AdmissionCheck."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from pydantic import ValidationError

from scaling.workloads.kubernetes.documents import TaintRule, Template
from scaling.workloads.kubernetes.flexibility import MOVABLE
from scaling.workloads.kubernetes.kueue_documents import (
    AdmissionCheck,
    CheckState,
    ClusterQueue,
    KueueObject,
    KueueWorkload,
    LocalQueue,
    PodSet,
    ResourceFlavor,
)
from scaling.workloads.kubernetes.multikueue.record import as_submitted
from scaling.workloads.kubernetes.pods import Pod

CONTROLLER_NAME = "poolcast/placement"
MULTIKUEUE_CONTROLLER = "kueue.x-k8s.io/multikueue"
_OUR_MARKS = "poolcast/"
JOB_NAME_LABEL = "batch.kubernetes.io/job-name"


class KueueObjects:
    def __init__(self) -> None:
        # By namespace/name.
        self.workloads: dict[str, KueueWorkload] = {}
        self.local_queues: dict[str, LocalQueue] = {}
        # Whether the API server has listed the Workloads.
        self.workloads_were_read = False
        # A queue may hold thousands of others.
        self._with_quota: list[KueueWorkload] = []
        # By namespace/name: the copies that a fleet has sent.
        self._fleet_keys: dict[str, str] = {}
        # By name.
        self.checks: dict[str, AdmissionCheck] = {}
        self.flavors: dict[str, ResourceFlavor] = {}
        self.queues: dict[str, ClusterQueue] = {}

    def add(self, item: KueueObject) -> None:
        if isinstance(item, AdmissionCheck):
            self.checks[item.metadata.name] = item
        elif isinstance(item, ResourceFlavor):
            self.flavors[item.metadata.name] = item
        elif isinstance(item, ClusterQueue):
            self.queues[item.metadata.name] = item
        elif isinstance(item, LocalQueue):
            self.local_queues[item.metadata.id] = item
        elif not item.status.is_true("Finished"):
            self.add_workload(item)

    def add_workload(self, workload: KueueWorkload, fleets: Collection[str] = ()) -> None:
        """`fleets` are those that dispatch for MultiKueue."""
        workload, fleet_key = as_submitted(workload, fleets)
        if fleet_key:
            self._fleet_keys[workload.metadata.id] = fleet_key
        self.workloads[workload.metadata.id] = workload
        if workload.status.is_true("QuotaReserved"):
            self._with_quota.append(workload)

    @property
    def our_checks(self) -> list[AdmissionCheck]:
        return [check for check in self.checks.values() if check.spec.controller_name == CONTROLLER_NAME]

    def controller_of(self, state: CheckState) -> str:
        check = self.checks.get(state.name)
        return check.spec.controller_name if check else ""

    def our_states(self, workload: KueueWorkload) -> list[CheckState]:
        """A ClusterQueue may list several checks of ours. They are answered as one."""
        return [state for state in workload.status.admission_checks if self.controller_of(state) == CONTROLLER_NAME]

    def with_our_check(self) -> list[KueueWorkload]:
        """The Workloads that have their quota. Any other is still Kueue's to queue."""
        return [workload for workload in self._with_quota if workload.spec.active and self.our_states(workload)]

    def fleet_key(self, workload: KueueWorkload) -> str:
        return self._fleet_keys.get(workload.metadata.id, "")

    def fleet_keys_of(self, pods: Iterable[Pod]) -> dict[str, str]:
        """By pod. A copy that meets no check of ours starts whatever the fleet says, so its pods are the cluster's."""
        if not self._fleet_keys:
            return {}
        copies = [workload for workload in self.with_our_check() if self.fleet_key(workload)]
        by_workload = pods_by_workload(copies, pods)
        return {pod.id: self.fleet_key(copy) for copy in copies for pod in by_workload[copy.metadata.id]}

    @property
    def may_have_movable(self) -> bool:
        return any(map(_mentions_moving, self.with_our_check()))

    def our_selectors(self, workload: KueueWorkload) -> dict[str, Mapping[str, str]]:
        """By pod set, what our check adds to its node selector. An eviction can leave old updates behind."""
        ready = (state for state in self.our_states(workload) if state.state == "Ready")
        return {update.name: update.node_selector for state in ready for update in state.pod_set_updates}

    def templates(self, pods: Iterable[Pod]) -> Iterator[tuple[str, Template]]:
        """Each under its `pod_set_key`. One that cannot be read is left out."""
        for workload in self.unsettled(pods):
            for position, pod_set in enumerate(workload.spec.pod_sets):
                with suppress(ValidationError):
                    yield pod_set_key(workload, position), self.template(workload, pod_set)

    def unsettled(self, pods: Iterable[Pod]) -> list[KueueWorkload]:
        """Those of ours about which there may be something to decide.

        Kueue counts a pod that has succeeded as ready, so a Job's later pods can wait for ever under `PodsReady`.
        """
        ours = self.with_our_check()
        waiting = pods_by_workload(ours, (pod for pod in pods if pod.waiting))
        return [each for each in ours if each.metadata.id in waiting or not self._is_running_for_good(each)]

    def _is_running_for_good(self, workload: KueueWorkload) -> bool:
        status = workload.status
        if not (status.is_true("Admitted") and status.is_true("PodsReady")) or status.is_true("Evicted"):
            return False
        return all(state.state == "Ready" for state in self.our_states(workload)) and not _mentions_moving(workload)

    def template(self, workload: KueueWorkload, pod_set: PodSet) -> Template:
        """As Kueue will make it, but for what our own check adds."""
        template = Template.model_validate(pod_set.template)
        selector, tolerations = dict(template.spec.node_selector), list(template.spec.tolerations)
        for name in sorted(set(workload.assignment(pod_set).flavors.values()) & self.flavors.keys()):
            selector |= self.flavors[name].spec.node_labels
            tolerations += self.flavors[name].spec.tolerations
        for state in workload.status.admission_checks:
            if state.state != "Ready" or self.controller_of(state) == CONTROLLER_NAME:
                continue
            for update in (each for each in state.pod_set_updates if each.name == pod_set.name):
                selector |= update.node_selector
                tolerations += map(TaintRule.model_validate, update.tolerations)
        # Kueue copies a job's pod template, and none of the job's own annotations. What is put on the Workload wins.
        marks = {key: value for key, value in workload.metadata.annotations.items() if key.startswith(_OUR_MARKS)}
        metadata = template.metadata.model_copy(update={"annotations": template.metadata.annotations | marks})
        spec = template.spec.model_copy(update={"node_selector": selector, "tolerations": tuple(tolerations)})
        return Template(metadata=metadata, spec=spec)


def trimmed(workload: KueueWorkload) -> KueueWorkload | None:
    """Its templates are most of a Workload, and are read only while it has quota."""
    if workload.status.is_true("Finished"):
        return None
    if workload.status.is_true("QuotaReserved"):
        return workload
    return workload.model_copy(update={"spec": workload.spec.model_copy(update={"pod_sets": ()})})


def pod_set_key(workload: KueueWorkload, position: int) -> str:
    """The keys of one Workload differ only after their last dash, as do the names of a request's templates."""
    return f"{workload.metadata.namespace}/workload/{workload.metadata.name}-{position}"


def pods_by_workload(workloads: Sequence[KueueWorkload], pods: Iterable[Pod]) -> Mapping[str, list[Pod]]:
    """Kueue names the Workload on the pods that it has admitted, unless it is old. Any other goes by its owner."""
    found: dict[str, list[Pod]] = defaultdict(list)
    if not workloads:
        return found
    by_owner = {
        (workload.metadata.namespace, owner.kind == "Pod", owner.name): workload.metadata.id
        for workload in workloads
        for owner in workload.metadata.owner_references
    }
    for pod in pods:
        if pod.kueue_workload:
            found[f"{pod.namespace}/{pod.kueue_workload}"].append(pod)
            continue
        owner = pod.gang.name if pod.gang and not pod.gang.framework.declares else pod.labels.get(JOB_NAME_LABEL, "")
        workload_id = by_owner.get((pod.namespace, True, pod.name)) or by_owner.get((pod.namespace, False, owner))
        if workload_id:
            found[workload_id].append(pod)
    return found


def _mentions_moving(workload: KueueWorkload) -> bool:
    for pod_set in workload.spec.pod_sets:
        with suppress(KeyError, TypeError):
            if MOVABLE in pod_set.template["metadata"]["annotations"]:
                return True
    return MOVABLE in workload.metadata.annotations
