"""What a job would cost in each cluster of a fleet: the best offer of that cluster's `Market`, and the transfer.

Like jobs are priced together, and a cluster is not looked at if the transfer alone costs more than the best bid.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from operator import attrgetter

from catalog.prices import remark_on
from scaling.fleet.assignments import is_silent
from scaling.fleet.candidates import Candidate
from scaling.fleet.ports import FleetConfig
from scaling.forecast.runtimes import RunTimes
from scaling.model.availability import EvictedJob
from scaling.model.fleet import Terms
from scaling.model.forecasts import Forecasts
from scaling.model.jobs import Job, Shape
from scaling.model.moves import JobMove
from scaling.model.placement import HELD, INFLEXIBLE
from scaling.model.quotes import Appraisal, Quotes, Verdict
from scaling.planner.policies.auto.choice import work_of
from scaling.planner.policies.auto.forecast_context import ForecastContext
from scaling.planner.policies.auto.market import Market
from scaling.planner.policies.auto.node_cost import Work
from scaling.planner.policies.auto.offers import Offer, Role
from scaling.planner.quoting import context_of

# A cluster that could not run a job is tried again after this, if no other could. Somebody may have added a size.
_MISFIT_STANDS_FOR = timedelta(hours=1)


@dataclass(frozen=True, slots=True, kw_only=True)
class Demand:
    """One copy of a job or gang, as it is priced."""

    parts: Sequence[Job]
    terms: Terms
    appraisal: Appraisal | None = None
    # Of all its members together.
    work: Work
    # Until then it may be left to wait by choice.
    waits_until: datetime
    # What it would cost in the best other cluster, where that is known and its waiting is free.
    elsewhere: float = math.inf
    # By cluster.
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Bid:
    """What a job is expected to cost in one cluster, with the transfer and its waiting."""

    cluster: str
    cost: float
    # The transfer's price, without its time.
    fee: float
    offers: Sequence[tuple[Role, Offer]]

    @property
    def is_cheap(self) -> bool:
        return self.offers[0][1].is_cheap

    @property
    def remark(self) -> str:
        """Says so if the cost rests on a price that is not the region's."""
        options = (offer.option for _, offer in self.offers)
        return next(filter(None, (remark_on(each.pool.offering.price_source(each.size)) for each in options)), "")

    def __str__(self) -> str:
        """It leaves the cluster out, since whoever shows a job's reason has just named that."""
        transfer = f", with ${self.fee:,.2f} of transfer" if self.fee else ""
        return f"${self.cost:,.2f} expected {self.offers[0][1]}{self.remark}{transfer}"


# Finds the offers for a role, given its work in that market.
FindOffers = Callable[[Market, Role, Work], Iterable[Offer]]


