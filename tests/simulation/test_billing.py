"""A replay's cost and floor are both beyond commitments."""

import pytest

from catalog.sizes import builtin_catalog
from scaling.config.configuration import Configuration
from scaling.simulation.replay import simulate
from scaling.simulation.setting import as_configured
from scaling.simulation.traces import TraceJob
from tests.builders import A100, RESOURCE_ID

PRICE = 3.673
RESERVATION = {"vm_size": A100, "region": "westus3", "nodes": 4}


def replayed(count, runtime_s, policy="auto", group=None, **top):
    groups = {"gpu": {"template": "gpu", "vm_sizes": [A100], "max_nodes": 20, **(group or {})}}
    configuration = Configuration.model_validate(
        {"clusters": {"c": {"resource_id": RESOURCE_ID, "groups": groups}}, **top}
    )
    jobs = [
        TraceJob(job_id=str(n), submit_s=0, runtime_s=runtime_s, cpus=1, memory_mib=1, gpus=1) for n in range(count)
    ]
    setting = as_configured(configuration, configuration.clusters["c"], jobs=jobs, catalog=builtin_catalog("westus3"))
    return simulate(jobs, setting.world, setting.scaler(policy, jobs))


@pytest.mark.parametrize("policy", ["auto", "aks-default"])
def test_jobs_that_queue_for_reserved_nodes_have_no_negative_overhead(policy):
    outcome = replayed(40, 3600, policy, {"pools": ["paid"], "reserved": {"paid": 4}, "max_nodes": 4})
    assert (outcome.cost, outcome.floor, outcome.overspend) == (0, 0, 0)


def test_parts_of_an_hour_add_up():
    assert replayed(8, 900, "idle-0", reservations={"r": RESERVATION}).cost == 0
    whole = replayed(12, 1800, "idle-0").cost
    outcome = replayed(12, 1800, "idle-0", reservations={"r": RESERVATION})
    assert (outcome.cost, outcome.floor) == pytest.approx((whole - 4 * PRICE, 2 * PRICE))


def test_a_savings_plan_pays_for_more_than_its_dollars():
    outcome = replayed(12, 1800, "idle-0", savings_plans={"p": {"dollars_per_hour": 8, "discount_percent": 20}})
    assert (outcome.cost, outcome.floor) == pytest.approx((replayed(12, 1800, "idle-0").cost - 10, 6 * PRICE - 10))


def test_auto_fills_a_reservation_before_spot_unless_it_has_ended():
    group = {"priorities": ["spot", "regular"]}
    assert replayed(4, 7200, group=group, reservations={"r": RESERVATION}).cost == 0
    ended = replayed(4, 7200, group=group, reservations={"r": RESERVATION | {"ends": "2020-01-01"}})
    assert ended.cost == replayed(4, 7200, group=group).cost > 0
