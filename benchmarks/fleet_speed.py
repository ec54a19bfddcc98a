"""Giving a large queue to ten clusters, against one cluster's decision for the same jobs."""

import time
from collections.abc import Callable
from dataclasses import replace

from benchmarks.decision_speed import CASES, scene
from benchmarks.tables import print_heading, print_row
from scaling.config.fleets import Fleet
from scaling.config.policy import Policy
from scaling.fleet.candidates import Candidate, Choice
from scaling.fleet.choice import choose, quotes_of
from scaling.fleet.ports import FleetConfig
from scaling.model.fleet import Terms
from scaling.model.quotes import Quotes
from scaling.model.snapshot import Snapshot
from scaling.planner import learn_arrivals, plan
from scaling.planner.cache import PlannerCache

JOBS, CLUSTERS = 10_000, 10
_REPEATS = 3


class Scene:
    """Every cluster is like the one of the decision benchmark, but for its prices. The first is home."""

    def __init__(self, snapshot: Snapshot, policy: Policy, clusters: int = CLUSTERS) -> None:
        self._snapshot, self._policy, self._cache = snapshot, policy, PlannerCache()
        names = tuple(f"cluster{number}" for number in range(clusters))
        settings = Fleet(clusters=names, home=names[0])
        self._config = FleetConfig(name="fleet", settings=settings, policies=dict.fromkeys(names, policy))
        # Home's prices are in the middle, and the others' up to a tenth from them.
        factors = [1 + 0.02 * (-1) ** number * ((number + 1) // 2) for number in range(clusters)]
        self._quotes = {name: self._quoted(name, factor) for name, factor in zip(names, factors, strict=True)}
        self._candidates = [Candidate(job.id, (job,), Terms(data_in=names[0])) for job in snapshot.jobs]

    def decide(self, *, first: bool) -> None:
        cache = PlannerCache() if first else self._cache
        plan(learn_arrivals(self._snapshot, self._policy, cache), self._policy, cache)

    def give(self, *, first: bool) -> dict[str, Choice]:
        config, snapshot = self._config, self._snapshot
        if first:
            config = FleetConfig(name=config.name, settings=config.settings, policies=config.policies)
        return choose(config, self._candidates, self._quotes, lambda _: snapshot.forecasts, snapshot.now)

    def _quoted(self, name: str, factor: float) -> Quotes:
        sizes = self._snapshot.sizes
        sizes = {key: replace(size, price_per_hour=size.price_per_hour * factor) for key, size in sizes.items()}
        snapshot = replace(self._snapshot, jobs=(), sizes=sizes)
        return quotes_of(self._config, name, snapshot, plan(snapshot, self._policy))


def _seconds(work: Callable[..., object], *, first: bool) -> float:
    began = time.process_time()
    work(first=first)
    return time.process_time() - began


def main() -> None:
    print_heading("case", "cache", "one decision, s", "the fleet's choice, s", "ratio (at most 2)", "clusters used")
    for name, nodes, history in CASES:
        fleet = Scene(*scene(JOBS, nodes, history=history))
        clusters = [choice.cluster for choice in fleet.give(first=False).values()]
        assert all(clusters), "every job should have a cluster"
        for first in (True, False):
            trials = [(_seconds(fleet.decide, first=first), _seconds(fleet.give, first=first)) for _ in range(_REPEATS)]
            decision_s, choice_s = map(min, zip(*trials, strict=True))
            figures = f"{decision_s:.3f}", f"{choice_s:.3f}", f"{choice_s / decision_s:.1f}", str(len(set(clusters)))
            print_row(name, "empty" if first else "kept", *figures)


if __name__ == "__main__":
    main()
