"""The report's sections on a fleet, and the page of a fleet alone."""

from datetime import datetime
from itertools import islice

from markupsafe import Markup

from scaling.reports.attention import Attention
from scaling.reports.costs import read_costs
from scaling.reports.fleets.costs import TRANSFERS_CAVEAT, fleet_costs
from scaling.reports.fleets.status import fleet_status, job_status
from scaling.reports.fleets.view import FleetView
from scaling.reports.fleets.wording import limit_row, standing, step_text
from scaling.reports.page import render
from scaling.store.assignments import ClosedAssignments
from scaling.store.attempts import Attempts

_MOST_JOBS = 25


def fleet_sections(fleet: FleetView, since: datetime) -> Markup:
    status = fleet_status(fleet)
    closed = islice(ClosedAssignments(fleet.storage.tables, fleet.name).read(since), _MOST_JOBS)
    jobs = [(job, standing(job)) for job in status.jobs[:_MOST_JOBS]]
    jobs += [(job_status(each.assignment, fleet.now), "ended") for each in closed]
    rent = {name: read_costs(view, since) for name, view in fleet.clusters.items()}
    return Markup(
        render(
            "fleet_sections.html",
            fleet=fleet,
            status=status,
            limits=list(map(limit_row, status.limits)),
            costs=fleet_costs(fleet, rent, since, fleet.now),
            caveats=[TRANSFERS_CAVEAT, *dict.fromkeys(filter(None, (v.price_caveat for v in fleet.clusters.values())))],
            jobs=jobs,
            step_text=step_text,
        )
    )


def fleet_report(fleet: FleetView, attention: Attention, since: datetime) -> str:
    latest = (next(Attempts(fleet.storage.tables, name).read(since), None) for name in fleet.clusters)
    return render(
        "fleet.html",
        view=fleet,
        noun="job",
        attention=attention,
        since=since,
        is_simulated=any(attempt and attempt.simulated for attempt in latest),
        sections=fleet_sections(fleet, since),
    )
