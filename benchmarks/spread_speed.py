"""One decision for 10,000 waiting pods on 1,000 nodes, with hard spread rules and without them."""

import math
import time
from collections.abc import Mapping
from typing import Any

from scaling.planner import plan
from tests.builders import D16
from tests.workloads.kubernetes.bridge import aks_node
from tests.workloads.kubernetes.objects import HOSTNAME, ZONE, bound, spread, waiting
from tests.workloads.kubernetes.planning import aks_pool, scene_of, started

PODS, NODES = 10_000, 1_000
_ZONES, _BOTH, _TIGHT = {ZONE: 1}, {ZONE: 1, HOSTNAME: 2}, {ZONE: 1, HOSTNAME: 1}
# By how many Deployments the pods belong to, the keys that each is spread over, with their skews.
CASES = {1: (_ZONES, _BOTH, _TIGHT), 10: ({HOSTNAME: 1},), 100: (_ZONES, _BOTH, _TIGHT), 1000: (_ZONES,)}
_REPEATS = 7


def objects(deployments: int, skews: Mapping[str, int], *, full: bool) -> list[dict[str, Any]]:
    """Every node runs a job. If they are `full`, each has room for one more pod at most, so nodes must be bought."""
    items = []
    for number in range(NODES):
        name, zone = f"node-{number}", str(1 + number % 3)
        items += [
            aks_node(name, f"zone{zone}", D16, zone, "regular", {}, ()),
            bound(f"job-{number}", name, "15" if full else "1"),
        ]
    for number in range(PODS):
        app = number % deployments
        rules = [spread(f"app-{app}", key, maxSkew=skew) for key, skew in skews.items()]
        size = f"{500 + app % 10 * 100}m"
        items.append(waiting(f"pod-{number}", size, labels={"app": f"app-{app}"}, topologySpreadConstraints=rules))
    return items


class Scene:
    def __init__(self, deployments: int, skews: Mapping[str, int], *, full: bool) -> None:
        items = objects(deployments, skews, full=full)
        began = time.process_time()
        self._scene = scene_of([aks_pool(f"zone{zone}", zone, D16) for zone in "123"], items)
        self.reading_s, self.planner_s, self.nodes = time.process_time() - began, math.inf, 0

    def plan(self) -> None:
        """Keeps the best time so far."""
        began = time.process_time()
        decision = plan(*self._scene)
        self.planner_s = min(self.planner_s, time.process_time() - began)
        self.nodes = sum(started(decision).values())


def main() -> None:
    print("| Deployments | maxSkew | nodes bought (without) | planner, s | ÷ without | with the dump, ÷ without |")
    print("|--:|---|--:|--:|--:|--:|")
    for full in (False, True):
        for deployments, spreads in CASES.items():
            for skews in spreads:
                ruled, plain = Scene(deployments, skews, full=full), Scene(deployments, {}, full=full)
                # They take turns, so that a slow spell of the machine falls on both.
                for scene in (ruled, plain) * _REPEATS:
                    scene.plan()
                over = ", ".join(f"{'zones' if key == ZONE else 'hosts'} {skew}" for key, skew in skews.items())
                whole = (ruled.reading_s + ruled.planner_s) / (plain.reading_s + plain.planner_s)
                times = f"{ruled.planner_s:.2f} | {ruled.planner_s / plain.planner_s:.1f} | {whole:.1f}"
                print(f"| {deployments:,} | {over} | {ruled.nodes:,} ({plain.nodes:,}) | {times} |", flush=True)


if __name__ == "__main__":
    main()
