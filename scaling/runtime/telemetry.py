"""Metrics and structured logs, sent to Application Insights through OpenTelemetry.

Nothing is loaded or sent without `APPLICATIONINSIGHTS_CONNECTION_STRING`. Python's own logs are left to the Functions
host, which forwards the warnings and errors; no handler is added here, so nothing arrives twice.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING

from scaling.model.decision import ActionKind, Decision
from scaling.model.jobs import JobLocation
from scaling.model.reasons import ALARM_CODES, ReasonCode
from scaling.model.snapshot import Snapshot
from scaling.model.usage import GroupUsage
from scaling.runtime.fleet_health import FleetHealth
from scaling.runtime.stored_state import ClusterState
from scaling.store.decisions import decision_id

if TYPE_CHECKING:
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk.metrics import MeterProvider

    from scaling.runtime.cluster import ManagedCluster

logger = logging.getLogger(__name__)

CONNECTION_STRING = "APPLICATIONINSIGHTS_CONNECTION_STRING"
# Left on, the exporter reports on itself to Microsoft, probes the instance metadata address and polls for remote
# settings. It can be told otherwise only through the environment.
_EXPORTER_EXTRAS = (
    "APPLICATIONINSIGHTS_STATSBEAT_DISABLED_ALL",
    "APPLICATIONINSIGHTS_SDKSTATS_DISABLED",
    "APPLICATIONINSIGHTS_CONTROLPLANE_DISABLED",
    "APPLICATIONINSIGHTS_OPENTELEMETRY_RESOURCE_METRIC_DISABLED",
)
# A log record with this attribute lands in `customEvents`, under its value.
_EVENT_NAME = "microsoft.custom_event.name"
_LONGEST_TEXT = 2000
_FLUSH_EVERY_S = 60
_FLUSH_TIMEOUT_MS = 5000
# Set by an invocation that records something, so that no other has to load the exporter.
_unflushed = threading.Event()

Attributes = dict[str, str | int]


class Metric(StrEnum):
    """The alerts in `infra/` query these names."""

    CYCLE_SECONDS = "poolcast.cycle.seconds"
    ACTIONS = "poolcast.actions"
    NODES_REMOVED = "poolcast.nodes.removed"
    REJECTED = "poolcast.messages.rejected"
    WAITING = "poolcast.jobs.waiting"
    LONGEST_WAIT = "poolcast.jobs.longest_wait_seconds"
    EXHAUSTED = "poolcast.jobs.fallback_exhausted"
    HOLDS = "poolcast.holds"
    UNREADABLE = "poolcast.sources.unreadable"
    HALTED = "poolcast.halted"
    SPENT_BUDGETS = "poolcast.budgets.spent"
    NEEDS_ATTENTION = "poolcast.needs_attention"
    NODES = "poolcast.nodes"
    IDLE_NODES = "poolcast.nodes.idle"
    GPUS = "poolcast.gpus"
    GPUS_IN_USE = "poolcast.gpus.in_use"
    HOURLY_SPEND = "poolcast.spend.per_hour"
    MONTHLY_SPEND = "poolcast.spend.this_month"


class Telemetry:
    """The instruments. The providers are private to Poolcast, so the process's global ones are left alone."""

    def __init__(self, meters: "MeterProvider", logs: "LoggerProvider") -> None:
        self.meters, self.logs = meters, logs
        meter, self._events = meters.get_meter("poolcast"), logs.get_logger("poolcast")
        self.cycle_seconds = meter.create_histogram(Metric.CYCLE_SECONDS.value, unit="s")
        counts = (Metric.ACTIONS, Metric.NODES_REMOVED, Metric.REJECTED)
        self.counters = {metric: meter.create_counter(metric.value) for metric in counts}
        levels = (metric for metric in Metric if metric not in (Metric.CYCLE_SECONDS, *self.counters))
        self.gauges = {metric: meter.create_gauge(metric.value) for metric in levels}
        self._flushed_at, self._has_events = -math.inf, False

    def event(self, name: str, attributes: Attributes) -> None:
        self._events.emit(body=name, attributes={_EVENT_NAME: name, **attributes})
        self._has_events = True

    def flush(self) -> None:
        """Gauges go at most once a minute, which bounds the bill for them. An event goes at once, with its count."""
        if self._has_events or time.monotonic() - self._flushed_at >= _FLUSH_EVERY_S:
            self._flushed_at, self._has_events = time.monotonic(), False
            self.meters.force_flush(_FLUSH_TIMEOUT_MS)
            self.logs.force_flush(_FLUSH_TIMEOUT_MS)


