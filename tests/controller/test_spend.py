import pytest

from catalog.sizes import builtin_catalog
from scaling.config.groups import Group, Limits
from scaling.config.policy import Policy
from scaling.controller.inputs import ClusterConfig
from scaling.controller.state.meter import Meter
from scaling.controller.state.spend import Spend
from scaling.model.jobs import RunningJob, Shape
from scaling.model.learnt import LearntNode
from scaling.model.nodes import Node, Occupancy
from scaling.model.pools import Offering, Pool
from scaling.model.resources import NVIDIA_GPU, Resources
from scaling.model.snapshot import Snapshot
from scaling.model.usage import Usage
from tests.builders import A100, NOW, shape


def test_a_node_that_serves_a_model_is_not_idle_and_its_team_pays():
    config = ClusterConfig(policy=Policy(groups={"gpu": Group(pools=("gpu",), max_nodes=1)}), catalog=builtin_catalog())
    pools = (Pool(name="gpu", offering=Offering(A100), count=1),)
    server = RunningJob(id="ml/llm", name="llm", team="ml", shape=shape(gpus=1), started_at=NOW)
    nodes = (Node(name="n", pool="gpu", occupancy=Occupancy(services=(server,))),)
    spend = Spend()
    spend.sync(
        Snapshot(now=NOW, region="", sizes=config.sizes(pools), pools=pools, nodes=nodes), config, is_visible=True
    )
    usage = spend.meter.usage.groups["gpu"]
    assert (usage.idle_nodes, usage.idle_dollars_per_hour, usage.gpus_in_use) == (0, 0, 1)
    assert spend.meter.rates == (("gpu", "ml", "llm", usage.dollars_per_hour),)


def test_the_clusters_budget_is_spent_by_its_groups_together():
    groups = {name: Group(pools=(name,), max_nodes=1) for name in ("a", "b")}
    policy, nothing = Policy(groups=groups, limits=Limits(monthly_budget=100)), Usage(groups={})

    def stopped(**dollars):
        meter = Meter(at=NOW, usage=nothing, sampled_at=NOW, sampled=nothing, month_dollars=dollars)
        return set(Spend(meter=meter).spent_budgets(policy, NOW))

    assert stopped(a=60, b=39) == set()
    assert stopped(a=60, b=40) == {"a", "b"}


@pytest.mark.parametrize(
    ("advertised", "asked", "share"),
    [
        ({NVIDIA_GPU: 1}, {NVIDIA_GPU: 1}, 1),
        ({NVIDIA_GPU: 4}, {NVIDIA_GPU: 1}, 1 / 4),
        ({f"{NVIDIA_GPU}.shared": 4}, {f"{NVIDIA_GPU}.shared": 1}, 1 / 4),
        ({"nvidia.com/mig-3g.40gb": 2}, {"nvidia.com/mig-3g.40gb": 1}, 3 / 7),
        ({NVIDIA_GPU: 10}, {NVIDIA_GPU: 1, "nvidia.com/gpumem": 40 * 1024}, 1 / 2),
        ({NVIDIA_GPU: 10}, {NVIDIA_GPU: 1, "nvidia.com/gpumem-percentage": 20, "nvidia.com/gpucores": 50}, 1 / 2),
        # Under HAMi, a pod that names no memory has all of the card's.
        ({NVIDIA_GPU: 10}, {NVIDIA_GPU: 1, "nvidia.com/gpucores": 30}, 1),
    ],
)
def test_a_job_on_a_shared_gpu_pays_its_share(advertised, asked, share):
    config = ClusterConfig(policy=Policy(groups={"gpu": Group(pools=("gpu",), max_nodes=1)}), catalog=builtin_catalog())
    pools = (Pool(name="gpu", offering=Offering(A100), count=1),)
    job = RunningJob(id="ml/a", team="ml", shape=Shape(resources=Resources.of(asked)), started_at=NOW)
    nodes = (Node(name="n", pool="gpu", occupancy=Occupancy(running=(job,))),)
    learnt = {"gpu": LearntNode(group="gpu", vm_size=A100, settings="", allocatable=Resources.of(advertised))}
    snapshot = Snapshot(now=NOW, region="", sizes=config.sizes(pools), pools=pools, nodes=nodes, learnt=learnt)
    spend = Spend()
    spend.sync(snapshot, config, is_visible=True)
    assert spend.meter.rates[0].dollars == pytest.approx(3.673 * share)


def test_a_pools_nodes_are_all_metered_wherever_they_are_in_the_snapshot():
    group = Group(pools=("a", "b"), max_nodes=3)
    config = ClusterConfig(policy=Policy(groups={"gpu": group}), catalog=builtin_catalog())
    pools = tuple(Pool(name=name, offering=Offering(A100)) for name in "ab")
    nodes = tuple(Node(name=f"n{number}", pool=name) for number, name in enumerate("aba"))
    spend = Spend()
    spend.sync(
        Snapshot(now=NOW, region="", sizes=config.sizes(pools), pools=pools, nodes=nodes), config, is_visible=True
    )
    assert spend.meter.usage.groups["gpu"].dollars_per_hour == pytest.approx(3 * 3.673)
