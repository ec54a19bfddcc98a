"""Nodes are metered from their request, since Azure bills a boot. This finds those that it then refused."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from scaling.aks.failures import Cause, Failure
from scaling.aks.operations import NOT_AS_ASKED, Operation
from scaling.model.nodes import Node
from scaling.model.pools import Pool
from scaling.model.records import Attempt, Status


class Refund(NamedTuple):
    pool: Pool
    nodes: int
    since: datetime


@dataclass(slots=True, kw_only=True)
class _Request:
    # As it was asked for. One that was never made is known from nowhere else.
    pool: Pool
    requested_at: datetime
    metered_since: datetime
    # All the pool's nodes, as last metered.
    nodes: int = 0
    # `None` until it has failed.
    undelivered: int | None = None
    # AKS lists all its machines although it failed. One of them is surely dead; the others may be billed.
    is_in_doubt: bool = False
    # Its error is no refusal, such as that of an upgrade which overtook it. Then none of them need be dead.
    has_other_error: bool = False

    @property
    def refused(self) -> int:
        return 0 if self.is_in_doubt and self.has_other_error else self.undelivered or 0


@dataclass(slots=True, kw_only=True)
class Refusals:
    # By pool.
    requests: dict[str, _Request] = field(default_factory=dict)

    def take_attempt(self, attempt: Attempt) -> None:
        request, outcome = self.requests.get(attempt.pool), attempt.outcome
        # Where Azure reported no failure, the missing machines may have come and gone.
        was_refused = outcome.status in (Status.FAILED, Status.LOST) and outcome.error_code != NOT_AS_ASKED
        if request and request.requested_at == attempt.requested_at and was_refused:
            request.undelivered = 1 if request.is_in_doubt else attempt.nodes - attempt.delivered

    def take_failure(self, pool: str, failure: Failure) -> None:
        if pool in self.requests and failure.cause is Cause.UNKNOWN:
            self.requests[pool].has_other_error = True

    def take_doubt(self, pool: str) -> None:
        if pool in self.requests:
            self.requests[pool].is_in_doubt = True

    def sync(self, running: Collection[Operation], nodes: Sequence[Node], now: datetime) -> list[Refund]:
        """`running` are our scale-ups. A refund is due once its nodes are gone."""
        if not (running or self.requests):
            return []
        scale_ups = {each.pool.name: each.started_at for each in running}
        counts, doubtful = Counter(node.pool for node in nodes), {node.pool for node in nodes if node.doubtful}
        refunds, requests = [], {}
        for pool, request in self.requests.items():
            is_running = scale_ups.get(pool) == request.requested_at
            if is_running or (request.is_in_doubt and pool in doubtful and pool not in scale_ups):
                requests[pool] = request
            elif request.refused and counts[pool] < request.nodes:
                gone = min(request.refused, request.nodes - counts[pool])
                refunds.append(Refund(request.pool, gone, request.metered_since))
        for each in running:
            requests.setdefault(
                each.pool.name, _Request(pool=each.pool, requested_at=each.started_at, metered_since=now)
            )
        for pool, request in requests.items():
            request.nodes = counts[pool]
        self.requests = requests
        return refunds
