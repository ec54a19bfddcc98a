"""One history of a fleet: the real intake, step and cycles in a world of faults, with the promises checked."""

import json
from collections import Counter
from contextlib import contextmanager
from functools import partial
from itertools import count, cycle

from scaling.aks.api import AksError
from scaling.aks.failures import Failure
from scaling.model.controls import Command, Verb
from scaling.runtime.answers import release_held_jobs
from scaling.runtime.wakeups import CycleMessage
from scaling.store import names
from scaling.store.commands import Commands
from scaling.store.cycle_request import CycleRequest
from scaling.store.ports import StorageError
from tests.faults.fleet.custody import Rows
from tests.faults.fleet.ports import MemberAks
from tests.faults.fleet.promises import Promises, Turn
from tests.faults.fleet.scene import FleetScene
from tests.faults.fleet.submitters import Submitters
from tests.faults.fleet.wake_ups import WakeUps
from tests.faults.host import Host, land
from tests.fleet_rig import FLEET

_SWAPS = ("swap", "swap row")
# For each, the seconds before each round that runs in the middle of a cycle or step. The lease lasts for 15.
_INTERRUPTIONS = {"interleaving": (0,), "stall": (20,), "long stall": (200, 45)}


class FleetHistory(Host):
    counts_deliveries = True

    def __init__(self, random, **scene):
        """`random` orders the parties in each round."""
        super().__init__(FleetScene(**scene), dated=True)
        self._random = random
        # How often each thing of interest has happened.
        self.seen = Counter()
        self.submitters = Submitters(self)
        self.promises, self.rows = Promises(self), Rows(self)
        # The invocations that have begun and not ended, outermost first.
        self.turns = []
        # By cluster, whether it is "silent", "paused" or "unreadable".
        self.out = {}
        # Which calls the next fault counts: any, the "writes", or those of one name.
        self.aim = "writes"
        self.wake_ups, self._other_app = WakeUps(self, random), None
        for swap in ("swap", "swap_row"):
            setattr(self.rig.memory, swap, partial(self._swap, getattr(self.rig.memory, swap)))
        self.start()

    def connect_aks(self, resource_id):
        return MemberAks(self, resource_id)

    def send(self, fields):
        """No two messages of a real submitter have the same date."""
        self.rig.skip(milliseconds=1)
        super().send({name: value for name, value in fields.items() if value is not None})

    # Faults

    def counts_down(self, call, writes):
        return self.aim in ("any", call) or (writes and self.aim == "writes")

    def strike(self, fault, call):
        self.seen[f"fault: {fault}"] += 1
        for turn in self.turns:
            turn.is_struck = True
        if fault in _INTERRUPTIONS:
            for seconds in _INTERRUPTIONS[fault]:
                self._interrupt(seconds)
        elif fault == "release":
            for cluster in self.rig.regions:
                self.release(cluster)
            self.submitters.look()
        elif fault == "late write" and call in _SWAPS and not self.after_write:
            raise _DelayedError
        elif fault in ("lost write", "late write"):
            raise AksError(None, Failure(code="NoReply")) if call.startswith("AKS") else StorageError("no answer")
        else:
            super().strike(fault, call)

    def _swap(self, swap, *arguments):
        try:
            return swap(*arguments)
        except _DelayedError:
            self.late_writes.append(partial(self._land_swap, self.turns[-1:], swap, arguments))
            raise StorageError("no answer") from None

    def _land_swap(self, turns, swap, arguments):
        with self.calm():
            swap(*arguments)
        self._check_writes(turns[-1] if turns else Turn("intake"))

    def _interrupt(self, seconds):
        """Submitters go on, and another process runs the others. After a stall it runs the stalled party too."""
        self._other_app = self._other_app or self.new_app()
        stalled = self.turns[-1].party if self.turns else None
        self.rig.skip(seconds=seconds)
        others = [party for party in (FLEET, *self.rig.regions) if party != stalled or seconds]
        for party in self._random.sample(others, len(others)):
            self._let_submitters_act(self._other_app)
            if self.out.get(party) != "silent":
                self.tick(self._other_app, party)
        self._let_submitters_act(self._other_app)

    def set_out(self, cluster, how):
        """With `None` it comes back."""
        if (self.out.get(cluster) == "paused") != (how == "paused"):
            command = Command(verb=Verb.PAUSE if how == "paused" else Verb.RESUME, at=self.rig.now)
            self.rig.skip(milliseconds=1)
            with self.calm():
                Commands(self.rig.storage.tables, cluster).add(command)
                CycleRequest(self.rig.storage.tables, cluster).set()
        self.out[cluster] = how

    def request_now(self, cluster):
        """A cycle that takes in the cluster's commands, which a tick does not."""
        with self.calm():
            token = CycleRequest(self.rig.storage.tables, cluster).token()
        request = CycleMessage(cluster=cluster, reason="request", due=self.rig.now, token=token)
        self.deliver(names.CYCLES_QUEUE, request.model_dump_json(), self.app)

    def release(self, cluster):
        with self.calm():
            self.seen["jobs released"] += len(release_held_jobs(self.rig.storage.blobs, cluster))
        self.submitters.check_answers()

    def reconfigure(self):
        with self.calm():
            self.rig.configure()

    # The checks look on

    @contextmanager
    def watching_cycle(self, text):
        turn = Turn(json.loads(text)["cluster"])
        self.rig.skip(milliseconds=10)
        self.turns.append(turn)
        self._note()
        self.promises.begin_turn(turn)
        try:
            yield
            self.promises.end_turn(turn)
        finally:
            self.turns.pop()

    def after_call(self, call):
        # The first thing that a cycle or step reads once it has decided to run.
        if call == "scan" and self.turns and not self.turns[-1].has_begun:
            party, self.turns[-1].has_begun = self.turns[-1].party, True
            self.wake_ups.ran_at[party] = self.rig.now
            self.seen["steps" if party == FLEET else "cycles"] += 1
        elif call in _SWAPS:
            self._check_writes(self.turns[-1] if self.turns else Turn("intake"))

    def _check_writes(self, writer):
        self.rows.check_changes(writer)
        for attempt in self.submitters.check_answers():
            self.rows.check_answer(writer, attempt)
        self._note()

    def _note(self):
        for turn in self.turns:
            self.promises.note_jobs(turn)
            self.rows.note_claims(turn)

    # Time

    def _let_submitters_act(self, app=None):
        self.submitters.look()
        self._note()
        self.deliver_all(names.JOBS_QUEUE, app)

    def stand_still(self, seconds):
        """The app is down, and the submitters are not."""
        self.late_writes = land(self.late_writes)
        self.rig.skip(seconds=seconds)
        self.submitters.look()

    def advance(self, seconds):
        """Time passes, and then each party that has anything to do runs once, as a rule."""
        # A write whose reply was lost takes effect within a minute: after this round, if that comes first.
        late, self.late_writes = self.late_writes, []
        if seconds > 30:
            late = land(late)
        self.rig.skip(seconds=seconds)
        self._let_submitters_act()
        self.wake_ups.deliver_round(after_s=seconds)
        land(late)
        self.submitters.look()

    # The end

    def stop_faults(self):
        self.fault, self.delays_next_write, self.delays, self.wake_ups.faults = None, False, cycle([0]), []
        self.late_writes = land(self.late_writes)
        self.rig.aks.lift_limits()
        for cluster in self.out:
            self.set_out(cluster, None)

    def run_without(self, cluster):
        """Nothing else is wrong, so every job that could run elsewhere must start."""
        self.submitters.look()
        free = [attempt for attempt in self.submitters.waiting if self.promises.can_do_without(attempt, cluster)]
        self.submitters.are_in_a_hurry = True
        deadline = self.rig.now + self.promises.good_time(free)
        for round_number in count():
            late = [attempt for attempt in free if not (attempt.started_at or attempt.ended_at or attempt.start)]
            if not late:
                break
            assert self.rig.now < deadline, f"good time: {cluster} is out, and {late[0].job} has {late[0].answer}"
            self.advance(90 if round_number < 8 else 330)
        self.seen["jobs that did without a cluster"] += len(free)

    def wind_down(self):
        """The faults stop. All work must then run, and the fleet must come to rest."""
        self.stop_faults()
        if "monthly_budget" in self.rig.limits:
            self.rig.limits = {}
            self.reconfigure()
        self.submitters.are_in_a_hurry = True
        self.submitters.look()
        for round_number in range(40):
            self.submitters.cancel_the_stranded()
            if self.submitters.live:
                self.advance(45 if round_number < 4 else 330)
        for _ in range(12):
            self.advance(700)
            if not self.promises.unrest():
                self.promises.check_that_each_run_is_recorded_once()
                self.promises.check_that_no_answer_is_left()
                return
        raise AssertionError(self.promises.unrest())


class _DelayedError(Exception):
    """The write is on its way, and its caller has given up."""
