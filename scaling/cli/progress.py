"""Telling what the sandbox does, as it does it."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta

from scaling.cli.decisions import action_line
from scaling.model.decision import Action
from scaling.model.fleet import Custody, Handover
from scaling.model.records import Outcome, Status
from scaling.store.assignments import Assignments
from scaling.store.decisions import Decisions
from scaling.store.ports import Tables
from scaling.store.rejected import Rejected

# Longer than any operation of the sandbox's, so that each outcome is seen.
_LOOK_BACK = timedelta(minutes=30)


class Narrator:
    """Reads the stored decisions back, so what it says is what an operator would find there."""

    tells_notes = True

    def __init__(self, tables: Tables, cluster: str, say: Callable[[datetime, str], None]) -> None:
        self._decisions, self._rejected, self._say = Decisions(tables, cluster), Rejected(tables), say
        self._told: set[tuple[object, ...]] = set()

    def catch_up(self, now: datetime) -> None:
        for record in reversed(list(self._decisions.read(now - _LOOK_BACK))):
            for index, (action, outcome) in enumerate(record.actions):
                if outcome.status is Status.DRY_RUN:
                    self._once((action,), record.at, f"dry run: would {action_line(action)}")
                elif (record.id, index) not in self._told:
                    self._told.add((record.id, index))
                    text = self.action_text(action)
                    if text:
                        self._say(record.at, text)
                if outcome.status is Status.FAILED:
                    self._once((record.id, index, "failed"), now, self.failure_text(action, outcome))
            for result in record.results:
                if result.status.is_stuck:
                    self._once((result,), record.at, f"no node for {', '.join(result.jobs[:3])}: {result.reason}")
            for note in record.notes if self.tells_notes else ():
                self._once((note,), record.at, f"{note.subject} {note.text}")

    def tell_of_rejections(self, now: datetime) -> None:
        for rejection in self._rejected.read(now - _LOOK_BACK):
            self._once((rejection,), rejection.at, f"rejected: {rejection.reason}")

    def action_text(self, action: Action) -> str | None:
        """It is asked once of each action, in order."""
        return action_line(action)

    def failure_text(self, action: Action, outcome: Outcome) -> str:
        return f"pool {action.pool} failed: {outcome.error_code}"

    def _once(self, key: tuple[object, ...], at: datetime, text: str) -> None:
        if key not in self._told:
            self._told.add(key)
            self._say(at, text)


class FleetNarrator:
    """Tells each step of the trails of the fleets' live jobs."""

    def __init__(self, tables: Tables, say: Callable[[datetime, str], None]) -> None:
        self._tables, self._say = tables, say
        self._told: set[tuple[str, Handover]] = set()

    def catch_up(self, fleets: Iterable[str]) -> None:
        assignments = [each for fleet in fleets for each in Assignments(self._tables, fleet).read().by_key.values()]
        steps = [(assignment.job, step) for assignment in assignments for step in assignment.trail]
        for job, step in steps:
            if (job, step) not in self._told:
                verb = "goes to" if step.custody is Custody.GIVEN else "leaves"
                self._say(step.at, f"{job} {verb} {step.cluster}: {step.reason}")
        self._told = set(steps)
