"""Places pods whose rules look beyond one node, in an order in which the scheduler would accept each.

Nodes that share all of a shape's domains form a cell. The rules are asked once for a cell, and cells take turns.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic

from scaling.model.constraints import HOSTNAME_LABEL
from scaling.model.jobs import Shape
from scaling.planner.scheduling.fit import AnyNode, FitChecker, least_of
from scaling.planner.scheduling.host_levels import level_hosts
from scaling.planner.scheduling.topology_limits import Limit, ShapeLimits, Spread

_Ceilings = Sequence[tuple[Limit, int]]


@dataclass(eq=False, slots=True)
class _Cell(Generic[AnyNode]):
    # By topology key.
    domains: dict[str, str | None]
    nodes: list[AnyNode] = field(default_factory=list)
    # By what a pod asks for: how many of the first nodes have too little left.
    full: dict[tuple[int, int, int], int] = field(default_factory=dict)


class _Cells(dict[tuple[str | None, ...], _Cell[AnyNode]]):
    """By their domains of some topology keys."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self._keys = keys
        # The requests that every node has been found too full for.
        self.exhausted: set[tuple[int, int, int]] = set()

    def add(self, node: AnyNode) -> None:
        labels = node.site.profile.label_sets[0] if node.site else {}
        domains = tuple(map(labels.get, self._keys))
        if domains not in self:
            self[domains] = _Cell(dict(zip(self._keys, domains, strict=True)))
        self[domains].nodes.append(node)
        self.exhausted.clear()


class NodeIndex(Generic[AnyNode]):
    """Nodes by cell, in order of preference. It remembers which are full, so it cannot outlast an undo."""

    def __init__(self, fit: FitChecker, nodes: Iterable[AnyNode]) -> None:
        self.fit, self.nodes = fit, list(nodes)
        self._cells: dict[tuple[str, ...], _Cells[AnyNode]] = {}

    def add(self, node: AnyNode) -> None:
        self.nodes.append(node)
        for cells in self._cells.values():
            cells.add(node)

    def placer(self, shape: Shape, place: Callable[[AnyNode, Shape, int], None] | None = None) -> "Placer[AnyNode]":
        keys = tuple(sorted(shape.topology.topology_keys - {HOSTNAME_LABEL})) if shape.topology else ()
        if keys not in self._cells:
            self._cells[keys] = _Cells(keys)
            for node in self.nodes:
                self._cells[keys].add(node)
        return Placer(self, shape, self._cells[keys], place)


