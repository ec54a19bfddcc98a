"""Jobs that Poolcast holds and moves: none may be lost, run twice, moved in vain, or held for ever."""

from collections import Counter
from datetime import timedelta

from scaling.model.decision import Action, ActionKind
from scaling.model.jobs import Ending
from scaling.model.pools import Priority
from scaling.simulation.source import seconds_at
from scaling.simulation.world import holds, need_of
from scaling.store import names
from scaling.store.formats import from_json
from tests.rig import CLUSTER

# With a node's room free, and nothing else going wrong, a job that is past its time is admitted within so many rounds.
_ROUNDS_TO_ADMIT = 4
# A move that came to nothing is not tried again sooner than this.
_SHORTEST_BETWEEN_MOVES = timedelta(minutes=10)


class Steering:
    def __init__(self, history):
        self._rig, self._world = history.rig, history.world
        self.actions = Counter()
        # By job: when it was last moved, and for how many rounds in a row it has been held beside free room.
        self._moved_at, self._rounds_held = {}, Counter()

    def check(self, action):
        """Before the action is carried out."""
        self.actions[action.kind] += 1
        rows = self._rig.memory.rows[names.DECISIONS_TABLE, CLUSTER].values()
        intended = [row["action"] for row in rows if row.get("kind") == action.kind and row["status"] == "intended"]
        is_stored = any(from_json(Action, each).jobs == action.jobs for each in intended)
        assert is_stored, f"promise 8: no decision is stored for {action}"
        for job_id in action.jobs if action.kind is ActionKind.MOVE else ():
            self._check_move(job_id, action.placement.destination)

    def _check_move(self, job_id, destination):
        job, cycle = next(job for job in self._world.submitted if job.job_id == job_id), self._world.cycle
        assert job.movable, f"promise 1: {job_id} does not say that it may be moved"
        assert destination.priority is Priority.SPOT, f"moves: {job_id} was moved to a node that is no cheaper"
        assert job_id in cycle.on_regular_nodes, f"moves: {job_id} was moved although it was on spot"
        rooms = [node for node, free in cycle.spot_rooms.items() if node.admits(job) and holds(free, need_of(job))]
        assert len(rooms) >= job.nodes, f"moves: {job_id} was stopped before its room was ready"

    def note_move(self, job_id):
        last, self._moved_at[job_id] = self._moved_at.get(job_id), self._rig.now
        assert last is None or self._rig.now - last >= _SHORTEST_BETWEEN_MOVES, (
            f"moves: {job_id} was moved again at once"
        )

    def forget_moves(self):
        """When the state is lost, and with it the memory of them."""
        self._moved_at.clear()

    def end_round(self, *, was_undisturbed):
        """A job may be worth keeping off spot. But once its time is over, a free regular node is not kept from it."""
        scheduler, now_s = self._world.scheduler, seconds_at(self._rig.now)
        if not scheduler.held:
            self._rounds_held.clear()
            return
        nodes = [node for node in scheduler.nodes.values() if node.takes_jobs and not (node.is_spot or node.fault)]
        overdue = [
            job
            for job in map(scheduler.waiting.get, scheduler.held)
            if job.nodes == 1 and job.max_wait_s is not None and job.submit_s + job.max_wait_s < now_s
            if any(node.admits(job) and holds(node.free, need_of(job)) for node in nodes)
        ]
        self._rounds_held = Counter({job.job_id: self._rounds_held[job.job_id] + was_undisturbed for job in overdue})
        for job_id, rounds in self._rounds_held.items():
            assert rounds <= _ROUNDS_TO_ADMIT, f"holds: {job_id} is held past its time, beside a node with room"

    def check_that_each_job_ran_once(self):
        """An eviction or a move costs a steered job time, and never its end."""
        finished = Counter(run.id for run in self._world.ended if run.ending is Ending.FINISHED)
        submitted = Counter(job.job_id for job in self._world.submitted if job.means)
        for job_id, times in submitted.items():
            assert finished[job_id] == times, f"holds: {job_id} finished {finished[job_id]} times, and not {times}"
