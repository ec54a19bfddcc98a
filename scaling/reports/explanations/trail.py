"""What the stored decisions did about a job while it waited, and how they held and moved it."""

from datetime import datetime

from scaling.model.decision import Action, ActionKind, SchedulingResult, SchedulingStatus
from scaling.model.records import DecisionRecord, Outcome, Status
from scaling.planner.wording import counted
from scaling.reports.actions import deed, ending
from scaling.reports.phrases import clock_time
from scaling.reports.view import ClusterView
from scaling.store.decisions import Decisions

_MAX_STEPS = 8


def trail_of(view: ClusterView, job_id: str, start: datetime, end: datetime) -> list[str]:
    steps: list[str] = []
    last_said: list[str] = []
    records = Decisions(view.storage.tables, view.name).read(start, end)
    for record in reversed([each for each in records if _results(each, job_id) or _placements(each, job_id)]):
        lead = f"At {clock_time(record.at, view.now)}, decision {record.id}"
        results = _results(record, job_id)
        for action, outcome in record.actions:
            bought = (each for each in results if each.status is SchedulingStatus.BOUGHT)
            if action.kind is ActionKind.SCALE_UP and any(action.pool in each.pools for each in bought):
                step = f"was to {deed(action)}. {ending(outcome)}"
                # A dry run wants the same nodes in decision after decision, since they never come.
                if outcome.status is not Status.DRY_RUN or not any(each.endswith(step) for each in steps):
                    steps.append(f"{lead} {step}")
        placements = _placements(record, job_id)
        steps += [f"{lead} was to {deed(action)}: {action.reason}. {ending(outcome)}" for action, outcome in placements]
        said = [each.reason for each in results if each.status is not SchedulingStatus.BOUGHT]
        if said and said != last_said and not placements:
            steps.append(f"{lead} requested no node for it: {'; '.join(said)}.")
        last_said = said
    if len(steps) > _MAX_STEPS:
        steps[:-_MAX_STEPS] = [f"`poolcast history --job` shows {counted(len(steps) - _MAX_STEPS, 'earlier step')}."]
    return steps


def _placements(record: DecisionRecord, job_id: str) -> list[tuple[Action, Outcome]]:
    return [(action, outcome) for action, outcome in record.actions if job_id in action.jobs]


def _results(record: DecisionRecord, job_id: str) -> list[SchedulingResult]:
    uneventful = (SchedulingStatus.FITS, SchedulingStatus.ARRIVING)
    return [each for each in record.results if job_id in each.jobs and each.status not in uneventful]
