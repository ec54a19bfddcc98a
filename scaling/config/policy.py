"""The configuration as the planner takes it: one cluster's rules, with names resolved against the catalog."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated

from pydantic import Field

from catalog.errors import InputError
from catalog.prices import PriceSource
from catalog.sizes import Catalog, VmSize
from catalog.zones import ZoneRule
from scaling.config.auto import AutoSettings
from scaling.config.clusters import Cluster, Team, Timing, split_resource_id
from scaling.config.configuration import Configuration, Price
from scaling.config.groups import Group, Limits
from scaling.config.modes import Mode, Scaling
from scaling.config.modes_builtin import AUTO
from scaling.config.modes_warnings import emptied_groups, mode_warnings, portal_warnings
from scaling.model.commitments import Commitment, reservation_of_pool
from scaling.model.pools import Pool
from scaling.model.tuning import USUAL_TUNING, Tuning


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetLimits:
    """What a fleet allows all its clusters together."""

    name: str
    clusters: tuple[str, ...]
    limits: Limits
    # By team, in dollars a month.
    team_budgets: Mapping[str, float] = field(default_factory=dict)

    @property
    def has_caps(self) -> bool:
        limits = self.limits
        return any(cap is not None for cap in (limits.max_nodes, limits.max_gpus, limits.max_spend_per_hour))

    @property
    def has_budgets(self) -> bool:
        return self.limits.monthly_budget is not None or bool(self.team_budgets)


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    groups: Mapping[str, Group]
    # Those of the groups that are no longer configured, and stay only until their pools have gone.
    former_groups: frozenset[str] = frozenset()
    limits: Limits = field(default_factory=Limits)
    # By team, in dollars a month.
    team_budgets: Mapping[str, float] = field(default_factory=dict)
    # By team, how long its jobs may wait if they do not say.
    team_max_waits: Mapping[str, timedelta] = field(default_factory=dict)
    # `None` unless the cluster is in a fleet that has a cap or a budget.
    fleet: FleetLimits | None = None
    # In lower case. Clusters in one subscription and region share their quota.
    subscription: str = ""
    # The reservations and savings plans that all the clusters share.
    shared_commitments: tuple[Commitment, ...] = ()
    zone_rule: ZoneRule = field(default_factory=ZoneRule)
    timing: Timing = field(default_factory=Timing)
    auto: AutoSettings = field(default_factory=AutoSettings)
    # Only benchmarks change it, so it is not stored with a decision.
    tuning: Annotated[Tuning, Field(exclude=True)] = USUAL_TUNING
    # By name, the modes that the groups use, with all that they inherit.
    modes: Mapping[str, Mode] = field(default_factory=lambda: {AUTO: Scaling().effective(AUTO)})
    # The job field that stands in for a job's name in history; empty for none.
    pattern_id: str = ""
    history_recall: timedelta = timedelta(days=Scaling.model_fields["history_recall"].default)
    database_reset: bool = False
    ignore_workers: frozenset[str] = frozenset()
    scheduler: str | None = None
    portal_webapp_link: str = ""
    warnings: list[str] = field(default_factory=list)

    @property
    def commitments(self) -> tuple[Commitment, ...]:
        """With the groups' `reserved` pools, each of which is a reservation of its own."""
        pools = (pool for group in self.groups.values() for pool in group.reserved.items())
        return (*(reservation_of_pool(name, nodes) for name, nodes in pools), *self.shared_commitments)

    @property
    def budgeted_teams(self) -> Collection[str]:
        """Those whose spend must be kept apart, however many teams there are."""
        return {*self.team_budgets, *self.fleet.team_budgets} if self.fleet else self.team_budgets

    @property
    def has_default_waits(self) -> bool:
        return bool(self.team_max_waits) or any(group.default_max_wait is not None for group in self.groups.values())

    def mode_of(self, group: str) -> str:
        return self.groups[group].mode or AUTO

    @property
    def service_frequency(self) -> timedelta | None:
        """The time between routine cycles that suits every group. `None` is every tick, which `auto` wants."""
        if AUTO in self.modes:
            return None
        return timedelta(seconds=min(mode.service_frequency for mode in self.modes.values()))

    def group_of(self, pool: Pool) -> str | None:
        """The group that a pool belongs to. Any other pool is never touched."""
        for name, group in self.groups.items():
            if pool.name in group.pools:
                return name
        return pool.made_for if pool.made_for in self.groups else None