class Prices:
    """Lasts for one moment's choices. What a bid has taken is not there for the next."""

    def __init__(
        self,
        config: FleetConfig,
        quotes: Mapping[str, Quotes],
        now: datetime,
        forecasts: Forecasts,
        evicted: Mapping[str, EvictedJob],
        job_moves: Mapping[str, JobMove],
    ) -> None:
        self._config, self._quotes, self.now = config, quotes, now
        self._forecasts, self._evicted, self._job_moves = forecasts, evicted, job_moves
        self._transfer_s = config.settings.transfer_time.total_seconds()
        self._policy = config.policies[config.settings.home]
        self.tuning = self._policy.tuning
        self.open = [name for name in config.settings.clusters if not self._why_closed(name)]
        self._markets: dict[str, Market] = {}
        self._appraisers: dict[str, ForecastContext] = {}
        # What bids have taken of the limits that clusters share, for the markets that are yet to be looked at.
        self._taken_shared: defaultdict[str, float] = defaultdict(float)

    def market(self, cluster: str) -> Market:
        if cluster not in self._markets:
            quotes = self._quotes[cluster]
            assert quotes.supply is not None
            supply = replace(
                quotes.supply,
                now=self.now,
                forecasts=self._forecasts,
                evicted_jobs=self._evicted,
                memory=replace(quotes.supply.memory, job_moves=self._job_moves),
            )
            context = context_of(quotes, supply, self._config.policies[cluster], self._config.caches[cluster])
            if self._taken_shared:
                context.cluster.limits.lose_shared(self._taken_shared)
            self._markets[cluster] = Market(context, quotes)
        return self._markets[cluster]

    def classes(self, candidates: Iterable[Candidate]) -> list[list[Candidate]]:
        """Jobs that would cost the same everywhere, in the order of the first of each."""
        classes: dict[Hashable, list[Candidate]] = {}
        # Hashing a shape is slow, so each is hashed once, and then known by its id.
        numbers: dict[int, int] = {}
        distinct: dict[Shape, int] = {}
        run_times = RunTimes(self._forecasts, self._config.caches[self._config.settings.home])
        overdue_before = self.now - self._policy.auto.max_wait
        have_defaults = any(policy.has_default_waits for policy in self._config.policies.values())
        for candidate in candidates:
            job = candidate.parts[0]
            shape = numbers.get(id(job.shape))
            if shape is None:
                shape = numbers[id(job.shape)] = distinct.setdefault(job.shape, len(distinct))
            is_plain = job.flexibility is INFLEXIBLE and not (have_defaults or job.gang or candidate.assignment)
            likeness = (
                shape,
                run_times.of(job),
                job.priority,
                job.team,
                job.checkpoint_s,
                job.submitted_at <= overdue_before,
                candidate.terms,
                None if is_plain else self._particulars(candidate),
            )
            classes.setdefault(likeness, []).append(candidate)
        return list(classes.values())

    def demand_of(self, candidate: Candidate) -> Demand | None:
        """`None` if no cluster that is open to it could run it."""
        first, assignment = candidate.parts[0], candidate.assignment
        for cluster in self.open_to(candidate.terms):
            roles = self.market(cluster).roles_of(candidate.parts)
            if not self.market(cluster).orders(roles[0]):
                continue
            forecast, job = self.appraiser(cluster), replace(first, shape=roles[0].shapes[0], steering=HELD)
            sizes = forecast.sizes(job.shape)
            work = work_of(forecast, [job], sizes.boot_s, 1)
            appraisal = assignment.appraisal if assignment else None
            evicted = self._evicted.get(job.work_id or job.id)
            if appraisal is None or (evicted and evicted.at > appraisal.at):
                # Without spot there is nowhere cheaper to move to, so the whole run counts.
                priced = work.next_stretch() if job.can_be_moved and sizes.has_spot else work
                appraisal = Appraisal(
                    at=self.now, lengths=priced.lengths, is_stretch=priced.is_stretch, wait_price=work.wait_price
                )
            return Demand(
                parts=candidate.parts,
                terms=candidate.terms,
                appraisal=appraisal,
                work=replace(
                    work, lengths=appraisal.lengths, is_stretch=appraisal.is_stretch, wait_price=appraisal.wait_price
                ),
                waits_until=forecast.deadline(job),
                verdicts=assignment.verdicts if assignment else {},
            )
        return None

    def appraiser(self, cluster: str) -> ForecastContext:
        if cluster not in self._appraisers:
            context = self.market(cluster).context
            self._appraisers[cluster] = ForecastContext(context, list(context.policy.groups))
        return self._appraisers[cluster]

    def open_to(self, terms: Terms) -> list[str]:
        """The cluster that has the data comes first."""
        clusters = [name for name in self.open if terms.allow(name, self._quotes[name].region)]
        return sorted(clusters, key=lambda name: name != terms.data_in)

    def eligible(self, demand: Demand) -> list[str]:
        """The open clusters, but for those that have said that they cannot run the job, or cannot just now."""
        clusters = [name for name in self.open_to(demand.terms) if not self._why_spent(name, demand.parts)]
        if not demand.verdicts:
            return clusters
        misfits = {name: verdict.at for name, verdict in demand.verdicts.items() if verdict.misfit}
        others = [name for name in clusters if name not in misfits]
        if not any(self.could_run(demand.parts, name) for name in others):
            return [name for name in clusters if name in misfits and self.now - misfits[name] >= _MISFIT_STANDS_FOR]
        return others

    def could_run(self, parts: Sequence[Job], cluster: str) -> bool:
        market = self.market(cluster)
        return all(market.orders(role) for role in market.roles_of(parts))

    def bids(self, demand: Demand, clusters: Iterable[str], known: dict[str, Bid | None], below: float) -> list[Bid]:
        """Cheapest first. A cluster that could beat neither the first nor `below` may be left out."""
        least = self.least_transfer(demand)
        for cluster in clusters:
            if cluster not in known and (cluster == demand.terms.data_in or least < below):
                known[cluster] = self._with_verdict(demand, self.bid(demand, cluster))
            bid = known.get(cluster)
            if bid:
                below = min(below, bid.cost)
        bids, data_in = sorted(filter(None, known.values()), key=attrgetter("cost")), demand.terms.data_in
        if demand.work.free_s > 0 and known.get(data_in) and bids[0].cluster != data_in:
            # A job that waits with its data can still leave later, and may never have to.
            known[data_in] = self._with_verdict(demand, self.bid(replace(demand, elsewhere=bids[0].cost), data_in))
            bids = sorted(filter(None, known.values()), key=attrgetter("cost"))
        return bids

    def bid(self, demand: Demand, cluster: str, find: FindOffers | None = None) -> Bid | None:
        market, is_away = self.market(cluster), cluster != demand.terms.data_in
        roles = market.roles_of(demand.parts)
        members, transfer_s = sum(role.members for role in roles), self._transfer_s * is_away
        fee = self._config.settings.transfer_price * members * is_away
        cost, offers = fee + demand.work.waiting_cost(transfer_s), []
        for role in roles:
            work = _share_of(demand.work, members, market.boot_s(role), transfer_s)
            found = find(market, role, work) if find else self.offers(demand, market, role, work)
            offer = min(found, key=attrgetter("cost"), default=None)
            if offer is None:
                return None
            cost += offer.cost + offer.price * transfer_s / 3600
            offers.append((role, offer))
        return Bid(cluster=cluster, cost=cost, fee=fee, offers=offers)

    def offers(self, demand: Demand, market: Market, role: Role, work: Work) -> Iterable[Offer]:
        members = sum(each.members for each in market.roles_of(demand.parts)) if demand.elsewhere < math.inf else 1
        return market.offers(role, work, demand.waits_until, demand.elsewhere / members)

    def least_transfer(self, demand: Demand) -> float:
        return self._config.settings.transfer_price + demand.work.waiting_cost(self._transfer_s)

    def take(self, bid: Bid, copies: int, known: dict[str, Bid | None] | None = None) -> int:
        """Uses up the room or the limits for at most so many copies, and returns for how many.

        The bids that this outdates are dropped from `known`: its own, and those under a limit that it shares.
        """
        market, outdated = self.market(bid.cluster), {bid.cluster}
        copies = min(copies, *(market.capacity(role, offer) for role, offer in bid.offers))
        for role, offer in bid.offers:
            shared = market.take(role, offer, copies)
            for name, amount in shared.items():
                self._taken_shared[name] += amount
            for cluster, other in self._markets.items():
                if shared and other is not market and other.context.cluster.limits.lose_shared(shared):
                    outdated.add(cluster)
        if known:
            for cluster in outdated:
                known.pop(cluster, None)
        return copies

    def compared(self, bid: Bid) -> str:
        """As it reads after "against"."""
        out = self.market(bid.cluster).what_is_out(bid.offers[0][0])
        return f"${bid.cost:,.2f} in {bid.cluster}{bid.remark}" + (f", where {out} is out" if out else "")

    def why_not(self, candidate: Candidate, cluster: str) -> str:
        """Why a cluster has no bid, and what to do about that."""
        terms, quotes = candidate.terms, self._quotes.get(cluster)
        if quotes and not terms.allow(cluster, quotes.region):
            return _why_not_allowed(terms, cluster, quotes.region)
        why = self._why_closed(cluster) or self._why_spent(cluster, candidate.parts)
        if why:
            return why
        verdict = candidate.assignment.verdicts.get(cluster) if candidate.assignment else None
        if verdict and verdict.misfit:
            return f"it could not run the job: {verdict.misfit} (allow a size that fits, or ask for less)"
        market = self.market(cluster)
        roles = market.roles_of(candidate.parts)
        return next(filter(None, map(market.why_not, roles)), "it has just found no node for the job")

    def _particulars(self, candidate: Candidate) -> Hashable:
        job, assignment = candidate.parts[0], candidate.assignment
        allows = job.flexibility
        since = max(allows.first_submitted_at or job.submitted_at, job.not_before or datetime.min.replace(tzinfo=UTC))
        return (
            tuple((id(part.shape), part.count, part.beyond_minimum) for part in candidate.parts) if job.gang else None,
            (allows.max_wait_s, allows.deadline, allows.cut_off_at, allows.movable, job.takes_default_wait),
            since.timestamp() // self.tuning.wait_step_s,
            job.immovable_because is None,
            self._evicted.get(job.work_id or job.id),
            assignment and (assignment.appraisal, tuple(assignment.verdicts.items())),
        )

    def _with_verdict(self, demand: Demand, bid: Bid | None) -> Bid | None:
        """For a while, a cluster that has returned the job costs at least what it found. So no job goes in circles."""
        verdict = demand.verdicts.get(bid.cluster) if bid else None
        if bid is None or verdict is None or (self.now - verdict.at).total_seconds() >= self.tuning.move_review_s:
            return bid
        return None if verdict.cost is None else replace(bid, cost=max(bid.cost, verdict.cost))

    def _why_closed(self, cluster: str) -> str | None:
        if cluster not in self._config.settings.clusters:
            return "it is no longer in the fleet"
        quotes = self._quotes.get(cluster)
        if quotes is None or is_silent(quotes, self.now):
            return "it has not been heard from lately (see its `poolcast status`)"
        if quotes.closed_because or quotes.supply is None:
            return f"it takes no jobs: {quotes.closed_because or 'it has no prices'} (see its `poolcast status`)"
        return None

    def _why_spent(self, cluster: str, parts: Sequence[Job]) -> str | None:
        supply = self._quotes[cluster].supply
        return supply.spent_teams.get(parts[0].team) if supply else None


def _share_of(work: Work, members: int, boot_s: float, transfer_s: float) -> Work:
    """One member's work in one cluster, once the transfer has taken its time."""
    slack_s = work.slack_s and max(work.slack_s + work.boot_s - boot_s - transfer_s, 0)
    free_s = max(work.free_s - transfer_s, 0)
    return replace(work, wait_price=work.wait_price / members, boot_s=boot_s, free_s=free_s, slack_s=slack_s)


def _why_not_allowed(terms: Terms, cluster: str, region: str) -> str:
    if terms.regions is not None and region not in terms.regions:
        allowed = ", ".join(terms.regions) or "no region, since its own and its team's have none in common"
        return f"it is in {region}, and the job is bound to {allowed} (widen that, or add a cluster there)"
    if terms.stays_because and cluster != terms.data_in:
        return f"the job must stay in {terms.data_in}: {terms.stays_because}"
    return "the job cannot be sent there"
