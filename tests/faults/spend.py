"""The spend meter, checked against the machines that the simulated AKS ran.

Poolcast cannot meter a change before it has seen it. So at each moment a pool may be metered at any size that it has
had since a cycle last read it and ran to its end. Where nothing has changed since then, the meter must be exact. The
upper figure includes the nodes that were asked for, which are metered from the request on. Those that Azure refused are
refunded, and no refund may take a period below what was really allocated in it.

With a reservation, those bounds hold for what was paid and what was covered together. The month's spend is then checked
against Azure's rule, worked out here without the ledger: each hour of the clock has so many VM-hours free.
"""

from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from catalog.sizes import builtin_catalog
from scaling.model.decision import Action, ActionKind
from scaling.store import names
from scaling.store.formats import from_json
from scaling.store.samples import Samples
from tests.builders import A100
from tests.faults.world import GROUP_OF, SIZE_OF
from tests.rig import CLUSTER

_ROUNDING = 1e-6
_HOUR = timedelta(hours=1)


def _by_first_name(dollars):
    """Adds up what a group has spent under each of its names."""
    totals = Counter()
    for group, amount in dollars.items():
        totals[group.rstrip("0123456789")] += amount
    return totals


def _with_cover(record):
    """Of a sample or a correction: the dollars that it would have without a reservation."""
    totals = Counter(record.dollars)
    totals.update(record.cover.dollars)
    return totals


def _hour_of(at):
    return at.replace(minute=0, second=0, microsecond=0)


@dataclass
class _Reading:
    """What one run of the cycle function has read."""

    blob_writes: int
    is_whole: bool = True
    listed_pools: bool = False
    listed_machines: set = field(default_factory=set)


