from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.model.arrivals import Patience
from scaling.model.placement import Flexibility
from scaling.model.snapshot import PlannerMemory
from scaling.planner import learn_arrivals, plan
from scaling.planner.context import PlanContext
from scaling.planner.policies.auto.forecast_context import ForecastContext
from tests.builders import NOW, gpu_job, scene
from tests.planner.test_moves import GROUP, POOLS

PATIENT = Flexibility(max_wait_s=8 * 3600)


def share_after(*batches):
    """Each batch lists what its jobs allow, and comes a minute after the last."""
    snapshot, policy = scene({"gpu": GROUP}, POOLS)
    for minute, batch in enumerate(batches):
        now = NOW + timedelta(minutes=minute)
        snapshot = replace(snapshot, now=now, jobs=tuple(gpu_job(submitted_at=now, flexibility=f) for f in batch))
        snapshot = learn_arrivals(learn_arrivals(snapshot, policy), policy)
    return plan(snapshot, policy).memory.patience.share


def test_the_share_follows_the_jobs_that_allow_a_wait():
    assert share_after(*[[Flexibility()]] * 5) == 0
    assert share_after(*[[PATIENT], [Flexibility()]] * 100) == pytest.approx(0.5, abs=0.02)


def test_a_sweep_counts_as_one_job():
    assert share_after([PATIENT] * 50) == share_after([PATIENT]) == pytest.approx(0.02)


@pytest.mark.parametrize(("share", "node_price"), [(0, 0.68), (0.5, 2.18), (1, 3.67)])
def test_the_price_of_waiting_goes_from_the_spot_price_to_the_regular_one(share, node_price):
    context = PlanContext(*scene({"gpu": GROUP}, POOLS, memory=PlannerMemory(patience=Patience(share=share))))
    assert ForecastContext(context, ["gpu"]).wait_price(gpu_job()) == pytest.approx(6 * node_price, rel=0.01)
