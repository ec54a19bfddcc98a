"""The cycle queue of a fleet's history. Cycles are most of a history's cost, so those with nothing to do are lost."""

import json
from datetime import timedelta
from functools import partial

from scaling.runtime import triggers
from scaling.store.names import CYCLES_QUEUE
from tests.faults.host import Retried
from tests.fleet_rig import FLEET

# A party with no news runs this often, so that a cluster is not taken for silent.
_HEARTBEAT = timedelta(seconds=120)
_LATENESS = timedelta(seconds=90)


class WakeUps:
    def __init__(self, history, random):
        self._history, self._rig, self._random = history, history.rig, random
        # What becomes of the next wake-ups: each is "lost", "late" or "doubled".
        self.faults = []
        # By party, when its latest cycle or step began.
        self.ran_at = {}

    def deliver_round(self, after_s):
        """The real timer fires. Then the parties take turns, in any order."""
        history, began_at = self._history, self._rig.now
        with history.invocation():
            triggers.tick(history.app)
        due = {party: [] for party in (*self._rig.regions, FLEET)}
        for text in iter(partial(self._rig.memory.take, CYCLES_QUEUE), None):
            due[json.loads(text)["cluster"]].append(text)
        parties = self._random.sample(list(due), len(due))
        if after_s > 60:
            # The timer would have brought the clusters' heartbeats meanwhile.
            parties.sort(key=lambda party: party == FLEET)
        for party in parties:
            for text in sorted(due[party], key=lambda text: json.loads(text)["reason"] != "request"):
                self._deliver(party, text, has_run=party in self.ran_at and self.ran_at[party] > began_at)

    def _deliver(self, party, text, *, has_run):
        history = self._history
        is_silent = history.out.get(party) == "silent"
        if isinstance(text, Retried) and json.loads(text)["reason"] == "request":
            # Its first try may have cleared the flag, so nothing else would bring this cycle.
            if is_silent:
                self._rig.memory.put(CYCLES_QUEUE, text, self._rig.now)
            else:
                history.deliver(CYCLES_QUEUE, text, history.app)
            return
        if has_run or is_silent:
            return
        reason = json.loads(text)["reason"]
        if reason == "tick":
            if self._has_work(party):
                history.run_cycle_message(history.app, text)
            return
        if reason == "wake" and not (history.submitters.live or self._has_work(party)):
            return
        fault = self.faults.pop() if self.faults else None
        if fault:
            history.seen[f"fault: {fault} wake-up"] += 1
        if fault == "late":
            self._rig.memory.put(CYCLES_QUEUE, text, self._rig.now + _LATENESS)
        for _ in range({None: 1, "doubled": 2}.get(fault, 0)):
            history.deliver(CYCLES_QUEUE, text, history.app)

    def _has_work(self, party):
        history, last = self._history, self.ran_at.get(party)
        attempts = [each for each in history.submitters.attempts if party in (FLEET, each.given_to, each.cluster)]
        if last is None or any(not (each.started_at or each.ended_at) for each in attempts):
            return True
        if any((each.ended_at or each.started_at) > last for each in attempts):
            return True
        # Whether a move pays depends on the other clusters.
        if party != FLEET and any(each.job.is_long and not each.ended_at and not each.previous for each in attempts):
            return True
        if self._rig.now - last < _HEARTBEAT:
            return False
        return bool(history.submitters.live) or history.promises.has_anything_left(party)
