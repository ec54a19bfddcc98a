"""Submitters that wait for their answers, each with the real `Ticket`. They hold and admit their jobs themselves.

When every other job is told to start, it is submitted once more under a new key, as by a workflow engine that retries a
step which it takes for dead. If that second submitter were told to start too, the job would run twice.
"""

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
        # By job: the fields of its message, and its second submitter's ticket.
        self._fields, self._seconds = {}, {}
        self.seen = Counter()

    def request(self, job, fields):
        allowed = {"max_wait_s": job.max_wait_s, "movable": job.movable, "checkpoint_s": CHECKPOINT_S}
        allowed |= {"expected_runtime_s": job.runtime_s} if job.movable else {}
        self._fields[job.job_id] = {"job_id": job.job_id, **fields, **allowed}
        self._tickets[job.job_id] = self._submit(job.job_id)

    def look(self):
        """Each reads its answer, and does as it says."""
        scheduler = self._world.scheduler
        for job_id, second in self._seconds.items():
            second.refresh()
            assert not second.answer or second.answer.verdict == "refused", f"run twice: {job_id} has a second answer"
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
                    if job_id not in self._seconds and int(job_id.rpartition("-")[2]) % 2:
                        self._seconds[job_id] = self._submit(job_id)

    def take_eviction(self, job):
        self.seen["eviction"] += 1
        self._world.ended.append(JobRun(id=job.job_id, source=QUEUE, ending=Ending.FAILED, ended_at=self._rig.now))
        self._submit_again(job, evicted=True)

    def _submit(self, job_id):
        ticket = Ticket(self._fields[job_id], self._send, self._read, self._rig.clock.now)
        ticket.submit()
        return ticket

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
