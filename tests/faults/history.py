"""One history: the real cycle in a world of faults, with the promises, the meter and what is learnt all checked."""

from datetime import UTC, datetime, timedelta
from itertools import cycle

from scaling.aks.documents import GROUP_TAG
from scaling.model.nodes import CordonState
from scaling.runtime.catalogs import start_catalog
from scaling.runtime.stored_state import state_blob
from scaling.store import names
from scaling.store.summaries import Summaries
from tests.builders import A100, D8, T4
from tests.direct_aks import DirectAks
from tests.faults.host import Host, land
from tests.faults.learnt import Learnt
from tests.faults.ports import FaultyAks
from tests.faults.promises import MAX_NODES, Promises
from tests.faults.replacing import Replacing
from tests.faults.scene import Scene
from tests.faults.spend import Spend
from tests.faults.steering import Steering
from tests.faults.submitters import WaitingSubmitters
from tests.faults.world import CHECKPOINT_S, World
from tests.rig import CLUSTER

# Most histories run past this midnight, when the month's spend starts again and the forecasts get a new checkpoint.
NEW_MONTH = datetime(2026, 2, 1, tzinfo=UTC)
_MOST_PINNED_SERVICES, _MOST_EVICTABLE_SERVICES = 2, 3


class History(Host):
    def __init__(
        self,
        *,
        quirks,
        with_scheduler,
        minimum=0,
        step_size=None,
        spot=False,
        mode=None,
        renames=False,
        dated=False,
        shared=False,
        replaces=False,
        allowances=(),
        reserved=0,
    ):
        """With no `mode`, groups have a fixed idle time and so no spare nodes, and purchases can be counted exactly.

        New jobs take the `allowances` in turn, which say what each allows and how it is held.
        """
        self.scene = scene = Scene(
            with_scheduler=with_scheduler,
            minimum=minimum,
            step_size=step_size,
            spot=spot,
            mode=mode,
            renames=renames,
            shared=shared,
            replaces=replaces,
            steers=bool(allowances),
            reserved=reserved,
        )
        self.groups, self.cluster_limit = scene.groups, scene.cluster_limit
        rig = scene.rig(quirks, start=NEW_MONTH - timedelta(minutes=40))
        super().__init__(rig, dated=dated)
        self.quirks, self.with_scheduler, self.minimum, self.mode = quirks, with_scheduler, minimum, mode
        self.shared, self.replaces = shared, replaces
        self.plain = DirectAks(rig.aks, rig.resource_id)
        self.steers = bool(allowances)
        self.world = World(rig, self._report, checkpoint_s=CHECKPOINT_S if self.steers else None)
        self.world.allowances = cycle(allowances or [{}])
        self.world.names_groups = not renames
        self.world.is_drained = self._is_of_a_former_group
        if not with_scheduler:
            self.world.avoided = lambda: rig.state.nodes.deleting
        # By container and name, what was left of each blob.
        self.damaged = {}
        self.promises, self.spend, self.learnt = Promises(self), Spend(self, NEW_MONTH, reserved), Learnt(self)
        self.replacing = Replacing(self, MAX_NODES)
        self.steering = Steering(self)
        self.world.around_steering, self.world.on_move = self._around_steering, self.steering.note_move
        self.submitters = WaitingSubmitters(self, self.send)
        if not with_scheduler:
            self.world.before_scheduling, self.world.on_eviction = self.submitters.look, self.submitters.take_eviction
        # The pools on which somebody else has begun an operation.
        self.touched = set()
        self.stale_pools, self.stale_until = [], rig.now
        # The kind of placement that a fault awaits, the fault, and whether the placement takes effect first.
        self.steering_fault = None
        # What comes between the next plan that has a closed node and its actions: a "job", a "service", a "pinned
        # service", or somebody's "cordon".
        self.races = None
        self.start()

    def _is_of_a_former_group(self, pool):
        return self.rig.aks.pool_properties(CLUSTER)[pool]["tags"][GROUP_TAG] not in self.groups

    def connect_aks(self, resource_id):
        return FaultyAks(self, resource_id)

    def new_app(self):
        app = super().new_app()
        with self.calm():
            app.cluster(CLUSTER).schedulers = [self.world] if self.with_scheduler else []
        return app

    def _report(self, job, event, **fields):
        if self.with_scheduler:
            return
        if event == "submitted" and job.means:
            self.submitters.request(job, fields)
        else:
            self.send({"event": event, "job_id": job.job_id, **fields})

    def before_call(self, call):
        # The plan is made, and its grounds are being stored.
        if self.races and call == "write" and self._has_a_closed_node():
            race, self.races = self.races, None
            self._run_race(race)
        # Any answer to a submitter stands for the placement that a fault awaits.
        if self.steering_fault and call == "swap":
            self._spring_steering_fault()

    def _around_steering(self, action):
        self.steering.check(action)
        if self.steering_fault and self.steering_fault[0] is action.kind:
            self._spring_steering_fault()
        return self.around("scheduler", True)

    def _spring_steering_fault(self):
        (_, fault, after), self.steering_fault = self.steering_fault, None
        if fault == "eviction":
            self.evict_all_spot_nodes()
        else:
            self.fault, self.countdown, self.after_write = fault, 1, after

    def evict_all_spot_nodes(self):
        for machine in self.rig.machines():
            if machine.priority == "spot" and machine.usable:
                self.rig.aks.evict(CLUSTER, machine.name)

    def _run_race(self, race):
        world = self.world
        if race == "cordon":
            world.change_cordons(CordonState.CLOSED, CordonState.FOREIGN)
            return
        if race == "job":
            world.submit(1, 30)
            if self.shared:
                world.submit_small(2, 30)
        else:
            self.deploy_service(2, pinned=race == "pinned service")
        world.step(binds_late=True)

    def deploy_service(self, cpus, *, pinned):
        """Does nothing if there are so many already that their nodes could keep a gang from its limit for ever."""
        alike = [job for job in self.world.live if job.service and job.pins_its_node == pinned]
        if len(alike) < (_MOST_PINNED_SERVICES if pinned else _MOST_EVICTABLE_SERVICES):
            self.world.deploy_service(cpus, pinned=pinned)

    def _has_a_closed_node(self):
        return any(machine.cordon is CordonState.CLOSED for machine in self.rig.state.nodes.machines.values())

    def stall(self):
        """Long enough to lose the lease to another instance."""
        self.spend.blinded()
        self._pass_time(20, stalled=True)
        if self.with_scheduler:
            self.world.step()
        stalled_cycle = self.world.cycle
        self.tick(self.new_app(), CLUSTER)
        self.world.cycle = stalled_cycle

    def watching_cycle(self, text):
        return self.spend.watching()

    def _pass_time(self, seconds, *, stalled=False):
        """Stops at each change in AKS, so that the checks know exactly what ran and when."""
        rig = self.rig
        end = rig.now + timedelta(seconds=seconds)
        while True:
            pools, machines = rig.aks.pool_properties(CLUSTER), rig.machines()
            self.spend.note(pools, machines)
            self.learnt.note(pools, machines)
            if rig.now == end:
                return
            until = min(
                at for at in (end, NEW_MONTH, self.spend.end_of_hour(), rig.aks.next_event_at()) if at and at > rig.now
            )
            self.spend.add_up(until, stalled=stalled)
            rig.clock.skip_to(until)

    def rename_groups(self, suffix):
        self.replacing.fresh_starts += 1
        self.groups = {name + suffix: group for name, group in self.scene.groups.items()}
        with self.calm():
            self.rig.configure(self.groups, **self.scene.settings)
        self.app = self.new_app()

    def damage(self, container, name, share):
        """Cuts a blob to that share of its length, or with `None` deletes it, and starts a new process."""
        with self.calm():
            if container == names.CATALOG_CONTAINER:
                start_catalog(self.rig.storage.blobs, CLUSTER, "eastus2")
            if not (data := self.rig.storage.blobs.read(container, name)):
                return
            is_state = name == state_blob(CLUSTER)
            # Until the first checkpoint of its state or summaries has ended, a cluster has none that could be missed.
            if is_state and not (share or "backup" in self.rig.memory.rows[names.REQUESTS_TABLE, CLUSTER]):
                return
            summaries = Summaries(self.rig.storage, CLUSTER)
            if name == summaries.blob and share is None and all(entry.runs for entry in summaries.journal(0)[0]):
                return
            del self.rig.memory.contents[container][name]
            left = self.damaged[container, name] = None if share is None else data[: int(len(data) * share)]
            if left is not None:
                self.rig.storage.blobs.write(container, name, left)
        if is_state:
            self.replacing.fresh_starts += 1
            self.steering.forget_moves()
            self.spend.goes_back_to_its_last_sample()
        self.app = self.new_app()

    def teach_an_hourly_schedule(self, jobs):
        """So many jobs come every hour, until it is time for `auto` to buy spare nodes for the next ones."""
        for hour in range(9):
            for _ in range(jobs):
                self.world.submit(1, 1)
            # The first jobs wait for their nodes, and the last ones' nodes are removed.
            waits = {0: (0, 100, 100, 100, 65), 8: (0, 65, 15, 15, 65, 65)}.get(hour, (0, 65))
            for wait in waits:
                self.advance(wait)
            self._pass_time((3600 if hour < 8 else 3370) - sum(waits))

    def advance(self, seconds, *, on_the_timer=False):
        """Time passes, and then the functions run: a long wait is a late timer.

        Unless it is asked for, the timer is left out once a message has taken the lease, if only to poll AKS.
        """
        rig = self.rig
        # A write whose reply was lost takes effect within a minute: after this round, if that comes first.
        late, self.late_writes = self.late_writes, []
        was_calm = self.steers and self._is_calm()
        if seconds > 30:
            late = land(late)
        self._pass_time(seconds)
        self.world.step()
        self.promises.begin_round()
        leases = rig.memory.calls["lease"]
        self.deliver_all(names.JOBS_QUEUE)
        self.deliver_all(names.CYCLES_QUEUE)
        if on_the_timer or rig.memory.calls["lease"] == leases:
            self.tick(self.app, CLUSTER)
        land(late)
        self.world.step()
        if self.steers:
            self.steering.end_round(was_undisturbed=was_calm and self._is_calm())

    def _is_calm(self):
        """Whether Poolcast can read, store and act."""
        rig = self.rig
        is_struck = self.fault or self.steering_fault or self.world.is_down or rig.app_clock.error
        # A job whose message is still on its way cannot be answered.
        is_struck = is_struck or any(due > rig.now for due, _, _ in rig.memory.messages[names.JOBS_QUEUE])
        return not (is_struck or rig.state.pools.aks_error or rig.state.status_view.halted)

    def _check_the_records(self):
        with self.calm():
            self.spend.check()
            self.learnt.check()

    def wind_down(self):
        """The faults stop. All work must then run, and the cluster must come to rest, with its services and without."""
        rig, world = self.rig, self.world
        self.fault, self.races, self.delays_next_write, world.is_down = None, None, False, False
        self.delays, self.steering_fault = cycle([0]), None
        self.replacing.set_bad_driver(False)
        self._check_the_records()
        for size in (A100, T4, D8):
            for zone in ("1", "2", "3", None):
                rig.aks.set_capacity(size, zone, None)
        for quota in ("cores", "lowPriorityCores"):
            rig.aks.set_quota(quota, 10_000)
        rig.aks.set_subnet_room(rig.resource_id, 10_000)
        # Before the cordons are lifted: such a write may have been made up for them.
        self.late_writes = land(self.late_writes)
        world.change_cordons(CordonState.FOREIGN, CordonState.OPEN)
        self._come_to_rest()
        if world.running_services():
            for run in world.running_services():
                world.delete_service(run)
            self._come_to_rest()
        self._check_the_records()
        self.learnt.check_that_no_run_is_lost()
        self.steering.check_that_each_job_ran_once()
        self.promises.check_that_no_damage_is_forgotten()

    def _come_to_rest(self):
        for round_number in range(250):
            # A job may end just after a round's cycle, so the next round must see it.
            had_jobs = bool(self.world.running)
            self.advance(20 if round_number < 1 else 130 if round_number < 30 else 600)
            self.promises.mend_other_peoples_failures()
            if not (had_jobs or self.promises.unrest()):
                return
        state = self.rig.state
        raise AssertionError(f"{self.promises.unrest()}; {state.results} {state.notes} {state.memory.kept_nodes}")
