"""In whose log a message belongs, and whether what it asks for can be had there."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from catalog.errors import InputError
from catalog.regions import regional_offers
from catalog.sizes import BUILTIN_REGION
from scaling.config.fields import shortened, suggestion
from scaling.config.fleets import Fleet
from scaling.runtime.answers import answers_under
from scaling.runtime.app import App
from scaling.runtime.stored_state import read_state_unless_damaged
from scaling.store.job_log import JobLog
from scaling.workloads.queue.fold import Story, attempts
from scaling.workloads.queue.messages import Message
from scaling.workloads.queue.reports import Owner, owner_of
from scaling.workloads.queue.whereabouts import Whereabouts


class Address(NamedTuple):
    # A cluster or a fleet. The two share no name.
    log: str
    # As it is to be stored there.
    message: Message


def addresses_of(app: App, message: Message, now: datetime) -> list[Address]:
    """Raises `InputError` if there is none. Only a report that fits two running jobs has more than one."""
    configuration = app.configuration()
    if message.event != "submitted":
        return _addresses_of_report(app, message, now)
    if message.fleet is None:
        cluster = configuration.cluster_named(message.cluster)
        _check_needs(app, message, cluster, [cluster])
        _check_region(app, message, cluster)
        return [Address(cluster, message)]
    if message.fleet not in configuration.fleets:
        hint = suggestion(message.fleet, list(configuration.fleets))
        raise InputError(f"fleet: {message.fleet} is not configured{hint}")
    fleet = configuration.fleets[message.fleet]
    if message.starting_in is None:
        _check_needs(app, message, message.fleet, _clusters_in_bounds(app, message, fleet))
    elif message.starting_in not in configuration.clusters:
        raise InputError(f"starting_in: {message.starting_in} is not configured")
    return [Address(message.fleet, message)]


def _addresses_of_report(app: App, report: Message, now: datetime) -> list[Address]:
    """Refusing a report would keep a node for days or delete it under its job, so an unknown fleet is passed over."""
    configuration = app.configuration()
    if report.fleet and report.fleet in configuration.fleets:
        is_member = report.cluster in configuration.fleets[report.fleet].clusters
        return [Address(report.fleet, report if is_member else report.model_copy(update={"cluster": None}))]
    cluster = configuration.cluster_named(report.cluster) if report.cluster else configuration.implied_cluster
    addresses, is_the_clusters = [], True
    for fleet in _fleets_served_by(app, cluster) if cluster and report.cluster else configuration.fleets:
        owner = _owner_of(app, report, fleet, cluster, now)
        if Owner.FLEET in owner:
            addresses.append(Address(fleet, report))
        is_the_clusters &= Owner.CLUSTER in owner
    if len(addresses) > 1:
        raise InputError(f"fleet: must be given, since several have a job {report.job_id}")
    if is_the_clusters:
        addresses.append(Address(configuration.cluster_named(cluster), report))
    return addresses


def _owner_of(app: App, report: Message, fleet: str, cluster: str | None, now: datetime) -> Owner:
    fleets = _attempts_in(app, fleet, report.job_id, now)
    if not fleets:
        return Owner.CLUSTER
    own = _attempts_in(app, cluster, report.job_id, now) if cluster else []
    answers = answers_under(app.storage.blobs, {key for story in fleets for key in story.all_reply_keys})
    return owner_of(report, own, fleets, Whereabouts(answers, app.configuration().fleets[fleet].home, now))


def _attempts_in(app: App, log: str, job_id: str, now: datetime) -> list[Story]:
    file = JobLog(app.storage.tables, log).all_known_of(job_id)
    return attempts(file, now) if file.messages or file.closure else []


def _fleets_served_by(app: App, name: str) -> list[str]:
    """A cluster that has been taken out of a fleet may still run its jobs."""
    configuration, cluster = app.configuration(), app.cluster(name)
    if not configuration.fleets:
        return []
    if cluster.fleets_served is None:
        state = read_state_unless_damaged(app.storage.blobs, name)
        served = {configuration.fleet_of(name), state.fleet if state else None}
        cluster.fleets_served = [fleet for fleet in configuration.fleets if fleet in served]
    return cluster.fleets_served


def _check_region(app: App, message: Message, cluster: str) -> None:
    if not message.regions:
        return
    region = app.region_of(cluster)
    if region is None:
        raise InputError(f"regions: {cluster} has not been read yet, so its region is not known")
    _refuse_unknown_regions(message, [region])
    if region not in message.regions:
        raise InputError(f"regions: {cluster} is in {region}, and a job that is sent to one cluster stays there")


def _clusters_in_bounds(app: App, message: Message, fleet: Fleet) -> Sequence[str]:
    """Those of the fleet that the job's binding and its team's allow. One whose region is not known yet may do."""
    team_name = getattr(message, app.configuration().clusters[fleet.home].queue.team_field)
    team = fleet.teams.get(team_name)
    of_team = team.regions if team else None
    if not (message.regions or of_team):
        return fleet.clusters
    regions = {name: app.region_of(name) for name in fleet.clusters}
    _refuse_unknown_regions(message, [region for region in regions.values() if region])
    if message.regions and of_team and not set(message.regions) & set(of_team):
        raise InputError(f"regions: the team {team_name} is bound to {', '.join(of_team)}")
    allowed = set(message.regions or of_team or ()) & set(of_team or message.regions)
    clusters = [name for name, region in regions.items() if region is None or region in allowed]
    if not clusters:
        raise InputError(f"regions: it is bound to {', '.join(sorted(allowed))}, where {message.fleet} has no cluster")
    return clusters


def _refuse_unknown_regions(message: Message, in_use: Sequence[str]) -> None:
    for region in message.regions:
        if region not in (*in_use, BUILTIN_REGION) and not regional_offers(region):
            raise InputError(f"regions: {shortened(region)} is no known region{suggestion(region, in_use)}")


def _check_needs(app: App, message: Message, owner: str, clusters: Sequence[str]) -> None:
    """One of the clusters must have both the job's group and its size."""
    if not (message.group or message.vm_size):
        return
    candidates = [app.cluster(name).config for name in clusters]
    if message.group:
        groups = list(dict.fromkeys(group for config in candidates for group in config.policy.groups))
        candidates = [config for config in candidates if message.group in config.policy.groups]
        if not candidates:
            where = f"{owner}, within the job's regions," if message.fleet and message.regions else owner
            raise InputError(f"group: {where} has no {message.group}{suggestion(message.group, groups)}")
    if message.vm_size and not any(config.catalog.get(message.vm_size) for config in candidates):
        candidates[0].catalog.require(message.vm_size)
