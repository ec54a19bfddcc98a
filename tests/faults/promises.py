"""The promises, checked against the simulated AKS and the world. Promise 1 is checked by the world itself."""

import json
import re
from datetime import timedelta

from scaling.aks.documents import GROUP_TAG
from scaling.aks.operations import Phase
from scaling.model.decision import ActionKind
from scaling.model.jobs import Ending
from scaling.model.nodes import CordonState
from scaling.model.reasons import NodeCode
from scaling.sandbox.aks import Timings
from scaling.store import names
from scaling.store.losses import Losses
from tests.faults.world import GROUP_OF, LARGE, SIZE_OF, group_of
from tests.rig import CLUSTER

MAX_NODES = 5
# The CPUs that a small job or a service may ask for. A shared node has room for 7, and not for 8.
SMALL_CPUS = (2, 3)
# So a node that cannot take another holds at least this many.
_CPUS_OF_A_FULL_NODE = 5
# `auto` expects nothing until jobs have come at this many moments.
_MOMENTS_BEFORE_SPARES = 8
# It looks two boot times ahead. The rest allows for slow boots, and for late messages that make jobs seem closer.
_LOOK_AHEAD = timedelta(minutes=45)
_FOR_REPLACEMENT = re.compile(r"is expected to cost \S+ on a new node of [^;]*spot")


def pool_of(path):
    return path.split("/agentPools/")[1].split("?")[0].split("/")[0]


def _is_spot(pool):
    return pool.get("scaleSetPriority") == "Spot"


def _is_upgrading(pool):
    return "Upgrad" in pool["provisioningState"]


def _most_nodes_for(jobs, size):
    """The most nodes that a size may have just after a purchase, which is made only for what fits on no node."""
    if size != SIZE_OF["shared"]:
        return sum(job.nodes for job in jobs)
    cpus = sum(job.cpus for job in jobs if job.nodes == 1 and job.sizes != {LARGE})
    # Every node but the last is full, and the last has something on it.
    for_singles = (cpus - min(SMALL_CPUS)) // _CPUS_OF_A_FULL_NODE + 1
    return for_singles + sum(job.nodes for job in jobs if job.nodes > 1)


