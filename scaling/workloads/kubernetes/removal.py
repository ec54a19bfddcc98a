"""The steps by which a closed node leaves Kubernetes: evictions, the last check, and the deletion of its Node.

Each reads afresh what it acts on, since the plan may be seconds old.
"""

from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from scaling.model.nodes import CordonState
from scaling.workloads.kubernetes import documents
from scaling.workloads.kubernetes.api import Api, RefusedError
from scaling.workloads.kubernetes.cordons import node_path
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.listing import CLAIMS, NODES, PODS, VOLUMES, list_into, pod_path
from scaling.workloads.kubernetes.nodes import ASKED_TO_LEAVE, Host
from scaling.workloads.kubernetes.occupancy import came_back, ignores_closing, keeps_node
from scaling.workloads.kubernetes.pins import add_pins, is_ready_model_server
from scaling.workloads.kubernetes.pods import DEFAULT_SCHEDULER, Pod, Role
from scaling.workloads.kubernetes.volume_documents import Claim, PersistentVolume
from scaling.workloads.source import Deregistration, SourceError

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
# An older pod that has not taken a node it could have is kept off it by something else.
_MAY_STILL_BIND = timedelta(minutes=5)
# Kubernetes deletes the pods of a Node that has been gone for 40 seconds. This many can be put back well before that.
_DEREGISTERED_AT_ONCE = 100
# A kubelet's status update also changes the Node's version, so a deletion that lost to one is tried again.
_DELETION_ATTEMPTS = 4