class Spend:
    def __init__(self, history, new_month, reserved):
        self._history, self._rig, self._world, self._new_month = history, history.rig, history.world, new_month
        # By pool: its group and price, the fewest and most nodes that it may be metered at, and its machines as read.
        self._terms, self._sizes, self._listed = {}, {}, defaultdict(set)
        # The nodes that were seen to be busy, and have been ever since, as `_at_work` gives them.
        self._busy = set()
        self._readings = []
        # By pool, the count of a scale-up that outlived a failed cycle, whatever outcome that cycle stored for it.
        self._still_asked = Counter()
        # By moment, the dollars up to then: by group, the "least" and the "most" in all, and the most that are "idle".
        self._began = self._rig.now
        self._totals = {self._began: Counter()}
        # Each stretch of time, with the ranges that held in it and whether a cycle was stalled.
        self._stretches = []
        # The dollars that the reservation covers in an hour, and the pools that can use it. `_totals` has their least
        # and most as well, and the part of the most that was "beyond" the reservation at the time.
        self._reserved_dollars = reserved * builtin_catalog().require(A100).price_per_hour
        self._reservable = set()
        # The hours whose settling may have been lost with the state.
        self._lost_hours, self._is_loss_unnoticed = set(), False

    def end_of_hour(self):
        """Where there is a reservation, no stretch may run past it."""
        return _hour_of(self._rig.now) + _HOUR if self._reserved_dollars else None

    def note(self, pools, machines):
        """Widens each pool's range to include the present."""
        sizes = self._present_sizes(pools, machines)
        for name, (least, most) in sizes.items():
            before = self._sizes.get(name, (0, 0))
            self._sizes[name] = (min(before[0], least), max(before[1], most))
        self._busy &= self._at_work(self._world.running)
        return sizes

    def _present_sizes(self, pools, machines):
        asked, sizes = self._still_asked.copy(), {}
        for row in self._rig.memory.rows[names.DECISIONS_TABLE, CLUSTER].values():
            if row.get("status") in ("intended", "accepted") and row["kind"] == "scale_up":
                action = from_json(Action, row["action"])
                asked[action.pool] = max(asked[action.pool], action.target)
                self._note_terms(action.pool, action.offering.vm_size, action.offering.priority == "spot")
        for name, pool in pools.items():
            if pool["vmSize"] in GROUP_OF:
                self._note_terms(name, pool["vmSize"], pool.get("scaleSetPriority") == "Spot")
        for name in self._terms:
            here = [machine for machine in machines if machine.pool == name]
            most = max(len(here), pools.get(name, {}).get("count", 0), asked[name])
            sizes[name] = (sum(machine.allocated for machine in here), most)
        return sizes

    def _note_terms(self, pool, vm_size, is_spot):
        if pool not in self._terms:
            size = builtin_catalog().require(vm_size)
            self._terms[pool] = (GROUP_OF[vm_size], size.spot_price_per_hour if is_spot else size.price_per_hour)
            if self._reserved_dollars and vm_size == A100 and not is_spot:
                self._reservable.add(pool)

    def add_up(self, until, *, stalled):
        """A cycle that has stalled may overwrite the sample of the one that took over, which loses the stall's cost."""
        self._stretches.append((self._rig.now, until, dict(self._sizes), stalled))
        self._add_up(*self._stretches[-1], self._busy)

    def goes_back_to_its_last_sample(self):
        """What the meter had seen since is lost, so from then on a pool may be metered at any size that it has had."""
        with self._history.calm():
            sampled = (sample.at for sample in Samples(self._rig.storage.tables, CLUSTER).read())
            since = next((at for at in sampled if at <= self._rig.now), self._began)
        stretches = [each for each in self._stretches if each[1] >= since]
        for name, (least, most) in self._sizes.items():
            past = [sizes.get(name, (0, 0)) for _, _, sizes, _ in stretches] + [(0, 0)] * (since == self._began)
            self._sizes[name] = (min([least, *(each[0] for each in past)]), max([most, *(each[1] for each in past)]))
        self._busy = set()
        self._lost_hours |= {_hour_of(at) for at in (since - _HOUR, self._rig.now, *(each[0] for each in stretches))}
        # The next cycle finds the loss, and may come in a later hour.
        self._is_loss_unnoticed = True
        for began, until, _, stalled in stretches:
            if began >= since:
                self._add_up(began, until, self._sizes, stalled, self._busy)

    def _add_up(self, since, until, sizes, stalled, busy):
        totals, hours = self._totals[since].copy(), (until - since) / timedelta(hours=1)
        for name, (least, most) in sizes.items():
            group, price = self._terms[name]
            totals[group, "least"] += 0 if stalled else least * price * hours
            totals[group, "most"] += most * price * hours
            totals[group, "idle"] += (most - len({node for node, _ in busy} & self._listed[name])) * price * hours
        if self._reservable:
            rates = [[nodes * self._terms[name][1] for nodes in sizes.get(name, (0, 0))] for name in self._reservable]
            least, most = map(sum, zip(*rates, strict=True))
            totals["reservable", "least"] += 0 if stalled else least * hours
            totals["reservable", "most"] += most * hours
            totals["reservable", "beyond"] += max(most - self._reserved_dollars, 0) * hours
        self._totals[until] = totals

    @contextmanager
    def watching(self):
        """Around one run of the cycle function. Narrows the ranges of what it reads, unless it fails."""
        rig = self._rig
        machines = rig.machines()
        before, busy = self.note(rig.aks.pool_properties(CLUSTER), machines), self._known_to_be_busy()
        reading = _Reading(blob_writes=rig.memory.calls["write"])
        self._readings.append(reading)
        if self._is_loss_unnoticed:
            self._lost_hours.add(_hour_of(rig.now))
        try:
            yield
        except BaseException:
            reading.is_whole = False
            raise
        finally:
            self._readings.pop()
            if self._still_asked or not reading.is_whole:
                self._still_asked = self._stored_scale_ups()
        if reading.is_whole and reading.listed_pools:
            self._busy, self._is_loss_unnoticed = busy, False
            for name in reading.listed_machines & before.keys():
                self._sizes[name] = before[name]
                self._listed[name] = {machine.name for machine in machines if machine.pool == name}

    def _stored_scale_ups(self):
        targets = Counter()
        for pool, operation in self._rig.state.pools.operations.items():
            if operation.kind is ActionKind.SCALE_UP:
                targets[pool] = operation.target
                # The pool may never have been made, and so be known from nowhere else.
                self._note_terms(pool, operation.pool.offering.vm_size, operation.pool.offering.priority == "spot")
        return targets

    def _known_to_be_busy(self):
        running = self._world.running
        if self._history.with_scheduler:
            return self._busy if self._world.is_down else self._at_work(running)
        unheard = " ".join(text for _, _, text in self._rig.memory.messages[names.JOBS_QUEUE])
        return self._at_work(run for run in running if f'"{run.job.job_id}"' not in unheard)

    def _at_work(self, runs):
        """With messages alone a node goes with its job, since its end may be heard before the next one's start."""
        return {(node, None if self._history.with_scheduler else run) for run in runs for node in run.node_names}

    def blinded(self):
        for reading in self._readings:
            reading.is_whole = False

    def pools_were_listed(self):
        self._readings[-1].listed_pools = True

    def machines_were_listed(self, pool):
        """A list that comes after a decision's inputs were stored is a last look before a write, and is not metered."""
        if self._readings[-1].blob_writes == self._rig.memory.calls["write"]:
            self._readings[-1].listed_machines.add(pool)

    def check(self):
        since = self._began
        for sample in list(Samples(self._rig.storage.tables, CLUSTER).read())[::-1]:
            self._check_dollars("a sample", _with_cover(sample), self._between(since, sample.at), since, sample.at)
            for group, dollars in _by_first_name(sample.idle_dollars).items():
                most = self._between(since, sample.at)[group, "idle"]
                assert dollars <= most + _ROUNDING, f"idle spend: ${dollars} up to {sample.at}, of at most ${most}"
            for refund in sample.corrections:
                self._check_refund(refund)
            since = sample.at
        if meter := self._rig.state.spend.meter:
            month_began = self._new_month if meter.at >= self._new_month else self._began
            bounds = self._beyond_the_reservation(month_began, meter.at)
            self._check_dollars("the month", meter.month_dollars, bounds, month_began, meter.at)

    def _beyond_the_reservation(self, since, until):
        """An hour that is not settled is metered moment by moment, which never comes to less."""
        bounds = self._between(since, until)
        while self._reserved_dollars and since < until:
            hour = _hour_of(since)
            end = min(hour + _HOUR, until)
            ran = self._between(since, end)
            least, most = ran["reservable", "least"], ran["reservable", "most"]
            is_settled = end == hour + _HOUR and hour not in self._lost_hours
            most_paid = max(most - self._reserved_dollars, 0) if is_settled else ran["reservable", "beyond"]
            bounds["solo", "least"] -= min(least, self._reserved_dollars)
            bounds["solo", "most"] -= most - most_paid
            since = end
        return bounds

    def _check_refund(self, refund):
        bounds = self._between(max(refund.since, self._began), refund.until)
        for group, dollars in _by_first_name(_with_cover(refund)).items():
            most = bounds[group, "most"] - bounds[group, "least"]
            assert -_ROUNDING <= -dollars <= most + _ROUNDING, (
                f"spend: ${-dollars} is refunded up to {refund.until}, of ${most}"
            )

    def _check_dollars(self, what, metered, bounds, since, until):
        metered = _by_first_name(metered)
        for group in SIZE_OF:
            least, dollars, most = bounds[group, "least"], metered.get(group, 0), bounds[group, "most"]
            assert least - _ROUNDING <= dollars <= most + _ROUNDING, (
                f"spend: {what} has ${dollars} for {group} from {since} to {until}, not ${least} to ${most}"
            )

    def _between(self, since, until):
        assert until in self._totals, f"spend: it is counted up to {until}, a time that never was"
        return self._totals[until] - self._totals[since]
