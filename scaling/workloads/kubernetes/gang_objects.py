"""A cluster's PodGroups and queues, and the objects whose controllers make gangs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from pydantic import ValidationError

from scaling.workloads.kubernetes.documents import Template
from scaling.workloads.kubernetes.gang_documents import GangObject, KubeflowJob, PodGroup, Queue, VolcanoJob, Workload
from scaling.workloads.kubernetes.kueue_documents import KueueObject
from scaling.workloads.kubernetes.kueue_objects import KueueObjects
from scaling.workloads.kubernetes.pods import Pod

# By the kind of a PodGroup's owner: those whose controller may wait for room before it makes any pod.
_PATIENT_OWNERS: dict[str, type[Workload]] = {"Job": VolcanoJob, "PyTorchJob": KubeflowJob, "MPIJob": KubeflowJob}


class GangObjects:
    def __init__(self) -> None:
        # By namespace/name.
        self.volcano_groups: dict[str, PodGroup] = {}
        self.coscheduling_groups: dict[str, PodGroup] = {}
        self.workloads: dict[tuple[type[Workload], str], Workload] = {}
        self.queues: dict[str, Queue] = {}
        self.kueue = KueueObjects()

    def add(self, item: GangObject) -> None:
        if isinstance(item, KueueObject):
            self.kueue.add(item)
        elif isinstance(item, PodGroup):
            (self.volcano_groups if item.is_volcanos else self.coscheduling_groups)[item.metadata.id] = item
        elif isinstance(item, Queue):
            self.queues[item.metadata.name] = item
        else:
            self.workloads[type(item), item.metadata.id] = item

    def volcano_group_of(self, pod: Pod) -> PodGroup | None:
        return self.volcano_groups.get(f"{pod.namespace}/{pod.volcano_group}") if pod.volcano_group else None

    def owner_of(self, group: PodGroup) -> Workload | None:
        kind, owner = owner_kind(group), group.metadata.owner
        return self.workloads.get((kind, f"{group.metadata.namespace}/{owner.name}")) if owner and kind else None

    def awaiting_room(self) -> list[PodGroup]:
        return [group for group in self.volcano_groups.values() if group.awaits_room and _delays_pods(group)]

    def without_pods(self, pods: Iterable[Pod]) -> list[PodGroup]:
        groups = self.awaiting_room()
        if not groups:
            return []
        with_pods = {f"{pod.namespace}/{pod.volcano_group}" for pod in pods if not (pod.finished or pod.stop_by)}
        return [group for group in groups if group.metadata.id not in with_pods and self._is_active(group)]

    def _is_active(self, group: PodGroup) -> bool:
        owner = self.owner_of(group)
        return owner is None or owner.is_active

    def templates(self, pods: Iterable[Pod]) -> Iterator[tuple[str, Template]]:
        """Those of the groups that wait for room, each under its `template_key`, and those of Kueue's Workloads."""
        yield from self.kueue.templates(pods)
        for group in self.awaiting_room():
            owner = self.owner_of(group)
            if owner is None:
                continue
            for role, replicas in owner.roles().items():
                with suppress(ValidationError):
                    template = Template.model_validate(replicas.template)
                    labels = template.metadata.labels | owner.pod_labels(role)
                    metadata = template.metadata.model_copy(update={"labels": labels})
                    yield template_key(group, role), template.model_copy(update={"metadata": metadata})


def owner_kind(group: PodGroup) -> type[Workload] | None:
    owner = group.metadata.owner
    return _PATIENT_OWNERS.get(owner.kind) if owner and owner.api_version != "batch/v1" else None


def _delays_pods(group: PodGroup) -> bool:
    """All of Kubeflow's kinds do, although only some are read."""
    owner = group.metadata.owner
    return bool(owner_kind(group) or (owner and owner.api_version.startswith("kubeflow.org/")))


def template_key(group: PodGroup, role: str) -> str:
    return f"{group.metadata.id}/{role}"
