"""The steps of a history. Each does one thing to the world, and then lets time pass and the functions run."""

from datetime import timedelta
from itertools import cycle, product

from scaling.model.decision import ActionKind
from scaling.model.nodes import CordonState
from scaling.sandbox.aks import Quirks
from scaling.store import names
from tests.builders import A100, D8, T4
from tests.faults.history import History
from tests.faults.promises import SMALL_CPUS
from tests.faults.replacing import TEMPLATES
from tests.faults.scripts import EITHER, Steps, one_of, some
from tests.rig import CLUSTER

_WAITS = (2, 15, 65, 200, 330, 1300)
_PICK = range(8)
_BLOBS = [
    *[("state", f"clusters/{CLUSTER}.json.gz")] * 4,
    ("state", f"summaries/{CLUSTER}.json.gz"),
    ("catalog", f"{CLUSTER}.json.gz"),
]
_NOT_NEEDED_TO_SCALE = (names.RUNS_TABLE, names.SAMPLES_TABLE, names.ATTEMPTS_TABLE, names.SNAPSHOTS_CONTAINER)
_ROUNDS_TO_CATCH_UP = 5
_PLACEMENTS = (ActionKind.HOLD, ActionKind.ADMIT, ActionKind.MOVE)
STEPS = Steps()
step = STEPS.step


