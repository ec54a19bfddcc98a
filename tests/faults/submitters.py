"""Submitters that wait for their answers, each with the real `Ticket`. They hold and admit their jobs themselves."""

from collections import Counter

from scaling.client import Ticket
from scaling.model.jobs import Ending, JobRun
from scaling.model.pools import Priority
from scaling.store.names import ANSWERS_CONTAINER
from scaling.workloads.merge import QUEUE
from tests.faults.world import CHECKPOINT_S


class WaitingSubmitters:
    def __init__(self, history, send):
        self._rig, self._world, self._send = history.rig, history.world, send
        # By job, its latest attempt's.
        self._tickets = {}
        self.seen = Counter()

    def request(self, job, fields):
        allowed = {"max_wait_s": job.max_wait_s, "movable": job.movable, "checkpoint_s": CHECKPOINT_S}
        allowed |= {"expected_runtime_s": job.runtime_s} if job.movable else {}
        ticket = Ticket({"job_id": job.job_id, **fields, **allowed}, self._send, self._read, self._rig.clock.now)
        self._tickets[job.job_id] = ticket
        ticket.submit()

    def look(self):
        """Each reads its answer, and does as it says."""
        scheduler = self._world.scheduler
        for job_id, ticket in self._tickets.items():
            if job_id in scheduler.running:
                self._move_if_told(scheduler.running[job_id], ticket)
            elif job_id in scheduler.waiting:
                start = ticket.poll()
                if start is None:
                    scheduler.hold(job_id)
                elif job_id in scheduler.held or scheduler.destinations.get(job_id) != start.destination:
                    self.seen["start" if start.destination else "let through"] += 1
                    scheduler.admit(job_id, start.destination)

    def take_eviction(self, job):
        self.seen["eviction"] += 1
        self._world.ended.append(JobRun(id=job.job_id, source=QUEUE, ending=Ending.FAILED, ended_at=self._rig.now))
        self._submit_again(job, evicted=True)

    def _move_if_told(self, run, ticket):
        move = ticket.wait_for_move(0)
        if move:
            self.seen["move"] += 1
            assert run.job.movable, f"promise 1: {run.job.job_id} does not say that it may be moved"
            assert move.priority is Priority.SPOT, f"moves: {run.job.job_id} was moved to a node that is no cheaper"
            self._world.scheduler.move(run, move.destination)
            self._submit_again(run.job, evicted=False)

    def _submit_again(self, job, *, evicted):
        self._world.scheduler.hold(job.job_id)
        self._tickets[job.job_id] = self._tickets[job.job_id].resubmit(evicted=evicted)

    def _read(self, name):
        return self._rig.memory.contents[ANSWERS_CONTAINER].get(name, (None,))[0]
