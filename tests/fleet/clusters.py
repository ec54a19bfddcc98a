"""A fleet whose clusters are snapshots, each planned and quoted by the real code."""

from dataclasses import replace
from datetime import timedelta

from scaling.config.fleets import Fleet
from scaling.fleet.candidates import Candidate
from scaling.fleet.choice import better_elsewhere, choose, quotes_of
from scaling.fleet.ports import FleetConfig
from scaling.model.availability import Availability, availability_key
from scaling.model.capacity import Hold
from scaling.model.fleet import Assignment, Custody, Handover, Terms
from scaling.model.forecasts import Forecasts
from scaling.model.placement import HELD
from scaling.model.pools import Priority
from scaling.planner import plan
from scaling.store.formats import from_json, to_json
from tests.builders import A100, NOW, job, pool, scene, shape

HOUR = 3600
SPOT, REGULAR = Priority.SPOT, Priority.REGULAR
AT_HOME = Terms(data_in="east")


def cluster(*, spot=False, size=A100, group=None, price=None, out=(), nodes=(), top=None, **fields):
    """One group, with a pool `regular` and perhaps a pool `spot`. The priorities in `out` have just been refused."""
    priorities = (SPOT, REGULAR) if spot else (REGULAR,)
    counts = {each: sum(node.pool == each for node in nodes) for each in priorities}
    pools = [pool(str(each), size, "1", each, count=counts[each]) for each in priorities]
    groups = {"gpu": {"pools": [each.name for each in pools], "make_pools": False, **(group or {})}}
    snapshot, policy = scene(groups, pools, nodes=tuple(nodes), top=top, **fields)
    vm = snapshot.sizes[size]
    if price:
        snapshot = replace(snapshot, sizes={size: replace(vm, price_per_hour=price)})
    for priority in out:
        down = Availability(at=NOW).observed("1", NOW, up=False)
        hold = Hold(code="AllocationFailed", until=NOW + timedelta(minutes=5), priority=priority)
        availability = {**snapshot.availability, availability_key(vm, priority): down}
        snapshot = replace(snapshot, holds=(*snapshot.holds, hold), availability=availability)
    return snapshot, policy


def held(hours=1.0, needs=None, **fields):
    fields = {"steering": HELD, "checkpoint_s": 1800, "expected_runtime_s": hours * HOUR, **fields}
    made = job(needs or shape(gpus=1), **fields)
    return replace(made, fleet_key=made.id)


def row(waiting, name, terms=AT_HOME, at=NOW, **fields):
    trail = (Handover(at=at, cluster=name, custody=Custody.GIVEN, reason=""),)
    return Assignment(
        key=waiting.id,
        job=waiting.id,
        inbox="",
        cluster=name,
        custody=Custody.GIVEN,
        terms=terms,
        trail=trail,
        **fields,
    )


class Clusters:
    """The first is home."""

    def __init__(self, settings=None, **clusters):
        self.snapshots = {name: replace(snapshot, region=f"{name}us") for name, (snapshot, _) in clusters.items()}
        fleet = Fleet(clusters=tuple(clusters), home=next(iter(clusters)), **(settings or {}))
        self.config = FleetConfig(name="f", settings=fleet, policies={name: each[1] for name, each in clusters.items()})
        self.quotes = {}
        for name in clusters:
            self.cycle(name)

    def cycle(self, name, *jobs, **changes):
        """Plans with these further jobs, and publishes as if through storage."""
        snapshot = replace(self.snapshots[name], **changes)
        snapshot = replace(snapshot, jobs=(*snapshot.jobs, *jobs))
        decision = plan(snapshot, self.config.policies[name])
        quotes = quotes_of(self.config, name, snapshot, decision)
        self.quotes[name] = from_json(type(quotes), to_json(quotes))
        return snapshot, decision

    def choose(self, *jobs, terms=AT_HOME, rows=None, given=(), now=NOW):
        candidates = [Candidate(each.id, [each], terms, (rows or {}).get(each.id)) for each in jobs]
        choices = choose(self.config, candidates, self.quotes, lambda _: Forecasts(), now, given)
        return [choices[each.id] for each in jobs]

    def where(self, *jobs, **options):
        return [choice.cluster for choice in self.choose(*jobs, **options)]

    def review(self, name, *jobs, terms=AT_HOME, **fields):
        """By job, why the cluster would return it."""
        snapshot, decision = self.cycle(name, *jobs)
        candidates = [Candidate(each.id, [each], terms, row(each, name, terms, **fields)) for each in jobs]
        return better_elsewhere(self.config, name, candidates, self.quotes, snapshot, decision)
