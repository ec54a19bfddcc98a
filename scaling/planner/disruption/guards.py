"""Why a node that should go may not yet. Each guard looks at one risk, and answers `None` if it has no objection.

Nodes come before the guards one at a time, and share what is scarce: a group's nodes above its minimum, and the room
for evicted services. So the order of the nodes decides which of them go.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial

from scaling.model.decision import ActionKind
from scaling.model.nodes import CordonState, Node, NodeState
from scaling.model.pools import PoolState
from scaling.model.reasons import NodeCode
from scaling.planner.context import PlanContext
from scaling.planner.disruption.in_use import RUNS_A_JOB
from scaling.planner.disruption.review import Disruption, Level, Stay, kept_without_a_job, stay
from scaling.planner.disruption.too_large import much_cheaper_than
from scaling.planner.disruption.unhealthy import time_to_recover
from scaling.planner.disruption.unreported_jobs import UnreportedJobs
from scaling.planner.scheduling.relocation import Relocation
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import lasting, some_of

# The steps that cannot be taken back. Closing a node harms no job, so fewer guards stand before it.
_FINAL_STEPS = (ActionKind.EVICT, ActionKind.REMOVE)


class Gate:
    """Puts nodes to the guards, and holds what the nodes before them have used up."""

    def __init__(self, context: PlanContext, disruptions: Sequence[Disruption], awaiting: Collection[str]) -> None:
        self.context = context
        # The nodes whose services have room only on nodes that are not ready yet.
        self.awaiting = awaiting
        self.minimums = {group: context.minimum(group) for group in context.policy.groups}
        # By group, the nodes that count toward its minimum and have not been let go.
        self.staying: Counter[str] = Counter()
        self._pools_to_empty: set[str] = set()
        if any(self.minimums.values()):
            self._pools_to_empty = _idle_pools_in_doubt(context)
            for node, sim_node in context.cluster.existing_nodes:
                self.staying[sim_node.option.group] += self.is_in_service(node)
        self.relocation = Relocation(
            context, leaving=[each.node.name for each in disruptions if self._is_leaving(each)]
        )
        self.unreported = UnreportedJobs(context)

    def objection(self, disruption: Disruption, step: ActionKind | None) -> Stay | None:
        """That of the first guard to have one. `step` is `None` for a node that is only to stay closed."""
        objection = None
        for guard in GUARDS:
            objection = guard(self, disruption, step)
            if objection:
                break
        # A node that is only delayed will still go, so it cannot be the one that keeps the minimum.
        is_reopened = objection is not None and objection.reopens
        if not is_reopened and self.is_in_service(disruption.node):
            self.staying[disruption.sim_node.option.group] -= 1
        return objection

    def is_in_service(self, node: Node) -> bool:
        """Whether the node takes jobs, or would if it were reopened. Only such a node is ever kept for good."""
        if node.state is not NodeState.READY or node.cordon not in (CordonState.OPEN, CordonState.CLOSED):
            return False
        return node.name not in self.context.snapshot.draining and node.pool not in self._pools_to_empty

    def would_be_too_large(self, source: SimulatedNode, destination: SimulatedNode) -> bool:
        """Whether services from the source would come to be all that keeps a far dearer node, and be moved back."""
        node, group = destination.node, destination.option.group
        if node is None or not group or source.marginal_price > much_cheaper_than(destination):
            return False
        if node.occupancy.services or node.occupancy.pins or node.name in self.context.snapshot.kept:
            return False
        return not self.minimums[group] or self.staying[group] > self.minimums[group]

    def _is_leaving(self, disruption: Disruption) -> bool:
        """Whether services are placed as if the node were gone, before any guard has seen it."""
        node = disruption.node
        if disruption.level is Level.REMOVE:
            # A node with services may have to stay for them, and can then take those of others.
            return disruption.replace_first or not node.occupancy.movable
        # A closed node takes no services anyway, unless a minimum reopens it.
        is_busy_and_closed = node.cordon is CordonState.CLOSED and bool(node.occupancy.running)
        return not is_busy_and_closed or any(self.minimums.values())


def _idle_pools_in_doubt(context: PlanContext) -> set[str]:
    """A minimum that kept their idle nodes would keep them from being repaired, while AKS refilled their counts."""
    pools = {pool.name for pool in context.snapshot.pools if pool.recovers_once_empty}
    for node, _ in context.cluster.existing_nodes if pools else ():
        if node.occupancy.running or node.occupancy.movable or node.occupancy.pins:
            pools.discard(node.pool)
    return pools


Guard = Callable[[Gate, Disruption, ActionKind | None], Stay | None]


def minimum(gate: Gate, disruption: Disruption, step: ActionKind | None) -> Stay | None:
    group = disruption.sim_node.option.group
    fewest = gate.minimums[group]
    if not fewest or gate.staying[group] > fewest or not gate.is_in_service(disruption.node):
        return None
    return stay(NodeCode.MINIMUM, f"is kept because group {group} has a minimum of {fewest} now", reopens=True)


def replacement(gate: Gate, disruption: Disruption, step: ActionKind | None) -> Stay | None:
    """Nothing is evicted before its new node is ready. A node that is only too large stays open until then."""
    if disruption.node.name not in gate.awaiting or (step is ActionKind.CLOSE and not disruption.saving):
        return None
    return stay(NodeCode.REPLACEMENT, "is kept until a new node is ready for its services")


def room_for_services(gate: Gate, disruption: Disruption, step: ActionKind | None) -> Stay | None:
    """A node's services must fit on nodes that stay, and a node that is to receive some stays too."""
    node = disruption.node
    if disruption.level is Level.CLOSE or node.occupancy.running or not gate.is_in_service(node):
        return None
    if node.name in gate.awaiting:
        return None
    is_only_idle = disruption.reason.code is NodeCode.EMPTY
    too_dear = partial(gate.would_be_too_large, disruption.sim_node) if is_only_idle else None
    obstacle = gate.relocation.move_out(node, too_dear=too_dear)
    if obstacle is None:
        return None
    return stay(NodeCode.RELOCATION, kept_without_a_job(disruption.sim_node, obstacle), is_noted=True, reopens=True)


