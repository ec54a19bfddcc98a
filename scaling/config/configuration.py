"""The whole of `poolcast.yaml`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from catalog.errors import InputError
from catalog.sizes import BUILTIN_REGION, Catalog, builtin_catalog
from scaling.config.auto import AutoSettings
from scaling.config.cloud import Cloud, CloudInfo
from scaling.config.clusters import Cluster, Name
from scaling.config.commitments import MAX_COMMITMENTS, ReservedVms, SavingsPlan
from scaling.config.fields import Amount, Section, suggestion, validated
from scaling.config.files import YamlDocument, read_text
from scaling.config.fleets import Fleet
from scaling.config.groups import Limits
from scaling.config.modes import Scaling
from scaling.config.sizes import Size, SizeName
from scaling.model.commitments import Commitment


class Price(Section):
    """What a size really costs an hour, where that is not the list price."""

    regular: Amount | None = None
    spot: Amount | None = None


class Configuration(Section):
    clusters: dict[Name, Cluster] = Field(default_factory=dict)
    fleets: dict[Name, Fleet] = Field(default_factory=dict)
    # What a message or a command means if it names no cluster. Left out, it is the only one.
    default_cluster: Name | None = None
    cloud: Cloud = Field(default_factory=Cloud)
    prices: dict[str, Price] = Field(default_factory=dict)
    sizes: dict[SizeName, Size] = Field(default_factory=dict)
    # What is paid for already, each under a name of your choosing. All the clusters share them.
    reservations: Annotated[dict[Name, ReservedVms], Field(max_length=MAX_COMMITMENTS)] = Field(default_factory=dict)
    savings_plans: Annotated[dict[Name, SavingsPlan], Field(max_length=MAX_COMMITMENTS)] = Field(default_factory=dict)
    scaling: Scaling = Field(default_factory=Scaling)
    auto: AutoSettings = Field(default_factory=AutoSettings)

    @model_validator(mode="after")
    def _each_cluster_appears_once(self) -> Self:
        names: dict[str, str] = {}
        for name, cluster in self.clusters.items():
            first = names.setdefault(cluster.resource_id.lower(), name)
            if first != name:
                raise ValueError(f"{first} and {name} have the same resource_id; two cycles would scale one cluster")
        return self

    @model_validator(mode="after")
    def _each_cluster_has_one_fleet(self) -> Self:
        for name in self.fleets.keys() & self.clusters.keys():
            raise ValueError(f"{name} is both a cluster and a fleet; give each a name of its own")
        owners: dict[str, str] = {}
        for name, fleet in self.fleets.items():
            for cluster in fleet.clusters:
                if cluster not in self.clusters:
                    hint = suggestion(cluster, list(self.clusters))
                    raise ValueError(f"the fleet {name} lists {cluster}, which is not configured{hint}")
                if cluster in owners:
                    raise ValueError(f"{cluster} is listed in {owners[cluster]} and in {name}; a cluster has one fleet")
                owners[cluster] = name
        return self

    @model_validator(mode="after")
    def _each_manager_has_one_dispatcher(self) -> Self:
        owners: dict[str, str] = {}
        for name, fleet in self.fleets.items():
            if fleet.multikueue is None:
                continue
            problem = fleet.multikueue.problem(self.clusters)
            if problem:
                raise ValueError(f"fleets.{name}.multikueue.{problem}")
            first = owners.setdefault(fleet.multikueue.address(self.clusters), name)
            if first != name:
                raise ValueError(f"{first} and {name} have the same MultiKueue manager, which takes one dispatcher")
        return self

    @model_validator(mode="after")
    def _the_default_is_a_cluster(self) -> Self:
        if self.default_cluster and self.default_cluster not in self.clusters:
            hint = suggestion(self.default_cluster, list(self.clusters))
            raise ValueError(f"default_cluster: {self.default_cluster} is not one of the clusters{hint}")
        return self

    @model_validator(mode="after")
    def _each_commitment_has_its_own_name(self) -> Self:
        for name in self.reservations.keys() & self.savings_plans.keys():
            raise ValueError(f"{name} is both a reservation and a savings plan; give each a name of its own")
        return self

    @property
    def reserved_region(self) -> str | None:
        """That of the first reservation still to end, for a command that has no other way to tell the cluster's."""
        today = datetime.now(UTC).date()
        return next((each.region for each in self.reservations.values() if not each.ends or today < each.ends), None)

    @property
    def likely_region(self) -> str:
        return self.reserved_region or BUILTIN_REGION

    def commitments(self) -> tuple[Commitment, ...]:
        """Sizes are compared in the built-in catalog, so that clusters in different regions agree on them."""
        plans = [plan.named(name) for name, plan in self.savings_plans.items()]
        if not self.reservations:
            return tuple(plans)
        catalog = self.completed(builtin_catalog())
        return (*(reserved.named(name, catalog) for name, reserved in self.reservations.items()), *plans)

    def completed(self, catalog: Catalog) -> Catalog:
        """The catalog with the sizes that are described here. Azure's own figures win once it has them."""
        return catalog.including(size.named(name) for name, size in self.sizes.items())

    @property
    def dispatchers(self) -> list[str]:
        """The fleets that dispatch for MultiKueue."""
        return [name for name, fleet in self.fleets.items() if fleet.multikueue]

    def fleet_of(self, cluster: str) -> str | None:
        return next((name for name, fleet in self.fleets.items() if cluster in fleet.clusters), None)

    @property
    def implied_cluster(self) -> str | None:
        return next(iter(self.clusters)) if len(self.clusters) == 1 else self.default_cluster

    def cluster_named(self, name: str | None) -> str:
        """The cluster that a message or a command means. It may go unnamed if it is the only one, or the default."""
        if name is None:
            if self.implied_cluster:
                return self.implied_cluster
            raise InputError(f"cluster: must be given; the configuration has {', '.join(self.clusters) or 'none'}")
        if name.lower() in self.fleets:
            members = ", ".join(self.fleets[name.lower()].clusters)
            raise InputError(f"cluster: {name} is a fleet, and this is for one cluster; name one of {members}")
        if name.lower() not in self.clusters:
            raise InputError(f"cluster: {name} is not configured{suggestion(name, list(self.clusters))}")
        return name.lower()


