"""The Functions host of a history: it runs the app's functions, and has faults strike their calls."""

import json
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from heapq import heapify, heappush
from itertools import cycle

from scaling.aks.api import AksError
from scaling.aks.failures import Failure
from scaling.runtime import intake, triggers
from scaling.runtime.app import App
from scaling.sandbox.sandbox import NoIdentity
from scaling.store import names
from scaling.store.ports import StorageError

_NEVER = datetime.max.replace(tzinfo=UTC)


class CrashError(BaseException):
    """The process has died. Not an `Exception`, so that nothing in Poolcast can catch it."""


class _JobMessage(str):
    """Every delivery of it has the time at which the queue first took it."""

    inserted_at: datetime


class Retried(str):
    """A cycle message whose function has failed on it before."""


def _is_to_storage(call):
    return not call.startswith(("AKS", "scheduler"))


def land(writes):
    for write in writes:
        with suppress(AksError):
            write()
    return []


class Host:
    """A history says how the app reaches AKS (`connect_aks`), and what happens while a process hangs (`stall`)."""

    # Whether a function is told that its message is a retry. Only a history with operators' commands needs that.
    counts_deliveries = False

    def __init__(self, rig, *, dated):
        self.rig, self.dated = rig, dated
        self.sent, self.taken_in, self.delays = [], [], cycle([0])
        self.delays_next_write, self.late_writes = False, []
        # The next fault, after how many more writes it strikes, and whether that write takes effect first.
        self.fault, self.countdown, self.after_write = None, 0, False
        self.is_dead, self.is_cut_off, self.writes_made = False, False, 0

    def start(self):
        self.rig.memory.around = self.around
        self.app = self.new_app()

    def new_app(self):
        rig = self.rig
        return App(rig.storage, clock=rig.app_clock, credential=NoIdentity(), environ={}, connect_aks=self.connect_aks)

    @contextmanager
    def calm(self):
        """For the test's own reading of storage."""
        around, self.rig.memory.around = self.rig.memory.around, None
        try:
            yield
        finally:
            self.rig.memory.around = around

    def send(self, fields):
        dated = {**fields, "at": self.rig.now} if self.dated else fields
        message = _JobMessage(json.dumps(dated, default=datetime.isoformat))
        message.inserted_at = self.rig.now.replace(microsecond=0)
        self.sent.append(message)
        self.resend(message)

    def resend(self, text):
        self.rig.memory.put(names.JOBS_QUEUE, text, self.rig.now + timedelta(seconds=next(self.delays)))

    @contextmanager
    def around(self, call, writes):
        if self.is_dead or (self.is_cut_off and _is_to_storage(call)):
            raise StorageError("no answer")
        self.before_call(call)
        self.writes_made += writes
        counts = self.counts_down(call, writes)
        self.countdown -= counts
        fault, strikes_after = self.fault if counts and self.countdown <= 0 else None, self.after_write
        if fault:
            self.fault = None
        if fault and not strikes_after:
            self.strike(fault, call)
        yield
        self.after_call(call)
        if fault and strikes_after:
            self.strike(fault, call)

    def before_call(self, call):
        pass

    def after_call(self, call):
        pass

    def counts_down(self, call, writes):
        return writes

    def strike(self, fault, call):
        if fault == "crash":
            self.is_dead = True
            raise CrashError
        if fault == "outage":
            self.is_cut_off = True
            if _is_to_storage(call):
                raise StorageError("no answer")
        if fault == "stall":
            self.stall()

    def write_now_or_late(self, write):
        """A write to AKS."""
        if self.delays_next_write:
            self.delays_next_write, self.late_writes = False, [*self.late_writes, write]
            raise AksError(None, Failure(code="NoReply"))
        write()

    def watching_cycle(self, text):
        return nullcontext()

    def run_cycle_message(self, app, text):
        with self.invocation(), self.watching_cycle(text):
            triggers.receive_cycle_message(app, text.encode())

    @contextmanager
    def invocation(self):
        """One that dies, or fails for want of storage, ends here. A new process takes a dead one's place."""
        try:
            yield
        except (CrashError, StorageError):
            pass
        finally:
            if self.is_dead:
                self.is_dead, self.app = False, self.new_app()
            self.is_cut_off = False

    def tick(self, app, name):
        self.run_cycle_message(app, json.dumps({"cluster": name, "reason": "tick", "due": self.rig.now.isoformat()}))

    def deliver_all(self, queue, app=None):
        while (text := self.rig.memory.take(queue)) is not None:
            self.deliver(queue, text, app or self.app)

    def deliver(self, queue, text, app):
        """A message that is being handled is still in the queue, out of sight. If that fails, it comes again."""
        waiting, is_done = self.rig.memory.messages[queue], False
        heappush(waiting, in_hand := (_NEVER, 0, text))
        with self.invocation():
            if queue == names.JOBS_QUEUE:
                intake.receive_job_message(app, text.encode(), getattr(text, "inserted_at", None))
            else:
                with self.watching_cycle(text):
                    triggers.receive_cycle_message(app, text.encode(), is_retry=isinstance(text, Retried))
            is_done = True
        waiting.remove(in_hand)
        heapify(waiting)
        if is_done and queue == names.JOBS_QUEUE:
            self.taken_in.append(text)
        if not is_done:
            again = Retried(text) if queue == names.CYCLES_QUEUE and self.counts_deliveries else text
            self.rig.memory.put(queue, again, self.rig.now + timedelta(seconds=10))
