"""Whether a running job would cost less on spot or a committed hour of another cluster, move and transfer included.

It is the test that `auto` applies to a move within a cluster: the rest of the run must cost less, and so must its next
stretch, and a job that allows a delay is never made late.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from scaling.fleet.ports import FleetConfig
from scaling.fleet.pricing import Bid, Demand, Prices
from scaling.model.fleet import Terms
from scaling.model.jobs import Job, RunningJob
from scaling.model.placement import Destination
from scaling.model.quotes import Quotes
from scaling.model.snapshot import Snapshot
from scaling.planner.policies.auto.market import Market
from scaling.planner.policies.auto.node_cost import Work, lengths_left
from scaling.planner.policies.auto.offers import Offer, Role
from scaling.planner.wording import lasting


@dataclass(frozen=True, slots=True, kw_only=True)
class MoveBid:
    # It names the cluster, and the size if the move is to a committed hour.
    destination: Destination
    # In dollars, from when the room is ready.
    staying: float
    moving: float
    # The figures.
    reason: str


class MovePrices:
    """For one cluster's running jobs at one moment. A move that pays uses up the room that it counts on."""

    def __init__(self, config: FleetConfig, cluster: str, quotes: Mapping[str, Quotes], snapshot: Snapshot) -> None:
        self._cluster, self._transfer_s = cluster, config.settings.transfer_time.total_seconds()
        job_moves = snapshot.memory.job_moves
        self._prices = Prices(config, quotes, snapshot.now, snapshot.forecasts, snapshot.evicted_jobs, job_moves)

    def best(self, jobs: Sequence[RunningJob], terms: Terms, old_price: float) -> MoveBid | None:
        """For a job or a gang whose going would save `old_price` dollars an hour. `None` unless a move pays."""
        terms = replace(terms, data_in=self._cluster)
        clusters = [name for name in self._prices.open_to(terms) if name != self._cluster]
        moves = filter(None, (self._move_to(name, jobs, terms, old_price) for name in clusters))
        best = max(moves, key=lambda move: move[1].staying - move[1].moving, default=None)
        if best is None:
            return None
        self._prices.take(best[0], 1)
        return best[1]

    def _move_to(
        self, cluster: str, jobs: Sequence[RunningJob], terms: Terms, old_price: float
    ) -> tuple[Bid, MoveBid] | None:
        prices, largest = self._prices, max(jobs, key=lambda job: job.shape.resources.worth)
        parts = [Job(id=job.id, shape=job.shape, submitted_at=prices.now, gang=job.gang) for job in jobs]
        market = prices.market(cluster)
        if not (prices.could_run(parts, cluster) and all(map(market.has_cheap_nodes, market.roles_of(parts)))):
            return None
        forecast, grace_s = prices.appraiser(cluster), max(job.grace_s for job in jobs)
        stopped_s = grace_s + prices.tuning.restart_s
        lost_s = stopped_s + self._transfer_s
        latest_start = forecast.allowances.latest_start(largest)
        slack_s = max((latest_start - prices.now).total_seconds(), 0) if latest_start else 0
        if 0 < slack_s < lost_s:
            return None

        # The job runs on while its room is got ready, so that is no wait, and leaves it less to do.
        done_s, boot_s = forecast.allowances.kept_s(largest), forecast.sizes(largest.shape).boot_s
        lengths = lengths_left(forecast.run_times.of(largest, done_s), done_s, prices.tuning)
        work = Work(
            lengths=tuple((max(length_s - boot_s, 1.0), chance) for length_s, chance in lengths),
            checkpoint_s=largest.checkpoint_s or math.inf,
            wait_price=forecast.wait_price(replace(parts[0], shape=largest.shape)),
            boot_s=boot_s,
            tuning=prices.tuning,
            free_s=math.inf,
            slack_s=max(slack_s - stopped_s - boot_s, 0) if slack_s else None,
        )
        bid = prices.bid(Demand(parts=parts, terms=terms, work=work, waits_until=prices.now), cluster, self._cheap)
        if bid is None:
            return None
        price = sum(offer.price for _, offer in bid.offers)
        moving = bid.cost + (price * stopped_s + old_price * grace_s) / 3600
        if not slack_s:
            moving += work.wait_price * lost_s / 3600
        staying = old_price * work.mean_s / 3600
        if moving >= staying or self._next_stretch_per_hour(bid, work) >= old_price:
            return None

        offer = bid.offers[0][1]
        size = offer.option.size.name if offer.is_covered else None
        reason = (
            f"${price:.2f} in {cluster}{bid.remark} against ${old_price:.2f} an hour, about"
            f" {lasting(timedelta(seconds=work.mean_s))} to run: expected to cost ${moving:,.2f} with the move and"
            f" ${bid.fee:,.2f} of transfer against ${staying:,.2f} without"
        )
        destination = Destination(priority=offer.option.pool.offering.priority, vm_size=size, cluster=cluster)
        return bid, MoveBid(destination=destination, staying=staying, moving=moving, reason=reason)

    def _cheap(self, market: Market, role: Role, work: Work) -> Iterable[Offer]:
        """As within a cluster, a move asks a zone that is out less often than a job that waits does."""
        now = self._prices.now
        offers = market.offers(role, work, now)
        return [each for each in offers if each.is_cheap and (each.unhurried_at or now) <= now]

    def _next_stretch_per_hour(self, bid: Bid, work: Work) -> float:
        market, members = self._prices.market(bid.cluster), sum(role.members for role, _ in bid.offers)
        stretch = replace(work, wait_price=work.wait_price / members).next_stretch()
        offers = (market.on_room(role, stretch, o.option, 0, is_covered=o.is_covered) for role, o in bid.offers)
        return sum(offer.cost for offer in offers) * 3600 / stretch.mean_s
