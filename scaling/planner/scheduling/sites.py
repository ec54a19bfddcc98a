"""Gives each simulated node its place in the cluster's topology, and foresees the zone of one yet to come."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import count

from scaling.model.constraints import NodeProfile
from scaling.model.jobs import Shape
from scaling.model.nodes import Node, NodeState
from scaling.model.snapshot import Snapshot
from scaling.model.topology import ZONE_LABELS
from scaling.planner.scheduling.node_template import NEW_NODE, NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.scheduling.topology import Site, Topology

_ZONE = ZONE_LABELS[0]
# How many nodes for each zone `balancing_counts` looks ahead.
_LOOKAHEAD = 3


class Sites:
    def __init__(self, snapshot: Snapshot, existing: Iterable[tuple[Node, SimulatedNode]]) -> None:
        self.topology, self._numbers = Topology(), count()
        # For a pool of several zones, how many nodes each has.
        self._zones: dict[NodeOption, Counter[str | None]] = defaultdict(Counter)
        # Where a pool's new node could be: one place for each of its zones.
        self._possible: dict[NodeOption, list[Site]] = {}
        known, unseen = dict(snapshot.topology or {}), []
        for node, sim_node in existing:
            seen = known.pop(node.name, None)
            if node.state is NodeState.LEAVING:
                continue
            if seen:
                # The DaemonSets' pods may not be on it yet.
                due = sim_node.option.node_template.carries if node.state is NodeState.ARRIVING else ()
                carried = dict.fromkeys(due, 1) | dict(seen.carried) if due else seen.carried
                sim_node.site = self.topology.add_node(node.name, seen.profile, carried)
                self._count_zone(sim_node, 1)
            elif node.state in (NodeState.ARRIVING, NodeState.READY):
                unseen.append(sim_node)
        for name, seen in known.items():
            self.topology.add_node(name, seen.profile, seen.carried)
        for sim_node in unseen:
            self.add(sim_node)

    def add(self, sim_node: SimulatedNode) -> None:
        """Takes in a node that the scheduler has not seen."""
        name = sim_node.node.name if sim_node.node else f"{NEW_NODE} {next(self._numbers)}"
        profile = self._next_sites(sim_node.option)[0].profile
        sim_node.site = self.topology.add_node(name, profile, dict.fromkeys(sim_node.carries, 1))
        self._count_zone(sim_node, 1)

    def remove(self, sim_node: SimulatedNode) -> None:
        if sim_node.site:
            self._count_zone(sim_node, -1)
            self.topology.remove_node(sim_node.site, sim_node.carries)
            sim_node.site = None

    def allows(self, shape: Shape, option: NodeOption) -> bool:
        """Whether the rules would let the pod onto the option's next node, in every zone where that may land."""
        topology, daemons = self.topology, option.node_template.carries
        return all(topology.ask_of_new(topology.allowance, shape, site, daemons) for site in self._next_sites(option))

    def refusal(self, shape: Shape, option: NodeOption) -> str | None:
        """The rule that `allows` goes by, in words."""
        topology, daemons, why = self.topology, option.node_template.carries, None
        for site in self._next_sites(option):
            why = why or topology.ask_of_new(topology.refusal, shape, site, daemons)
        if why and len(option.pool.offering.zones) > 1:
            return f"{why} (Azure chooses the zone of a node in pool {option.pool.name})"
        return why

    def balancing_counts(self, option: NodeOption) -> list[int]:
        """The first few numbers of new nodes for which it is certain how many each of the pool's zones gets."""
        sizes = self._zone_sizes(option)
        levels = range(min(sizes) + 1, min(sizes) + 1 + _LOOKAHEAD)
        return [sum(max(level - size, 0) for size in sizes) for level in levels]

    def _next_sites(self, option: NodeOption) -> list[Site]:
        """A scale set keeps its zones balanced, so the next node lands in one of those that have the fewest."""
        if option not in self._possible:
            whole = option.node_template.profile
            profiles = (NodeProfile((labels,), whole.taints) for labels in whole.label_sets)
            self._possible[option] = [Site(self.topology, NEW_NODE, profile) for profile in profiles]
        sites = self._possible[option]
        if len(sites) == 1:
            return sites
        sizes = self._zone_sizes(option)
        return [site for site, size in zip(sites, sizes, strict=True) if size == min(sizes)]

    def _zone_sizes(self, option: NodeOption) -> list[int]:
        return [self._zones[option][labels.get(_ZONE)] for labels in option.node_template.profile.label_sets]

    def _count_zone(self, sim_node: SimulatedNode, nodes: int) -> None:
        if sim_node.site and len(sim_node.option.pool.offering.zones) > 1:
            self._zones[sim_node.option][sim_node.site.domain(_ZONE)] += nodes