def parse_configuration(text: str, origin: str, cloudinfo: str | None = None) -> Configuration:
    """A `cloudinfo.yaml`, if given, stands in for a missing `cloud:` block."""
    document = YamlDocument(text, origin)
    if document.data is None:
        raise InputError(f"{origin}: is empty; `poolcast init` writes a configuration")
    configuration = validated(Configuration, document.data, origin, document.line_of)
    _refuse_empty_limits(configuration, document)
    _refuse_unknown_committed_sizes(configuration, document)
    known = configuration.scaling.mode_names
    for path, mode in _chosen_modes(configuration):
        if mode and mode not in known:
            place = f"{origin}, line {document.line_of(path)}: {'.'.join(path)}"
            raise InputError(f"{place}: there is no mode {mode}{suggestion(mode, known)}")
    if cloudinfo is None or "cloud" in configuration.model_fields_set:
        return configuration
    beside = YamlDocument(cloudinfo, "cloudinfo.yaml")
    cloud = validated(CloudInfo, beside.data, beside.origin, beside.line_of).cloud
    return configuration.model_copy(update={"cloud": cloud})


def _refuse_empty_limits(configuration: Configuration, document: YamlDocument) -> None:
    """A limit whose figure was left out, by a template with an unset variable say, would be no limit."""
    for place, section in _sections_with_limits(configuration):
        for key in sorted(section.model_fields_set & {*Limits.model_fields, "regions"}):
            if getattr(section, key) is None:
                path = (*place, key)
                where = f"{document.origin}, line {document.line_of(path)}: {'.'.join(path)}"
                raise InputError(f"{where}: has no value; for no limit, leave the key out")


def _sections_with_limits(configuration: Configuration) -> Iterator[tuple[tuple[str, ...], Section]]:
    for name, cluster in configuration.clusters.items():
        yield ("clusters", name), cluster
        yield from ((("clusters", name, "groups", key), group) for key, group in cluster.groups.items())
        yield from ((("clusters", name, "teams", key), team) for key, team in cluster.teams.items())
    for name, fleet in configuration.fleets.items():
        yield ("fleets", name), fleet
        yield from ((("fleets", name, "teams", key), team) for key, team in fleet.teams.items())


def _refuse_unknown_committed_sizes(configuration: Configuration, document: YamlDocument) -> None:
    """A misspelt size would be a commitment that covers nothing."""
    sizes: dict[tuple[str, ...], str] = {
        ("reservations", name, "vm_size"): reserved.vm_size for name, reserved in configuration.reservations.items()
    }
    for name, plan in configuration.savings_plans.items():
        sizes |= {("savings_plans", name, "discount_percent_by_size", s): s for s in plan.discount_percent_by_size}
    for path, size in sizes.items():
        try:
            configuration.completed(builtin_catalog()).require(size)
        except InputError as error:
            where = f"{document.origin}, line {document.line_of(path)}: {'.'.join(path)}"
            raise InputError(f"{where}: {error} (a newer size can be described under `sizes`)") from None


def read_configuration(path: Path) -> Configuration:
    cloudinfo = path.with_name("cloudinfo.yaml")
    return parse_configuration(read_text(path), str(path), read_text(cloudinfo) if cloudinfo.exists() else None)


def _chosen_modes(configuration: Configuration) -> Iterator[tuple[tuple[str, ...], str | None]]:
    yield ("scaling", "active_mode"), configuration.scaling.active_mode
    for name, cluster in configuration.clusters.items():
        yield ("clusters", name, "mode"), cluster.mode
        for group_name, group in cluster.groups.items():
            yield ("clusters", name, "groups", group_name, "mode"), group.mode
