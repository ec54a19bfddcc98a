"""What a job would cost in a cluster of which only the quotes are known, whatever that cluster's mode.

Each way to run it is priced by `node_cost`: room that is there, a committed hour, or a new node of some family. A new
node counts as a zone does within a cluster, with the refusals that it takes on average. What the cluster would fall
back on after a refusal does not count, since the job is then free to go elsewhere.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from operator import attrgetter

from scaling.config.modes_builtin import AUTO
from scaling.model.jobs import Job
from scaling.model.pools import Priority
from scaling.model.quotes import Quotes, SpareRoom
from scaling.model.reasons import ReasonCode
from scaling.planner.context import PlanContext
from scaling.planner.policies.auto.families import FamilyQuote, ZoneForecasts, family_of, find_families
from scaling.planner.policies.auto.node_cost import Work
from scaling.planner.policies.auto.offers import Offer, Role, Room
from scaling.planner.provisioning.misfits import Misfits
from scaling.planner.provisioning.options import FallbackOrder
from scaling.planner.provisioning.selection import blocked_reason, fitting_orders, is_out_for_now
from scaling.planner.scheduling.job_grouping import group_jobs
from scaling.planner.scheduling.node_template import COVERED_SHARE_OF_PRICE, NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode


class Market:
    """Lasts for one moment's choices, and keeps count of what they take."""

    def __init__(self, context: PlanContext, quotes: Quotes) -> None:
        self.context, self._cluster, self._quotes = context, context.cluster, quotes
        self._zones = ZoneForecasts(context)
        self._bought: Counter[str] = Counter(quotes.bought)
        # By pool: the last node that these choices have bought, if it has room left.
        self._last_bought: dict[NodeOption, Room] = {}
        self.queued = quotes.queued
        # By the id of some fitting orders and a number of members: those that the limits allow, and as of when.
        self._allowed: dict[tuple[int, int], tuple[int, list[FallbackOrder]]] = {}
        self._has_cheap_nodes: dict[int, bool] = {}

    def roles_of(self, parts: Sequence[Job]) -> list[Role]:
        """Of one copy of a job, or of a gang's minimum."""
        first = parts[0]
        if first.gang is None and not first.shape.wider:
            return [Role([first.shape], first.shape.nodes)]
        needed = [part for part in parts if not part.beyond_minimum] or [first]
        plain = [Job(id="", shape=p.shape, submitted_at=p.submitted_at, gang=p.gang, count=p.count) for p in needed]
        job_groups = group_jobs(self.context, plain)
        if not job_groups:
            # It is past the limits on a gang's size, as its cluster will say.
            return [Role([first.shape], sum(part.count * part.shape.nodes for part in needed))]
        roles = [
            Role(role.shapes, sum(shape.nodes * count for shape, count in role.parts)) for role in job_groups[0].roles
        ]
        return [role for role in roles if not self._is_for_other_pools(role)] or roles

    def orders(self, role: Role) -> list[FallbackOrder]:
        return fitting_orders(self.context, role.shapes, self.context.policy.groups)

    def option(self, pool: str) -> NodeOption | None:
        node_options = self._cluster.node_options
        yet_to_be_made = (option for option in node_options.buyable if option.pool.name == pool)
        return node_options.existing.get(pool) or next(yet_to_be_made, None)

    def stays_anyway(self, option: NodeOption) -> bool:
        """Whether the group's minimum keeps all its nodes, so that a job on one adds nothing to the bill."""
        minimum = self.context.minimum(option.group) if option.group else 0
        if not minimum:
            return False
        pools = {name for name, each in self._cluster.node_options.existing.items() if each.group == option.group}
        return sum(count for pool, count in self._quotes.nodes.items() if pool in pools) <= minimum

    def could_run(self, role: Role, option: NodeOption) -> bool:
        return all(self._cluster.could_run(shape, option) for shape in role.shapes)

    def boot_s(self, role: Role) -> float:
        orders = self.orders(role)
        return self._boot_times[orders[0].size.name] if orders else 0

    def offers(self, role: Role, work: Work, waits_until: datetime, elsewhere: float = math.inf) -> Iterator[Offer]:
        """Until `waits_until`, the job may be left to wait for a zone although another has a node.

        `elsewhere` is what each member would cost in another cluster, to which a wait in vain could still take it.
        """
        orders = self._allowed_orders(role)
        quotes = self._family_quotes(role, work, orders)
        # While its waiting is free, `auto` gives a job nothing dearer than its cheapest family.
        cheapest = min(quotes, key=attrgetter("if_granted"), default=None)
        is_choosy = work.free_s > 0 and cheapest and self.context.policy.mode_of(cheapest.family.key.group) == AUTO
        only = cheapest.family.key if cheapest and is_choosy else None

        for offer in self._offers_of_room(role, work):
            if only in (None, family_of(offer.option)) or offer.is_cheap:
                yield offer
        options = {option.pool.name: option for order in orders for option in order.options}
        for order in orders:
            for option in order.options:
                if (option.free_nodes or order.tier < 0) and not blocked_reason(self.context, option):
                    yield self.on_new_node(role, work, option)
        for quote in quotes:
            if only in (None, quote.family.key):
                fallback = min((each.by_asking_now for each in quotes if each is not quote), default=math.inf)
                if elsewhere < fallback < math.inf:
                    fallback -= work.tuning.chance_elsewhere_lasts * (fallback - elsewhere)
                offer = self._of_family(role, work, quote, options[quote.family.pools[0].name], waits_until, fallback)
                if offer.cost < math.inf:
                    yield offer

    def has_cheap_nodes(self, role: Role) -> bool:
        """Whether it may have spot or a committed hour for work that is in no hurry. It is quicker than the offers."""
        key = id(self.orders(role))
        if key not in self._has_cheap_nodes:
            options = [option for order in self.orders(role) for option in order.options]
            has_room = any(room.sim_node.is_cheap and room.nodes for room in self._rooms)
            self._has_cheap_nodes[key] = has_room or any(map(self._is_cheap_and_worth_asking, options))
        return self._has_cheap_nodes[key]

    def _is_cheap_and_worth_asking(self, option: NodeOption) -> bool:
        if option.pool.offering.priority is not Priority.SPOT:
            return option.is_reserved
        zone = self._zones.of(family_of(option), option.pool)
        return zone.retry_at + (self.context.policy.tuning.unhurried_rests - 1) * zone.rest <= self.context.now

    def on_new_node(self, role: Role, work: Work, option: NodeOption) -> Offer:
        nodes = self._nodes_for(role, option, role.members)
        share = max(1 - option.free_nodes / nodes, COVERED_SHARE_OF_PRICE)
        price = share * self._slot_price(role, option)
        quote = self._zones.of(family_of(option), option.pool).quote(work, option.size, price)
        cost = role.members * (quote.total + work.waiting_cost(work.boot_s))
        return Offer(cost=cost, price=price * role.members, option=option, is_covered=option.free_nodes >= nodes)

    def on_room(self, role: Role, work: Work, option: NodeOption, ready_in_s: float, *, is_covered: bool) -> Offer:
        """A node that is on its way may yet be refused, unless its zone is known to be up."""
        price = self._slot_price(role, option) * (COVERED_SHARE_OF_PRICE if is_covered else 1)
        quote = self._zones.of(family_of(option), option.pool).quote(work, option.size, price)
        on_node = quote.total - quote.boot if ready_in_s else quote.on_ready_node
        cost = role.members * (on_node + work.waiting_cost(ready_in_s))
        return Offer(cost=cost, price=price * role.members, option=option, is_covered=is_covered)

    def capacity(self, role: Role, offer: Offer) -> int:
        """How many such roles can have the offer."""
        if offer.rooms:
            slots = sum(room.nodes * self._slots(role, room.sim_node) for room in offer.rooms)
        else:
            slots = self._cluster.limits.at_next_price(offer.option) * self._slots_per_node(role, offer.option)
        return max(slots // role.members, 1)

    def take(self, role: Role, offer: Offer, copies: int) -> Mapping[str, float]:
        """Returns what it has taken of the limits that other clusters share."""
        members = role.members * copies
        for room in offer.rooms:
            members -= self._take_room(role, room, members)
        if offer.rooms or not members:
            return {}
        option = offer.option
        nodes = self._nodes_for(role, option, members)
        last = SimulatedNode.new(option)
        last.bought_covered = option.free_nodes >= nodes
        last.place(role.shapes[0], members - (nodes - 1) * self._slots_per_node(role, option))
        shared = self._cluster.limits.charge_shared(option, nodes)
        self._bought[option.pool.name] += nodes
        if not offer.must_wait:
            self._last_bought[option] = Room(last, 1, self.context.now)
        return shared

    def slots_in_use(self, role: Role) -> int:
        """The places for such members that the cluster's nodes have, and that will come free as jobs end."""
        nodes = self._bought + Counter(self._quotes.nodes)
        options = (option for order in self.orders(role) for option in order.options)
        return sum(nodes[option.pool.name] * self._slots_per_node(role, option) for option in options)

    def lacks_only_the_fleets_room(self, role: Role) -> bool:
        """Whether it could buy for the role if the fleet's other clusters gave up some nodes."""
        limits = self._cluster.limits
        options = (option for order in self.orders(role) for option in order.options)
        return any(
            limits.refusal(option, self._nodes_for(role, option, role.members)).code is ReasonCode.FLEET_LIMIT
            for option in options
            if not blocked_reason(self.context, option)
        )

    def why_not(self, role: Role) -> str | None:
        """Why no node can be bought for the role, and what to do about that."""
        orders = self.orders(role)
        if not orders:
            why = next(filter(None, map(Misfits(self.context).why, role.shapes)), "no one pool fits all of its gang")
            return f"no node could run it: {why} (allow a size that fits, or ask for less)"
        if self._allowed_orders(role):
            return None
        option = orders[0].options[0]
        blocked = blocked_reason(self.context, option)
        if blocked and not is_out_for_now(self.context, option):
            return blocked.text
        refusal = self._cluster.limits.refusal(option, self._nodes_for(role, option, role.members))
        return f"{refusal.text} (raise that, or wait for jobs to end)"

    def what_is_out(self, role: Role) -> str | None:
        """The cheapest kind of node, if no zone of it is likely to grant one."""
        families = find_families(self.context, role.shapes[0], self.orders(role)).values()
        cheapest = min(families, key=attrgetter("slot_price"), default=None)
        if cheapest is None or any(self._zones.of(cheapest.key, pool).chance >= 0.5 for pool in cheapest.pools):
            return None
        return "spot" if cheapest.priority is Priority.SPOT else f"the cheapest size, {cheapest.size.name},"

    @cached_property
    def _boot_times(self) -> dict[str, float]:
        node_options = self._cluster.node_options
        sizes = {option.size.name: option.size for option in node_options.buyable}
        return {name: max(node_options.boot_s(size), 1.0) for name, size in sizes.items()}

    @cached_property
    def _rooms(self) -> list[Room]:
        options = self._cluster.node_options.existing
        quoted = [(spare, options[spare.pool]) for spare in self._quotes.room if options[spare.pool].group]
        return [_room_of(spare, option, self.stays_anyway(option)) for spare, option in quoted]

    def _is_for_other_pools(self, role: Role) -> bool:
        """As a launcher is that runs on a system node. Only the cluster itself can tell whether that has room."""
        if self.orders(role):
            return False
        options = self._cluster.node_options.existing.values()
        return any(not option.group and self.could_run(role, option) for option in options)

    def _offers_of_room(self, role: Role, work: Work) -> Iterator[Offer]:
        """In each pool, the room that has all the members soonest."""
        alike: dict[tuple[NodeOption, bool], list[Room]] = defaultdict(list)
        for room in (*self._rooms, *self._last_bought.values()):
            if room.nodes and self._slots(role, room.sim_node) and self._would_be_given(role, work, room):
                alike[room.sim_node.option, room.sim_node.is_covered].append(room)
        for (option, is_covered), rooms in alike.items():
            rooms.sort(key=lambda room: (self._ready_in_s(room, work), not room.sim_node.has_jobs))
            enough: list[Room] = []
            slots, ready_in_s = 0, 0.0
            for room in rooms:
                if slots >= role.members and self._ready_in_s(room, work) > ready_in_s:
                    break
                enough.append(room)
                slots, ready_in_s = slots + room.nodes * self._slots(role, room.sim_node), self._ready_in_s(room, work)
            if slots >= role.members:
                yield replace(self.on_room(role, work, option, ready_in_s, is_covered=is_covered), rooms=enough)

    def _would_be_given(self, role: Role, work: Work, room: Room) -> bool:
        """Headroom is not for a job that can wait, and a closed node is not reopened for one that needs a part."""
        if room.is_headroom and work.free_s > 0:
            return False
        fewest_gpus = min((order.size.gpus for order in self.orders(role)), default=0) if room.is_closed else math.inf
        return room.sim_node.option.size.gpus <= fewest_gpus

    def _family_quotes(self, role: Role, work: Work, orders: Sequence[FallbackOrder]) -> list[FamilyQuote]:
        """A group's strict order of priorities stands, for as long as a zone of the first can be asked."""
        families = find_families(self.context, role.shapes[0], orders).values()
        quotes = [FamilyQuote(self._zones, family, work) for family in families]
        best_tiers: dict[str, int] = {}
        for quote in sorted(quotes, key=lambda quote: quote.family.tier):
            if quote.outlook.open_zones:
                best_tiers.setdefault(quote.family.key.group, quote.family.tier)
        return [each for each in quotes if each.family.tier == best_tiers.get(each.family.key.group, each.family.tier)]

    def _of_family(
        self, role: Role, work: Work, quote: FamilyQuote, option: NodeOption, waits_until: datetime, fallback: float
    ) -> Offer:
        """By asking now, or else by waiting for a zone until then, and paying `fallback` if none has come back."""
        by_waiting = quote.by_waiting
        if fallback < math.inf:
            # Outages are heavy-tailed: one that has lasted for the expected time is expected to last twice that again.
            back_in_s, waits_s = quote.outlook.back_in_s, max((waits_until - self.context.now).total_seconds(), 0)
            comes_back = waits_s / (waits_s + back_in_s)
            waited_s = back_in_s * math.log1p(waits_s / back_in_s)
            by_waiting = comes_back * quote.if_granted + (1 - comes_back) * fallback + work.waiting_cost(waited_s)
            if waits_until <= quote.outlook.retry_at or not waits_s:
                by_waiting = math.inf
        return Offer(
            cost=role.members * (min(quote.by_asking_now, by_waiting) + work.waiting_cost(work.boot_s)),
            price=role.members * quote.family.slot_price,
            option=option,
            must_wait=by_waiting < quote.by_asking_now,
            unhurried_at=quote.outlook.unhurried_retry_at,
        )

    def _allowed_orders(self, role: Role) -> list[FallbackOrder]:
        """The options that nothing rules out, but perhaps a passing lack of capacity."""
        orders, limits = self.orders(role), self._cluster.limits
        key = id(orders), role.members
        # What a gang is allowed goes by its shape and by every purchase, so only single jobs share an answer.
        if role.members > 1 or key not in self._allowed or self._allowed[key][0] != limits.version:
            allowed = []
            for order in orders:
                options = tuple([option for option in order.options if self._is_allowed(role, option)])
                if options:
                    allowed.append(FallbackOrder(order.size, order.tier, options))
            self._allowed[key] = limits.version, allowed
        return self._allowed[key][1]

    def _is_allowed(self, role: Role, option: NodeOption) -> bool:
        if blocked_reason(self.context, option) and not is_out_for_now(self.context, option):
            return False
        nodes = 1
        if role.members > 1:
            here = (room for room in self._rooms if room.sim_node.option is option)
            slots = sum(room.nodes * self._slots(role, room.sim_node) for room in here)
            nodes = self._nodes_for(role, option, max(role.members - slots, 1))
        return self._cluster.limits.remaining(option) >= nodes

    def _take_room(self, role: Role, room: Room, members: int) -> int:
        """Returns how many of the members it has taken."""
        each = self._slots(role, room.sim_node)
        taken = min(members, room.nodes * each)
        if not taken:
            return 0
        full, on_the_last = divmod(taken, each)
        room.nodes -= full
        if on_the_last:
            partly_used = replace(room.sim_node)
            partly_used.place(role.shapes[0], on_the_last)
            if room.nodes == 1:
                room.sim_node = partly_used
            else:
                room.nodes -= 1
                self._rooms.append(replace(room, sim_node=partly_used, nodes=1))
        return taken

    def _ready_in_s(self, room: Room, work: Work) -> float:
        if room.arriving_since is None:
            return 0
        return max(work.boot_s - (self.context.now - room.arriving_since).total_seconds(), 0)

    def _slots(self, role: Role, sim_node: SimulatedNode) -> int:
        shape = role.shapes[0]
        slots = self._cluster.fit.count(shape, sim_node)
        return min(slots, 1) if shape.nodes > 1 else slots

    def _slots_per_node(self, role: Role, option: NodeOption) -> int:
        shape = role.shapes[0]
        return 1 if shape.nodes > 1 else max(self._cluster.pods_per_new_node(shape, option), 1)

    def _slot_price(self, role: Role, option: NodeOption) -> float:
        return option.list_price / max(self._cluster.pods_per_new_node(role.shapes[0], option), 1)

    def _nodes_for(self, role: Role, option: NodeOption, members: int) -> int:
        return -(-members // self._slots_per_node(role, option))


def _room_of(spare: SpareRoom, option: NodeOption, stays_anyway: bool) -> Room:
    sim_node = SimulatedNode.new(option)
    sim_node.free, sim_node.placed = spare.free, int(spare.has_jobs)
    sim_node.bought_covered = spare.is_covered or stays_anyway
    return Room(sim_node, spare.nodes, spare.arriving_since, spare.is_closed, spare.is_headroom)
