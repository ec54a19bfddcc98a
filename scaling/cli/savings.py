"""`poolcast replay --prometheus`: what a cluster paid, and what the same pods would have cost with Poolcast."""

import argparse
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial

from catalog.errors import InputError
from scaling.cli.comparison import bulleted, saving_paragraphs, table_text
from scaling.cli.progress_line import progress_line
from scaling.cli.prometheus import period_start, read_prometheus
from scaling.cli.region import replay_region
from scaling.cli.supposition import supposition_of
from scaling.config.configuration import Configuration
from scaling.config.fetched_prices import local_catalog
from scaling.reports.savings.prometheus import PastComparison
from scaling.reports.savings.wording import Findings, saving_fields, scores_table
from scaling.simulation.pool_list import read_pool_list
from scaling.simulation.prometheus.groups import past_groups
from scaling.simulation.prometheus.replays import PastReplays, Spot, could_use_spot
from scaling.simulation.reference import Reactive
from scaling.simulation.saving import MOVING, SPOT, WAITING, Levers
from scaling.simulation.separate_pools import PolicyResult
from scaling.simulation.setting import as_configured


def find_savings(
    arguments: argparse.Namespace, configuration: Configuration, policies: Sequence[str], spot: Spot
) -> PastComparison:
    if not arguments.pools:
        raise InputError("--prometheus: needs --pools, with what `az aks nodepool list -o json` prints")
    stray = next((option for option in ("world", "events") if getattr(arguments, option)), None)
    if stray:
        raise InputError(f"--{stray}: does not go with --prometheus, which replays each kind of node on its own")
    catalog = configuration.completed(local_catalog(replay_region(arguments, configuration)))
    pools = read_pool_list(arguments.pools, catalog)
    # A misspelt policy is refused before a month is read.
    scalers = [as_configured(configuration, None).scaler(policy, ()) for policy in policies]
    ids = (str((reading.properties or {}).get("id")) for reading in pools)
    matches = (re.search("(?i)/managedClusters/([^/]+)", pool_id) for pool_id in ids)
    names = [match[1] for match in matches if match]
    since, until_s = period_start(arguments), time.time()
    past = read_prometheus(arguments, since, [*filter(None, [arguments.cluster]), *names[:1]])
    try:
        groups, left_out = past_groups(past, pools, catalog, configuration.prices)
    except InputError as error:
        raise InputError(f"{arguments.pools}: {error}") from None
    supposition = supposition_of(arguments)
    replays = PastReplays(groups, configuration, spot, _progress, supposition, catalog.region)
    tries_spot = any(map(could_use_spot, groups)) and not isinstance(scalers[0], Reactive)
    is_supposed = {SPOT: tries_spot, WAITING: bool(supposition.max_wait_s), MOVING: supposition.movable}
    return PastComparison(
        past=past,
        since_s=since.timestamp(),
        until_s=until_s,
        left_out=left_out,
        replays=replays,
        comparison=replays.compared(policies[0], Levers(lever for lever in is_supposed if is_supposed[lever])),
        policies=policies,
        has_own_prices=bool(configuration.prices),
    )


@contextmanager
def _progress(name: str) -> Iterator[Callable[[float], None]]:
    with progress_line("the pods started") as show:
        yield partial(show, name)


def document(savings: PastComparison) -> dict[str, object]:
    """What goes beside the first policy's scores."""
    replays, policy = savings.replays, savings.policies[0]
    with_spot = replays.under(policy, Levers({SPOT})) if SPOT in savings.comparison.supposed else None
    results = {"recorded": replays.recorded, "with_spot": with_spot, "model": replays.model}

    def scores(result: PolicyResult | None, group: str | None = None) -> dict[str, float] | None:
        outcome = result and (result.total if group is None else result.groups[group])
        fields = ("cost", "mean_wait_s", "p95_wait_s", "jobs")
        return {field: round(getattr(outcome, field), 2) for field in fields} if outcome else None

    def comparisons(group: str | None = None) -> dict[str, object]:
        return {name: scores(result, group) for name, result in results.items()}

    groups = [
        {
            "pools": [reading.pool.name for reading in group.pools],
            "vm_size": group.size.name,
            "node_hours": round(group.node_hours, 2),
            "boot_s": round(group.boot_s),
            **(scores(replays.under(policy), group.name) or {}),
            **comparisons(group.name),
        }
        for group in savings.groups
    ]
    start, end = (datetime.fromtimestamp(at_s, UTC).isoformat() for at_s in (savings.past.start_s, savings.past.end_s))
    period = {"from": start, "until": end}
    caveats = {"price_caveat": savings.price_caveat, "unseen": savings.unseen}
    return {**comparisons(), **saving_fields(savings.comparison), **period, "groups": groups, **caveats}


def summary(findings: Findings) -> str:
    paragraphs = saving_paragraphs(findings)
    if findings.others and findings.comparison.saving:
        paragraphs.append(table_text(scores_table(findings.others)))
    paragraphs.append(bulleted("What could not be seen:", findings.notes))
    paragraphs.append(bulleted("What to try next:", findings.next_steps))
    return "\n\n".join(paragraphs)
