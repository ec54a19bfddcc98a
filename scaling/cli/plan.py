"""`poolcast plan`."""

import argparse
import json
import time
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from catalog.errors import InputError
from catalog.prices import PriceSource, price_caveat
from scaling.cli.arguments import ANY_CONFIG_FILE, CLUSTER_NAME, POOL_LIST, add_json_argument
from scaling.cli.decisions import action_fields, count_of, result_lines
from scaling.cli.region import add_region_argument, given_region
from scaling.cli.tables import warn, wrapped
from scaling.config.configuration import Configuration, read_configuration
from scaling.config.kubernetes import DUMP_COMMAND
from scaling.config.policy import Policy
from scaling.controller.cycle import take_in
from scaling.controller.inputs import ClusterConfig, Observation
from scaling.controller.state import State
from scaling.model.decision import ActionKind, Decision, Note, SchedulingStatus
from scaling.model.pools import Offering
from scaling.model.snapshot import Snapshot
from scaling.planner import plan
from scaling.planner.wording import counted, noun_for
from scaling.reports.actions import deed, hourly_change
from scaling.reports.phrases import dollars, listed, with_caveat
from scaling.simulation.journal import MemoryJournal

# Jobs that nodes are requested for are told of with the request.
_UNTROUBLED = (SchedulingStatus.DEFERRED, SchedulingStatus.ARRIVING, SchedulingStatus.FITS)
_VERBS = {
    ActionKind.SCALE_UP: "add",
    ActionKind.REMOVE: "remove",
    ActionKind.EVICT: "drain",
    ActionKind.CLOSE: "cordon",
    ActionKind.REOPEN: "uncordon",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It makes one decision and changes nothing. Delays before adding a node, and idle times before removing one, "
        f"count as over.\n\nto save a cluster for --kubernetes:\n  {DUMP_COMMAND} > cluster.json"
    )
    parser.add_argument(
        "what_if",
        nargs="?",
        type=Path,
        metavar="WHAT_IF.json",
        help="an invented cluster, in place of --pools: VM `sizes` and `pending` jobs, and optionally `finished` "
        "jobs and empty `nodes`, as in examples/what-if.json",
    )
    parser.add_argument("--pools", type=Path, metavar="FILE", help=f"{POOL_LIST}; needs --kubernetes or --slurm")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--kubernetes", type=Path, metavar="FILE", help="the saved output of the kubectl command below")
    source.add_argument(
        "--slurm",
        type=Path,
        metavar="FILE",
        help="the saved output of `squeue --json`; it lists no nodes, so none is removed",
    )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help=f"{ANY_CONFIG_FILE} (default: scale the user pools that the cluster autoscaler does not, and make no "
        "new pool)",
    )
    parser.add_argument("--cluster", metavar="NAME", help=CLUSTER_NAME)
    add_region_argument(parser, "that of the nodes in --kubernetes")
    parser.add_argument(
        "--mode",
        metavar="NAME",
        help="use this scaling mode for every group; `poolcast modes` lists them (default: as configured, else auto)",
    )
    add_json_argument(parser, "`start`, `remove`, `unplaceable`, `deferred`, `actions`, `notes` and `plan_seconds`")


def run(arguments: argparse.Namespace) -> int:
    config, seen = _read(arguments)
    policy, notes = config.policy, list[Note]()
    if config.dry_run and not arguments.config and policy.groups:
        notes.append(
            Note("every pool", "is scaled by the cluster autoscaler, so this is what Poolcast would do instead")
        )
    snapshot = take_in(State(), config, MemoryJournal(policy), seen, notes)
    # Keys that have no effect change no plan; `poolcast check` lists those.
    for warning in (each for each in policy.warnings if not each.endswith("has no effect")):
        warn(warning)
    began = time.perf_counter()
    decision = plan(snapshot, policy)
    seconds = time.perf_counter() - began
    decision = replace(decision, notes=(*decision.notes, *notes))
    if arguments.json:
        print(
            json.dumps(_document(decision, seconds) | {"price_caveat": _caveat(decision, snapshot, policy)}, indent=2)
        )
    else:
        print(_text(decision, snapshot, policy))
    return 0