def make_policy(configuration: Configuration, cluster: Cluster, catalog: Catalog, mode: str | None = None) -> Policy:
    """`mode` overrides every choice of mode in the file."""
    scaling, groups, catalog = configuration.scaling, {}, configuration.completed(catalog)
    for name, group in cluster.groups.items():
        try:
            sizes = tuple(dict.fromkeys(catalog.require(size).name for size in group.vm_sizes))
        except InputError as error:
            raise InputError(f"groups.{name}.vm_sizes: {error}") from None
        chosen = mode or group.mode or cluster.mode or scaling.active_mode or AUTO
        groups[name] = group.model_copy(update={"vm_sizes": sizes, "mode": chosen})
    modes = {group.mode: scaling.effective(group.mode) for group in groups.values() if group.mode}
    warnings = list(portal_warnings(scaling))
    if scaling.scheduler == "slurm" and configuration.clusters and not cluster.slurm:
        warnings.append("scaling.scheduler is slurm, but Slurm is not read until the cluster has a slurm: block")
    for name, settings in modes.items():
        offered = {key: list(map(catalog.require, each.vm_sizes)) for key, each in groups.items() if each.mode == name}
        warnings += [*mode_warnings(name, settings, catalog), *emptied_groups(name, settings, offered)]
    fleet = _fleet_of(configuration, cluster)
    fleet_waits = _max_waits(configuration.fleets[fleet].teams) if fleet else {}
    return Policy(
        groups=groups,
        limits=_limits(cluster),
        team_budgets=_budgets(cluster.teams),
        team_max_waits=fleet_waits | _max_waits(cluster.teams),
        fleet=fleet_limits(configuration, fleet) if fleet else None,
        # The cluster of a replay's world has no id.
        subscription=split_resource_id(cluster.resource_id)[0].lower() if cluster.resource_id else "",
        shared_commitments=configuration.commitments(),
        zone_rule=configuration.cloud.zone_rule(catalog.region),
        timing=cluster.timing,
        auto=configuration.auto,
        modes=modes,
        pattern_id=scaling.pattern_id,
        history_recall=timedelta(days=scaling.history_recall),
        database_reset=scaling.database_reset,
        ignore_workers=frozenset(scaling.ignore_workers),
        scheduler=scaling.scheduler,
        portal_webapp_link=scaling.portal_webapp_link,
        warnings=warnings,
    )


def fleet_limits(configuration: Configuration, name: str) -> FleetLimits | None:
    """`None` if the fleet has neither a cap nor a budget."""
    fleet = configuration.fleets[name]
    limits = FleetLimits(name=name, clusters=fleet.clusters, limits=_limits(fleet), team_budgets=_budgets(fleet.teams))
    return limits if limits.has_caps or limits.has_budgets else None


def _fleet_of(configuration: Configuration, cluster: Cluster) -> str | None:
    for name, each in configuration.clusters.items():
        if each.resource_id == cluster.resource_id:
            return configuration.fleet_of(name)
    return None


def _limits(owner: Limits) -> Limits:
    return Limits(**{name: getattr(owner, name) for name in Limits.model_fields})


def _budgets(teams: Mapping[str, Team]) -> dict[str, float]:
    return {name: team.monthly_budget for name, team in teams.items() if team.monthly_budget is not None}


def _max_waits(teams: Mapping[str, Team]) -> dict[str, timedelta]:
    return {name: team.default_max_wait for name, team in teams.items() if team.default_max_wait is not None}


def sizes_in_play(
    policy: Policy, pools: Iterable[Pool], catalog: Catalog, prices: Mapping[str, Price]
) -> dict[str, VmSize]:
    """The sizes that a snapshot needs, at the user's own prices."""
    names = [name for group in policy.groups.values() for name in group.vm_sizes]
    names += [pool.offering.vm_size for pool in pools]
    return {size.name: priced(size, prices) for size in filter(None, map(catalog.get, dict.fromkeys(names)))}


def priced(size: VmSize, prices: Mapping[str, Price]) -> VmSize:
    """The size at the user's own prices."""
    price = next((price for name, price in prices.items() if name.lower() == size.name.lower()), None)
    return size.at_prices(price.regular, price.spot, PriceSource.OWN) if price else size
