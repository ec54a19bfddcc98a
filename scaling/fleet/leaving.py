"""Which held jobs a cluster returns, rather than carry out its decision for them.

The cost of staying is that of what the decision would do: take some room, buy in some pool, or wait. The cost of going
is the best bid of any other cluster, as the fleet step will find it.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from scaling.fleet.candidates import Candidate, Leaving
from scaling.fleet.giving import Waiting
from scaling.fleet.pricing import Bid, Demand, Prices
from scaling.model.decision import ActionKind, Decision, SchedulingResult, SchedulingStatus
from scaling.model.pools import Priority
from scaling.model.quotes import Verdict
from scaling.model.reasons import ReasonCode
from scaling.model.text import cut
from scaling.model.tuning import Tuning
from scaling.planner.policies.auto.families import family_of
from scaling.planner.policies.auto.market import Market
from scaling.planner.policies.auto.node_cost import Work
from scaling.planner.policies.auto.offers import Offer, Role
from scaling.planner.scheduling.node_template import NodeOption

# A job that is blocked by one of these waits for a zone, at a cost that the quotes can tell.
_OUT_FOR_NOW = frozenset({ReasonCode.CAPACITY_HOLD, ReasonCode.POOL_UNAVAILABLE})
_MAX_MISFIT_CHARACTERS = 200


class Prospect(NamedTuple):
    """What a decision has for some jobs."""

    result: SchedulingResult
    # The pool of their room or their purchase, if they have either.
    pool: str | None

    @property
    def has_room(self) -> bool:
        return self.result.status in (SchedulingStatus.FITS, SchedulingStatus.ARRIVING)


def by_prospect(candidates: Iterable[Candidate], decision: Decision) -> Iterator[tuple[Prospect, list[Candidate]]]:
    """A job of several copies or members goes by the first result that any of them has, which is the best."""
    numbers: dict[str, int] = {}
    for number, result in enumerate(decision.results):
        for job in result.jobs:
            numbers.setdefault(job, number)
    admitted_in = {job: each.pool for each in decision.actions if each.kind is ActionKind.ADMIT for job in each.jobs}
    alike: dict[tuple[int, str | None], list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        first = min((part.id for part in candidate.parts if part.id in numbers), key=numbers.__getitem__, default=None)
        if first is None:
            continue
        result = decision.results[numbers[first]]
        pool = None
        if result.status is SchedulingStatus.FITS:
            pool = admitted_in.get(first)
        elif result.status in (SchedulingStatus.ARRIVING, SchedulingStatus.BOUGHT):
            pool = result.pools[0]
        alike[numbers[first], pool].append(candidate)
    for (number, pool), jobs in alike.items():
        yield Prospect(decision.results[number], pool), jobs


def leave(prices: Prices, cluster: str, prospect: Prospect, alike: Sequence[Candidate]) -> dict[str, Leaving]:
    """Of like jobs with one prospect. The oldest leave first, for as long as other clusters have something better."""
    result, demand = prospect.result, prices.demand_of(alike[0])
    if ReasonCode.MISFIT in result.codes:
        verdict = Verdict(at=prices.now, misfit=cut(result.reason, _MAX_MISFIT_CHARACTERS))
        return {each.key: Leaving(f"{cluster} cannot run it: {result.reason}", verdict) for each in alike}
    if demand is None:
        return {}
    others = [name for name in prices.eligible(demand) if name != cluster]
    if not others:
        return {}
    here = _staying(prices, cluster, demand, prospect)
    # A return costs about what a refusal does, so it must save at least that.
    margin = demand.work.wait_price * prices.tuning.refusal_s / 3600
    below = here.cost / prices.tuning.same_cost - margin if here else math.inf
    verdict = Verdict(at=prices.now, cost=here.cost if here else None)
    waiting, leaving = Waiting(alike), {}
    known: dict[str, Bid | None] = {}
    while waiting.copies:
        bids = [bid for bid in prices.bids(demand, others, known, below) if bid.cost < below]
        # A node that has been bought is given up only for one at a fraction of its price.
        best = next((bid for bid in bids if bid.is_cheap or not prospect.has_room), None)
        if best is None or _is_worth_waiting(prices, cluster, demand, prospect, best):
            break
        if here:
            reason = f"{best.cluster} is cheaper, at {best}, against {prices.compared(here)}"
        else:
            reason = f"{best.cluster} can take it, at {best}; in {cluster}, {result.reason}"
        for candidate in waiting.serve(prices.take(best, waiting.copies, known)):
            leaving[candidate.key] = Leaving(reason, verdict, demand.appraisal)
    return leaving


def _is_worth_waiting(prices: Prices, cluster: str, demand: Demand, prospect: Prospect, other: Bid) -> bool:
    """As in `Prices.bids`, a job whose waiting is free can still go to the other cluster later."""
    if demand.work.free_s <= 0 or cluster != demand.terms.data_in:
        return False
    here = _staying(prices, cluster, replace(demand, elsewhere=other.cost), prospect)
    return here is not None and here.cost <= other.cost


def _staying(prices: Prices, cluster: str, demand: Demand, prospect: Prospect) -> Bid | None:
    """`None` if the jobs will get no node here until something changes."""
    result, market = prospect.result, prices.market(cluster)
    if result.status.is_stuck and not _OUT_FOR_NOW.intersection(result.codes):
        return None
    option = market.option(prospect.pool) if prospect.pool else None

    def as_decided(market: Market, role: Role, work: Work) -> Iterable[Offer]:
        if option is None or not market.could_run(role, option):
            return prices.offers(demand, market, role, work)
        if prospect.has_room:
            is_ready = result.status is SchedulingStatus.FITS
            return [market.on_room(role, work, option, 0 if is_ready else work.boot_s / 2, is_covered=False)]
        asking = market.on_new_node(role, work, option)
        # A request that is likely to be refused is only a part of waiting for the zone.
        others = prices.offers(demand, market, role, work) if work.free_s > 0 else ()
        return [asking, *(each for each in others if each.must_wait and family_of(each.option) == family_of(option))]

    return prices.bid(demand, cluster, as_decided)


def is_unhurried(prospect: Prospect, now: datetime, tuning: Tuning) -> bool:
    """Jobs whose waiting is free are priced only in the first cycles of each step of waits, which one begins."""
    is_free = ReasonCode.WAITING_IS_FREE in prospect.result.codes
    return is_free and now.timestamp() % tuning.wait_step_s >= tuning.review_s


def is_settled(prices: Prices, cluster: str, prospect: Prospect) -> bool:
    """Whether the jobs have room at a fair price, or are expected to have it sooner than a new node could come."""
    if {ReasonCode.QUEUE_CLEARS, ReasonCode.NOT_BEFORE}.intersection(prospect.result.codes):
        return True
    if not prospect.has_room:
        return False
    option = prices.market(cluster).option(prospect.pool) if prospect.pool else None
    return option is None or _is_cheap(option) or prices.market(cluster).stays_anyway(option)


def _is_cheap(option: NodeOption) -> bool:
    return option.pool.offering.priority is Priority.SPOT or option.is_covered or bool(option.covered_nodes)
