"""A fleet's promises about nodes and records, checked against the simulated AKS and the submitters' records."""

import json
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from scaling.model.nodes import CordonState
from scaling.runtime.answers import prune_answers
from scaling.runtime.shared_use import StoredLedger
from scaling.runtime.stored_state import read_state
from scaling.store import names
from scaling.store.job_log import JobLog
from scaling.store.runs import Runs
from scaling.workloads.queue.answers import Answer
from tests.builders import A100
from tests.faults.fleet.scene import MAX_NODES, catalog_of
from tests.fleet_rig import FLEET

# The longest that a cluster may go on getting room for a move: an operation's deadline, and a node's to join.
_MOVE_LASTS = timedelta(minutes=35)
_CUT_SHORT = ("crash", "outage", "lost write", "late write")
# A silent cluster's job is taken back after three minutes, so a hold with more than this left does not run out there.
_HOLD_IS_SAFE_FOR = timedelta(minutes=8)
# From when a cluster goes out until its jobs start elsewhere. Where a purchase has failed, a back-off must end first.
_GOOD_TIME, _GOOD_TIME_AFTER_A_FAILURE = timedelta(minutes=12), timedelta(minutes=75)


@dataclass(eq=False)
class Turn:
    """One invocation of a cluster's cycle or of the step. It may act on whatever has been so since it began."""

    party: str
    has_begun: bool = False
    is_struck: bool = False
    # As it began: whether the fleet's budget was spent, and whether every cluster had had a cycle to report that.
    finds_budget_spent: bool = False
    knows_budget_is_spent: bool = False
    # The attempts that the cluster has had, by their answers.
    attempts: set = field(default_factory=set)
    # By job, its answer as the turn began.
    first_answers: dict = field(default_factory=dict)
    # The jobs whose rows it could have found claimed by it, and those that it has returned itself.
    claimed: set = field(default_factory=set)
    returned: set = field(default_factory=set)


