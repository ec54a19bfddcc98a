"""What moving some running jobs is expected to cost, against leaving them where they are.

Staying costs the old nodes' price for as long as the jobs are expected to need them. Moving costs the `node_cost` of
the same work on the new nodes, with their boot and their evictions, and the time to stop and to restart.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

from scaling.model.jobs import RunningJob, Shape
from scaling.planner.policies.auto.choice import LeastExpectedCost
from scaling.planner.policies.auto.node_cost import Work, node_cost
from scaling.planner.scheduling.cluster_model import ClusterModel
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import lasting


@dataclass(frozen=True, slots=True)
class Mover:
    """A running job or gang, as it would wait for its next attempt."""

    jobs: list[RunningJob]
    job_group: JobGroup
    choice: LeastExpectedCost
    # What it has still to do.
    work: Work
    # What stopping and restarting lose it.
    lost_s: float

    @property
    def members(self) -> int:
        return sum(shape.nodes * count for shape, count in self.job_group.parts)

    @property
    def slacks_s(self) -> list[float]:
        """The delay that each job still allows. It is 0 for one that allows none, or is late already."""
        return [job.flexibility.max_wait_s or 0 for job in self.job_group.jobs]

    def least_per_hour(self) -> float:
        """A bound on what its next stretch costs, before any room is found: the cheapest slot in the steadiest zone."""
        if len(self.job_group.parts) > 1:
            return 0
        work = self.work.next_stretch()
        costs = [
            node_cost(work, family.slot_price, uptime=zone.uptime).on_ready_node
            for family in self.choice.families.values()
            for zone in self.choice.outlook(family).zones
        ]
        return min(costs, default=0) * self.members * 3600 / work.mean_s


class NodeShare(NamedTuple):
    """Room on one node for some pods of one shape."""

    sim_node: SimulatedNode
    shape: Shape
    pods: int


class MoveCost:
    def __init__(
        self, cluster: ClusterModel, old_price: float, movers: Sequence[Mover], rooms: Sequence[Sequence[NodeShare]]
    ) -> None:
        """Each mover has a room, on which it has not been placed. Prices are in dollars an hour."""
        self._old_price, self._movers, self._rooms = old_price, movers, rooms
        self._prices = _added_prices(cluster, [each for room in rooms for each in room])
        self._new_price = sum(self._prices.values())
        self.staying, self.moving = self._totals()

    @property
    def pays(self) -> bool:
        """The next stretch must cost less too. If it does not, the move is better made once the zone is steadier."""
        return self.moving < self.staying and self._next_stretch_per_hour() < self._old_price

    def __str__(self) -> str:
        left = lasting(timedelta(seconds=max(mover.work.mean_s for mover in self._movers)))
        return (
            f"${self._new_price:.2f} against ${self._old_price:.2f} an hour, about {left} to run: expected to cost"
            f" ${self.moving:,.2f} with the move against ${self.staying:,.2f} without"
        )

    def _totals(self) -> tuple[float, float]:
        """Of staying and of moving, in dollars, from when the room is ready."""
        boot_s = max(mover.work.boot_s for mover in self._movers)
        ready_in_s = max(_ready_in_s(sim_node, boot_s) for sim_node in self._prices)
        grace_s = max(job.grace_s for mover in self._movers for job in mover.jobs)
        booting_price = sum(price for sim_node, price in self._prices.items() if sim_node.is_new)
        # The old nodes are paid for until the jobs have stopped.
        moving = (booting_price * boot_s + self._old_price * grace_s) / 3600
        movers_on = Counter(sim_node for room in self._rooms for sim_node in nodes_of(room))
        longest_s = 0.0
        for mover, room in zip(self._movers, self._rooms, strict=True):
            lengths = tuple((max(length_s - ready_in_s, 1.0), chance) for length_s, chance in mover.work.lengths)
            work = replace(mover.work, lengths=lengths)
            longest_s = max(longest_s, work.mean_s)
            price = sum(self._prices[sim_node] / movers_on[sim_node] for sim_node in nodes_of(room))
            moving += _cost_in(room, mover, work, price) + price * mover.lost_s / 3600
            if not all(mover.slacks_s):
                moving += mover.members * work.waiting_cost(mover.lost_s)
        return self._old_price * longest_s / 3600, moving

    def _next_stretch_per_hour(self) -> float:
        per_hour = 0.0
        for mover, room in zip(self._movers, self._rooms, strict=True):
            work = mover.work.next_stretch()
            per_hour += _cost_in(room, mover, work, self._new_price / len(self._movers)) * 3600 / work.mean_s
        return per_hour


def nodes_of(room: Sequence[NodeShare]) -> list[SimulatedNode]:
    return list(dict.fromkeys(each.sim_node for each in room))


def _cost_in(room: Sequence[NodeShare], mover: Mover, work: Work, price: float) -> float:
    uptime = mover.choice.uptime_of(room[0].sim_node.option)
    return mover.members * node_cost(work, price / mover.members, uptime=uptime).on_ready_node


def _ready_in_s(sim_node: SimulatedNode, boot_s: float) -> float:
    """Half of an arriving node's boot is still to come, on average."""
    if sim_node.is_new:
        return boot_s
    return boot_s / 2 if sim_node.is_arriving else 0


def _added_prices(cluster: ClusterModel, room: Sequence[NodeShare]) -> dict[SimulatedNode, float]:
    """What the movers add to the bill, by node: all of its price, or their share if it has other jobs."""
    prices: dict[SimulatedNode, float] = {}
    new_nodes: Counter[NodeOption] = Counter()
    for sim_node, shape, pods in room:
        option = sim_node.option
        if sim_node.has_jobs:
            share = pods / max(cluster.pods_per_new_node(shape, option), pods)
            prices[sim_node] = prices.get(sim_node, 0) + sim_node.marginal_price * share
        elif not sim_node.is_new:
            prices[sim_node] = sim_node.marginal_price
        elif sim_node not in prices:
            free_share = min(max(option.free_nodes - new_nodes[option], 0), 1)
            prices[sim_node] = option.price_per_hour * (1 - free_share)
            new_nodes[option] += 1
    return prices
