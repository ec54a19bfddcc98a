"""Nodes are metered from their request, since Azure bills a boot. This finds those that it then refused.

A machine that AKS has listed is never refunded. It may have run and been billed whatever error its pool shows, since
that error may be of somebody else's operation.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from scaling.aks.operations import NOT_AS_ASKED, Operation
from scaling.model.nodes import Node
from scaling.model.pools import Pool
from scaling.model.records import Attempt, Status


class Refund(NamedTuple):
    pool: Pool
    nodes: int
    since: datetime
    covered_share: float


@dataclass(slots=True, kw_only=True)
class _Request:
    # As it was asked for. One that was never made is known from nowhere else.
    pool: Pool
    requested_at: datetime
    metered_since: datetime
    # The nodes that have been metered ever since then without being listed.
    unlisted: int = 0
    # The most of their price that commitments have paid, so that no more is refunded than was charged.
    covered_share: float = 0
    # `None` until it has failed.
    undelivered: int | None = None


@dataclass(slots=True, kw_only=True)
class Refusals:
    # By pool.
    requests: dict[str, _Request] = field(default_factory=dict)

    def take_attempt(self, attempt: Attempt) -> None:
        request, outcome = self.requests.get(attempt.pool), attempt.outcome
        # Where Azure reported no failure, the missing machines may have come and gone.
        was_refused = outcome.status in (Status.FAILED, Status.LOST) and outcome.error_code != NOT_AS_ASKED
        if request and request.requested_at == attempt.requested_at and was_refused:
            request.undelivered = attempt.nodes - attempt.delivered

    def take_doubt(self, pool: str) -> None:
        """AKS lists all the request's machines, although none of them counts as delivered."""
        if pool in self.requests:
            self.requests[pool].unlisted = 0

    def sync(
        self, running: Collection[Operation], unlisted: Iterable[Node], covered: Mapping[str, float], now: datetime
    ) -> list[Refund]:
        """`running` are our scale-ups, and `covered` has the shares at which the pools were metered up to now."""
        if not (running or self.requests):
            return []
        scale_ups = {each.pool.name: each.started_at for each in running}
        counts = Counter(node.pool for node in unlisted)
        refunds, requests = [], {}
        for pool, request in self.requests.items():
            request.covered_share = max(request.covered_share, covered.get(pool, 0))
            if scale_ups.get(pool) == request.requested_at:
                request.unlisted = min(request.unlisted, counts[pool])
                requests[pool] = request
                continue
            refused = min(request.undelivered or 0, request.unlisted)
            if refused > 0:
                refunds.append(Refund(request.pool, refused, request.metered_since, request.covered_share))
        for each in running:
            pool = each.pool.name
            if pool not in requests:
                requests[pool] = _Request(
                    pool=each.pool, requested_at=each.started_at, metered_since=now, unlisted=counts[pool]
                )
        self.requests = requests
        return refunds
