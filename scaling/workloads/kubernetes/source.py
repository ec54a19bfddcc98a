"""The live source: what is listed for a reading. `removal` has the steps by which a node leaves."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from http import HTTPStatus

from scaling.config.kubernetes import KubernetesSettings
from scaling.model.decision import Action, Decision, Note
from scaling.model.nodes import CordonState
from scaling.model.reasons import ReasonCode
from scaling.planner.wording import some_of
from scaling.workloads.kubernetes import documents
from scaling.workloads.kubernetes.api import Api, RefusedError
from scaling.workloads.kubernetes.cordons import move_cordon
from scaling.workloads.kubernetes.demand import SOURCE
from scaling.workloads.kubernetes.device_documents import (
    DeviceClass,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from scaling.workloads.kubernetes.events import (
    News,
    news_for_running_pods,
    news_for_waiting_pods,
    news_of_bad_annotations,
    news_of_notes,
    tell_pods,
)
from scaling.workloads.kubernetes.gang_lists import GangLists
from scaling.workloads.kubernetes.gate import Deeds, Gate
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.kueue_check import KueueCheck
from scaling.workloads.kubernetes.kueue_release import leave_cluster_queues
from scaling.workloads.kubernetes.listing import CLAIMS, NODES, PODS, VOLUMES, list_into
from scaling.workloads.kubernetes.moved_pods import recalled, remembering
from scaling.workloads.kubernetes.nodes import Host
from scaling.workloads.kubernetes.owning_jobs import OwningJobs
from scaling.workloads.kubernetes.pods import Pod, Role
from scaling.workloads.kubernetes.provisioning import answer_requests, is_ours_to_answer
from scaling.workloads.kubernetes.provisioning_documents import ProvisioningRequest
from scaling.workloads.kubernetes.reading import report_on
from scaling.workloads.kubernetes.removal import NodeRemoval
from scaling.workloads.kubernetes.report import EventTargets
from scaling.workloads.kubernetes.stand_ins import await_replacements
from scaling.workloads.kubernetes.steering import Means, let_through_by, steer_by
from scaling.workloads.kubernetes.successors import OWNER_KINDS
from scaling.workloads.kubernetes.volume_documents import Claim, CsiNode, PersistentVolume, StorageClass
from scaling.workloads.kubernetes.watch import WatchedList
from scaling.workloads.source import Deregistration, Report, SourceMemory


class KubernetesSource:
    """A `Source`, a `NodeRegistry` and a `JobSteerer` for one cluster, used by one cycle at a time."""

    name = SOURCE

    def __init__(
        self,
        settings: KubernetesSettings,
        *,
        cluster_kubeconfig: Callable[[], bytes],
        token: Callable[[str], str],
        identity_label: str = "",
        beside_slurm: bool = False,
        has_default_waits: bool = False,
        fleets: Collection[str] = (),
    ) -> None:
        """`beside_slurm` is whether Slurm is a source too, and so drains a slurmd before its node is deleted.

        `has_default_waits` is whether a group or a team may let a pod wait that says nothing itself. `fleets` are
        those that dispatch for MultiKueue.
        """
        self._has_default_waits = has_default_waits
        self._settings, self._identity_label, self._beside_slurm = settings, identity_label, beside_slurm
        self._api = Api(settings, cluster_kubeconfig, token)
        self._pods = WatchedList[documents.PodDocument, Pod](self._api, PODS, documents.PodDocument)
        self._nodes = WatchedList[documents.NodeDocument, Host](self._api, NODES, documents.NodeDocument)
        self._removal = NodeRemoval(self._api, self._new_inventory)
        self._event_targets = EventTargets()
        # As of the last reading, on which the plan rests.
        self._planned_pods: Sequence[Pod] = ()
        self._means: list[Means] = []
        self._check: KueueCheck | None = None
        self._gate: Gate | None = None
        self._deeds = Deeds()
        self._owning_jobs = OwningJobs(self._api)
        self._gang_lists = GangLists(self._api, fleets)

    def read(self, memory: SourceMemory, now: datetime) -> Report:
        self._event_targets = EventTargets()
        self._means, self._gate, self._check = [], None, None
        memory = remembering(memory, self._deeds.moves)
        inventory = self._new_inventory(now)
        inventory.pods = self._pods.read(inventory.trim, now)
        inventory.hosts = {host.name: host for host in self._nodes.read(inventory.host_of, now)}
        list_into(self._api, inventory, "/apis/apps/v1/daemonsets", documents.DaemonSet)
        # Always, so that a pool's limit on disks is learnt while it has a node.
        self._list_if_allowed(inventory, "/apis/storage.k8s.io/v1/csinodes", CsiNode)
        # Always, since a local volume keeps its node with no pod to show it.
        list_into(self._api, inventory, VOLUMES, PersistentVolume)
        if self._settings.provisioning_requests:
            self._list_requests(inventory)
        # The other kinds are listed only while they can matter.
        moves = recalled(memory)
        may_wait = filter(self._may_wait_or_move, inventory.pods)
        inventory.owning_jobs |= self._owning_jobs.read(may_wait, {move.job_id for move in moves}, now)
        await_replacements(inventory, moves)
        unlisted = self._gang_lists.read(inventory)
        inventory.admit_templates()
        services = [pod for pod in inventory.pods if pod.role is Role.SERVICE and not pod.finished]
        waiting = [pod for pod in inventory.pods if pod.waiting]
        are_mounted = any(each.claims for each in (*waiting, *services, *inventory.templates.values()))
        if are_mounted or inventory.volumes.may_be_on(inventory.hosts):
            list_into(self._api, inventory, CLAIMS, Claim)
        if are_mounted:
            list_into(self._api, inventory, "/apis/storage.k8s.io/v1/storageclasses", StorageClass)
        self._list_owners_of_resized(inventory, services)
        everybody = (*inventory.pods, *inventory.daemons, *inventory.templates.values())
        if any(each.needs.rules and each.needs.rules.reads_namespace_labels for each in everybody):
            self._list_if_allowed(inventory, "/api/v1/namespaces", documents.Namespace)
        self._list_devices(inventory, are_claimed=any(each.needs.device_claims for each in everybody))
        may_move = any(pod.flexibility.movable and not pod.finished for pod in inventory.pods)
        if services or may_move or inventory.gangs.kueue.may_have_movable:
            list_into(self._api, inventory, "/apis/policy/v1/poddisruptionbudgets", documents.Budget)
        report, self._event_targets = report_on(inventory, memory, self._identity_label)
        self._planned_pods = inventory.pods
        assert self._event_targets.gate is not None
        self._gate = Gate(self._api, self._event_targets.gate, self._deeds)
        rooms = list(self._event_targets.gate.rooms)
        self._check = KueueCheck(
            self._api, inventory.gangs.kueue, self._event_targets.workloads, rooms, self._deeds.moves
        )
        self._means = [self._check, self._gate]
        for text in unlisted:
            report = replace(report, notes=(*report.notes, Note(SOURCE, text, ReasonCode.NOT_READ)))
        why = self._pods.problem or self._nodes.problem
        if why:
            note = Note(SOURCE, f"lists everything at each cycle, which is slow, since it cannot watch: {why}")
            report = replace(report, notes=(*report.notes, note))
        return replace(
            report, notes=(*report.notes, *self._deeds.alarms, *self._note_refused_deletions(inventory.hosts))
        )

    def set_cordon(self, node: str, cordon: CordonState) -> bool:
        return move_cordon(self._api, node, cordon)

    def denial_of_closing(self, node: str) -> str | None:
        """What an admission policy says against closing the node, if one does. Nothing is changed."""
        return _denial_of(lambda: move_cordon(self._api, node, CordonState.CLOSED, dry_run=True))

    def denial_of_lifting(self) -> str | None:
        """The same for lifting our gate from a pod of the last reading, if any has it."""
        return _denial_of(self._gate.try_lifting) if self._gate else None

    def in_use(self, nodes: Collection[str], now: datetime) -> Mapping[str, str]:
        return self._removal.in_use(nodes, now)

    def deregister(self, nodes: Sequence[str], now: datetime) -> Deregistration:
        return self._removal.deregister(nodes, now)

    def evict(self, node: str) -> None:
        self._removal.evict(node, {pod.uid for pod in self._planned_pods if pod.node == node})

    def steer(self, action: Action, now: datetime, still_ours: Callable[[], None]) -> Mapping[str, str]:
        return steer_by(self._means, action, now, still_ours)

    def let_through(self, now: datetime, still_ours: Callable[[], None]) -> Sequence[str]:
        return let_through_by(self._means, now, still_ours)

    def leave_queues(self, *, dry_run: bool) -> Mapping[str, str | None]:
        return leave_cluster_queues(self._api, dry_run=dry_run)

    def tell(self, decision: Decision, report: Report, still_ours: Callable[[], None]) -> SourceMemory:
        results = {job: result for result in decision.results for job in result.jobs}
        event_targets = self._event_targets
        news_of_deeds, self._deeds.news = self._deeds.news, []
        if self._gate:
            self._gate.tidy_up(still_ours)
        answer_requests(self._api, event_targets.answers, results, decision.at, still_ours)
        memory = dict(remembering(report.memory, self._deeds.moves))
        news: list[News] = []
        if self._settings.events:
            news += news_for_running_pods(self._planned_pods, decision, report)
            news += news_for_waiting_pods(event_targets.pods, results)
            news += (*news_of_deeds, *news_of_notes(self._planned_pods, decision))
            news += news_of_bad_annotations(event_targets.gate.steerable.problems() if event_targets.gate else ())
        told = tell_pods(self._api, news, memory.pop("told", {}), decision.at, still_ours)
        if told:
            memory["told"] = told
        if self._check:
            self._check.tell(results, decision.at, still_ours)
        self._deeds.moves.clear()
        return memory

    def _may_wait_or_move(self, pod: Pod) -> bool:
        return not pod.finished if pod.placement else pod.waiting and self._has_default_waits

    def _new_inventory(self, now: datetime) -> ClusterObjects:
        return ClusterObjects(self._settings, now, beside_slurm=self._beside_slurm)

    def _note_refused_deletions(self, hosts: Collection[str]) -> Iterator[Note]:
        refusals = self._removal.refusals
        for gone in refusals.keys() - hosts:
            del refusals[gone]
        if refusals:
            text = f"would not delete the Node of {some_of(refusals)}, so the machine stays: {min(refusals.values())}"
            yield Note(SOURCE, text, ReasonCode.IDLE_OUT_OF_REACH)

    def _list_owners_of_resized(self, inventory: ClusterObjects, services: list[Pod]) -> None:
        for kind in sorted({pod.resized[0] for pod in services if pod.resized}):
            self._list_if_allowed(inventory, f"/apis/apps/v1/{kind.lower()}s", OWNER_KINDS[kind])

    def _list_requests(self, inventory: ClusterObjects) -> None:
        for version in ("v1", "v1beta1"):
            path = f"/apis/autoscaling.x-k8s.io/{version}/provisioningrequests"
            if not inventory.requests:
                list_into(self._api, inventory, path, ProvisioningRequest, optional=True)
        if any(map(is_ours_to_answer, inventory.requests)):
            list_into(self._api, inventory, "/api/v1/podtemplates", documents.PodTemplate)

    def _list_devices(self, inventory: ClusterObjects, *, are_claimed: bool) -> None:
        """The slices always, since under DRA a node shows its GPUs nowhere else."""
        path = "/apis/resource.k8s.io/v1"
        inventory.devices.slices_were_read = self._list_if_allowed(inventory, f"{path}/resourceslices", ResourceSlice)
        if are_claimed or inventory.devices.slices:
            self._list_if_allowed(inventory, f"{path}/deviceclasses", DeviceClass)
            self._list_if_allowed(inventory, f"{path}/resourceclaims", ResourceClaim)
            self._list_if_allowed(inventory, f"{path}/resourceclaimtemplates", ResourceClaimTemplate)

    def _list_if_allowed(self, inventory: ClusterObjects, path: str, kind: type[documents.Object]) -> bool:
        """For a kind that an earlier role does not grant, or an earlier Kubernetes lacks. The report notes that."""
        try:
            list_into(self._api, inventory, path, kind)
        except RefusedError as error:
            if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
            return False
        return True


def _denial_of(trial: Callable[[], object]) -> str | None:
    try:
        trial()
    except RefusedError as error:
        # Webhooks, Gatekeeper's among them, and ValidatingAdmissionPolicies say so; RBAC says "cannot patch".
        if "denied" not in str(error):
            raise
        return str(error)
    return None