def _read(arguments: argparse.Namespace) -> tuple[ClusterConfig, Observation]:
    dump = arguments.kubernetes or arguments.slurm
    if not (bool(arguments.pools) == bool(dump) != bool(arguments.what_if)):
        raise InputError("give a what-if file, or else --pools with --kubernetes or --slurm")
    configuration = read_configuration(arguments.config) if arguments.config else Configuration()
    named = configuration.clusters or arguments.cluster
    cluster = configuration.clusters[configuration.cluster_named(arguments.cluster)] if named else None
    now = datetime.now(UTC)
    if arguments.what_if:
        if arguments.region:
            raise InputError("--region: does not go with a what-if file, which has its own prices")
        from scaling.simulation.scenario import read_scenario

        return read_scenario(arguments.what_if, configuration, cluster, arguments.mode, now)
    from scaling.simulation.dumps import read_dumps

    source = "slurm" if arguments.slurm else "kubernetes"
    return read_dumps(
        arguments.pools,
        source,
        dump,
        configuration=configuration,
        cluster=cluster,
        mode=arguments.mode,
        now=now,
        region=given_region(arguments),
    )


def _document(decision: Decision, seconds: float) -> dict[str, Any]:
    def jobs(*statuses: SchedulingStatus) -> list[dict[str, str]]:
        pairs = ((job, each.reason) for each in decision.results if each.status in statuses for job in each.jobs)
        return [{"job": job, "reason": reason} for job, reason in dict.fromkeys(pairs)]

    return {
        "start": [action_fields(action) for action in decision.actions if action.kind is ActionKind.SCALE_UP],
        "remove": [node for action in decision.actions if action.kind is ActionKind.REMOVE for node in action.nodes],
        "unplaceable": jobs(SchedulingStatus.BLOCKED, SchedulingStatus.IMPOSSIBLE),
        "deferred": jobs(SchedulingStatus.DEFERRED),
        "actions": [action_fields(action) for action in decision.actions],
        "notes": [{"subject": note.subject, "text": note.text} for note in decision.notes],
        "plan_seconds": round(seconds, 6),
    }


def _text(decision: Decision, snapshot: Snapshot, policy: Policy) -> str:
    nouns = {job.id: noun_for([job]) for job in snapshot.jobs}
    stuck = [result for result in decision.results if result.status.is_stuck]
    waiting = [result for result in decision.results if result.status in _UNTROUBLED]
    if stuck:
        outcome = f"{count_of(stuck, nouns)} would get no node."
    else:
        outcome = "Nothing is stuck." if decision.results else "No pod or job is waiting for a node."
    lead = f"Poolcast would {_changes(decision, snapshot, policy)}. {outcome}"
    lines = [wrapped(with_caveat(lead, _caveat(decision, snapshot, policy))), *result_lines(stuck, nouns)]
    if decision.actions:
        lines += ["", "It would:"]
        for action in decision.actions:
            lines += [wrapped(deed(action), "  ", "    "), wrapped(action.reason, "    ", "    ")]
    lines += result_lines(waiting, nouns)
    if decision.notes:
        lines += ["", "Notes:", *(wrapped(f"{note.subject} {note.text}", "  ", "    ") for note in decision.notes)]
    return "\n".join(lines)


def _caveat(decision: Decision, snapshot: Snapshot, policy: Policy) -> str | None:
    offerings = [pool.offering for pool in snapshot.pools if pool.count and policy.group_of(pool)]
    offerings += [action.offering for action in decision.actions if action.kind is ActionKind.SCALE_UP]
    return price_caveat(snapshot.region, ((each.vm_size, _source(each, snapshot)) for each in offerings))


def _source(offering: Offering, snapshot: Snapshot) -> PriceSource:
    return offering.price_source(snapshot.sizes.get(offering.vm_size))


def _changes(decision: Decision, snapshot: Snapshot, policy: Policy) -> str:
    """As in "add 3 nodes and remove 1 node, for $10.12 an hour more"."""
    nodes, more_per_hour = Counter[ActionKind](), hourly_change(decision.actions, snapshot, policy)
    for action in decision.actions:
        nodes[action.kind] += action.count or len(action.nodes)
    changes = listed([f"{verb} {counted(nodes[kind], 'node')}" for kind, verb in _VERBS.items() if nodes[kind]])
    billed = (action for action in decision.actions if action.kind in (ActionKind.SCALE_UP, ActionKind.REMOVE))
    if any(_source(action.offering, snapshot).is_unknown for action in billed):
        return f"{changes}, at an unknown price"
    cost = f", for {dollars(abs(more_per_hour))} an hour {'more' if more_per_hour > 0 else 'less'}"
    return (changes or "add and remove no nodes") + (cost if round(more_per_hour, 2) else "")