class Promises:
    def __init__(self, history):
        self.history, self.rig, self.world = history, history.rig, history.world
        self.known_open = {}
        self.submitted_before = 0
        self.spares_bought = 0

    def pools(self):
        return self.rig.aks.pool_properties(CLUSTER)

    def begin_round(self):
        """Notes the work that Poolcast may still believe in: its end is not stored, or has not come."""
        world, queued = self.world, [text for _, _, text in self.rig.memory.messages[names.JOBS_QUEUE]]
        open_ids = {job.job_id for job in world.live} | {json.loads(text)["job_id"] for text in queued}
        self.known_open = {job.job_id: job for job in world.submitted if job.job_id in open_ids}
        self.submitted_before = len(world.submitted)

    def check_that_the_intent_is_stored(self, path):
        """If the process died now, the next cycle would know nothing of a write whose intent it did not find."""
        assert pool_of(path) in self.rig.state.pools.operations, f"promise 3: no intent is stored for {path}"

    def before_write(self, method, path, body):
        pool = pool_of(path)
        tag = (self.pools().get(pool) or body["properties"]).get("tags", {}).get(GROUP_TAG, "")
        assert pool == "solo" or tag.rstrip("0123456789") in SIZE_OF, f"promise 5: {method} {path}"
        rows = self.rig.memory.rows[names.DECISIONS_TABLE, CLUSTER].values()
        assert any(row.get("pool") == pool and row["status"] == "intended" for row in rows), f"promise 8: {path}"
        if "deleteMachines" in path:
            assert not self.world.is_down, "promise 2: a node was removed while the scheduler could not be read"
            assert CordonState.FOREIGN not in map(self.world.cordon_of, body["machineNames"]), (
                "promise 5: not our cordon"
            )

    def wanted(self):
        return [*self.known_open.values(), *self.world.submitted[self.submitted_before :]]

    def around_write(self, path, body, wanted_when_sent, write):
        before = self.pools().get(pool_of(path), {}).get("count", 0)
        machines = {machine.name for machine in self.rig.machines() if machine.allocated and not machine.deleting}
        try:
            write()
        finally:
            after = self.pools().get(pool_of(path), {})
            if body and "properties" in body:
                left = {machine.name for machine in self.rig.machines() if not machine.deleting}
                assert machines <= left, f"promise 1: a count deleted {machines - left}, of AKS's choosing"
                if after.get("count", 0) > before:
                    self._check_purchase(pool_of(path), wanted_when_sent)

    def _check_purchase(self, grown, wanted_when_sent):
        ours = {name: pool for name, pool in self.pools().items() if pool["vmSize"] in GROUP_OF}
        size = ours[grown]["vmSize"]
        machines = self.rig.machines()
        nodes = {
            name: max(pool["count"], 0 if _is_upgrading(pool) else sum(m.pool == name for m in machines))
            for name, pool in ours.items()
        }
        assert sum(nodes.values()) <= self.history.cluster_limit, f"promise 4: {nodes} in the cluster"
        # A renamed group's pools count for the cluster alone, and no job counts on their nodes.
        group = GROUP_OF[size]
        pools = {name: pool for name, pool in ours.items() if GROUP_OF[pool["vmSize"]] == group}
        pools = {name: pool for name, pool in pools.items() if self._is_current(name, pool)}
        assert sum(map(nodes.get, pools)) <= MAX_NODES, f"promise 4: {nodes}, too many in {group}"
        self.history.replacing.check_purchase(group)
        wanted = [[job for job in jobs if group_of(job) == group] for jobs in (wanted_when_sent, self.wanted())]
        settled = {name: pool for name, pool in pools.items() if pool["vmSize"] == size and not _is_upgrading(pool)}
        # An old pool's nodes get successors while they are still there.
        for name in self.history.replacing.outdated_pools() - {grown}:
            settled.pop(name, None)
        gangs = [job for jobs in wanted for job in jobs if job.nodes > 1]
        if gangs:
            # A gang stays in one pool, so it cannot count on the nodes of another.
            settled = {name: pool for name, pool in settled.items() if name == grown}
        if group == "gangs":
            self._check_that_a_gang_is_whole(nodes[grown], gangs)
        if group == "shared" and self._passed_over_spot(grown):
            settled = {name: pool for name, pool in settled.items() if not _is_spot(pool)}
        if any(job.means or job.max_wait_s for jobs in wanted for job in jobs):
            # Such a job may wait for spot, or be moved to it, beside a regular node; and it may be kept off spot.
            settled = {name: pool for name, pool in settled.items() if _is_spot(pool) == _is_spot(ours[grown])}
        replaces_regular = self.history.mode == "auto" and _is_spot(ours[grown])
        sound = self._sound_nodes(settled, machines, replaces_regular)
        needed = max(_most_nodes_for(jobs, size) for jobs in wanted)
        spares, minimum = self._most_spares(group), self.history.minimum if group == "solo" else 0
        allowed = max(needed + spares, minimum) + self._evicted_unheard(group)
        assert sound <= allowed, f"promise 3: {sound} nodes in {group}, {needed} for its work, {spares} spares"
        self.spares_bought += sound > max(needed, minimum)

    def _check_that_a_gang_is_whole(self, nodes_in_pool, gangs):
        if gangs and not self._most_spares("gangs"):
            fewest = min(gang.nodes for gang in gangs)
            assert nodes_in_pool >= fewest, f"promise 6: a pool grew to {nodes_in_pool}, and no gang is under {fewest}"

    def _is_current(self, name, pool):
        return name == "solo" or pool["tags"][GROUP_TAG] in self.history.groups

    def _evicted_unheard(self, group):
        """With messages alone, a pool's count covers an evicted node until its job's end is heard, for promise 1."""
        failed = (self.known_open.get(run.id) for run in self.world.ended if run.ending is Ending.FAILED)
        return sum(job.nodes for job in failed if job and group_of(job) == group)

    def _most_spares(self, group):
        """`auto` expects what has happened before, so never more work than has ever come within its look ahead."""
        jobs = [job for job in self.world.submitted if group_of(job) == group and not job.service]
        if self.history.mode != "auto" or len(jobs) < _MOMENTS_BEFORE_SPARES:
            return 0
        spans = [(job.submit_s, job.submit_s + _LOOK_AHEAD.total_seconds()) for job in jobs]
        return max(sum(job.nodes for job in jobs if first <= job.submit_s <= last) for first, last in spans)

    def _sound_nodes(self, pools, machines, replaces_regular):
        """Those that a job can count on: usable or booting and not on their way out, or in an operation on time."""
        state = self.rig.state
        known, operations = state.nodes.machines, state.pools.operations

        replaced = self._closed_for_replacement() if replaces_regular else ()
        created_at = {each.name: each.at for each in self.rig.aks.machine_changes() if each.kind == "created"}

        def is_there(machine):
            boot = Timings().gpu_boot if machine.size.gpus else Timings().boot
            is_booting = machine.name in created_at and self.rig.now - created_at[machine.name] < boot
            return machine.usable or (is_booting and not machine.deleting)

        def is_sound(machine):
            record = known.get(machine.name)
            cordons = {self.world.cordon_of(machine.name), record and record.cordon}
            leaving = cordons & {CordonState.DELETING, CordonState.FOREIGN}
            if machine.name in replaced and machine.priority == "regular" and CordonState.CLOSED in cordons:
                return False
            # One that has been mended stays closed for a while.
            node = self.world.scheduler.nodes.get(machine.name)
            if machine.name in self.world.ever_broken and node and (node.fault or CordonState.CLOSED in cordons):
                return False
            return is_there(machine) and not leaving and not (record and record.doubtful)

        sound = 0
        for name, pool in pools.items():
            here = [machine for machine in machines if machine.pool == name]
            sound += sum(map(is_sound, here))
            # A repair shows as scaling too, but it lowers the count, so no job can expect a node of it.
            ours = operations.get(name)
            brings_nothing = ours and (ours.phase is Phase.HUNG or ours.kind is ActionKind.REPAIR)
            if pool["provisioningState"] in ("Scaling", "Creating") and not brings_nothing:
                sound += pool["count"] - sum(is_there(machine) or machine.name in known for machine in here)
        return sound

    def _passed_over_spot(self, pool):
        """Whether the stored decision says that an announced job is better off here than on idle spot nodes."""
        if self.history.with_scheduler or _is_spot(self.pools()[pool]):
            return False
        with self.history.calm():
            reasons = [action.reason for action, _ in self.rig.actions(ActionKind.SCALE_UP) if action.pool == pool]
        return "passed over the room on spot" in reasons[-1]

    def _closed_for_replacement(self):
        """The nodes that were last closed because a spot node would be cheaper, as the stored decision says."""
        with self.history.calm():
            closings = [action for action, _ in self.rig.actions(ActionKind.CLOSE)]
        reasons = {node: action.reason for action in closings for node in action.nodes}
        return {node for node, reason in reasons.items() if _FOR_REPLACEMENT.search(reason)}

    def mend_other_peoples_failures(self):
        """A pool that failed in somebody else's operation is left alone, and they are told to reconcile it.

        So is one whose failure Poolcast cannot place, until it is empty. With a service in it, it never will be.
        """
        in_doubt = self.history.touched | {run.nodes[0].pool for run in self.world.running_services()}
        if self.history.replaces and self.history.minimum:
            # Nor will one in which a minimum's successor comes before the old node goes.
            in_doubt |= {machine.pool for machine in self.rig.machines() if machine.vm_size == SIZE_OF["solo"]}
        for name, pool in self.pools().items():
            # They wait for a running operation, which their write would cut short.
            is_theirs = name in in_doubt and pool["provisioningState"] in ("Failed", "Succeeded")
            if is_theirs and any(
                note.subject == name and "reconciles it" in note.text for note in self.rig.state.notes
            ):
                self.rig.aks.edit_count(CLUSTER, name, max(pool["count"], len(self.rig.machines(name))))

    def check_that_no_damage_is_forgotten(self):
        """A blob that has not been read since is still as it was left."""
        recorded = {loss.blob for loss in Losses(self.rig.storage.tables, CLUSTER).read()}
        for (container, name), data in self.history.damaged.items():
            is_unread = self.rig.storage.blobs.read(container, name) == data
            assert is_unread or f"{container}/{name}" in recorded, f"damage: {name} was replaced without a word"
        assert len(recorded) <= len(self.history.damaged), f"damage: {recorded} were not all damaged"

    def unrest(self):
        """What keeps promises 6 and 7 from holding yet."""
        world = self.world
        if world.scheduler.waiting or world.running:
            return f"promise 6: {list(world.scheduler.waiting)} still wait"
        held = {run.nodes[0].name: run.nodes[0] for run in world.running_services()}
        for node in held.values():
            if why := self._wrong_with_keeping(node):
                return f"promise 7: {node.name} {why}"
        for group, fewest in (("solo", self.history.minimum), ("gangs", 0), ("shared", len(held))):
            machines = [machine for machine in self.rig.machines() if GROUP_OF.get(machine.vm_size) == group]
            # Somebody's interrupted upgrade can leave its surge machine above the count.
            count = sum(
                max(pool["count"], len(self.rig.machines(name)) if name in self.history.touched else 0)
                for name, pool in self.pools().items()
                if GROUP_OF.get(pool["vmSize"]) == group
            )
            in_order = [m.name in held or (m.usable and world.cordon_of(m.name) is CordonState.OPEN) for m in machines]
            if not count == len(machines) == sum(in_order) == fewest:
                return f"promise 7: a count of {count} and the machines {machines}, for a minimum of {fewest}"
        return self.history.replacing.unrest() if self.history.replaces else None

    def _wrong_with_keeping(self, node):
        """A node with only services on it stays if it is pinned and says so, or if they might not fit elsewhere."""
        if node.pinned_services:
            reasons = [kept.stays.code for kept in self.rig.state.memory.kept_nodes if node.name in kept.nodes]
            return None if reasons == [NodeCode.PINNED] else f"is pinned, and is said to stay for {reasons}"
        if not (node.takes_jobs or node.fault):
            return "is closed, and its services are still on it"
        cpus = sum(run.job.cpus for run in node.running.values())
        old_pools, nodes = self.history.replacing.old_pools(), self.world.scheduler.nodes
        for other, room in self.world.rooms_for_services().items():
            if other != node.name and cpus <= room and nodes[other].pool not in old_pools:
                return f"is kept for services that fit on {other}"
        return None
