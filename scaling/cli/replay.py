"""`poolcast replay`: what a recorded workload would have cost, and how long its jobs would have waited."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from catalog.errors import InputError
from scaling.cli.arguments import ANY_CONFIG_FILE, CLUSTER_NAME, POOL_LIST, add_json_argument
from scaling.cli.comparison import compare_trace, saving_paragraphs
from scaling.cli.progress_line import progress_line
from scaling.cli.prometheus import PROMETHEUS_HELP, add_prometheus_arguments, refuse_stray_options
from scaling.cli.region import add_region_argument
from scaling.cli.replay_places import refuse_clashes_with_regions
from scaling.cli.replay_scores import scores_document, scores_lead, scores_summary
from scaling.cli.replay_setting import blamed_on, checkpoint_s_of, outage_pattern_of, setting_of, tuned, workload_of
from scaling.cli.supposition import add_supposition_arguments, supposition_of
from scaling.cli.tables import printable, warn
from scaling.config.auto import AutoSettings
from scaling.config.configuration import Configuration, read_configuration
from scaling.config.modes_builtin import AUTO
from scaling.config.output_files import whole_file
from scaling.planner.wording import counted
from scaling.reports.savings.regions import caveat_of, regions_fields, worth_text
from scaling.reports.savings.wording import Findings, saving_fields
from scaling.simulation.cluster import Event
from scaling.simulation.outages import OutagePattern
from scaling.simulation.replay import ReplayOutcome, Scaler, simulate
from scaling.simulation.saving import Change, with_whole_waits
from scaling.simulation.setting import AKS_DEFAULT, AKS_SPOT, Setting
from scaling.simulation.traces import TraceJob

_USUAL_RIVALS = (AKS_DEFAULT, "idle-0", "idle-300", "idle-1800", "idle-7200")
_SPOT_RIVALS = (AKS_SPOT, "spot-idle-300")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "trace",
        nargs="?",
        type=Path,
        help="a file of past jobs: CSV, sacct output, a Nextflow trace or a Standard Workload Format log",
    )
    source.add_argument(
        "--history",
        action="store_true",
        help="replay the jobs that the app has stored, under its published configuration unless --config is given",
    )
    source.add_argument("--prometheus", metavar="URL", help=f"{PROMETHEUS_HELP}; needs --pools")
    add_prometheus_arguments(parser)
    parser.add_argument(
        "--policy",
        action="append",
        metavar="NAME",
        help="the scaling policy: auto; a mode from `poolcast modes`; aks-default or aks-spot, a model of the "
        "cluster autoscaler on regular or spot nodes; failover, which buys each job the cheapest node to be had; "
        "or idle-SECONDS, spot-idle-SECONDS or "
        "patient-idle-SECONDS, that model keeping an empty node for so long (patient waits out an outage of "
        "the cheapest GPU family); repeat it or use commas for several (default: auto)",
    )
    parser.add_argument(
        "--world",
        type=Path,
        metavar="FILE",
        help="a JSON file of VM sizes, prices, boot times and outages, in place of your groups and the built-in "
        "catalog; not with --prometheus",
    )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help=f"your groups, limits, prices and modes: {ANY_CONFIG_FILE} (default: Ddsv5 sizes up to 64 CPUs, Edsv5 "
        "from 16 to 64, and NC A100 v4)",
    )
    parser.add_argument("--cluster", metavar="NAME", help=CLUSTER_NAME)
    parser.add_argument(
        "--pools",
        type=Path,
        metavar="FILE",
        help=f"{POOL_LIST}: the pools to read with --prometheus, or else the VM sizes of a group that lists none",
    )
    add_region_argument(parser, "the app's with --history, else that of `az aks show` as --pools, or of a reservation")
    parser.add_argument(
        "--regions",
        metavar="HOME,OTHER,...",
        help="replay a fleet in these regions, with every job submitted to it, and set it against the first alone. A "
        "region that has none of your clusters gets a copy of home; CLUSTER=REGION says where a fleet's member is",
    )
    parser.add_argument(
        "--checkpoints-follow",
        action="store_true",
        help="in a fleet: every cluster can read jobs' checkpoints, so a job that has run may go on in another "
        "(default: as the fleet is configured, else it stays)",
    )
    parser.add_argument(
        "--storage",
        metavar="ACCOUNT",
        help="with --history: the app's storage account (default: $POOLCAST_STORAGE, else the running sandbox)",
    )
    parser.add_argument(
        "--wait-worth",
        metavar="N",
        help="try another auto.wait_worth: how many node-hours it is worth paying to save a job an hour of "
        "waiting; higher costs more and waits less (default: as configured, else "
        f"{AutoSettings().wait_worth:g})",
    )
    parser.add_argument(
        "--spot",
        action="store_true",
        help="let every group use spot nodes as well as regular ones (default: each group's own `priorities`)",
    )
    parser.add_argument(
        "--checkpoint",
        metavar="DURATION",
        help="how often jobs save their progress, such as 30m; an evicted job resumes from there (default: never, "
        "so it starts again)",
    )
    add_supposition_arguments(parser)
    parser.add_argument(
        "--outages",
        action="append",
        metavar="KEY=VALUE",
        help="change how often simulated zones run out of VMs; repeat it or use commas. spot_down and "
        "regular_down: the share of the time that a zone has none, up to 0.95 (default: 0.11 and 0). "
        "together: the share of that time that no zone has any (0.4). median_outage: from 1m to 1d (25m). "
        "seed: another random draw (0)",
    )
    parser.add_argument(
        "--wait-price",
        metavar="DOLLARS",
        help="try a value of auto.wait_price_per_hour: what an hour of one job's waiting is worth, in place of "
        "--wait-worth",
    )
    parser.add_argument(
        "--events",
        type=Path,
        metavar="FILE",
        help="write each request, start, avoid, close, open, delete, refuse, evict, hold, admit and move to "
        "this file, as JSON Lines; for one policy, and not with --compare or --prometheus",
    )
    parser.add_argument(
        "--compare",
        nargs="?",
        const=Path("replay.html"),
        type=Path,
        metavar="PAGE",
        help="give the saving against the cluster autoscaler, and write an HTML page (default: replay.html); for a "
        "trace or --history, add aks-default and four idle-SECONDS policies, and with spot nodes aks-spot "
        "and spot-idle-300",
    )
    add_json_argument(
        parser,
        "the first policy's `cost`, `floor`, `overspend`, `mean_wait_s`, `p95_wait_s` and more; `policies` "
        "if there are several; for a fleet `regions`; with --compare or --prometheus `saving` and its `parts`; "
        "and with --prometheus `recorded`, `with_spot`, `model`, `groups` and `unseen`",
    )


def run(arguments: argparse.Namespace) -> int:
    names = [name for listed in arguments.policy or [AUTO] for name in listed.split(",")]
    refuse_stray_options(arguments)
    refuse_clashes_with_regions(arguments)
    _refuse_overwriting_inputs(arguments)
    if arguments.region and arguments.world:
        raise InputError("--region: does not go with --world, which has its own prices")
    if arguments.prometheus is not None:
        return _replay_the_past(arguments, list(dict.fromkeys(names)))
    names = list(dict.fromkeys([*names, *(_USUAL_RIVALS if arguments.compare else ())]))
    if arguments.events and len(names) > 1:
        raise InputError("--events: logs one run; give one --policy, and no --compare")
    workload = workload_of(arguments)
    origin, jobs = workload.origin, supposition_of(arguments).applied(workload.jobs)
    setting = setting_of(arguments, workload, jobs)
    with blamed_on(origin):
        jobs = setting.bound(jobs, lambda text: warn(f"{origin}: {text}"))
    if arguments.compare and setting.world.has_spot:
        names = list(dict.fromkeys([*names, *_SPOT_RIVALS]))
    scalers = {name: setting.scaler(name, jobs) for name in names}
    with _written(arguments.events) as events, _written(arguments.compare) as page:
        outcomes = {name: _replay(origin, jobs, setting, name, scaler, events) for name, scaler in scalers.items()}
        findings = _compared(origin, jobs, setting, outcomes, page) if page else None
    _say_written(arguments.compare)
    by_regions = findings.by_regions if findings else None
    if not (findings or arguments.world):
        by_regions = _against_home_alone(origin, jobs, setting, names[0], outcomes[names[0]])
    if arguments.json:
        saving = saving_fields(findings.comparison) if findings else {}
        caveats = regions_fields(setting, by_regions) | {"price_caveat": setting.price_caveat}
        print(json.dumps(scores_document(outcomes) | saving | caveats, indent=2))
    elif findings:
        whole = {name: with_whole_waits(outcome) for name, outcome in outcomes.items()}
        print(*saving_paragraphs(findings), scores_summary(whole), sep="\n\n")
    else:
        worth = worth_text(setting, by_regions) if by_regions else None
        print(scores_lead(outcomes, caveat_of(setting), worth), scores_summary(outcomes), sep="\n\n")
    return 0


def _against_home_alone(
    origin: str, jobs: Sequence[TraceJob], setting: Setting, policy: str, outcome: ReplayOutcome
) -> Change | None:
    home = setting.home_alone
    if home is None:
        return None
    try:
        alone = _replay(origin, jobs, home, f"{policy} at home alone", home.scaler(policy, jobs), None)
    except InputError as error:
        warn(f"the fleet is not compared with its home: {error}")
        return None
    return Change(with_whole_waits(alone), with_whole_waits(outcome))


def _compared(
    origin: str, jobs: Sequence[TraceJob], setting: Setting, outcomes: dict[str, ReplayOutcome], page: TextIO
) -> Findings:
    # Only a page needs Jinja, which is slow to load.
    from scaling.reports.savings.page import savings_page

    def replay(name: str, policy: str, jobs: Sequence[TraceJob], setting: Setting) -> ReplayOutcome:
        return _replay(origin, jobs, setting, name, setting.scaler(policy, jobs), None)

    findings = compare_trace(Path(origin).name, jobs, setting, outcomes, replay)
    page.write(savings_page(findings))
    return findings


def _replay_the_past(arguments: argparse.Namespace, names: Sequence[str]) -> int:
    from scaling.cli import savings
    from scaling.reports.savings.page import savings_page
    from scaling.simulation.prometheus.replays import Spot

    configuration = tuned(read_configuration(arguments.config) if arguments.config else Configuration(), arguments)
    spot = Spot(outage_pattern_of(arguments) or OutagePattern(), checkpoint_s_of(arguments))
    with _written(arguments.compare) as page:
        found = savings.find_savings(arguments, configuration, names, spot)
        findings = found.findings()
        if page:
            page.write(savings_page(findings))
    _say_written(arguments.compare)
    if arguments.json:
        scores = scores_document({name: found.replays.under(name).total for name in names})
        print(json.dumps(scores | savings.document(found), indent=2))
    else:
        print(savings.summary(findings))
    return 0


def _replay(
    origin: str, jobs: Sequence[TraceJob], setting: Setting, name: str, scaler: Scaler, events: TextIO | None
) -> ReplayOutcome:
    def log(event: Event) -> None:
        if events:
            events.write(json.dumps(event) + "\n")

    try:
        with progress_line(f"{counted(len(jobs), 'job')} started") as show:
            return simulate(jobs, setting.world, scaler, log=log, progress=lambda share: show(name, share))
    except InputError as error:
        raise InputError(printable(f"{origin}: under {name}, {error}")) from None


def _refuse_overwriting_inputs(arguments: argparse.Namespace) -> None:
    inputs = {path.resolve() for path in (arguments.trace, arguments.world, arguments.config, arguments.pools) if path}
    for path in (arguments.events, arguments.compare):
        if path and path.resolve() in inputs:
            raise InputError(f"{path}: is an input of this replay, and would be overwritten")


@contextmanager
def _written(path: Path | None) -> Iterator[TextIO | None]:
    """Opened before the run, so that a wrong path does not cost one."""
    if path is None:
        yield None
        return
    try:
        with whole_file(path) as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _say_written(page: Path | None) -> None:
    if page:
        print(f"wrote {printable(str(page))}", file=sys.stderr)
