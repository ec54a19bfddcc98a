"""The operations report: a period of one cluster's records, on one page."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime

from markupsafe import Markup

from scaling.model.records import Status
from scaling.planner.wording import noun_for
from scaling.reports.costs import read_costs
from scaling.reports.fleets.attention import attention_in
from scaling.reports.fleets.page import fleet_report, fleet_sections
from scaling.reports.fleets.status import fleet_status
from scaling.reports.fleets.view import Scope
from scaling.reports.operations import charts
from scaling.reports.operations.baseline import before_and_after
from scaling.reports.operations.figures import accuracy, provisioning, waits, waits_by_kind
from scaling.reports.operations.hindsight import predictions
from scaling.reports.operations.records import Records, read_records
from scaling.reports.page import render
from scaling.reports.status import status_of
from scaling.reports.view import ClusterView

_LONGEST_WAITS_SHOWN = 3

# Replays the period, and returns a section of the page.
SavingSection = Callable[[ClusterView, Records], Markup]


def report_on(scope: Scope, since: datetime, saving: SavingSection | None = None) -> str:
    """The app gives no `saving`, since it runs no simulation."""
    if scope.cluster:
        return operations_report(scope.cluster, since, saving, scope)
    assert scope.fleet
    return fleet_report(scope.fleet, attention_in(scope, None, fleet_status(scope.fleet)), since)


def operations_report(
    view: ClusterView, since: datetime, saving: SavingSection | None = None, scope: Scope | None = None
) -> str:
    """`scope` brings in the cluster's fleet."""
    scope = scope or Scope(view, None)
    records, status = read_records(view, since), status_of(view)
    spent, waited = read_costs(view, since), waits(records.runs)
    predicted = predictions([*records.earlier_runs, *records.runs], since, view.policy)
    # Simulated timings are never mixed with real ones.
    offerings = {
        simulated: rows
        for simulated in (False, True)
        if (rows := provisioning([each for each in records.attempts if each.simulated is simulated]))
    }
    return render(
        "operations.html",
        view=view,
        records=records,
        attention=attention_in(scope, status, fleet_status(scope.fleet) if scope.fleet else None),
        fleet_sections=fleet_sections(scope.fleet, since) if scope.fleet else "",
        noun=noun_for(view.snapshot.jobs),
        waiting_jobs=status.waiting_jobs,
        costs=spent,
        recorded=before_and_after(view, records),
        saving=saving(view, records) if saving else None,
        actions=records.actions[::-1][: charts.MOST_ACTIONS_LISTED],
        not_taken=Counter(each.action.kind.value for each in records.actions if each.outcome.status is Status.DRY_RUN),
        waits=waits_by_kind(waited),
        longest_waits=sorted(waited, key=lambda wait: -wait.seconds)[:_LONGEST_WAITS_SHOWN],
        offerings=offerings,
        accuracy=accuracy(predicted),
        demand_chart=charts.demand(records.samples, records.actions, view.now),
        cost_chart=charts.cost(spent.groups),
        wait_chart=charts.waits(waited),
        provisioning_charts={simulated: charts.provisioning(rows) for simulated, rows in offerings.items()},
        forecast_chart=charts.forecasts(predicted),
    )
