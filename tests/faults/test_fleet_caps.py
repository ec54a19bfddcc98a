"""A fleet's cap holds while cycles overlap, stall until their leases run out, die, and lose storage's replies."""

import random
from contextlib import contextmanager, suppress

import pytest

from scaling.runtime.triggers import receive_cycle_message
from scaling.runtime.wakeups import CycleMessage
from scaling.store.ports import StorageError
from tests.builders import A100
from tests.fleet_rig import FleetRig

CAP = 4
REGIONS = {"east": "eastus2", "west": "westus3", "south": "southcentralus"}
SEEDS = range(5)


class Crash(BaseException):
    pass


class History:
    """Before any call to storage or AKS, another process may run a whole cycle, and the call may go wrong."""

    def __init__(self, seed):
        self.random, self.depth, self.most_nodes, self.jobs = random.Random(seed), 0, 0, []
        group = {"pools": ["gpu"], "make_pools": False, "idle_time": "0s"}
        rig = self.rig = FleetRig({"gpu": group}, regions=REGIONS, fleet={"max_nodes": CAP})
        rig.add_pool("gpu", A100)
        rig.run(seconds=20)
        rig.around_aks = self.around_aks
        # Each process has its own memory of the ledger.
        self.apps = [rig.new_app(), rig.new_app()]

    def play(self):
        for wave in range(3):
            self.replace_jobs(wave)
            self.rig.memory.around = self.around_storage
            for _ in range(6):
                self.cycle()
                self.rig.skip(seconds=self.random.choice([1, 20, 200]))
            self.rig.memory.around = None
            self.replace_jobs(None)
            for _ in range(self.random.randint(2, 6)):
                self.rig.skip(minutes=3)
                for cluster in REGIONS:
                    self.cycle(cluster)
        return self

    def replace_jobs(self, wave):
        for cluster, job in self.jobs:
            self.rig.send({"event": "cancelled", "job_id": job, "cluster": cluster})
        self.jobs = [] if wave is None else [(cluster, f"{cluster}{wave}") for cluster in REGIONS]
        for cluster, job in self.jobs:
            self.rig.submit(job, gpus=1, count=self.random.randint(1, CAP), cluster=cluster)
        self.rig._take_in_job_messages()

    def cycle(self, cluster=None):
        tick = CycleMessage(cluster=cluster or self.random.choice(list(REGIONS)), reason="tick", due=self.rig.now)
        self.depth += 1
        with suppress(Crash, StorageError):
            receive_cycle_message(self.apps[self.depth % 2], tick.model_dump_json().encode())
        self.depth -= 1

    @contextmanager
    def around_storage(self, call, writes):
        # The moments around a swap matter most, and are few.
        odds = 0.5 if call == "swap row" else 0.02
        if self.depth == 1 and self.random.random() < odds:
            if self.random.random() < 0.2:
                self.rig.skip(seconds=70)
            self.cycle()
        self.maybe_fail(odds / 10)
        yield
        self.maybe_fail(odds / 10)

    def maybe_fail(self, odds):
        if self.random.random() < odds:
            raise self.random.choice([Crash(), StorageError("no reply")])

    @contextmanager
    def around_aks(self, call, writes):
        yield
        if writes:
            self.most_nodes = max(self.most_nodes, self.nodes())
            if self.rig.memory.around and self.random.random() < 0.2:
                raise Crash

    def nodes(self):
        clouds = self.rig.clouds.items()
        return sum(max(aks.pool_properties(name)["gpu"]["count"], len(aks.machines(name))) for name, aks in clouds)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_cap_is_never_exceeded_and_no_room_is_lost(seed):
    history = History(seed).play()
    assert history.most_nodes <= CAP
    rig = history.rig
    rig.submit("last", gpus=1, count=CAP, cluster="south")
    rig.restart()
    rig.run(minutes=30, until=lambda: rig.clouds["south"].pool_properties("south")["gpu"]["count"] == CAP)
    assert history.most_nodes == CAP


def test_it_is_exceeded_without_the_compare_and_swap():
    def most_nodes(seed):
        history = History(seed)
        memory, swap = history.rig.memory, history.rig.memory.swap_row

        def overwrite(table, row, version):
            if row["PartitionKey"] != "clusters.ledger":
                return swap(table, row, version)
            with memory.call("swap row", writes=True):
                memory._merge(table, row)
            return "any"

        memory.swap_row = overwrite
        return history.play().most_nodes

    assert any(most_nodes(seed) > CAP for seed in SEEDS)
