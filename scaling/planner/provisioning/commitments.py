"""What the commitments have left as one decision buys, and so what each option's next node costs.

The planner looks at the next hour as if the nodes stayed as they are. It does not count on the parts of this hour that
have gone unused, since a job would outlast them.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime

from scaling.config.policy import Policy
from scaling.model.commitments import Match, Rental, beyond, in_force, match
from scaling.model.nodes import Node, NodeState
from scaling.model.pools import Priority
from scaling.model.shares import covered_dollars
from scaling.model.snapshot import Snapshot
from scaling.planner.scheduling.node_template import NodeOption

_ROUNDING = 1e-9


def rentals_of(snapshot: Snapshot, policy: Policy, node_counts: Mapping[str, int]) -> list[Rental]:
    """The cluster's VMs that some commitment could cover. Pools that are in no group take their share too."""
    rentals = []
    for pool in snapshot.pools:
        size, group = snapshot.sizes.get(pool.offering.vm_size), policy.group_of(pool) or ""
        vms = node_counts.get(pool.name, 0) if group else pool.count
        if size and vms and pool.offering.priority is Priority.REGULAR:
            rentals.append(Rental(snapshot.region, size.name, size.price_per_hour, vms, pool.name, group))
    commitments = policy.commitments
    return [rental for rental in rentals if any(each.taken_by(rental) for each in commitments)]


class CommitmentTracker:
    """Keeps the prices of the options that it is given up to date."""

    def __init__(self, snapshot: Snapshot, policy: Policy, existing: Mapping[str, NodeOption]) -> None:
        self._snapshot, self._existing = snapshot, existing
        self._commitments = in_force(policy.commitments, snapshot.now)
        # The options that some commitment could cover, each as one VM.
        self._options: dict[NodeOption, Rental] = {}
        self._bought: Counter[NodeOption] = Counter()
        # By commitment, what nothing takes; and by option, how many of its nodes are covered, new ones included.
        self._left: dict[str, float] = {}
        self.covered: dict[NodeOption, float] = {}
        # The dollars an hour that are covered of the shares that the fleet's other clusters have.
        self.covered_elsewhere_in_fleet = 0.0
        if not self._commitments:
            return
        # A node that is being deleted will be gone before a new one has booted.
        nodes = [node for node in snapshot.nodes if node.state is not NodeState.LEAVING]
        self._running = rentals_of(snapshot, policy, Counter(node.pool for node in nodes))
        self._outside_fleet = beyond(snapshot.rented_elsewhere, snapshot.fleet_room.elsewhere.rentals)
        matches = self._match()
        # By commitment, what the groups' nodes take of it before anything is bought.
        self._in_use = _used(each for each in matches if each.rental.group)
        self._unused = dict(self._left)
        for option in existing.values():
            self.add(option)
        self._cover(nodes)

    def add(self, option: NodeOption) -> None:
        if not self._commitments or option.pool.offering.priority is not Priority.REGULAR:
            return
        one_vm = Rental(self._snapshot.region, option.size.name, option.price_per_hour, 1, option.pool.name)
        if option.group and any(each.taken_by(one_vm) for each in self._commitments):
            self._options[option] = one_vm
            self._reprice(option)

    def could_cover(self, option: NodeOption) -> bool:
        return option in self._options

    def charge(self, option: NodeOption, nodes: int) -> None:
        """For an option that it could cover. A refund is a charge for fewer than none."""
        self._bought[option] += nodes
        self._match()
        for each in self._options:
            self._reprice(each)

    def nodes_covered(self, options: Iterable[NodeOption], until: datetime | None = None) -> dict[NodeOption, int]:
        """How many nodes the commitments would pay for in all, if these options had all that the groups can have.

        That is what the groups' nodes take now, and what is unused. Options that share a commitment get it in the
        order given, so the figures can be added up. A commitment that ends before `until` is left out.
        """
        lasting = [each for each in self._commitments if until is None or each.is_in_force(until)]
        amounts: dict[str, float] = {each.name: self._in_use[each.name] + self._unused[each.name] for each in lasting}
        nodes = {}
        for option in options:
            nodes[option] = math.floor(self._nodes_within(amounts, option) + _ROUNDING)
            self._take(amounts, option, nodes[option])
        return nodes

    def _match(self) -> list[Match]:
        bought = [self._options[option]._replace(vms=nodes) for option, nodes in self._bought.items()]
        here, in_fleet = [*self._running, *bought], self._snapshot.fleet_room.elsewhere.rentals
        matches = match(self._commitments, [*here, *in_fleet, *self._outside_fleet])
        self.covered_elsewhere_in_fleet = covered_dollars(matches[len(here) : len(here) + len(in_fleet)])
        used = _used(matches)
        self._left = {each.name: max(each.amount - used[each.name], 0) for each in self._commitments}
        if not self._snapshot.is_rented_elsewhere_known:
            # Other clusters may have taken it all. A node that was wrongly thought free would get past a budget.
            self._left |= {each.name: 0 for each in self._commitments if not each.pool}
        options = [*(self._existing[rental.pool] for rental in self._running), *self._bought]
        self.covered = {}
        for option, each in zip(options, matches, strict=False):
            self.covered[option] = self.covered.get(option, 0) + each.covered_vms
        return matches

    def _reprice(self, option: NodeOption) -> None:
        option.set_free_nodes(round(self._nodes_within(self._left, option), 9))

    def _cover(self, nodes: Iterable[Node]) -> None:
        """Names the nodes that are paid for. Busy ones come first, so that it is an idle one whose going saves."""
        amounts: dict[str, float] = dict(self._in_use)
        uncovered = set()
        ours = [node for node in nodes if self._existing.get(node.pool) in self._options]
        for node in sorted(ours, key=lambda node: (not node.occupancy.running, node.name)):
            option = self._existing[node.pool]
            if self._nodes_within(amounts, option) >= 1 - _ROUNDING:
                self._take(amounts, option, 1)
                option.covered_nodes |= {node.name}
            else:
                uncovered.add(option)
        for option in self._options:
            option.all_nodes_are_covered = bool(option.covered_nodes) and option not in uncovered

    def _nodes_within(self, amounts: Mapping[str, float], option: NodeOption) -> float:
        return sum(amounts.get(name, 0) / taken for name, taken in self._taken_by(option))

    def _take(self, amounts: dict[str, float], option: NodeOption, nodes: float) -> None:
        for name, taken in self._taken_by(option):
            part = min(amounts.get(name, 0) / taken, nodes)
            amounts[name] = amounts.get(name, 0) - part * taken
            nodes -= part

    def _taken_by(self, option: NodeOption) -> list[tuple[str, float]]:
        """The commitments that cover the option, each with how much of it one node takes."""
        if option not in self._options:
            return []
        amounts = ((each.name, each.taken_by(self._options[option])) for each in self._commitments)
        return [(name, taken) for name, taken in amounts if taken]


def _used(matches: Iterable[Match]) -> Counter[str]:
    used = Counter[str]()
    for each in matches:
        used.update(each.used)
    return used
