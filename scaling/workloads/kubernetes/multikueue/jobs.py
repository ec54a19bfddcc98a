"""What a Workload of the manager comes to for the fleet.

| on the manager, it                                  | it is                                                        |
|-----------------------------------------------------|--------------------------------------------------------------|
| is admitted                                         | started                                                      |
| is evicted, lacks quota, or waits for another check | held                                                         |
| cannot be read, or has an owner or mark that cannot | held: a binding must never be lost                           |
| was nominated by another before Poolcast sent it    | held, which leaves it and its copies to that dispatcher      |
| was nominated by another afterwards                 | given to one of those clusters, since its copies are held    |
| any other                                           | given to a listed cluster that the manager is connected to   |
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from pydantic import ValidationError

from scaling.config.kubernetes import KubernetesSettings
from scaling.model.fleet import FleetJob
from scaling.model.jobs import MAX_GANG_MEMBERS, POD_SOURCE, Job, Shape
from scaling.model.placement import HELD
from scaling.model.resources import Resources
from scaling.planner.wording import counted, some_of
from scaling.workloads.kubernetes.documents import Metadata, PodTemplate, Template
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.kueue_documents import CheckState, KueueWorkload, ResourceFlavor
from scaling.workloads.kubernetes.kueue_jobs import as_pod_set, id_of
from scaling.workloads.kubernetes.kueue_moves import lasting_objection
from scaling.workloads.kubernetes.kueue_objects import KueueObjects, pod_set_key
from scaling.workloads.kubernetes.multikueue.manager import ManagerObjects
from scaling.workloads.kubernetes.multikueue.marks import Bounds, read_bounds
from scaling.workloads.kubernetes.multikueue.owners import Owners
from scaling.workloads.kubernetes.multikueue.record import Record, key_of, record_of
from scaling.workloads.kubernetes.pod_jobs import PodJobs, origin_in
from scaling.workloads.kubernetes.shapes import PodShapes

ANOTHER_DISPATCHER = "another dispatcher nominates its clusters; set multiKueue.dispatcherName in Kueue's configuration"


@dataclass(slots=True, kw_only=True)
class Dispatch:
    """One Workload, for one step. The inbox's writes keep `workload` and `record` up to date."""

    workload: KueueWorkload
    check: CheckState
    # As it would be written now, which takes in a run that has ended since it was.
    record: Record
    job: FleetJob
    # As they were when the job was priced.
    owners: Owners
    has_another_dispatcher: bool


@dataclass(frozen=True, slots=True)
class _Needs:
    parts: tuple[Job, ...]
    # Of the pod templates.
    marked: Sequence[Metadata] = ()
    problem: str | None = None


