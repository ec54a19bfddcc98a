"""The journal of a replay or of `poolcast plan`: it stores nothing, and keeps the forecasts in memory."""

from collections.abc import Sequence

from scaling.config.policy import Policy
from scaling.controller.state import State
from scaling.controller.state.events import JournalEntry
from scaling.forecast.learner import Learner
from scaling.model.decision import Decision
from scaling.model.forecasts import Forecasts
from scaling.model.snapshot import Snapshot
from scaling.planner.policies.history import learner_for
from scaling.workloads.merge import Workloads


class MemoryJournal:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._learner: Learner | None = None
        self.forecasts = Forecasts()

    def append(self, entries: Sequence[JournalEntry]) -> None:
        pass

    def record_runs(self, snapshot: Snapshot, workloads: Workloads) -> Forecasts:
        self._learner = self._learner or learner_for(snapshot, self._policy)
        self.forecasts = self._learner.record_all(snapshot.ended)
        return self.forecasts

    def record_decision(self, snapshot: Snapshot, decision: Decision) -> str:
        return "simulated"

    def checkpoint(self, state: State) -> None:
        pass
