"""What is wrong with a fleet itself, and with the clusters that a command covers."""

from collections.abc import Iterator

from scaling.planner.wording import counted, lasting, some_of
from scaling.reports.alarms import STALE_AFTER, Alarm, alarms_of
from scaling.reports.budgets import describe_budget
from scaling.reports.fleets.view import FleetView, Scope
from scaling.reports.phrases import time_and_distance
from scaling.runtime.fleet_health import LONG_WITHOUT_CLUSTER


def fleet_alarms(fleet: FleetView) -> list[Alarm]:
    kinds = (_about_the_step, _about_silent_clusters, _about_inboxes, _about_jobs, _about_budgets)
    return [alarm for kind in kinds for alarm in kind(fleet)]


def alarms_in(scope: Scope) -> list[Alarm]:
    own = alarms_of(scope.cluster) if scope.cluster else []
    others = [Alarm(each.kind, f"in {view.name}, {each.text}") for view in scope.others for each in alarms_of(view)]
    return [*own, *(fleet_alarms(scope.fleet) if scope.fleet else ()), *others]


def _about_the_step(fleet: FleetView) -> Iterator[Alarm]:
    effect = f"no job of the fleet {fleet.name} is given to a cluster, or changes cluster"
    advice = "Check that the function app is running, and look at its log."
    if fleet.step is None:
        yield Alarm("fleet_stopped", f"{effect}: the app has not run for it yet. {advice}")
    elif fleet.now - fleet.step.at > STALE_AFTER:
        last = time_and_distance(fleet.step.at, fleet.now)
        yield Alarm("fleet_stopped", f"{effect}: the app last ran for it at {last}. {advice}")
    elif fleet.step.error:
        yield Alarm("fleet_stopped", f"{effect}: {fleet.step.error}.")


def _about_silent_clusters(fleet: FleetView) -> Iterator[Alarm]:
    for cluster, jobs in fleet.stranded.items():
        quotes = fleet.quotes.get(cluster)
        since = f" since {time_and_distance(quotes.at, fleet.now)}" if quotes else ""
        yield Alarm(
            "cluster_silent",
            f"{cluster} has not been heard of{since}, and has claimed {counted(jobs, 'job')} of the fleet "
            f"{fleet.name}. What may be running there is started nowhere else. "
            f"`poolcast status --cluster {cluster}` has what it last saw.",
        )


def _about_inboxes(fleet: FleetView) -> Iterator[Alarm]:
    for note in fleet.unreadable_inboxes:
        yield Alarm(
            "inbox_unreadable",
            f"in the fleet {fleet.name}, {note.subject} {note.text}. Until it can, its new jobs get no cluster.",
        )


def _about_jobs(fleet: FleetView) -> Iterator[Alarm]:
    jobs = fleet.long_unplaced
    if jobs:
        yield Alarm(
            "no_cluster",
            f"the fleet {fleet.name} has had no cluster for {some_of(jobs)} for over {lasting(LONG_WITHOUT_CLUSTER)}.",
        )
    for note in fleet.alarming_notes:
        yield Alarm(str(note.code), f"in the fleet {fleet.name}, {note.subject} {note.text}.")


def _about_budgets(fleet: FleetView) -> Iterator[Alarm]:
    for budget in fleet.use.budgets:
        if budget.is_spent or budget.is_nearly_spent:
            yield Alarm("budget_spent" if budget.is_spent else "budget_nearly_spent", describe_budget(budget))
