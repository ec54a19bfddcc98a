"""`poolcast replay --compare` for a trace, and any comparison as the terminal shows it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from scaling.cli.tables import format_table, wrapped
from scaling.config.clusters import Team
from scaling.config.configuration import Configuration
from scaling.config.groups import Group
from scaling.planner.wording import counted
from scaling.reports.phrases import listed, with_caveat
from scaling.reports.savings.regions import caveat_of, other_clusters
from scaling.reports.savings.wording import Findings, Table
from scaling.simulation.replay import ReplayOutcome
from scaling.simulation.saving import (
    REGIONS,
    SPOT,
    WAITING,
    Levers,
    autoscaler_with,
    compare,
    levers_of,
    run_name,
    with_only,
    with_whole_waits,
)
from scaling.simulation.setting import Setting
from scaling.simulation.traces import TraceJob

# Takes the name to show for the run, the policy, the jobs and the setting.
Run = Callable[[str, str, Sequence[TraceJob], Setting], ReplayOutcome]


def compare_trace(
    origin: str, jobs: Sequence[TraceJob], setting: Setting, outcomes: Mapping[str, ReplayOutcome], run: Run
) -> Findings:
    """`outcomes` are those that have been replayed already. The first is the policy to compare."""
    given = levers_of(jobs) | ({SPOT} if setting.world.has_spot else set())
    if _default_waits(setting):
        given |= {WAITING}
    # A saving is on the same pools, so other regions are never part of it.
    supposed = Levers({REGIONS} if setting.home_alone else ())

    def replay(policy: str, levers: Levers) -> ReplayOutcome:
        # The references take no notice of what a job allows, and their names say whether they use spot.
        if policy in outcomes and (levers == given | supposed or policy == autoscaler_with(levers)):
            return outcomes[policy]
        place = setting if REGIONS in levers else setting.home_alone or setting
        allowed = place if WAITING in levers else _without_default_waits(place)
        return run(run_name(policy, levers), policy, with_only(jobs, levers), allowed)

    policy = next(iter(outcomes))
    compared = policy, autoscaler_with(given)
    return Findings(
        scope=f"{counted(len(jobs), 'job')} of {origin}, replayed in a simulated cluster. Every figure is simulated.",
        span_s=max(job.submit_s + job.runtime_s for job in jobs) - min(job.submit_s for job in jobs),
        comparison=compare(replay, policy, given=given, supposed=supposed),
        other_clusters=other_clusters(setting) if supposed else "",
        allowed=_allowed(setting, jobs),
        others={name: with_whole_waits(outcomes[name]) for name in outcomes if name not in compared},
        price_caveat=caveat_of(setting),
        notes=_assumptions(setting, jobs),
    )


def on_the_sizes_used(configuration: Configuration, name: str, jobs: Sequence[TraceJob]) -> Configuration:
    """The cluster's groups with only the sizes that its jobs ran on. The cluster autoscaler has no pool of another.

    So are those of the rest of its fleet, or the gain of a better size would pass for that of another region.
    """
    used = {job.ran_on.lower() for job in jobs}
    if "" in used:
        # A job whose node is unknown may have needed any size.
        return configuration
    fleet, clusters = configuration.fleet_of(name), dict(configuration.clusters)
    for member in configuration.fleets[fleet].clusters if fleet else (name,):
        groups = {}
        for group_name, group in clusters[member].groups.items():
            sizes = tuple(size for size in group.vm_sizes if size.lower() in used)
            groups[group_name] = group.model_copy(update={"vm_sizes": sizes or group.vm_sizes})
        clusters[member] = clusters[member].model_copy(update={"groups": groups})
    return configuration.model_copy(update={"clusters": clusters})


def _default_waits(setting: Setting) -> list[float]:
    owners: list[Group | Team] = [*setting.cluster.groups.values(), *setting.cluster.teams.values()]
    owners += setting.fleet.teams.values() if setting.fleet else ()
    return [owner.default_max_wait.total_seconds() for owner in owners if owner.default_max_wait]


def _allowed(setting: Setting, jobs: Sequence[TraceJob]) -> str | None:
    """As in "all jobs wait up to 240 min and 12 of 471 jobs move"."""

    def some(count: int) -> str:
        return "all jobs" if count == len(jobs) else f"{count:,} of {len(jobs):,} jobs"

    clauses = []
    own, defaults = [job.max_wait_s for job in jobs if job.max_wait_s], _default_waits(setting)
    if own or defaults:
        # Only the planner knows which jobs a default reaches.
        who = "jobs" if defaults else some(len(own))
        clauses.append(f"{who} wait up to {max(own + defaults) / 60:,.0f} min")
    if movable := sum(job.movable for job in jobs):
        clauses.append(f"{some(movable)} move")
    return listed(clauses) or None


def _without_default_waits(setting: Setting) -> Setting:
    cluster, no_wait = setting.cluster, {"default_max_wait": None}
    groups = {name: group.model_copy(update=no_wait) for name, group in cluster.groups.items()}
    teams = {name: team.model_copy(update=no_wait) for name, team in cluster.teams.items()}
    fleets = {
        name: fleet.model_copy(
            update={"teams": {n: team.model_copy(update=no_wait) for n, team in fleet.teams.items()}}
        )
        for name, fleet in setting.configuration.fleets.items()
    }
    return replace(
        setting,
        cluster=cluster.model_copy(update={"groups": groups, "teams": teams}),
        configuration=setting.configuration.model_copy(update={"fleets": fleets}),
    )


def _assumptions(setting: Setting, jobs: Sequence[TraceJob]) -> list[str]:
    world = setting.world
    notes = ["A trace has no recorded bill to check the simulation against. `poolcast replay --prometheus` has one."]
    if world.outages:
        notes.append("Zones run out of VMs at assumed times, which are the same for every policy.")
    else:
        notes.append("No zone runs out of VMs, and nothing is evicted.")
    if world.has_spot:
        kept = f"loses up to {world.checkpoint_s / 60:g} min of work" if world.checkpoint_s else "starts over"
        notes.append(f"Jobs tolerate spot, and one that is evicted {kept}.")
    if any(job.movable for job in jobs):
        notes.append("A moved job keeps its progress.")
    return notes


def saving_paragraphs(findings: Findings) -> list[str]:
    paragraphs = [wrapped(with_caveat(findings.headline, findings.price_caveat)), table_text(findings.bills)]
    if findings.comparison.parts:
        parts = findings.parts
        meanings = [
            wrapped(f"{row[0]}: {text}", "- ", "  ") for row, text in zip(parts.rows, parts.meanings, strict=True)
        ]
        paragraphs += [
            wrapped(f"{findings.parts_title}. {findings.parts_lead}"),
            table_text(parts),
            "\n".join(meanings),
        ]
    return [*paragraphs, wrapped(f"{findings.scope} {findings.trust}")]


def bulleted(title: str, items: Sequence[str]) -> str:
    return "\n".join([title, *(wrapped(item, "- ", "  ") for item in items)])


def table_text(table: Table) -> str:
    headers = [header.upper() for header in table.headers]
    return format_table(headers, table.rows, right=headers[1:])