class Faults:
    def __init__(self, *, quirks, jobs, hourly, **settings):
        self.history = History(quirks=Quirks(**quirks), **settings)
        self.rig, self.world, self.aks = self.history.rig, self.history.world, self.history.rig.aks
        self._small_cpus = cycle(SMALL_CPUS)
        if hourly:
            self.history.teach_an_hourly_schedule(jobs + 1)
        else:
            for _ in range(jobs):
                self.a_job_comes()

    def a_job_comes(self):
        """The job that a fault is to strike. Where nodes are shared, it is a small one."""
        if self.history.shared:
            self.world.submit_small(next(self._small_cpus), 1)
        else:
            self.world.submit(1, 1)

    def our_pools(self):
        return [name for name in self.aks.pool_properties(CLUSTER) if name not in ("system", "theirs", "other")]

    @step(waits=some(_WAITS))
    def time_passes(self, waits):
        for wait in waits:
            self.history.advance(wait)

    @step()
    def a_job_comes_and_its_node_is_watched_as_it_boots(self):
        self.a_job_comes()
        for wait in (2, 100, 100, 100):
            self.history.advance(wait)

    @step(nodes=[1, 1, 1, 2, 3], copies=range(1, 4), minutes=[1, 5], wait=_WAITS)
    def jobs_come(self, nodes, copies, minutes, wait):
        for _ in range(copies):
            self.world.submit(nodes, minutes)
        self.history.advance(wait)

    @step(cpus=some(SMALL_CPUS), minutes=some([1, 5, 12]), gang=[False, False, True], wait=_WAITS)
    def small_jobs_come(self, cpus, minutes, gang, wait):
        """Their run times differ, so one leaves a node while another is still on it."""
        for each, runtime in zip(cpus, cycle(minutes)):
            self.world.submit_small(each, runtime)
        if gang:
            self.world.submit_small(cpus[0], minutes[-1], nodes=2)
        self.history.advance(wait)

    @step(cpus=some(SMALL_CPUS), pinned=some([False, False, True]), beside_jobs=EITHER, wait=_WAITS)
    def services_come(self, cpus, pinned, beside_jobs, wait):
        """Jobs that come between them spread them over more nodes than they need."""
        for each, is_pinned in zip(cpus, cycle(pinned)):
            self.history.deploy_service(each, pinned=is_pinned)
            if beside_jobs:
                self.world.submit_small(max(SMALL_CPUS), 1)
        self.history.advance(wait)

    @step(pick=_PICK, wait=_WAITS)
    def a_service_is_deleted(self, pick, wait):
        for run in one_of(self.world.running_services(), pick):
            self.world.delete_service(run)
        self.history.advance(wait)

    @step(race=["service", "pinned service"])
    def a_service_lands_between_plan_and_deletion(self, race):
        self.history.races = race
        self.time_passes((330, 65, 15))

    @step(pick=_PICK, fault=["has the condition XIDErrors", "has 0 of its GPUs"], wait=_WAITS)
    def a_node_breaks(self, pick, fault, wait):
        for node in one_of(self.world.our_nodes(), pick):
            self.world.break_node(node, fault)
        self.history.advance(wait)

    @step(pick=_PICK, wait=_WAITS)
    def a_node_is_mended(self, pick, wait):
        for node in one_of([node for node in self.world.our_nodes() if node.fault], pick):
            self.world.scheduler.set_fault(node, None)
        self.history.advance(wait)

    @step(pick=_PICK, waits=some([15, 65, 175]))
    def a_condition_flaps(self, pick, waits):
        for node in one_of(self.world.our_nodes(), pick):
            for wait in waits:
                self.world.break_node(node, "has the condition KubeletProblem")
                self.history.advance(wait)
                self.world.scheduler.set_fault(node, None)
                self.history.advance(wait)

    @step(is_bad=[True, True, False], rounds=[1, 4, 12])
    def the_driver_changes(self, is_bad, rounds):
        """A job comes in each round, so that there is always a reason to buy."""
        self.history.replacing.set_bad_driver(is_bad)
        for _ in range(rounds):
            self.a_job_comes()
            self.history.advance(175)

    @step(how=["label", "label", "version", "image"], wait=_WAITS)
    def the_templates_change(self, how, wait):
        """Their owner waits until nothing else is going on in them."""
        history, pools = self.history, self.aks.pool_properties(CLUSTER)
        is_quiet = not history.late_writes and self.rig.now >= history.stale_until
        if is_quiet and all(pools[name]["provisioningState"] == "Succeeded" for name in TEMPLATES):
            history.replacing.change_templates(how)
        history.advance(wait)

    @step(pinned=[False, False, False, True], waits=some(_WAITS))
    def a_service_is_left_alone_on_a_large_node(self, pinned, waits):
        self.world.submit_large(5)
        self.time_passes((2, 175, 65))
        self.history.deploy_service(2, pinned=pinned)
        self.time_passes(waits)

    @step(pick=_PICK, delays=some([0, 20, 400]), wait=_WAITS)
    def messages_repeat_and_overtake(self, pick, delays, wait):
        self.history.delays = cycle(delays)
        for text in one_of(self.history.sent[::-1], pick):
            self.history.resend(text)
        self.history.advance(wait)

    @step()
    def a_job_lands_between_plan_and_deletion(self):
        self.history.races = "job"
        self.time_passes((330, 65, 15))

    @step()
    def a_node_is_cordoned_between_plan_and_deletion(self):
        self.history.races = "cordon" if self.history.with_scheduler else None
        self.time_passes((330, 65, 15))

    @step(broken=some(_NOT_NEEDED_TO_SCALE), jobs=range(3), waits=some(_WAITS))
    def records_cannot_be_stored_for_a_while(self, broken, jobs, waits):
        self.rig.memory.broken = set(broken)
        for _ in range(jobs):
            self.a_job_comes()
        self.time_passes(waits)
        self.rig.memory.broken = set()
        # What waits in the state would be lost with it, so the outage is made good before the next fault.
        for _ in range(_ROUNDS_TO_CATCH_UP):
            if self.rig.state.backlog.failures:
                self.history.advance(65, on_the_timer=True)
        assert not self.rig.state.backlog.failures, "records: they still wait, although storage is back"

    @step(fault=["crash", "outage", "stall"], writes=range(1, 13), after=EITHER, wait=_WAITS)
    def a_write_goes_wrong(self, fault, writes, after, wait):
        self.history.fault, self.history.countdown, self.history.after_write = fault, writes, after
        self.history.advance(wait)

    @step(status=[429, 500, 503, 412, None], method=["GET", "PUT", "POST"], wait=_WAITS)
    def aks_misanswers(self, status, method, wait):
        if status is None:
            self.aks.lose_reply(method=method)
        else:
            self.aks.inject(status, method="PUT" if status == 412 else method)
        self.history.advance(wait)

    @step(how=["late write", "stale list"], then_throttles=EITHER)
    def aks_is_slow_to_show_a_purchase(self, how, then_throttles):
        history = self.history
        if how == "late write":
            history.delays_next_write = True
        else:
            pools = self.aks.pool_properties(CLUSTER).items()
            history.stale_pools = [{"name": name, "properties": properties} for name, properties in pools]
            history.stale_until = self.rig.now + timedelta(seconds=20)
        self.a_job_comes()
        history.advance(2)
        if then_throttles:
            self.aks.inject(429, method="PUT")
        for wait in (6, 15):
            history.advance(wait)

    @step(size=[A100, T4], zones=some("123"), room=range(3))
    def zones_fill(self, size, zones, room):
        for zone in zones:
            self.aks.set_capacity(size, zone, room)
            if self.history.shared:
                self.aks.set_capacity(D8, zone, room)

    @step(nodes=[1, 1, 1, 2], copies=[1, 1, 2], minutes=[45, 150], waits=some(_WAITS))
    def long_jobs_come_while_spot_is_out(self, nodes, copies, minutes, waits):
        self._set_spot_capacity(0)
        for _ in range(copies):
            self.world.submit(nodes, minutes)
        self.time_passes((2, 65, 65, *waits))

    @step(rounds=[1, 4, 8])
    def spot_comes_back(self, rounds):
        self._set_spot_capacity(None)
        self.time_passes([330] + [175] * rounds)

    @step(fault=["crash", "outage", "stall", "eviction"], after=EITHER, kind=_PLACEMENTS)
    def a_placement_goes_wrong(self, fault, after, kind):
        self.history.steering_fault = kind, fault, after
        self.a_job_comes()
        self.time_passes((2, 175))

    @step(wait=_WAITS)
    def every_spot_node_is_evicted(self, wait):
        if not self.history.late_writes and self.rig.now >= self.history.stale_until:
            self.history.evict_all_spot_nodes()
        self.history.advance(wait)

    def _set_spot_capacity(self, machines):
        for size, zone in product((A100, T4), "123"):
            self.aks.set_capacity(size, zone, machines, priority="spot")

    @step(room=[2, 4, 5])
    def the_subnet_fills(self, room):
        self.aks.set_subnet_room(self.rig.resource_id, room)

    @step()
    def an_upgrade_fails_in_another_pool(self):
        self.aks.fail_upgrade(CLUSTER, "theirs")

    @step(quota=["cores", "lowPriorityCores"], cores=[0, 40, 80])
    def quota_shrinks(self, quota, cores):
        self.aks.set_quota(quota, cores)

    @step(pick=_PICK, how=["hang", "fail", "keep machine", "never join"], wait=_WAITS)
    def an_operation_goes_wrong(self, pick, how, wait):
        for pool in one_of(self.our_pools(), pick):
            if how == "hang":
                self.aks.hang_next_operation(CLUSTER, pool, timedelta(minutes=40))
            elif how == "fail":
                self.aks.fail_next_operation(CLUSTER, pool, "SomethingNew")
            elif how == "keep machine":
                self.aks.ignore_next_deletion(CLUSTER, pool)
            elif self.history.with_scheduler:  # nothing else could tell that it has not joined
                self.aks.never_join(CLUSTER, pool)
        self.history.advance(wait)

    @step(pick=_PICK, how=["grow", "evict", "upgrade", "surge", "drain"], wait=_WAITS)
    def somebody_else_changes_a_pool(self, pick, how, wait):
        if self.history.late_writes or self.rig.now < self.history.stale_until:
            return
        if how == "evict":
            for machine in one_of([m for m in self.rig.machines() if m.priority == "spot" and m.usable], pick):
                self.aks.evict(CLUSTER, machine.name)
        for pool in one_of(self.our_pools(), pick):
            count = max(self.aks.pool_properties(CLUSTER)[pool]["count"], len(self.rig.machines(pool)))
            self.history.touched |= {pool} if how != "evict" else set()
            if how == "grow":
                self.aks.edit_count(CLUSTER, pool, count + 1)
            elif how == "upgrade":
                self.aks.start_upgrade(CLUSTER, pool)
            elif how in ("surge", "drain"):
                self.aks.fail_image_upgrade(CLUSTER, pool, how, fails_cluster=pick < len(_PICK) / 2)
        self.history.advance(wait)

    @step(pick=_PICK, how=["down", "up", "cordon"], wait=_WAITS)
    def the_scheduler_changes(self, pick, how, wait):
        if not self.history.with_scheduler:
            return
        self.world.is_down = how == "down"
        open_nodes = [name for name in self.rig.usable() if self.world.cordon_of(name) is CordonState.OPEN]
        for name in one_of(open_nodes, pick) if how == "cordon" else ():
            self.world.cordon_by_hand(name)
        self.history.advance(wait)

    @step(blob=_BLOBS, share=[None, 0, 0.5], wait=_WAITS)
    def a_blob_is_damaged(self, blob, share, wait):
        self.history.damage(*blob, share)
        self.history.advance(wait)

    @step(suffix=["", "2", "3"], wait=_WAITS)
    def the_groups_are_renamed(self, suffix, wait):
        self.history.rename_groups(suffix)
        self.history.advance(wait)

    @step(hours=[1, 1, 72, -3], waits=some([2, 15, 65]), jobs=range(3))
    def the_clock_is_wrong_for_a_while(self, hours, waits, jobs):
        """One job may come just before it, and another during it."""
        history = self.history
        for _ in range(jobs > 0):
            self.a_job_comes()
        # As a history's first step, it strikes the very first cycle.
        if self.rig.memory.calls["lease"]:
            history.advance(2)
        self.rig.app_clock.error = timedelta(hours=hours)
        for _ in range(jobs > 1):
            self.a_job_comes()
        self.time_passes(waits)
        self.rig.app_clock.error = timedelta(0)
        self.time_passes((2, 15, 15))

    @step(pick=_PICK, minutes=[1, 30], wait=_WAITS)
    def a_job_is_tried_again(self, pick, minutes, wait):
        live = {job.job_id for job in self.world.live}
        self.history.advance(2)
        ended = [run for run in self.world.ended[::-1] if run.id not in live]
        for run in () if self.history.with_scheduler else one_of(ended, pick):
            self.world.submit_again(run.id, minutes)
        self.history.advance(wait)

    @step()
    def a_deadline_passes_under_watch(self):
        """A timer that is later than this counts for only a minute."""
        self.time_passes([175] * 7)