def room_for_services_of_unhealthy(gate: Gate, disruption: Disruption, step: ActionKind | None) -> Stay | None:
    """A service that may be limping along is better off there than nowhere. The node is closed all the same."""
    node = disruption.node
    if disruption.reason.code is not NodeCode.UNHEALTHY or step is not ActionKind.EVICT:
        return None
    obstacle = gate.relocation.move_out(node)
    if obstacle is None:
        return None
    text = kept_without_a_job(disruption.sim_node, f"{disruption.reason.text}, but {obstacle}")
    return stay(NodeCode.RELOCATION, text, is_noted=True)


def unreadable_source(gate: Gate, disruption: Disruption, step: ActionKind | None) -> Stay | None:
    """A source that could not be read may have a job on any node."""
    unknown = gate.context.snapshot.unknown
    return _for_now(disruption, NodeCode.UNREADABLE, some_of(unknown)) if unknown else None


def frozen_pool(gate: Gate, disruption: Disruption, step: ActionKind | None) -> Stay | None:
    """The pool is paused, stopped, upgrading, or scaled by something else."""
    pool = disruption.sim_node.option.pool
    return _for_now(disruption, NodeCode.POOL_FROZEN, pool.remark) if pool.state is PoolState.FROZEN else None


def unreadable_node(gate: Gate, disruption: Disruption, step: ActionKind | None) -> Stay | None:
    if not disruption.node.occupancy.unreadable:
        return None
    return _for_now(disruption, NodeCode.UNREADABLE, "what runs on it could not be read")


def unreported_job(gate: Gate, disruption: Disruption, step: ActionKind | None) -> Stay | None:
    """A job that has not said where it runs keeps each node that it could be on, and halts consolidation there."""
    if step is None or (step is ActionKind.CLOSE and disruption.node.fault):
        return None
    option = disruption.sim_node.option
    if disruption.level is Level.CLOSE:
        job = gate.unreported.in_group(option.group)
    else:
        job = gate.unreported.on_node(disruption.node, option)
    if job is None:
        return None
    why = f"job {job.id} may be running in its group, and has not reported on which nodes"
    return _for_now(disruption, NodeCode.UNREPORTED_JOB, why)


