"""The rules of the board, checked at each write.

A message's answer is a compare-and-swap of its own, so a job that comes by message would run once even if these rules
were broken. One that comes through a scheduler has only them.
"""

from scaling.model.fleet import Custody
from scaling.runtime.board import StoredBoard
from tests.fleet_rig import FLEET


class Rows:
    def __init__(self, history):
        self._history, self._seen = history, history.seen
        self._board = StoredBoard(history.rig.storage.tables, FLEET, cache={})
        # By job.
        self._rows = {}

    def note_claims(self, turn):
        for job, row in self._rows.items():
            if row.cluster == turn.party and row.custody is Custody.CLAIMED:
                turn.claimed.add(job)

    def check_changes(self, writer):
        with self._history.calm():
            earlier, self._rows = self._rows, {row.job: row for row in self._board.assignments().values()}
        for job, row in self._rows.items():
            old = earlier.get(job)
            self._seen["moves proposed"] += bool(row.move and not (old and old.move))
            if old and (old.cluster, old.custody) != (row.cluster, row.custody):
                self._check(writer, old, row)

    def _check(self, writer, old, new):
        change = f"{writer.party} has changed {new.job} from {old.custody} in {old.cluster} to {new.custody}"
        is_return = new.custody is Custody.RETURNED
        if writer.party != FLEET:
            was_its_own = old.cluster == writer.party and old.custody is not Custody.RETURNED
            assert was_its_own, f"custody: {change}"
            if is_return:
                writer.returned.add(new.job)
                self._seen["returns"] += 1
            return
        self._seen["take-backs"] += is_return
        for attempt in (each for each in self._history.submitters.live if each.job.id == new.job):
            answer = attempt.answer
            # An answer that has come since the step began is another's doing.
            is_still_there = answer and answer is writer.first_answers.get(new.job) and answer.given_to == old.cluster
            leaves = new.cluster != old.cluster or (is_return and old.custody is Custody.CLAIMED)
            if leaves and new.custody is not Custody.CLAIMED:
                assert not is_still_there, f"custody: {change} in {new.cluster}, and has not withdrawn it"

    def check_answer(self, writer, attempt):
        answer = attempt.answer
        if answer.verdict == "start" and answer.destination and not attempt.job.cluster:
            assert attempt.job.id in writer.claimed, f"custody: {writer.party} has started {attempt.job.id} unclaimed"
