"""What a fleet has cost: its clusters' rent, and apart from that an estimate of its jobs' transfers.

Azure bills no transfer as such, so the estimate is the fleet's own `transfer_price` for each node of each job that
started away from its data. It counts against no budget. It is read from each job's assignment, which
keeps the last 500 times that the job was given to a cluster.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, zip_longest
from typing import NamedTuple

from scaling.controller.state.budgets import Budget
from scaling.model.fleet import Assignment, Custody
from scaling.reports.costs import NO_TEAM, Costs
from scaling.reports.fleets.view import FleetView
from scaling.store.assignments import ClosedAssignments

TRANSFERS_CAVEAT = (
    "Transfers are an estimate, at the fleet's transfer_price. Azure does not bill them as such, "
    "and they are in no other figure."
)


class Transfer(NamedTuple):
    at: datetime
    # Where the job started.
    cluster: str
    team: str
    dollars: float


class CostRow(NamedTuple):
    name: str
    dollars: float
    transfer_dollars: float


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetCosts:
    name: str
    by_cluster: Mapping[str, Costs]
    transfers: list[Transfer]
    # This month's, whatever the period.
    budgets: tuple[Budget, ...]

    @property
    def rent(self) -> Costs:
        return Costs.of_clusters(self.by_cluster)

    @property
    def transfer_dollars(self) -> float:
        return sum(each.dollars for each in self.transfers)

    def clusters(self) -> list[CostRow]:
        return self._rows({name: costs.dollars for name, costs in self.by_cluster.items()}, "cluster")

    def teams(self) -> list[CostRow]:
        return self._rows(self.rent.by("team"), "team")

    def _rows(self, rent: Mapping[str, float], field: str) -> list[CostRow]:
        """The dearest first."""
        transfers: dict[str, float] = {}
        for each in self.transfers:
            name = getattr(each, field)
            transfers[name] = transfers.get(name, 0) + each.dollars
        rows = [CostRow(name, rent.get(name, 0), transfers.get(name, 0)) for name in {**rent, **transfers}]
        return sorted(rows, key=lambda row: -row.dollars)


def fleet_costs(fleet: FleetView, by_cluster: Mapping[str, Costs], since: datetime, until: datetime) -> FleetCosts:
    """`by_cluster` has at least the fleet's clusters."""
    closed = (each.assignment for each in ClosedAssignments(fleet.storage.tables, fleet.name).read(since))
    # After a crash, a job can be both among the closed and on the board.
    jobs = {(each.key, each.trail[0].at): each for each in chain(closed, fleet.assignments.values())}
    transfers = (each for job in jobs.values() for each in transfers_of(job, fleet.settings.transfer_price))
    return FleetCosts(
        name=fleet.name,
        by_cluster={name: by_cluster[name] for name in fleet.settings.clusters},
        transfers=[each for each in transfers if since <= each.at <= until],
        budgets=fleet.use.budgets,
    )


def transfers_of(assignment: Assignment, price: float) -> Iterator[Transfer]:
    """A job that was given to a cluster and never started there has moved no data."""
    given = [step for step in (*assignment.given_earlier, *assignment.trail) if step.custody is Custody.GIVEN]
    for step, later in zip_longest(given, given[1:]):
        if later:
            has_started = later.data_in == step.cluster
        else:
            has_started = assignment.custody is Custody.CLAIMED or assignment.terms.data_in == step.cluster
        if has_started and step.data_in not in ("", step.cluster):
            yield Transfer(step.at, step.cluster, assignment.team or NO_TEAM, price * assignment.nodes)
