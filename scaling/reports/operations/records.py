"""Reading a period's records, within bounds that a function's memory and time allow."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import TypeVar

from scaling.model.decision import Action
from scaling.model.jobs import JobRun
from scaling.model.records import Attempt, Outcome
from scaling.model.usage import Sample
from scaling.reports.actions import deed, ending
from scaling.reports.spending import samples_since
from scaling.reports.view import ClusterView
from scaling.store.attempts import Attempts
from scaling.store.decisions import Decisions
from scaling.store.runs import Runs

MAX_RECORDS = 50_000

Record = TypeVar("Record")


@dataclass(frozen=True, slots=True, kw_only=True)
class TakenAction:
    at: datetime
    decision_id: str
    action: Action
    outcome: Outcome

    @property
    def summary(self) -> str:
        return f"Decision {self.decision_id} was to {deed(self.action)}"

    @property
    def story(self) -> str:
        return f"{self.summary}: {self.action.reason}. {ending(self.outcome)}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Records:
    """Each list is oldest first."""

    since: datetime
    samples: list[Sample]
    actions: list[TakenAction]
    attempts: list[Attempt]
    runs: list[JobRun]
    # Those before the period that its forecasts would have rested on.
    earlier_runs: list[JobRun]
    # The kinds of which only the newest were read.
    cut_short: list[str]


def read_records(view: ClusterView, since: datetime) -> Records:
    tables, cut_short = view.storage.tables, []

    def newest(kind: str, records: Iterable[Record]) -> list[Record]:
        kept = list(islice(records, MAX_RECORDS + 1))
        if len(kept) > MAX_RECORDS:
            cut_short.append(kind)
        return kept[:MAX_RECORDS][::-1]

    runs = newest("job runs", Runs(tables, view.name).read(since - view.policy.history_recall))
    actions = (
        TakenAction(at=record.at, decision_id=record.id, action=action, outcome=outcome)
        for record in Decisions(tables, view.name).read(since)
        for action, outcome in record.actions
        if action.kind.is_operation or action.kind.is_placement
    )
    return Records(
        since=since,
        samples=newest("samples of demand and cost", samples_since(view, since)),
        actions=newest("actions", actions),
        attempts=newest("requests for nodes", Attempts(tables, view.name).read(since)),
        runs=[run for run in runs if run.ended_at >= since],
        earlier_runs=[run for run in runs if run.ended_at < since],
        cut_short=cut_short,
    )