def occupied(gate: Gate, disruption: Disruption, step: ActionKind | None) -> Stay | None:
    """No job is ever stopped, and no pod that pins its node is evicted."""
    node = disruption.node
    running, pins = node.occupancy.running, node.occupancy.pins
    if step not in _FINAL_STEPS or not (running or pins):
        return None
    if node.state is NodeState.BROKEN:
        holders = some_of([*(f"job {job.id} may be running on it" for job in running), *pins])
        code = NodeCode.RUNNING_JOB if running else NodeCode.PINNED
        return stay(code, f"is not usable, and is kept because {holders}", is_noted=True)
    if disruption.reason.code is NodeCode.UNHEALTHY and node.fault:
        holders = some_of(pins, 2, "; ") or "a job runs on it, and is left to end"
        code = NodeCode.PINNED if pins else NodeCode.RUNNING_JOB
        return stay(code, f"{node.fault.text}, and is closed. It is kept because {holders}", is_noted=True)
    if not pins:
        return RUNS_A_JOB
    if node.cordon is CordonState.DELETING and not running:
        return stay(NodeCode.PINNED, f"was about to be deleted, and is kept: {some_of(pins, 2, '; ')}", is_noted=True)
    return stay(NodeCode.PINNED, f"cannot be emptied: {some_of(pins, 2, '; ')}")


def may_recover(gate: Gate, disruption: Disruption, step: ActionKind | None) -> Stay | None:
    """A fault that passes soon costs neither the node nor a restart of its services."""
    fault = disruption.node.fault
    if fault is None or disruption.reason.code is not NodeCode.UNHEALTHY or step not in _FINAL_STEPS:
        return None
    if fault.is_passing:
        return stay(NodeCode.MAY_RECOVER, "shows its fault no more, and is reopened if that lasts")
    wait = time_to_recover(gate.context, disruption.node, disruption.sim_node)
    if gate.context.has_waited(fault.found_at, wait):
        return None
    return stay(NodeCode.MAY_RECOVER, f"is closed, and goes unless its fault passes within {lasting(wait)}")


def settling(gate: Gate, disruption: Disruption, step: ActionKind | None) -> Stay | None:
    """The scheduler may have chosen the node just before it was closed. That job is given time to show."""
    closed_at, settle = disruption.node.closed_at, gate.context.policy.timing.settle
    if step not in _FINAL_STEPS or closed_at is None or gate.context.has_waited(closed_at, settle):
        return None
    return stay(NodeCode.SETTLING, f"is cordoned, and goes once it has been so for {lasting(settle)}")


def other_replicas(gate: Gate, disruption: Disruption, step: ActionKind | None) -> Stay | None:
    """A service loses only a few replicas at a time."""
    if step is not ActionKind.EVICT:
        return None
    awaited = gate.relocation.take_turn(disruption.node)
    return _for_now(disruption, NodeCode.OTHER_REPLICAS, awaited) if awaited else None


def busy_pool(gate: Gate, disruption: Disruption, step: ActionKind | None) -> Stay | None:
    """A pool takes one operation at a time."""
    option = disruption.sim_node.option
    if step is not ActionKind.REMOVE or gate.context.can_remove_nodes(option):
        return None
    why = f"is {option.pool.remark}" if option.pool.remark else "has another operation to finish"
    return stay(NodeCode.POOL_BUSY, f"is kept until its pool can remove a node: the pool {why}")


# The guards that reopen a node come first, so that a node which is wanted never sits closed behind a passing delay.
GUARDS: tuple[Guard, ...] = (
    minimum,
    room_for_services,
    replacement,
    unreadable_source,
    frozen_pool,
    unreadable_node,
    unreported_job,
    occupied,
    may_recover,
    room_for_services_of_unhealthy,
    settling,
    other_replicas,
    busy_pool,
)


def _for_now(disruption: Disruption, code: NodeCode, why: str) -> Stay:
    """A removal that is put off costs money, and gets a note. A cordon that is put off does not."""
    return stay(code, f"is kept for now: {why}", is_noted=disruption.level is Level.REMOVE)