class Promises:
    def __init__(self, history):
        self._history, self._rig, self._submitters = history, history.rig, history.submitters
        # The clusters that have had a whole cycle since the runs alone used up the fleet's budget.
        self._have_reported = set()

    def begin_turn(self, turn):
        turn.first_answers = {attempt.job.id: attempt.answer for attempt in self._submitters.live}
        budget, rig = self._rig.limits.get("monthly_budget"), self._rig
        # What a cluster has spent leaves the fleet with it.
        if budget and len(rig.members) == len(rig.regions) and self._spent_on_runs() > budget:
            spenders = {attempt.cluster for attempt in self._submitters.attempts if attempt.started_at}
            turn.finds_budget_spent, turn.knows_budget_is_spent = True, spenders <= self._have_reported
            self._history.seen["cycles with the budget spent"] += turn.knows_budget_is_spent

    def end_turn(self, turn):
        if turn.finds_budget_spent and turn.has_begun and not (turn.is_struck or self._history.out.get(turn.party)):
            self._have_reported.add(turn.party)

    def note_jobs(self, turn):
        """An attempt that has ended still counts until its messages have been taken in."""
        if turn.party == FLEET:
            return
        unheard = {json.loads(text)["job_id"] for _, _, text in self._rig.memory.messages[names.JOBS_QUEUE]}
        for attempt in self._submitters.attempts:
            if (not attempt.ended_at or attempt.job.id in unheard) and attempt.given_to == turn.party:
                turn.attempts.add(attempt)

    def nodes_by_pool(self, cluster):
        machines = Counter(machine.pool for machine in self._rig.aks.machines(cluster) if machine.allocated)
        pools = self._rig.aks.pool_properties(cluster)
        return {name: max(pool["count"], machines[name]) for name, pool in pools.items()}

    def check_purchase(self, turn, pool):
        rig, cluster = self._rig, turn.party
        self._history.seen["purchases"] += 1
        nodes = {name: sum(self.nodes_by_pool(name).values()) for name in {*rig.members, cluster}}
        assert nodes[cluster] <= MAX_NODES, f"caps: {nodes[cluster]} nodes in {cluster}"
        # Each node has one GPU.
        cap = rig.limits.get("max_nodes") or rig.limits.get("max_gpus")
        if cap and cluster in rig.members:
            assert sum(nodes.values()) <= cap, f"caps: {nodes}, in a fleet that may have {cap}"
            self._history.seen["purchases up to a cap"] += sum(nodes.values()) == cap
        assert not turn.knows_budget_is_spent, f"caps: {cluster} buys, although the fleet's budget is spent"
        wanted = {each for each in turn.attempts if each.job.id not in turn.returned}
        needed = sum(attempt.job.nodes for attempt in wanted)
        if pool == "spot":
            needed += sum(job.nodes for job in self._may_move_to(cluster))
        sound = self._sound_nodes(cluster, pool)
        jobs = sorted(attempt.job.id for attempt in wanted)
        assert sound <= needed, f"bought once: {cluster} has grown {pool} to {sound} sound nodes, and has only {jobs}"

    def _may_move_to(self, cluster):
        since, submitters = self._rig.now - _MOVE_LASTS, self._submitters
        return {
            attempt.job
            for attempt in submitters.attempts
            if attempt.job.movable and attempt.cluster not in (None, cluster)
            if submitters.checkpoint_follows(attempt.job) and not submitters.why_barred(attempt, cluster)
            if attempt.ended_at is None or attempt.ended_at > since
        }

    def _sound_nodes(self, cluster, pool):
        """Those that a job can count on, or that are on order."""
        with self._history.calm():
            known = read_state(self._rig.storage.blobs, cluster).nodes.machines
        machines = [machine for machine in self._rig.aks.machines(cluster) if machine.pool == pool]
        records = [known[machine.name] for machine in machines if machine.name in known]
        leaving = sum(record.cordon is CordonState.DELETING or record.doubtful for record in records)
        return self._rig.aks.pool_properties(cluster)[pool]["count"] - leaving

    def _spent_on_runs(self):
        """Less than the bill, which has boots and idle time too."""
        dollars = 0
        for attempt in self._submitters.attempts:
            if attempt.started_at:
                size = catalog_of(self._rig.regions[attempt.cluster]).require(A100)
                price = size.spot_price_per_hour if "-spot-" in attempt.nodes[0] else size.price_per_hour
                hours = ((attempt.ended_at or self._rig.now) - attempt.started_at) / timedelta(hours=1)
                dollars += price * attempt.job.nodes * hours
        return dollars

    def can_do_without(self, attempt, cluster):
        """Not one that may be running in the cluster, or whose hold there is about to run out."""
        answer, submitters = attempt.answer, self._submitters
        if attempt.given_to == cluster and not (answer and answer.verdict == "hold" and not attempt.told_in):
            return False
        if answer and answer.cluster == cluster and answer.expires_at - self._rig.now < _HOLD_IS_SAFE_FOR:
            return False
        return any(not submitters.why_barred(attempt, other) for other in self._rig.members if other != cluster)

    def good_time(self, attempts):
        longest_wait = timedelta(seconds=max((attempt.job.max_wait_s or 0 for attempt in attempts), default=0))
        return longest_wait + (_GOOD_TIME_AFTER_A_FAILURE if self._rig.has_had_shortages else _GOOD_TIME)

    def has_anything_left(self, party):
        rows = self._rig.memory.rows
        if party == FLEET:
            return bool(rows[names.JOBS_TABLE, FLEET] or rows[names.JOBS_TABLE, f"{FLEET}|assignments"])
        has_messages = rows[names.JOBS_TABLE, FLEET] or rows[names.JOBS_TABLE, party]
        if party in self._submitters.clusters_used and has_messages:
            return True
        with self._history.calm():
            return any(self.nodes_by_pool(party).values()) or party in self._clusters_with_shares()

    def _clusters_with_shares(self):
        shares = StoredLedger(self._rig.storage.tables).read().shares_of(FLEET, self._rig.members)
        return [cluster for cluster, share in shares.items() if share.nodes]

    def unrest(self):
        """What keeps the fleet from being at rest."""
        rig = self._rig
        if live := self._submitters.live:
            return f"every job ends: {[(attempt.job, attempt.answer) for attempt in live]}"
        for cluster in rig.regions:
            if any(self.nodes_by_pool(cluster).values()):
                return f"every node goes: {cluster} has {self.nodes_by_pool(cluster)}"
        with self._history.calm():
            return self._leftovers()

    def _leftovers(self):
        rig, tables = self._rig, self._rig.storage.tables
        if rig.memory.messages[names.JOBS_QUEUE]:
            return "left over: job messages"
        if rows := rig.board.assignments():
            return f"left over: the rows {rows}"
        for owner in (FLEET, *rig.regions):
            if files := JobLog(tables, owner).read():
                return f"left over: the messages {files} of {owner}"
        if clusters := self._clusters_with_shares():
            return f"left over: the shares of {clusters}"
        return None

    def check_that_no_answer_is_left(self):
        """The daily upkeep removes a refusal, and an answer whose own removal was cut short."""
        rig, seen = self._rig, self._history.seen
        if not any(seen[f"fault: {fault}"] for fault in _CUT_SHORT):
            answers = [answer for answer in self._answers() if answer.verdict != "refused"]
            assert not answers, f"left over: {answers}"
        with self._history.calm():
            list(prune_answers(rig.storage, (FLEET, *rig.regions), rig.now + timedelta(days=1)))
        assert not self._answers(), f"left over: {self._answers()}, even after a day"

    def _answers(self):
        blobs = self._rig.memory.contents[names.ANSWERS_CONTAINER].values()
        return [answer for data, _ in blobs if (answer := Answer.parse(data))]

    def check_that_each_run_is_recorded_once(self):
        with self._history.calm():
            runs = [(name, run) for name in self._rig.regions for run in Runs(self._rig.storage.tables, name).read()]
        for attempt in self._submitters.attempts:
            own = [(name, run) for name, run in runs if (run.id, run.ended_at) == (attempt.job.id, attempt.ended_at)]
            runs = [each for each in runs if each not in own]
            places = [(name, list(run.node_names)) for name, run in own]
            if attempt.started_at:
                # An attempt is recorded as soon as the next has come, even if its `started` is still on its way.
                is_overtaken = places == [(attempt.cluster, [])] and self._was_overtaken(attempt)
                is_right = is_overtaken or places == [(attempt.cluster, sorted(attempt.nodes))]
            else:
                is_right = len(places) <= 1 and not any(nodes for _, nodes in places)
            assert is_right, f"recorded once: {attempt.job.id} ran on {attempt.nodes}, and is recorded as {places}"
        assert not runs, f"recorded once: {runs} never happened"

    def _was_overtaken(self, attempt):
        messages = (json.loads(text) for text in self._history.taken_in)
        dates = [datetime.fromisoformat(each["at"]) for each in messages if each["job_id"] == attempt.job.id]
        return any(at > attempt.started_at for at in dates[: dates.index(attempt.started_at)])