@contextmanager
def flushed() -> Iterator[None]:
    """Around an invocation. The host may freeze or kill the worker after it, and no exit hook runs then."""
    try:
        yield
    finally:
        with _harmless():
            if _unflushed.is_set() and (telemetry := _telemetry()):
                _unflushed.clear()
                telemetry.flush()


def report_cycle(
    cluster: "ManagedCluster", snapshot: Snapshot, decision: Decision, state: ClusterState, seconds: float
) -> None:
    """For each decision, once it is recorded. Never raises."""
    with _harmless():
        if (telemetry := _telemetry()) is None:
            return
        _unflushed.set()
        where: Attributes = {"cluster": cluster.name}
        telemetry.cycle_seconds.record(seconds, where)
        for metric, value in cluster_levels(snapshot, state).items():
            telemetry.gauges[metric].set(value, where)
        for group in cluster.policy.groups:
            for metric, value in group_levels(group, state, snapshot.now).items():
                telemetry.gauges[metric].set(value, where | {"group": group})
        # A dry run plans the same actions in every cycle, and takes none.
        for action in () if cluster.settings.dry_run else decision.actions:
            what = where | {"group": action.group, "kind": action.kind.value}
            telemetry.counters[Metric.ACTIONS].add(1, what)
            for cause in action.causes if action.kind is ActionKind.REMOVE else ():
                telemetry.counters[Metric.NODES_REMOVED].add(1, where | {"group": action.group, "cause": cause.value})
            details: Attributes = {
                "decision": decision_id(decision.at, state.decisions_recorded),
                "pool": action.pool,
                "vm_size": action.offering.vm_size,
                "zone": action.offering.zone or "",
                "priority": action.offering.priority.value,
                "count": action.count,
                "reason": _sendable(action.reason),
            }
            telemetry.event("poolcast.action", what | details)


def report_step(fleet: str, health: FleetHealth, seconds: float) -> None:
    """For each step that ran to its end. A fleet goes by `cluster` too, so the same alerts watch it. Never raises."""
    with _harmless():
        if (telemetry := _telemetry()) is None:
            return
        _unflushed.set()
        where: Attributes = {"cluster": fleet}
        telemetry.cycle_seconds.record(seconds, where)
        for metric, value in fleet_levels(health).items():
            telemetry.gauges[metric].set(value, where)


def report_rejection(queue: str, reason: str) -> None:
    """Never raises. Where there is no Application Insights, the rejection goes to Python's log."""
    with _harmless():
        if telemetry := _telemetry():
            _unflushed.set()
            telemetry.counters[Metric.REJECTED].add(1, {"queue": queue})
            telemetry.event("poolcast.rejection", {"queue": queue, "reason": _sendable(reason)})
        else:
            logger.error("A message on %s was rejected: %r", queue, reason)