class FleetJobs:
    def __init__(
        self, fleet: str, workers: Mapping[str, str], settings: KubernetesSettings, identity_label: str
    ) -> None:
        """`workers` has each cluster's MultiKueueCluster. `settings` say what a job's team is."""
        self._fleet, self._workers, self._settings, self._identity_label = fleet, workers, settings, identity_label
        self._clusters = {worker: cluster for cluster, worker in workers.items()}
        # By a Workload's UID and version. Parsing its templates is most of the work of a reading.
        self._needs: dict[tuple[str, str], _Needs] = {}

    def read(self, objects: ManagerObjects, owners: Mapping[str, Owners], now: datetime) -> list[Dispatch]:
        """`owners` is by Workload."""
        known, self._needs = self._needs, {}
        dispatches = []
        for workload in objects.workloads:
            version = workload.metadata.uid, workload.metadata.resource_version
            needs = self._needs[version] = known.get(version) or self._needs_of(workload, objects.flavors, now)
            dispatches.append(self._dispatch(workload, objects, needs, owners[workload.metadata.id]))
        return dispatches

    def _dispatch(self, workload: KueueWorkload, objects: ManagerObjects, needs: _Needs, owners: Owners) -> Dispatch:
        metadata, record = workload.metadata, self._record(workload)
        check = next(state for state in workload.status.admission_checks if state.name in objects.listed)
        nominated = workload.status.nominated_cluster_names
        has_another = bool(nominated) and nominated != (self._workers.get(record.sent_to or ""),)
        listed = [worker for worker in objects.listed[check.name] if worker in self._clusters]
        usable = [worker for worker in listed if worker in objects.active and (worker in nominated or not has_another)]
        marked = (metadata, *needs.marked, *owners.marked)
        bounds, problem = _bounds(marked)
        reasons = [ANOTHER_DISPATCHER] if has_another and not (record.sent_to and usable) else []
        reasons += [*_reasons_to_wait(workload, check), *filter(None, (needs.problem, owners.problem, problem))]
        if not listed:
            reasons.append(f"its MultiKueueConfig lists none of {some_of(list(self._clusters))}")
        elif not usable:
            reasons.append(f"no MultiKueueCluster that it could use is Active: {some_of(listed)}")
        admitted_in = self._admitted_in(workload, record)
        last_ran_in = admitted_in or record.ran_in
        # Its cluster may hand on a job that is being evicted, and that must not be undone as if it had started anew.
        is_leaving = workload.status.is_true("Evicted") or check.state == "Retry"
        job = FleetJob(
            key=key_of(metadata.namespace, metadata.uid),
            id=f"{metadata.namespace}/{workload.batch_job}" if workload.batch_job else id_of(workload),
            parts=needs.parts,
            regions=bounds.regions,
            teams=frozenset(self._settings.team_of(metadata.namespace, each.labels) for each in marked),
            clusters=tuple(sorted(self._clusters[worker] for worker in usable)),
            held_because=next(iter(reasons), None),
            sent_to=record.sent_to,
            started_in=None if is_leaving else admitted_in,
            last_ran_in=last_ran_in,
            checkpoint_follows=bounds.checkpoint_follows,
            stays_because=_why_it_stays(workload, owners) if last_ran_in else None,
        )
        return Dispatch(
            workload=workload, check=check, record=record, job=job, owners=owners, has_another_dispatcher=has_another
        )

    def _record(self, workload: KueueWorkload) -> Record:
        metadata, past_runtime_s = workload.metadata, workload.status.past_runtime_s
        record = record_of(workload, (self._fleet,))
        if record is None or record.uid != metadata.uid:
            return Record.model_construct(
                fleet=self._fleet,
                uid=metadata.uid,
                created_at=metadata.creation_timestamp,
                owner=metadata.owner,
                past_runtime_s=past_runtime_s,
            )
        if record.past_runtime_s == past_runtime_s:
            return record
        # It has been admitted and evicted since, perhaps with no step in between.
        ran_in = record.sent_to or record.ran_in
        return record.model_copy(update={"ran_in": ran_in, "past_runtime_s": past_runtime_s, "is_held": False})

    def _admitted_in(self, workload: KueueWorkload, record: Record) -> str | None:
        worker = workload.status.cluster_name
        if worker:
            # A worker that is not the fleet's must not pass for a cluster that has the same name.
            return self._clusters.get(worker, f"the MultiKueueCluster {worker}")
        # An eviction clears the name at once, while the pods are still running.
        return record.sent_to or record.ran_in if workload.status.is_true("Admitted") else None

    def _needs_of(self, workload: KueueWorkload, flavors: Sequence[ResourceFlavor], now: datetime) -> _Needs:
        metadata = workload.metadata
        unknown = Job(
            id=id_of(workload),
            shape=Shape(resources=Resources()),
            submitted_at=metadata.creation_timestamp or now,
            team=self._settings.team_of(metadata.namespace, origin_in(workload, metadata).labels),
            source=POD_SOURCE,
        )
        if workload.flaw:
            return _Needs((unknown,), problem=f"it {workload.flaw}")
        if not 0 < sum(map(workload.pods_needed, workload.spec.pod_sets)) <= MAX_GANG_MEMBERS:
            return _Needs((unknown,), problem=f"it needs no pods, or more than {MAX_GANG_MEMBERS:,}")
        try:
            marked = [Template.model_validate(pod_set.template).metadata for pod_set in workload.spec.pod_sets]
            return _Needs(tuple(self._parts(workload, flavors, now)), marked)
        except ValidationError:
            return _Needs((unknown,), problem="a pod template of its Workload cannot be read, or is past a limit")

    def _parts(self, workload: KueueWorkload, flavors: Sequence[ResourceFlavor], now: datetime) -> Iterator[Job]:
        """The manager has none of a worker's claims and classes, so only the worker can say what stands in the way."""
        inventory, kueue = ClusterObjects(self._settings, now), KueueObjects()
        for flavor in flavors:
            # A worker's flavor will tolerate what the manager's does, but its node labels may be other ones.
            kueue.add(flavor.model_copy(update={"spec": flavor.spec.model_copy(update={"node_labels": {}})}))
        for position, pod_set in enumerate(workload.spec.pod_sets):
            name = pod_set_key(workload, position).partition("/")[2]
            metadata = workload.metadata.model_copy(update={"name": name})
            inventory.add(PodTemplate(metadata=metadata, template=kueue.template(workload, pod_set)))
        inventory.admit_templates()
        pod_jobs = PodJobs(inventory, PodShapes(inventory), self._identity_label)
        for position, pod_set in enumerate(workload.spec.pod_sets):
            if not workload.pods_needed(pod_set):
                continue
            key = pod_set_key(workload, position)
            job = as_pod_set(workload, position, pod_jobs.of_template(key, origin_in(workload, workload.metadata)))
            objection = lasting_objection(workload, inventory.admitted[key])
            yield replace(job, obstacle=None, held_back=False, steering=HELD, immovable_because=objection)


def _bounds(marked: Sequence[Metadata]) -> tuple[Bounds, str | None]:
    try:
        return read_bounds(marked), None
    except ValueError as error:
        return Bounds(), f"it {error}"


def _reasons_to_wait(workload: KueueWorkload, check: CheckState) -> Iterator[str]:
    status = workload.status
    if not workload.spec.active or workload.metadata.deletion_timestamp:
        yield "its Workload is not active"
    if not status.is_true("QuotaReserved"):
        yield "it waits for quota on the manager"
    if status.is_true("Evicted") or check.state not in ("Pending", "Ready"):
        yield "Kueue is evicting it"
    others = [state.name for state in status.admission_checks if state.state != "Ready" and state is not check]
    if others:
        yield f"it waits for the admission check {some_of(others)} on the manager"


def _why_it_stays(workload: KueueWorkload, owners: Owners) -> str | None:
    """Kueue makes a job afresh in its new cluster, with nothing of its status."""
    if not workload.batch_job:
        return "only of a batch Job is it known that another cluster would redo no finished work"
    if owners.succeeded:
        return f"another cluster would redo its {counted(owners.succeeded, 'finished completion')}"
    return owners.problem