class Placer(Generic[AnyNode]):
    """Places the pods of one shape. It can go on where it stopped, after nodes or other pods have been added."""

    def __init__(
        self,
        index: NodeIndex[AnyNode],
        shape: Shape,
        cells: _Cells[AnyNode],
        place: Callable[[AnyNode, Shape, int], None] | None,
    ) -> None:
        self.shape, self._index, self._cells, self._place = shape, index, cells, place
        self.placed: dict[AnyNode, int] = {}
        self._least, self._has_tried_hosts = least_of(shape), False
        self._limits: ShapeLimits | None = None
        # By cell: how many of its first nodes take no more. That holds until a per-node rule's `progress` changes.
        self._passed: dict[_Cell[AnyNode], int] = {}
        self._passed_by_progress: dict[tuple[int, ...], dict[_Cell[AnyNode], int]] = {}

    def place_some(self, pods: int) -> int:
        """Places up to that many more pods, and says how many."""
        limits = self._limits or self._find_limits()
        if not (pods and limits) or self._least in self._cells.exhausted:
            return 0
        if not limits.per_node:
            return self._place_under(pods, limits, ())
        owed, tried = pods, None
        # This looks at every node, so it is not done again after each node that is bought.
        if not self._has_tried_hosts and limits.across_hosts and limits.are_only_spreads:
            owed -= self._fill_emptiest_hosts(pods, limits.across_hosts, limits.across_zones)
        self._has_tried_hosts = True
        while owed:
            ceilings = [(limit, limit.ceiling()) for limit in limits.per_node]
            progress = tuple([limit.progress(ceiling) for limit, ceiling in ceilings])
            if progress == tried:
                break
            self._passed, tried = self._passed_by_progress.setdefault(progress, {}), progress
            owed -= self._place_under(owed, limits, ceilings)
        return pods - owed

    def place_on_emptiest(self) -> bool:
        """Places one pod on a host with the lowest count of its spread, if it has one and such a host takes it."""
        limits = self._limits or self._find_limits()
        if not (limits and (hosts := limits.across_hosts) and hosts.has_enough_domains):
            return False
        ceiling = hosts.counts.lowest() + 1
        self._passed = self._passed_by_progress.setdefault((ceiling,), {})
        return self._place_under(1, limits, [(hosts, ceiling)]) > 0

    def open_nodes(self, pods: int) -> list[AnyNode]:
        """The nodes that so many more pods would go to in each cell, by their room and the per-node rules."""
        if not self._limits:
            return []
        ceilings = [(limit, limit.ceiling()) for limit in self._limits.per_node]
        return [node for cell in self._cells.values() for node, _ in self._openings(cell, pods, ceilings)[1]]

    def _find_limits(self) -> ShapeLimits | None:
        """The topology is reached through a node, so there are no limits before there is one."""
        if self._index.nodes:
            site = self._index.nodes[0].site
            self._limits = site.topology.limits(self.shape) if site else ShapeLimits()
        return self._limits

    def _place_under(self, pods: int, limits: ShapeLimits, per_node: _Ceilings) -> int:
        """Places all that can be placed while the per-node rules' ceilings stay where they are."""
        owed, spread = pods, limits.across_zones
        spread = spread if spread and spread.has_enough_domains else None
        while owed:
            placed = self._raise_level(owed, spread, per_node) if spread else self._give_turns(owed, limits, per_node)
            if not placed:
                if all(cell.full.get(self._least) == len(cell.nodes) for cell in self._cells.values()):
                    self._cells.exhausted.add(self._least)
                break
            owed -= placed
        return pods - owed

    def _raise_level(self, pods: int, spread: Spread, per_node: _Ceilings) -> int:
        """Brings every domain up to one count, and some above it. Lowest first, none of these pods would be refused."""
        counts, skew, level = spread.counts, spread.rule.max_skew, spread.level(pods)
        found, behind = {}, []
        for domain in counts.domains:
            if (count := counts.get(domain, 0)) < level:
                room = 0
                if cell := self._cells.get((domain,)):
                    room, found[cell] = self._openings(cell, min(level + skew - count, pods), per_node)
                if count + room < level:
                    level = count + room
                behind.append(count)
        # What the level leaves over goes to the first cells, as far as the skew allows.
        placed, spare = 0, pods - sum([level - count for count in behind if count < level])
        for (name,), cell in self._cells.items():
            short = level - counts.get(name or "", 0)
            due = short if short > 0 and cell in found else 0
            if (most := min(short + skew, due + spare)) > 0:
                taken = self._fill(found[cell] if cell in found else self._openings(cell, most, per_node)[1], most)
                placed, spare = placed + taken, spare + due - taken
        return placed

    def _fill_emptiest_hosts(self, pods: int, hosts: Spread, zones: Spread | None) -> int:
        """Where the lowest count of all hosts has to rise, and can, the hosts that are behind come first."""
        if pods < len(hosts.counts.domains) - len(hosts.counts):
            return 0
        skew = hosts.rule.max_skew
        # With a skew of 1, first fit takes the emptiest hosts anyway, and is quicker for one pod on each.
        if (level := hosts.level(pods)) <= hosts.counts.lowest() + (skew == 1):
            return 0
        ceilings = [(hosts, level + skew)]
        rooms = {
            at[0] if at else None: self._openings(cell, sys.maxsize, ceilings)[1] for at, cell in self._cells.items()
        }
        return self._fill(level_hosts(pods, hosts, zones, rooms), pods)

    def _give_turns(self, pods: int, limits: ShapeLimits, per_node: _Ceilings) -> int:
        owed = pods
        ceilings = [(limit, limit.ceiling()) for limit in limits.per_domain]
        for cell in self._cells.values():
            allowed = owed
            for limit, ceiling in ceilings:
                allowed = min(allowed, limit.allowance(cell.domains[limit.topology_key], ceiling))
            if allowed:
                # The first pod with affinity decides where the rest may go, so their room cannot be found ahead.
                allowed = 1 if limits.awaits_first_pod else allowed
                owed -= self._fill(self._openings(cell, allowed, per_node)[1], allowed)
        return pods - owed

    def _openings(self, cell: _Cell[AnyNode], pods: int, per_node: _Ceilings) -> tuple[int, list[tuple[AnyNode, int]]]:
        """How many of so many pods the cell has room for, and on which of its first nodes."""
        nodes, least, owed, openings = cell.nodes, self._least, pods, []
        cpus, memory, gpus = least
        full, passed = cell.full.get(least, 0), self._passed.get(cell, 0)
        if passed < full:
            passed = full
        for at in range(passed, len(nodes)):
            node, count = nodes[at], owed
            if (free := node.free)[0] < cpus or free[1] < memory or free[2] < gpus:
                count = 0
                if at == full:
                    full = cell.full[least] = at + 1
            else:
                for limit, ceiling in per_node:
                    if (allowed := limit.allowance(node.site.name if node.site else None, ceiling)) < count:
                        count = allowed
            if count and (room := self._index.fit.count(self.shape, node, alone=True)):
                count = room if room < count else count
                openings.append((node, count))
                if not (owed := owed - count):
                    break
            elif at == passed:
                passed = self._passed[cell] = at + 1
        return pods - owed, openings

    def _fill(self, openings: Iterable[tuple[AnyNode, int]], pods: int) -> int:
        owed = pods
        for node, room in openings:
            taken = room if room < owed else owed
            if self._place:
                self._place(node, self.shape, taken)
            else:
                node.place(self.shape, taken)
            self.placed[node] = self.placed.get(node, 0) + taken
            if not (owed := owed - taken):
                break
        return pods - owed


def place_in_turns(owed: dict[Placer[AnyNode], int]) -> list[Placer[AnyNode]]:
    """Counts `owed` down, and returns the placers that have pods left. One shape's pods may let another's in."""
    waiting = [placer for placer, pods in owed.items() if pods]
    while waiting:
        placed = 0
        for placer in waiting:
            placed += (pods := placer.place_some(owed[placer]))
            owed[placer] -= pods
        alone, waiting = len(waiting) == 1, [placer for placer in waiting if owed[placer]]
        if alone or not placed:
            break
    return waiting


class Trial(Generic[AnyNode]):
    """Placements on the nodes themselves, which can be taken back."""

    def __init__(self) -> None:
        self.placement: list[tuple[AnyNode, Shape, int]] = []
        self._before: dict[AnyNode, AnyNode] = {}

    def place(self, node: AnyNode, shape: Shape, count: int = 1) -> None:
        if node not in self._before:
            self._before[node] = node.copy()
        node.place(shape, count)
        self.placement.append((node, shape, count))

    def keep(self) -> list[tuple[AnyNode, Shape, int]]:
        placement, self.placement, self._before = self.placement, [], {}
        return placement

    def undo(self) -> None:
        for node, shape, count in self.placement:
            if node.site:
                node.site.topology.add_pods(node.site, shape.carries, -count)
        for node, before in self._before.items():
            node.restore(before)
        self.keep()
