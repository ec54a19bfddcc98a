from dataclasses import replace
from datetime import timedelta

import pytest

from catalog.sizes import builtin_catalog
from scaling.aks.failures import Cause, Failure
from scaling.controller.state.capacity import Capacity
from scaling.controller.state.events import NodeEvicted, ScaleUpFailed
from scaling.model.availability import Availability, EvictedJob, availability_key
from scaling.model.pools import Offering, Priority
from scaling.sandbox.aks import Quirks
from tests.builders import D8, NOW, pool
from tests.rig import CLUSTER, Rig

SPOT = Offering(D8, Priority.SPOT, ("1",))


def at(**elapsed):
    return NOW + timedelta(**elapsed)


def outages(minutes, times=20):
    """A zone that was seen to go down and come back, once a day."""
    known = Availability(at=NOW)
    for day in range(-times, 0):
        for minute in range(0, minutes + 1, 5):
            known = known.observed("1", at(days=day, minutes=minute), up=minute == minutes)
    return known


def test_the_longer_an_outage_has_lasted_the_longer_it_is_expected_to_go_on():
    known, rates = Availability(at=NOW), []
    for minute in range(0, 240, 10):
        known = known.observed("1", at(minutes=minute), up=False)
        rates.append(known.lifetime("1", at(minutes=minute), up=False).rate)
    assert rates == sorted(rates, reverse=True)
    assert rates[-1] < rates[0] / 4


def test_how_long_outages_last_is_learnt():
    short, long = (outages(minutes).lifetime("1", NOW, up=False).rate for minutes in (10, 300))
    assert short > 2 * long


def test_a_refusal_lowers_the_chance_of_the_other_zones_and_fades():
    unknown = Availability(at=NOW)
    known = unknown.observed("1", NOW, up=False)
    assert known.chance("1", NOW) == 0 < known.chance("2", NOW) < 0.7 * unknown.chance("2", NOW)
    assert known.chance("1", at(days=7)) > 0.7


def test_what_azure_states_is_the_prior():
    usual = Availability(at=NOW)
    stated = replace(usual, stated_eviction_rate=0.2, stated_chances={"2": 0.3})
    assert stated.lifetime("1", NOW, up=True).survival(3600) == pytest.approx(0.8)
    assert stated.chance("2", NOW) == pytest.approx(0.3)
    assert stated.chance("1", NOW) == usual.chance("1", NOW)


def hold_after_refusal(capacity, now):
    event = ScaleUpFailed(Failure(code="Refused", cause=Cause.ZONE_FULL), pool("cpu", D8, "1"), 1)
    capacity.take_failure(event, builtin_catalog(), {}, now)
    return capacity.holds[-1].until - now


def refused_for_hours():
    capacity, now = Capacity(), NOW
    while now < at(hours=8):
        now += (hold := hold_after_refusal(capacity, now))
    assert timedelta(minutes=20) < hold <= timedelta(hours=1)
    return capacity, now


def test_a_hold_is_short_where_outages_have_been():
    capacity = Capacity(availability={availability_key(builtin_catalog().get(D8), Priority.REGULAR): outages(10)})
    assert hold_after_refusal(capacity, NOW) < timedelta(minutes=4)


def test_a_failure_weeks_after_the_last_starts_afresh():
    capacity, now = refused_for_hours()
    assert hold_after_refusal(capacity, now + timedelta(weeks=3)) == timedelta(minutes=10)


@pytest.mark.parametrize("subject", ["", D8, "refused"])
def test_clearing_a_hold_forgets_the_failures_that_led_to_it(subject):
    capacity, now = refused_for_hours()
    capacity.clear(subject, builtin_catalog())
    assert hold_after_refusal(capacity, now) == timedelta(minutes=10)


def test_an_evicted_job_is_remembered_once_for_all_its_nodes():
    capacity = Capacity()
    for started, now in ((NOW, at(hours=1)), (NOW, at(hours=1)), (at(hours=2), at(hours=2, minutes=10))):
        capacity.take_eviction(NodeEvicted(SPOT, started, {"train": started}), builtin_catalog(), (), now)
    assert capacity.evicted_jobs == {
        "train": EvictedJob(at=now, times=2, longest_s=3600, total_s=4200, runs_s=(3600, 600))
    }


def test_an_evicted_job_is_forgotten_after_days_but_never_while_it_runs():
    capacity, first = Capacity(), dict.fromkeys(("ended", "running", "again"), NOW)
    capacity.take_eviction(NodeEvicted(SPOT, NOW, first), builtin_catalog(), (), at(hours=1))
    capacity.take_eviction(NodeEvicted(SPOT, NOW, {"again": at(hours=2)}), builtin_catalog(), {"running"}, at(days=5))
    assert {job: each.times for job, each in capacity.evicted_jobs.items()} == {"running": 1, "again": 2}


@pytest.mark.parametrize("mode", ["auto", "basic"])
@pytest.mark.parametrize("lowers_count", [True, False])
def test_regular_nodes_are_bought_when_every_spot_node_is_evicted_as_it_comes(mode, lowers_count):
    group = {"template": "cpu", "priorities": ["spot", "regular"], "mode": mode}
    rig, evicted = Rig({"cpu": group}, quirks=Quirks(eviction_lowers_count=lowers_count)), []

    def evict():
        for machine in rig.machines():
            if machine.usable and machine.priority == "spot":
                rig.aks.evict(CLUSTER, machine.name)
                evicted.append(machine.name)

    rig.add_pool("cpu", D8)
    rig.each_step.append(evict)
    rig.submit("job", cpus=4)
    rig.run(minutes=30, until=lambda: any(machine.priority == "regular" for machine in rig.machines()))
    assert 1 <= len(evicted) <= 3
