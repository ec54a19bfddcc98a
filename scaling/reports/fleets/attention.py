"""What needs attention in all that a command covers: a cluster, its fleet, and the fleet's other clusters."""

from collections.abc import Iterator
from dataclasses import replace

from scaling.reports.attention import Attention, WaitingCause, attention_of, problems_of
from scaling.reports.fleets.alarms import alarms_in
from scaling.reports.fleets.status import FleetStatus
from scaling.reports.fleets.view import Scope
from scaling.reports.phrases import time_and_distance
from scaling.reports.status import ClusterStatus, status_of


def attention_in(scope: Scope, status: ClusterStatus | None, fleet: FleetStatus | None) -> Attention:
    """`status` and `fleet` are those of the scope's cluster and fleet."""
    own = attention_of(scope.cluster, status) if scope.cluster and status else Attention()
    if fleet is None:
        return own
    broken_nodes, elsewhere = list(own.broken_nodes), list(_with_no_cluster(scope, fleet))
    # The clusters share one list of rejected messages, so any of them has the count.
    rejected = status.rejected_in_last_day if status else 0
    for view in scope.others:
        theirs = status_of(view)
        attention, rejected = attention_of(view, theirs), theirs.rejected_in_last_day
        broken_nodes += [f"In {view.name}: {sentence}" for sentence in attention.broken_nodes]
        elsewhere += [replace(cause, heading=f"in {view.name}, {cause.heading}") for cause in attention.waiting]
    return replace(
        own, problems=problems_of(alarms_in(scope), rejected), broken_nodes=broken_nodes, elsewhere=elsewhere
    )


def _with_no_cluster(scope: Scope, fleet: FleetStatus) -> Iterator[WaitingCause]:
    for each in fleet.unplaced:
        yield WaitingCause(
            heading=f"with no cluster since {time_and_distance(each.since, scope.now)}",
            reason=each.reason,
            remedy="",
            is_stuck=True,
            until=None,
            ids=each.ids,
            jobs=[],
        )