class NodeRemoval:
    def __init__(self, api: Api, new_inventory: Callable[[datetime], ClusterObjects]) -> None:
        self._api, self._new_inventory = api, new_inventory
        # By node: what the API server said when it last refused to delete the Node.
        self.refusals: dict[str, str] = {}

    def evict(self, node: str, planned: Collection[str]) -> None:
        """`planned` has the UIDs of the pods that the plan saw on the node."""
        inventory = self._read_for_eviction(node)
        host = inventory.hosts.get(node)
        if host is None or host.pin or host.cordon not in (CordonState.CLOSED, CordonState.DELETING):
            return
        on_node = [pod for pod in inventory.pods if pod.node == node and not pod.stop_by]
        pods = [pod for pod in on_node if pod.role is not Role.DAEMON]
        if any(pod.pin for pod in on_node) or any(pod.role is Role.JOB or came_back(pod, host) for pod in pods):
            return  # the node stays after all, so moving its services would gain nothing
        if any(pod.uid not in planned for pod in pods):
            return  # no room has been sought for a service that came since, and the next plan will see it
        tolerant = [pod.key for pod in pods if ignores_closing(pod)]
        if tolerant and not host.asked_to_leave and not self._annotate(node, ASKED_TO_LEAVE, " ".join(tolerant)):
            return
        for pod in pods:
            try:
                self._api.evict(pod_path(pod), {"uid": pod.uid})
            except RefusedError as error:
                # The disruption budget allows no more for now.
                if error.status != HTTPStatus.TOO_MANY_REQUESTS:
                    raise

    def in_use(self, nodes: Collection[str], now: datetime) -> dict[str, str]:
        inventory = self._new_inventory(now)
        list_into(self._api, inventory, VOLUMES, PersistentVolume)
        may_have_data = inventory.volumes.may_be_on(nodes)
        self._list_nodes(inventory, None if may_have_data else nodes)
        self._list_pods(inventory, nodes)
        if may_have_data or any(pod.waiting and pod.claims for pod in inventory.pods):
            list_into(self._api, inventory, CLAIMS, Claim)
        add_pins(inventory)
        inventory.follow_claims()
        reasons = _wanted_by_pods(inventory, nodes)
        for host in filter(None, map(inventory.hosts.get, nodes)):
            if host.cordon is CordonState.FOREIGN:
                reasons[host.name] = "somebody else has cordoned it"
            elif host.pin:
                reasons[host.name] = host.pin
        return reasons

    def deregister(self, nodes: Sequence[str], now: datetime) -> Deregistration:
        """No taint keeps off a pod that tolerates them all, but the scheduler places none on a Node that is gone."""
        result = Deregistration()
        for first in range(0, len(nodes), _DEREGISTERED_AT_ONCE):
            self._deregister_together(nodes[first : first + _DEREGISTERED_AT_ONCE], now, result)
        return result

    def _deregister_together(self, nodes: Sequence[str], now: datetime, result: Deregistration) -> None:
        inventory = self._new_inventory(now)
        deleted: dict[str, documents.WholeNode] = {}
        try:
            for name in nodes:
                why = self._delete_node(name, inventory, deleted)
                if why:
                    result.refused[name] = why
            if deleted:
                # A pod may have been placed between the last check and the deletion.
                self._list_pods(inventory, deleted)
        except SourceError:
            self._put_back(deleted.values())
            raise
        wanted = _wanted_by_pods(inventory, deleted)
        self._put_back([deleted[name] for name in wanted])
        result.put_back.update(wanted)

    def _delete_node(self, name: str, inventory: ClusterObjects, deleted: dict[str, documents.WholeNode]) -> str | None:
        """Says why the Node stays, if it does. One that may have been deleted is added to `deleted`."""
        for _ in range(_DELETION_ATTEMPTS):
            node = self._api.get(node_path(name), documents.WholeNode)
            if node is None:
                return None
            inventory.add(node.trimmed())
            host = inventory.hosts[name]
            if host.pin or host.cordon is not CordonState.DELETING:
                return host.pin or "its mark has changed since the last check"
            deleted[name] = node  # before the call, whose reply may be lost
            try:
                is_deleted = self._api.delete(node_path(name), node.metadata.resource_version)
            except RefusedError as error:
                if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                    raise
                del deleted[name]
                self.refusals[name] = str(error)
                return f"its Node could not be deleted ({error})"
            if is_deleted:
                return None
            del deleted[name]
        return "its Node kept changing while it was being deleted"

    def _put_back(self, nodes: Collection[documents.WholeNode]) -> None:
        """A kubelet registers its Node only when it starts, but it goes on updating one that is made again."""
        failures = []
        for node in nodes:
            try:
                self._api.create(NODES, node.as_new())
            except SourceError as error:
                exists = isinstance(error, RefusedError) and error.status == HTTPStatus.CONFLICT
                if not exists:
                    failures.append(f"the Node {node.metadata.name} could not be put back: {error}")
        if failures:
            raise SourceError(failures[0])

    def _read_for_eviction(self, node: str) -> ClusterObjects:
        """The node's pods, and as much else as bears on whether they may leave it."""
        # Nothing here depends on the time.
        inventory = self._new_inventory(datetime.min.replace(tzinfo=UTC))
        list_into(self._api, inventory, VOLUMES, PersistentVolume)
        list_into(self._api, inventory, PODS, documents.PodDocument, fields=f"spec.nodeName={node},{_UNFINISHED}")
        may_have_data = inventory.volumes.may_be_on([node])
        if may_have_data:
            list_into(self._api, inventory, CLAIMS, Claim)
        serving_in = {pod.namespace for pod in inventory.pods if pod.is_protected and is_ready_model_server(pod)}
        for namespace in sorted(serving_in):
            elsewhere = f"metadata.namespace={namespace},spec.nodeName!={node},{_UNFINISHED}"
            list_into(self._api, inventory, PODS, documents.PodDocument, fields=elsewhere)
        self._list_nodes(inventory, None if may_have_data or serving_in else [node])
        add_pins(inventory)
        return inventory

    def _list_nodes(self, inventory: ClusterObjects, nodes: Collection[str] | None) -> None:
        """At least these nodes, or all for `None`."""
        fields = f"metadata.name={min(nodes)}" if nodes and len(nodes) == 1 else ""
        list_into(self._api, inventory, NODES, documents.NodeDocument, fields=fields)

    def _list_pods(self, inventory: ClusterObjects, nodes: Collection[str]) -> None:
        """At least those that are on these nodes, or on none."""
        selections = [_UNFINISHED]
        if len(nodes) == 1:
            # The unbound ones first, so that a pod which binds in between is seen twice rather than never.
            selections = [f"spec.nodeName=,{_UNFINISHED}", f"spec.nodeName={min(nodes)}"]
        for fields in selections:
            list_into(self._api, inventory, PODS, documents.PodDocument, fields=fields)

    def _annotate(self, name: str, key: str, value: str) -> bool:
        node = self._api.get(node_path(name), documents.NodeDocument)
        patch = {"metadata": {"annotations": {key: value}}}
        return node is not None and self._api.swap(node_path(name), node.metadata.resource_version, patch)


def _wanted_by_pods(inventory: ClusterObjects, nodes: Collection[str]) -> dict[str, str]:
    hosts = [inventory.hosts[name] for name in nodes if name in inventory.hosts]
    reasons = {}
    for pod in inventory.pods:
        if pod.node in nodes and keeps_node(pod, inventory.hosts.get(pod.node), inventory.now):
            reasons[pod.node] = f"pod {pod.id} is on it"
        elif pod.waiting:
            for host in hosts:
                if host.name not in reasons and _may_yet_bind(pod, host, inventory.now):
                    reasons[host.name] = f"pod {pod.id} may be about to start on it"
    return reasons


def _may_yet_bind(pod: Pod, host: Host, now: datetime) -> bool:
    """No taint, and no cordon either, keeps off a pod that tolerates them all."""
    # One whose gate was just lifted may be old, and still not have had its turn.
    untried = not pod.was_tried and pod.scheduler == DEFAULT_SCHEDULER
    return pod.nominated_node == host.name or (
        ignores_closing(pod)
        and not (pod.gated or pod.has_our_gate)
        and (untried or now - pod.created_at < _MAY_STILL_BIND)
        and host.allocatable.holds(pod.needs.resources) > 0
        and not pod.needs.constraints.mismatch_reason(host.profile, host.name)
    )
