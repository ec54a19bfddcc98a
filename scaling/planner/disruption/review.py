"""What the methods and the guards are given, and what they answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import cached_property

from scaling.model.nodes import CordonState, Node
from scaling.model.reasons import NodeCode, NodeReason
from scaling.planner.context import PlanContext
from scaling.planner.disruption.idle_time import IdleClocks
from scaling.planner.policies.strategy import Retention, Strategy
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import some_of

# From a replacement's being ready until the old node is no longer billed: the cordon, the evictions and the deletion.
_HANDOVER = timedelta(minutes=5)


class Review:
    """One decision's look at its nodes. It comes after the scale-up, so waiting jobs have been placed by now."""

    def __init__(self, context: PlanContext, retentions: Mapping[Strategy, Retention]) -> None:
        self.context = context
        self.idle = IdleClocks(context, retentions)
        # The nodes whose replacements are not ready yet; and by each node that is held as one, the node it replaces.
        self.awaiting: set[str] = set()
        self.held: dict[str, str] = {}
        # What the groups' modes ask for. Each mapping is by node, and says why.
        self.spares: set[SimulatedNode] = set()
        self.to_drain: dict[str, str] = {}
        self.to_close: dict[str, str] = dict(context.vacated)
        self.to_avoid: dict[str, str] = {}
        for strategy, retention in retentions.items():
            self.spares.update(retention.spares)
            self.to_drain.update(retention.to_drain)
            self.to_close.update(strategy.to_close(retention))
            self.to_avoid.update(strategy.to_avoid(retention))

    @cached_property
    def jobs_about_to_start(self) -> dict[SimulatedNode, str]:
        """By node, a few of the waiting jobs that have room on it and on others like it."""
        jobs_by_node: dict[SimulatedNode, str] = {}
        for fit in self.context.fits:
            jobs = some_of(job.id for job in fit.jobs)
            for sim_node in fit.sim_nodes:
                jobs_by_node.setdefault(sim_node, jobs)
        return jobs_by_node


class Level(Enum):
    # The node takes no new jobs. Once it is empty, another method decides whether it is removed.
    CLOSE = auto()
    # The node is closed, and then emptied of services and removed.
    REMOVE = auto()


@dataclass(frozen=True, slots=True)
class Saving:
    """The terms for a replacement whose only point is to cost less. Prices are in dollars an hour."""

    price: float
    max_price: float
    idle_since: datetime

    def payback(self, new_price: float, boot: timedelta) -> timedelta:
        """How long the saving takes to pay for running both nodes during the move.

        A node is expected to stay idle for as long again as it has been, so this is also how long it must have been.
        """
        return (boot + _HANDOVER) * ((self.price + new_price) / (self.price - new_price))


@dataclass(frozen=True, slots=True)
class Disruption:
    """A method's answer: this node should go."""

    node: Node
    sim_node: SimulatedNode
    level: Level
    reason: NodeReason
    # The action's reason, if it can say more than `reason`, which is stored and so has none of this moment's figures.
    detail: str = ""
    # Whether to buy what its services and its group's minimum need, rather than keep the node for them.
    replace_first: bool = False
    saving: Saving | None = None


def in_turn(disruption: Disruption) -> tuple[int, float]:
    """The order in which nodes get what is scarce.

    Nodes that are to be replaced come first, or a minimum would keep them in place of their replacements. Then come
    the removals that have begun, and then the dearest, so that a minimum is kept by the cheapest nodes.
    """
    if disruption.level is Level.CLOSE:
        return 4, 0.0
    is_open = disruption.node.cordon is CordonState.OPEN
    return (0 if disruption.replace_first else 2) + is_open, -disruption.sim_node.effective_price


@dataclass(frozen=True, slots=True)
class Stay:
    """Why a node is still there after this decision."""

    reason: NodeReason
    # Whether a person should hear of it unasked, as a note in `status` and the history.
    is_noted: bool = False
    # Whether the node is wanted after all, and takes jobs again. Otherwise it keeps the cordon that it has.
    reopens: bool = False


def stay(code: NodeCode, text: str, *, is_noted: bool = False, reopens: bool = False) -> Stay:
    return Stay(NodeReason(code, text), is_noted, reopens)


def kept_without_a_job(sim_node: SimulatedNode, why: str) -> str:
    return f"is kept at {sim_node.option.price_text()} with no batch job: {why}"
