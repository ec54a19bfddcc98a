"""The steps of a fleet's history. A `pick` stands for one of the clusters, or of the jobs, that there are by then."""

from itertools import cycle
from random import Random

from tests.faults.fleet.history import FleetHistory
from tests.faults.fleet.scene import BOUND_TEAM
from tests.faults.scripts import EITHER, Steps, one_of, some

_WAITS = (2, 15, 45, 45, 90, 200)
_PICK = range(6)
# Home has most of the jobs, so it has most of the trouble.
_CLUSTER = (0, 0, 0, 1, 2)
_OUT = ("silent", "silent", "paused", "unreadable")
_MOST_JOBS = 6
STEPS = Steps()
step = STEPS.step


class FleetFaults:
    def __init__(self, *, seed, is_new, **scene):
        """In a fleet that `is_new`, jobs and faults come before any cluster has been read."""
        self._random = Random(seed)
        self.history = FleetHistory(self._random, **scene)
        self.rig, self.submitters = self.history.rig, self.history.submitters
        if not is_new:
            # Under a cap, a cluster is open only once it has heard of the others.
            clusters = list(self.rig.regions)
            for cluster in [*clusters, *clusters[:-1]] if self.rig.limits else clusters:
                self.history.tick(self.history.app, cluster)

    def _cluster(self, pick):
        return one_of(list(self.rig.regions), pick)[0]

    def _submit(self, **fields):
        if len({attempt.job for attempt in self.submitters.attempts}) < _MOST_JOBS:
            is_slow, names_its_cluster = (self._random.random() < 0.3 for _ in range(2))
            self.submitters.submit(is_slow=is_slow, names_its_cluster=names_its_cluster, **fields)

    def _binding(self, binding, pick):
        cluster = one_of(self.rig.members, pick)[0]
        bindings = {"regions": (self.rig.regions[cluster],), "team": BOUND_TEAM, "cluster": cluster}
        return {binding: bindings[binding]} if binding else {}

    def _cluster_with_a_job(self, pick):
        answers = [attempt.answer for attempt in self.submitters.live if attempt.answer and attempt.answer.cluster]
        return next((answer.cluster for answer in one_of(answers, pick)), self._cluster(pick))

    def _evict(self, cluster):
        for machine in self.rig.aks.machines(cluster):
            if machine.priority == "spot" and machine.usable:
                self.rig.aks.evict(cluster, machine.name)

    def time_passes(self, waits):
        for wait in waits:
            self.history.advance(wait)

    @step(
        nodes=[1, 1, 1, 2],
        copies=[1, 1, 1, 2],
        minutes=[1, 4, None, None],
        binding=[None, None, None, None, "regions", "team", "cluster"],
        pick=_PICK,
        max_wait_s=[None, None, 0, 900],
        movable=[False, False, True],
        checkpoint_follows=[None, True, False],
        wait=_WAITS,
    )
    def jobs_come(self, copies, binding, pick, wait, **fields):
        for _ in range(copies):
            self._submit(**fields, **self._binding(binding, pick))
        self.time_passes((2, wait))

    @step(
        fault=[
            "crash",
            "crash",
            "outage",
            "lost write",
            "late write",
            "interleaving",
            "interleaving",
            "stall",
            "long stall",
            "release",
        ],
        aim=["any", "writes", "swap", "swap", "swap row", "swap row", "AKS PUT"],
        share=range(12),
        after=[False, False, True],
    )
    def a_call_will_go_wrong(self, fault, aim, share, after):
        """It strikes in the steps that follow. Swaps are few and matter most, so half of the faults aim at them."""
        calls = {"any": 120, "writes": 36, "AKS PUT": 1}.get(aim, 3)
        history = self.history
        history.fault, history.aim, history.after_write = fault, aim, after
        history.countdown = 1 + int(calls * (share + self._random.random()) / 12)

    @step(pick=_CLUSTER, room=[0, 0, 1], priority=[None, None, "spot"])
    def a_region_fills_and_a_job_comes(self, pick, room, priority):
        self.rig.set_capacity(self._cluster(pick), room, priority)
        self._submit(minutes=4)
        self.time_passes((2, 15, 15))

    @step(pick=_CLUSTER, wait=_WAITS)
    def a_region_clears_and_the_clusters_come_back(self, pick, wait):
        self.rig.set_capacity(self._cluster(pick), None)
        for cluster in self.history.out:
            self.history.set_out(cluster, None)
        self.history.advance(wait)

    @step(quota=["cores", "lowPriorityCores"], nodes=[0, 1, 2])
    def quota_shrinks(self, quota, nodes):
        self.rig.set_quota(quota, nodes)

    @step(then_fills=EITHER, then_is=[None, None, *_OUT], pick=_PICK, wait=_WAITS)
    def spot_nodes_are_evicted(self, then_fills, then_is, pick, wait):
        self.history.advance(45)
        cluster = self._cluster_with_a_job(pick)
        if self.history.late_writes:
            return
        self._evict(cluster)
        if then_fills:
            self.rig.set_capacity(cluster, 0)
        if then_is:
            self.history.set_out(cluster, then_is)
        self.history.advance(wait)

    def _start_a_long_job(self, nodes, obstacle, waits):
        """A move would pay, unless the `obstacle` forbids it."""
        allowed = {name: name != obstacle for name in ("movable", "checkpoint_follows")}
        binding = self._binding("regions", 0) if obstacle == "regions" else {}
        self._submit(nodes=nodes, is_long=True, max_wait_s=0, **allowed, **binding)
        for wait in waits:
            if not self.submitters.running:
                self.history.advance(wait)

    @step(nodes=[1, 1, 1, 2])
    def a_long_job_starts_while_spot_is_out(self, nodes):
        for cluster in self.rig.regions:
            self.rig.set_capacity(cluster, 0, "spot")
        self._start_a_long_job(nodes, None, (2, 2, *[15, 15, 45] * 3))

    @step(nodes=[1, 1, 1, 2], obstacle=[None] * 9 + ["movable", "checkpoint_follows", "regions"])
    def a_long_job_starts_while_only_home_is_open(self, nodes, obstacle):
        for cluster in self.rig.members[1:]:
            self.history.set_out(cluster, "paused")
            self.history.request_now(cluster)
        self._start_a_long_job(nodes, obstacle, (2, 2, 45, 45, 45))

    @step(waits=[(2,), (2, 2), (2, 2, 45), (2, 2, 45), (2, 2, 45, 2)])
    def the_others_open(self, waits):
        """The next step may find the move at any stage."""
        for cluster in self.rig.members[1:]:
            self.history.set_out(cluster, None)
            self.history.request_now(cluster)
        self.time_passes(waits)

    @step()
    def the_move_goes_on(self):
        for wait in (45, 2, 2, 45):
            if len(self.submitters.attempts) == 1:
                self.history.advance(wait)

    @step(pick=_PICK, how=_OUT, evicts=EITHER)
    def only_one_cluster_stays_out(self, pick, how, evicts):
        history, cluster = self.history, self._cluster_with_a_job(pick)
        history.stop_faults()
        history.set_out(cluster, how)
        if evicts:
            self._evict(cluster)
        self._submit(minutes=1)
        history.run_without(cluster)

    @step(pick=[0, 1, 1, 1, 2, 2])
    def spot_comes_back(self, pick):
        self.rig.set_capacity(self._cluster(pick), None, "spot")
        self.time_passes((1000, 2, 45, 2))

    @step(pick=_PICK, how=_OUT, waits=[(90,), (200,), (200,), (200, 45), (15, 200)])
    def a_cluster_goes_out(self, pick, how, waits):
        self.history.set_out(self._cluster_with_a_job(pick), how)
        self.time_passes(waits)

    @step(minutes=[4, 14, 16, 40])
    def the_app_is_down(self, minutes):
        """A job has just been given to a cluster, and its hold may run out."""
        self._submit(minutes=4)
        self.history.advance(2)
        self.history.stand_still(60 * minutes)
        self.history.advance(2)

    @step(pick=_PICK, wait=_WAITS)
    def held_jobs_are_released(self, pick, wait):
        self.history.release(self._cluster_with_a_job(pick))
        self.history.advance(wait)

    @step(pick=_PICK, wait=_WAITS)
    def a_cluster_is_taken_out_of_the_fleet(self, pick, wait):
        rig, cluster = self.rig, self._cluster_with_a_job(pick)
        if cluster in rig.members and len(rig.members) > 1:
            rig.members = [member for member in rig.members if member != cluster]
            self.history.seen["clusters taken out"] += 1
            self.history.reconfigure()
        self.history.advance(wait)

    @step(pick=_PICK, delays=some([0, 20, 400]))
    def messages_will_repeat_and_overtake(self, pick, delays):
        self.history.delays = cycle(delays)
        for text in one_of(self.history.sent[::-1], pick):
            self.history.resend(text)

    @step(faults=some(["lost", "late", "doubled"]))
    def wake_ups_will_go_astray(self, faults):
        self.history.wake_ups.faults = list(faults)

    @step(pick=_PICK, wait=_WAITS)
    def a_job_is_submitted_twice(self, pick, wait):
        """Only a fleet's. A job for one cluster needs no answer to start, so nothing parts two while the app is out."""
        for attempt in one_of([each for each in self.submitters.live if not each.job.cluster], pick):
            self.submitters.submit_twice(attempt)
        self.history.advance(wait)

    @step(pick=_PICK, wait=_WAITS)
    def a_job_is_cancelled(self, pick, wait):
        for attempt in one_of(self.submitters.live, pick):
            self.submitters.cancel(attempt)
        self.history.advance(wait)

    @step(how=["late write", "lost reply"])
    def aks_will_be_slow_to_show_a_purchase(self, how):
        if how == "late write":
            self.history.delays_next_write = True
        else:
            self.rig.aks.lose_reply(method="PUT")
