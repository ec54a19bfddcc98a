"""`poolcast bench`."""

import argparse
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from catalog.errors import InputError
from scaling.cli.arguments import KUBECONFIG
from scaling.cli.bench_tables import CaseResult, cost_text, result_text, summary_text
from scaling.cli.connection import find_account, reporting_failures
from scaling.cli.prompts import agreed
from scaling.cli.tables import printable
from scaling.config.kubernetes import KubernetesSettings
from scaling.provisioning_bench.comparison import compare
from scaling.provisioning_bench.history import FileHistory, History, TableHistory
from scaling.provisioning_bench.matrix import Matrix, read_matrix
from scaling.provisioning_bench.pacing import catching_signals
from scaling.provisioning_bench.pool import CaseFailedError, Stopwatch
from scaling.provisioning_bench.real import check_fit, named_target, one_for_each_region
from scaling.provisioning_bench.removal import LEFT_BEHIND, remove_pool
from scaling.provisioning_bench.runner import CaseRunner
from scaling.provisioning_bench.simulated import simulated_targets
from scaling.provisioning_bench.target import BENCH_TAG, Target

_CLEANING_POLL = timedelta(seconds=5)
_HOW_TO_CLEAN = "`poolcast bench --clean --cluster ID` removes what a run has left."
_NOTES = (
    "It exits with 1 if a case failed or was slower than earlier runs, or if you answered no; with 2 on bad input; "
    "and on a signal with 128 plus its number.",
    "",
    "A step begins once the nodes of the step before are ready, and `ramp` is all the steps up as one. Steps down "
    "lower the count, so AKS chooses and drains the nodes.",
    "",
    "In JSON, `duration_s` is from the request that AKS accepted until the pool is at rest, or gone. `ready_s` is from "
    "that request until 50, 70, 90, 99 and 100 per cent of the new nodes are Ready and advertise their GPUs. "
    "`waited_s` is the time to get the request accepted, which is in no other figure: AKS allows a pool 20 writes, and "
    "then one a minute. `resolution_s` is the longest gap between two looks, and so the most by which a figure is "
    "late. `verdict` is `ok`, `regression`, `no baseline` or `failed`, and `comparisons` says why.",
    "",
    "A figure is compared with the latest 20 runs of the same operation and case, and needs 3. It has regressed when "
    "it exceeds their median by more than all of these: a fifth, 15 seconds, its `resolution_s`, and 3 standard "
    "deviations. Regressed runs join the history, so a lasting change becomes the new normal. To start afresh, use a "
    "new --history file.",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "\n".join(_NOTES)
    parser.add_argument(
        "matrix",
        nargs="?",
        type=Path,
        metavar="MATRIX.yaml",
        help="the VM sizes, regions, priorities and node counts to time, at most 200 combinations; examples/bench "
        "has samples",
    )
    parser.add_argument(
        "--cluster",
        action="append",
        default=[],
        metavar="ID",
        help="the Azure resource id of a real cluster, where pools are made and paid for; give one for each "
        "region in the matrix (default: a simulated AKS)",
    )
    parser.add_argument(
        "--yes",
        action="store_true",
        help="do not ask before spending money or deleting pools; needed where there is no terminal",
    )
    parser.add_argument(
        "--clean",
        action="store_true",
        help="time nothing, and delete the pools that interrupted runs have left; needs --cluster",
    )
    parser.add_argument(
        "--template",
        metavar="POOL",
        help="copy this pool's subnet, image settings and tags; needs --cluster (default: a system pool)",
    )
    nodes = parser.add_mutually_exclusive_group()
    nodes.add_argument("--kubeconfig", type=Path, metavar="FILE", help=f"{KUBECONFIG}; needs exactly one --cluster")
    nodes.add_argument(
        "--no-kubernetes",
        action="store_true",
        help="time only AKS's operations, and not when nodes become ready, which can be minutes later; needs --cluster",
    )
    history = parser.add_mutually_exclusive_group()
    history.add_argument(
        "--history",
        type=Path,
        metavar="FILE",
        help="the file of earlier results, which this run is compared with and added to (default: "
        "bench-history.jsonl, or bench-history.simulated.jsonl, in the current folder)",
    )
    history.add_argument(
        "--storage",
        metavar="ACCOUNT",
        help="keep those results in the `attempts` table of the app's storage account instead, where they are "
        "never pruned",
    )
    parser.add_argument(
        "--slowdown",
        type=float,
        metavar="FACTOR",
        help="make the simulated AKS this many times slower, from 0.1 to 100, to see a regression reported "
        "(default: 1)",
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument(
        "--jsonl", action="store_true", help="print a line of JSON for each operation, in place of the tables"
    )
    output.add_argument(
        "--json",
        action="store_true",
        help="print one JSON document, with `simulated` and `measurements`, in place of the tables",
    )


def run(arguments: argparse.Namespace) -> int:
    _check_arguments(arguments)
    if arguments.clean:
        return _clean([named_target(cluster, None, os.environ) for cluster in arguments.cluster], arguments)
    matrix = read_matrix(arguments.matrix)
    with ExitStack() as stack:
        stack.enter_context(reporting_failures())
        targets = _targets(matrix, arguments, stack)
        simulated = all(target.simulated for target in targets.values())
        history = _history(arguments, simulated=simulated)
        if arguments.cluster:
            for line in cost_text(matrix.cases, matrix.timeout).split("\n"):
                _say(line)
            if not agreed(f"Make these pools in {', '.join(each.name for each in targets.values())}?", arguments):
                return 1
        signals = stack.enter_context(catching_signals())
        results = []
        try:
            for result in _play(matrix, targets, history, arguments.template, signals):
                results.append(result)
                _show(result, arguments)
        finally:
            _say(summary_text(results, len(matrix.cases)))
            if arguments.json:
                measurements = [document for result in results for document in result.documents()]
                print(json.dumps({"simulated": simulated, "measurements": measurements}, indent=2))
    return 128 + signals[0] if signals else int(any(result.failed or result.regressed for result in results))


def _check_arguments(arguments: argparse.Namespace) -> None:
    clusters = arguments.cluster
    problems = {
        "give a matrix file, or else --clean": bool(arguments.matrix) == arguments.clean,
        "--clean, --template, --kubeconfig and --no-kubernetes need --cluster": not clusters
        and (arguments.clean or arguments.template or arguments.kubeconfig or arguments.no_kubernetes),
        "--kubeconfig speaks for one cluster, and several are named": arguments.kubeconfig and len(clusters) > 1,
        "--slowdown: should be from 0.1 to 100, and goes with no --cluster": arguments.slowdown is not None
        and (clusters or not 0.1 <= arguments.slowdown <= 100),
    }
    for problem, holds in problems.items():
        if holds:
            raise InputError(problem)


def _targets(matrix: Matrix, arguments: argparse.Namespace, stack: ExitStack) -> dict[str, Target]:
    regions = [case.region for case in matrix.cases]
    if arguments.cluster:
        kubernetes = None if arguments.no_kubernetes else KubernetesSettings(kubeconfig=arguments.kubeconfig)
        named = [named_target(cluster, kubernetes, os.environ) for cluster in dict.fromkeys(arguments.cluster)]
    else:
        named = stack.enter_context(simulated_targets(regions, arguments.slowdown or 1))
    targets = one_for_each_region(regions, named, str(arguments.matrix))
    for target in targets.values():
        check_fit(target, target.template(arguments.template))
        if target.leftovers:
            _say(f"warning: {target.name} has pools of another run: {', '.join(target.leftovers)}. {_HOW_TO_CLEAN}")
        if target.ready_nodes is None:
            _say(f"{target.name}: without Kubernetes only the operations are timed, and not when nodes are ready.")
    return targets


def _history(arguments: argparse.Namespace, *, simulated: bool) -> History:
    history: History
    if arguments.storage:
        history = TableHistory(find_account(arguments)[0].storage().tables)
    else:
        path = arguments.history or Path(f"bench-history{'.simulated' if simulated else ''}.jsonl")
        history = FileHistory(path)
        _say(f"History: {path}")
    history.check()
    return history


def _play(
    matrix: Matrix, targets: Mapping[str, Target], history: History, template: str | None, signals: Sequence[int]
) -> Iterator[CaseResult]:
    run_at = datetime.now(UTC)
    for case in matrix.cases:
        if signals:
            return
        target = targets[case.region]
        _say(f"{case}, on {target.name}")
        measurements = CaseRunner(
            case, target, matrix, template=target.template(template), run_at=run_at, signals=signals, say=_say
        ).run()
        comparisons = []
        try:
            comparisons = compare(measurements, history.read(measurements[0].series))
            history.add(measurements)
        finally:
            # What has been paid for is shown even if the history has become unusable.
            yield CaseResult(case, measurements, comparisons)
        if any(each.error_code == LEFT_BEHIND for each in measurements):
            _say(f"No more pools are made while one cannot be deleted. {_HOW_TO_CLEAN}")
            return


def _show(result: CaseResult, arguments: argparse.Namespace) -> None:
    if arguments.jsonl:
        print("\n".join(map(json.dumps, result.documents())), flush=True)
    elif not arguments.json:
        print(result_text(result), end="\n\n", flush=True)


def _clean(targets: Sequence[Target], arguments: argparse.Namespace) -> int:
    found = [(target, name, target.pools[name]["tags"][BENCH_TAG]) for target in targets for name in target.leftovers]
    for target, name, tag in found:
        pool = target.pools[name]
        _say(f"{target.name}/{name}: {pool.get('count')} of {pool.get('vmSize')}, from the run of {tag}")
    removed = []
    if not found:
        _say("No run has left a pool.")
    elif agreed("Delete them? A run that is still going would fail.", arguments):
        for target, name, tag in found:
            try:
                remove_pool(target, name, tag, Stopwatch(), poll=_CLEANING_POLL)
            except CaseFailedError as error:
                _say(str(error))
            else:
                _say(f"{target.name}/{name}: deleted")
                removed.append(name)
    if arguments.json or arguments.jsonl:
        print(json.dumps({"removed": removed, "left": [name for _, name, _ in found if name not in removed]}))
    return int(len(removed) < len(found))


def _say(text: str) -> None:
    # A terminal that has hung up must not stop a clean-up.
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)