def cluster_levels(snapshot: Snapshot, state: ClusterState) -> dict[Metric, float]:
    waiting = [job for job in snapshot.jobs if job.location is not JobLocation.UNLOCATED]
    # A job that is held back on purpose, is announced ahead of its time, or has allowed its wait, is no trouble yet.
    allowed = {job: result.until for result in state.results if result.until for job in result.jobs}
    due = (
        allowed.get(job.id) or max(job.submitted_at, job.not_before or job.submitted_at)
        for job in waiting
        if not job.obstacle
    )
    by_azure = {ReasonCode.QUOTA, ReasonCode.CAPACITY_HOLD}
    refused = {job for result in state.results if by_azure.intersection(result.codes) for job in result.jobs}
    unreadable = sum(note.code is ReasonCode.SOURCE_UNREADABLE for note in state.notes)
    return {
        Metric.WAITING: state.spend.meter.usage.waiting_jobs if state.spend.meter else 0,
        Metric.LONGEST_WAIT: max((snapshot.now - min(due, default=snapshot.now)).total_seconds(), 0),
        Metric.EXHAUSTED: len(refused),
        Metric.HOLDS: len(snapshot.holds),
        Metric.UNREADABLE: max(len(snapshot.unknown), unreadable) + bool(state.pools.aks_error),
        Metric.HALTED: int(bool(snapshot.halted and not state.pools.aks_error)),
        Metric.SPENT_BUDGETS: list(snapshot.embargo_codes.values()).count(ReasonCode.BUDGET)
        + len(snapshot.spent_teams),
        Metric.NEEDS_ATTENTION: sum(note.code in ALARM_CODES for note in state.notes),
    }


def fleet_levels(health: FleetHealth) -> dict[Metric, float]:
    first_unplaced = min((each.since for each in health.unplaced.values()), default=health.now)
    return {
        Metric.WAITING: health.step.unplaced_count if health.step else 0,
        Metric.LONGEST_WAIT: max((health.now - first_unplaced).total_seconds(), 0),
        Metric.UNREADABLE: len(health.unreadable_inboxes),
        Metric.NEEDS_ATTENTION: len(health.stranded) + bool(health.long_unplaced) + len(health.alarming_notes),
    }


def group_levels(group: str, state: ClusterState, now: datetime) -> dict[Metric, float]:
    usage = state.spend.meter.usage.groups.get(group, GroupUsage()) if state.spend.meter else GroupUsage()
    return {
        Metric.NODES: usage.busy_nodes + usage.idle_nodes + usage.other_nodes,
        Metric.IDLE_NODES: usage.idle_nodes,
        Metric.GPUS: usage.gpus,
        Metric.GPUS_IN_USE: usage.gpus_in_use,
        Metric.HOURLY_SPEND: usage.dollars_per_hour,
        Metric.MONTHLY_SPEND: state.spend.this_month(now).get(group, 0),
    }


def _sendable(text: str) -> str:
    """Half of a surrogate pair, quoted from a bad message, would cost the whole batch."""
    return text[:_LONGEST_TEXT].encode(errors="backslashreplace").decode()


@contextmanager
def _harmless() -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.exception("Telemetry was not recorded")


_connecting = threading.Lock()


def _telemetry() -> Telemetry | None:
    connection_string = os.environ.get(CONNECTION_STRING)
    with _connecting:
        return connect(connection_string) if connection_string else None


@cache
def connect(connection_string: str) -> Telemetry | None:
    """`None`, with one error logged, for a malformed string."""
    os.environ.update(dict.fromkeys(_EXPORTER_EXTRAS, "true"))
    from azure.monitor.opentelemetry.exporter import AzureMonitorLogExporter, AzureMonitorMetricExporter

    # `_logs` is OpenTelemetry's documented path for logs; the underscore marks it as not yet stable.
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.resources import Resource

    # The exporters take their managed identity from APPLICATIONINSIGHTS_AUTHENTICATION_STRING, as the host does.
    options = {"connection_string": connection_string, "disable_offline_storage": True}
    try:
        metrics, logs = AzureMonitorMetricExporter(**options), AzureMonitorLogExporter(**options)
    except ValueError:
        logger.error("%s is malformed, so no metrics are sent", CONNECTION_STRING)
        return None
    # Not `Resource.create`, which would run any detector that is installed.
    resource = Resource({"service.name": os.environ.get("WEBSITE_SITE_NAME", "poolcast")})
    log_provider = LoggerProvider(resource=resource)
    log_provider.add_log_record_processor(BatchLogRecordProcessor(logs))
    return Telemetry(
        MeterProvider([PeriodicExportingMetricReader(metrics, export_interval_millis=math.inf)], resource=resource),
        log_provider,
    )
