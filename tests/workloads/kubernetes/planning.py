"""From pools and Kubernetes objects to a decision, by the same way as `poolcast plan`."""

import json
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from scaling.config.clusters import Cluster
from scaling.config.configuration import Configuration
from scaling.controller.cycle import take_in
from scaling.controller.state import State
from scaling.model.decision import ActionKind
from scaling.model.nodes import Node, NodeState
from scaling.planner import plan
from scaling.simulation.dumps import read_dumps
from scaling.simulation.journal import MemoryJournal
from tests.builders import D4, NOW, RESOURCE_ID, actions


def aks_pool(name, zones="", size=D4, **fields):
    return {
        "name": name,
        "vmSize": size,
        "mode": "User",
        "maxPods": 110,
        "availabilityZones": [*zones] or None,
    } | fields


def observation_of(pools, items, groups=None):
    """A cluster's configuration, and what is seen of it. Without `groups`, every pool is one."""
    counts = Counter(item["metadata"]["labels"]["agentpool"] for item in items if item["kind"] == "Node")
    cluster = groups and Cluster.model_validate({"resource_id": RESOURCE_ID, "groups": groups, "kubernetes": {}})
    with tempfile.TemporaryDirectory() as folder:
        pool_list, dump = Path(folder, "pools"), Path(folder, "dump")
        pool_list.write_text(json.dumps([pool | {"count": counts[pool["name"]]} for pool in pools]))
        dump.write_text(json.dumps({"items": list(items)}))
        return read_dumps(
            pool_list,
            "kubernetes",
            dump,
            configuration=Configuration(),
            cluster=cluster,
            mode=None,
            now=NOW,
            region="eastus2",
        )


def scene_of(pools, items, groups=None):
    config, seen = observation_of(pools, items, groups)
    return take_in(State(), config, MemoryJournal(config.policy), seen, []), config.policy


def started(decision):
    return {action.pool: action.count for action in actions(decision, ActionKind.SCALE_UP)}


def next_decision(snapshot, policy, counts):
    """That of a later cycle, in which so many nodes of each pool are on their way."""
    arriving = (
        Node(name=f"{pool}/new-{number}", pool=pool, state=NodeState.ARRIVING, requested_at=NOW)
        for pool, count in counts.items()
        for number in range(count)
    )
    pools = tuple(replace(pool, count=pool.count + counts.get(pool.name, 0)) for pool in snapshot.pools)
    return plan(replace(snapshot, pools=pools, nodes=(*snapshot.nodes, *arriving)), policy)
