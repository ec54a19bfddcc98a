"""Gives each job the cluster with the lowest bid, until that cluster's room or limits run out, and then the next."""

import math
from collections.abc import Iterable, Iterator, Sequence

from scaling.fleet.candidates import Candidate, Choice
from scaling.fleet.pricing import Bid, Demand, Prices
from scaling.fleet.spares import is_for_room, spare_would_keep


def count_in(prices: Prices, given: Iterable[Candidate], cluster: str) -> None:
    """Takes what these jobs will take in the cluster that has them."""
    for alike in prices.classes(given):
        demand, copies = prices.demand_of(alike[0]), sum(map(copies_of, alike))
        while demand and copies > 0:
            bid = prices.bid(demand, cluster)
            if bid is None:
                market = prices.market(cluster)
                market.queued += copies * market.roles_of(demand.parts)[0].members
                break
            copies -= prices.take(bid, copies)


def give(
    prices: Prices, alike: Sequence[Candidate], fleet: Sequence[str]
) -> Iterator[tuple[Sequence[Candidate], Choice]]:
    """Runs of like jobs, oldest first, each with its choice."""
    demand, waiting = prices.demand_of(alike[0]), Waiting(alike)
    clusters = prices.eligible(demand) if demand else []
    known: dict[str, Bid | None] = {}
    while demand and waiting.copies:
        bids = prices.bids(demand, clusters, known, math.inf)
        if not bids:
            yield from _queue(prices, demand, clusters, waiting)
            yield from _ask_for_room(prices, demand, clusters, waiting)
            break
        best = bids[0]
        reason = _why(prices, demand, bids, clusters, known)
        for_room, missed = is_for_room(prices, demand, bids), spare_would_keep(prices, demand, best)
        choice = Choice(best.cluster, reason, demand.appraisal, is_for_room=for_room, wanted_a_spare=missed)
        yield waiting.serve(prices.take(best, waiting.copies, known)), choice
    if waiting.copies:
        causes = (f"{cluster}: {prices.why_not(alike[0], cluster)}" for cluster in fleet)
        yield waiting.serve(waiting.copies), Choice(None, f"no cluster can take it. {'. '.join(causes)}")


def copies_of(candidate: Candidate) -> int:
    first = candidate.parts[0]
    return 1 if first.gang else first.count


class Waiting:
    """Like jobs that have no cluster yet. All the copies of one job go where its first does."""

    def __init__(self, alike: Sequence[Candidate]) -> None:
        self._alike, self._next = alike, 0
        self.copies = sum(map(copies_of, alike))

    def serve(self, copies: int) -> Sequence[Candidate]:
        first = self._next
        if copies >= self.copies:
            self._next, self.copies = len(self._alike), 0
        while copies > 0 and self.copies:
            its = copies_of(self._alike[self._next])
            copies, self.copies, self._next = copies - its, self.copies - its, self._next + 1
        return self._alike[first : self._next]


def _queue(
    prices: Prices, demand: Demand, clusters: Sequence[str], waiting: Waiting
) -> Iterator[tuple[Sequence[Candidate], Choice]]:
    """Where no cluster can buy, one job waits behind each that runs, so that a node is not given back and bought again.

    The rest get no cluster, and so take the first room in any.
    """
    for cluster in clusters:
        market = prices.market(cluster)
        roles = market.roles_of(demand.parts)
        places = market.slots_in_use(roles[0]) - market.queued
        copies = min(places // roles[0].members, waiting.copies)
        if copies > 0 and prices.could_run(demand.parts, cluster):
            market.queued += copies * roles[0].members
            reason = "it waits there for a running job to end, since no cluster can buy a node for it"
            yield waiting.serve(copies), Choice(cluster, reason, demand.appraisal)


def _ask_for_room(
    prices: Prices, demand: Demand, clusters: Sequence[str], waiting: Waiting
) -> Iterator[tuple[Sequence[Candidate], Choice]]:
    """Where nodes that these jobs cannot use fill a cap of the fleet, one job goes to a cluster all the same.

    Only a job that waits in a cluster makes the others give up their idle nodes.
    """
    roles = {cluster: prices.market(cluster).roles_of(demand.parts)[0] for cluster in clusters}
    if any(prices.market(cluster).slots_in_use(role) >= role.members for cluster, role in roles.items()):
        return
    for cluster, role in roles.items():
        market = prices.market(cluster)
        if waiting.copies and market.lacks_only_the_fleets_room(role):
            if not market.queued:
                market.queued += role.members
                reason = "it waits there until other clusters free room under the fleet's limits"
                yield waiting.serve(1), Choice(cluster, reason, demand.appraisal)
            return


def _why(
    prices: Prices, demand: Demand, bids: Sequence[Bid], clusters: Sequence[str], known: dict[str, Bid | None]
) -> str:
    """A job that leaves its data is compared with staying, and any other with the next best."""
    best, data_in = bids[0], demand.terms.data_in
    if best.cluster != data_in and not known.get(data_in):
        candidate = Candidate("", demand.parts, demand.terms)
        return f"{best}; {data_in} cannot take it: {prices.why_not(candidate, data_in)}"
    other = known[data_in] if best.cluster != data_in else next(iter(bids[1:]), None)
    if other:
        return f"{best}, against {prices.compared(other)}"
    if len(known) < len(clusters):
        return f"{best}, against ${prices.least_transfer(demand):,.2f} for the transfer alone to any other cluster"
    return f"{best}; no other cluster can take it"
