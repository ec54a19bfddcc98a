"""The truth that Poolcast is judged against: the simulated scheduler on a rig's machines, and the work that it runs."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import repeat

from scaling.model.nodes import CordonState
from scaling.model.resources import MIB
from scaling.sandbox.machines import follow_machines
from scaling.simulation.scheduler import Scheduler
from scaling.simulation.source import SimulatedSource, allocatable_of, seconds_at
from scaling.simulation.traces import TraceJob
from scaling.workloads.merge import KUBERNETES
from scaling.workloads.source import SourceError
from tests.builders import A100, D8, T4

# Each kind of work has a group of its own, so that the nodes which it needs can be counted. Jobs that fill a node run
# in `solo`, and gangs of those in `gangs`. Smaller jobs, smaller gangs and services share the nodes of `shared`.
SIZE_OF = {"solo": A100, "gangs": T4, "shared": D8}
# Where nodes are replaced, `shared` has this size too, at four times the price.
LARGE = "Standard_D32ds_v5"
GROUP_OF = {size: group for group, size in SIZE_OF.items()} | {LARGE: "shared"}
_MEMORY_MIB = 1024
# Where jobs are steered, they save their progress this often.
CHECKPOINT_S = 600


def group_of(job):
    return GROUP_OF[min(job.sizes)]


def can_pack(needs, rooms):
    """Whether some arrangement puts each of these numbers of CPUs in one of the rooms. It tries them all."""
    if not needs:
        return True
    first, *rest = needs
    return any(
        first <= room and can_pack(rest, [*rooms[:index], room - first, *rooms[index + 1 :]])
        for index, room in enumerate(rooms)
    )


@dataclass
class _Cycle:
    """What one cycle was shown, and what it has done to services since."""

    # By node, the free CPUs that a service could have had, on nodes that the cycle has not closed.
    rooms: dict = field(default_factory=dict)
    broken: set = field(default_factory=set)
    # The CPUs of each service that it has evicted.
    evicted: list = field(default_factory=list)
    # What a move could go by: the jobs on regular nodes, and the free room of each ready spot node.
    on_regular_nodes: set = field(default_factory=set)
    spot_rooms: dict = field(default_factory=dict)

    def check(self):
        assert can_pack(self.evicted, list(self.rooms.values())), (
            f"promise 1: services of {self.evicted} CPUs were evicted with no room elsewhere, only {self.rooms}"
        )


class World(SimulatedSource):
    """Stands in for Kubernetes. Without that role, `report` carries submitters' messages."""

    def __init__(self, rig, report=lambda *_, **__: None, *, checkpoint_s=None):
        super().__init__(Scheduler(on_steer=self._on_steer), KUBERNETES, checkpoint_s=checkpoint_s, one_pool=True)
        self.rig, self.report = rig, report
        # With messages alone, a submitter avoids the nodes that `poolcast status` lists as being deleted.
        self.avoided = lambda: ()
        # Whether a pool's group has left the configuration. That drains its nodes, with or without room elsewhere.
        self.is_drained = lambda pool: False
        # Whether work asks for its group by name, or else for that group's VM size.
        self.names_groups = True
        self.is_down = False
        # What each new job allows, and its means of being held, as fields of a `TraceJob`.
        self.allowances = repeat({})
        # These let a history check, and strike, each hold, admission and move.
        self.around_steering, self.on_move = lambda action: nullcontext(), lambda job_id: None
        # With messages alone, these let submitters act on their answers, and submit an evicted job again.
        self.before_scheduling, self.on_eviction = lambda: None, lambda job: None
        self.cordons_new_nodes = False
        # With a bad driver, every node that joins is broken. These are the groups of those that have, since it came.
        self.has_bad_driver, self.born_broken = False, []
        self.ever_broken = set()
        # Every job and service so far, in order.
        self.submitted = []
        self.cycle = _Cycle()
        self.evictions = 0
        # The nodes that Poolcast has taken out, whether or not their machines have gone since.
        self.deregistered = set()

    @property
    def waiting(self):
        return [job for job in self.scheduler.waiting.values() if not job.service]

    @property
    def running(self):
        return [run for run in self.scheduler.running.values() if not run.job.service]

    @property
    def live(self):
        """The jobs and services that wait or run."""
        return [*self.scheduler.waiting.values(), *(run.job for run in self.scheduler.running.values())]

    def submit(self, nodes, minutes):
        """A job that fills each of its nodes."""
        self._submit("solo" if nodes == 1 else "gangs", runtime_s=minutes * 60, nodes=nodes, cpus=1, gpus=1)

    def submit_small(self, cpus, minutes, nodes=1):
        self._submit("shared", runtime_s=minutes * 60, nodes=nodes, cpus=cpus)

    def submit_large(self, minutes):
        self._submit("shared", LARGE, runtime_s=minutes * 60, cpus=20)

    def deploy_service(self, cpus, *, pinned):
        self._submit("shared", runtime_s=math.inf, cpus=cpus, service=True, evictable=not pinned)

    def submit_again(self, job_id, minutes):
        earlier = next(job for job in self.submitted if job.job_id == job_id)
        self._enqueue(replace(earlier, submit_s=seconds_at(self.rig.now), runtime_s=minutes * 60))

    def _submit(self, group, vm_size=None, **fields):
        job_id = f"{'service' if fields.get('service') else 'job'}-{len(self.submitted) + 1}"
        binding = {"group": group} if self.names_groups else {"vm_size": vm_size or SIZE_OF[group]}
        sizes = frozenset({vm_size}) if vm_size else self._sizes_for(group)
        fields |= binding | {"memory_mib": _MEMORY_MIB, "sizes": sizes}
        if not fields.get("service"):
            fields |= next(self.allowances)
        if fields.get("movable"):
            fields["time_limit_s"] = 2 * fields["runtime_s"]
        self._enqueue(TraceJob(job_id=job_id, submit_s=seconds_at(self.rig.now), **fields))

    def _sizes_for(self, group):
        if self.names_groups:
            return frozenset(size for size in GROUP_OF if GROUP_OF[size] == group)
        return frozenset({SIZE_OF[group]})

    def _enqueue(self, job):
        self.submitted.append(job)
        self.scheduler.submit(job)
        size = {"gpus": job.gpus} if job.gpus else {"cpus": job.cpus, "memory": job.memory_mib * MIB}
        binding = {"group": job.group} if job.group else {"vm_size": job.vm_size}
        self.report(job, "submitted", nodes=job.nodes, **size, **binding)

    def running_services(self):
        return [run for run in self.scheduler.running.values() if run.job.service]

    def delete_service(self, run):
        self.scheduler.now = seconds_at(self.rig.now)
        self.scheduler.stop(run, failed=False)

    def step(self, *, binds_late=False):
        """With `binds_late`, bindings that were in flight land on nodes although those have been closed."""
        scheduler = self.scheduler
        self._follow_machines()
        for run in scheduler.advance(scheduler.now):
            self.report(run.job, "finished")
        self.before_scheduling()
        if not scheduler.waiting:
            return
        nodes = [node for node in scheduler.nodes.values() if node.ready]
        avoided = self.avoided() if nodes else ()
        closed = [node for node in nodes if node.cordon is CordonState.CLOSED]
        started = scheduler.schedule(closed) if binds_late else []
        welcoming = [node for node in nodes if node.takes_jobs or (binds_late and node in closed)]
        started += scheduler.schedule([node for node in welcoming if node.name not in avoided])
        for run in started:
            self.report(run.job, "started", node_names=run.node_names)

    def _follow_machines(self):
        """No job ends here, so one that ran on until its node went cannot hide that it was killed."""
        scheduler = self.scheduler
        scheduler.now = seconds_at(self.rig.now)
        known = set(scheduler.nodes)
        machines = self.rig.machines()
        self._requeue_evicted(machines)
        for run, lost in follow_machines(scheduler, machines).items():
            assert lost <= self._taken_by_azure(), f"promise 1: {run.job.job_id} was killed with {lost}"
            if run.job.service:
                scheduler.submit(replace(run.job, submit_s=scheduler.now))
            else:
                self.report(run.job, "failed")
        for node in scheduler.nodes.values():
            if self.cordons_new_nodes:
                scheduler.set_cordon(node, CordonState.FOREIGN)
            if self.has_bad_driver and node.name not in known and node.vm_size in GROUP_OF:
                self.break_node(node, "has 0 of its GPUs")
                self.born_broken.append(GROUP_OF[node.vm_size])

    def _requeue_evicted(self, machines):
        """A job that can be held is a Job's or a Workload's, whose controller starts it again."""
        for run in [run for run in self.scheduler.running.values() if run.job.means]:
            lost = set(run.node_names) - {machine.name for machine in machines if machine.usable}
            if lost:
                assert lost <= self._taken_by_azure(), f"promise 1: {run.job.job_id} was killed with {lost}"
                ran_s = min(self.scheduler.now, run.end_s - 1) - run.started_s
                self.scheduler.requeue(run, ran_s // CHECKPOINT_S * CHECKPOINT_S)
                self.on_eviction(run.job)

    def _on_steer(self, steer, job_id, _destination):
        if steer == "move":
            self.on_move(job_id)

    def break_node(self, node, fault):
        self.ever_broken.add(node.name)
        self.scheduler.set_fault(node, fault)

    def our_nodes(self):
        self._follow_machines()
        return [node for node in self.scheduler.nodes.values() if node.ready and node.vm_size in GROUP_OF]

    def _taken_by_azure(self):
        """Evicted, or the surge machine of somebody's upgrade."""
        ended = (change for change in self.rig.aks.machine_changes() if change.kind == "deleted")
        return {change.name for change in ended if change.cause in ("eviction", "upgrade")}

    def cordon_of(self, name):
        node = self.scheduler.nodes.get(name)
        return node.cordon if node else CordonState.OPEN

    def cordon_by_hand(self, name):
        self._follow_machines()
        self.scheduler.set_cordon(self.scheduler.nodes[name], CordonState.FOREIGN)

    def change_cordons(self, old, new):
        for node in self.scheduler.nodes.values():
            if node.cordon is old:
                self.scheduler.set_cordon(node, new)

    def rooms_for_services(self):
        """By node, its free CPUs."""
        nodes = [node for node in self.scheduler.nodes.values() if node.vm_size in self._sizes_for("shared")]
        return {node.name: node.free[0] for node in nodes if node.takes_jobs and not node.fault}

    def read(self, memory, now):
        self._answer()
        self.cycle = _Cycle(self.rooms_for_services(), broken={node.name for node in self.our_nodes() if node.fault})
        for node in self.scheduler.nodes.values():
            if not node.is_spot:
                self.cycle.on_regular_nodes.update(node.running)
            elif node.ready and not node.fault:
                self.cycle.spot_rooms[node] = node.free
        return super().read(memory, now)

    def steer(self, action, now, still_ours):
        self._answer()
        with self.around_steering(action):
            return super().steer(action, now, still_ours)

    def report_on(self, node):
        return replace(super().report_on(node), allocatable=allocatable_of(node.capacity, node.disk_gib))

    def set_cordon(self, node, cordon):
        self._answer()
        if not self._is_ready(node):
            return True
        is_reopening = cordon in (CordonState.OPEN, CordonState.AVOIDED)
        assert not (is_reopening and node in self.cycle.broken), f"replacing: {node} is broken, and was opened to jobs"
        if cordon is CordonState.CLOSED:
            self.cycle.rooms.pop(node, None)
            self.cycle.check()
        return super().set_cordon(node, cordon)

    def in_use(self, nodes, now):
        self._answer()
        return super().in_use(nodes, now)

    def deregister(self, nodes, now):
        self._answer()
        ready = [name for name in nodes if self._is_ready(name)]
        unmarked = [name for name in ready if self.cordon_of(name) is not CordonState.DELETING]
        assert not unmarked, f"promise 5: {unmarked} were taken out without our mark"
        self.deregistered.update(ready)
        return super().deregister(ready, now)

    def evict(self, node):
        self._answer()
        assert any(job.evictable for job in self.submitted), "promise 1: there is nothing here that may be evicted"
        if not self._is_ready(node):
            return
        host = self.scheduler.nodes[node]
        before = [run.job for run in host.running.values()]
        super().evict(node)
        evicted = [job.cpus for job in before if job.job_id not in host.running]
        self.evictions += len(evicted)
        # A node that is marked for deletion is never used again, so a service that slipped onto it has to go.
        if host.cordon is not CordonState.DELETING and not self.is_drained(host.pool):
            self.cycle.evicted += evicted
            self.cycle.check()

    def _is_ready(self, name):
        return name in self.scheduler.nodes and self.scheduler.nodes[name].ready

    def _answer(self):
        if self.is_down:
            raise SourceError("it is down")
        self._follow_machines()
