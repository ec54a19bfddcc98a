"""Which cluster a job should have. Everything here is pure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from scaling.fleet.assignments import is_silent
from scaling.fleet.ports import FleetConfig
from scaling.model.decision import Decision
from scaling.model.fleet import Assignment, Terms
from scaling.model.forecasts import Forecasts
from scaling.model.jobs import Job
from scaling.model.quotes import Quotes
from scaling.model.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Candidate:
    """A job that is sure not to have started, and so could be given to any cluster that its terms allow."""

    key: str
    parts: Sequence[Job]
    terms: Terms
    # If it has been given to a cluster before.
    assignment: Assignment | None = None


@dataclass(frozen=True, slots=True)
class Choice:
    # `None` if no cluster can take the job for now.
    cluster: str | None
    reason: str


def quotes_of(config: FleetConfig, cluster: str, snapshot: Snapshot, decision: Decision) -> Quotes:
    closed_because = snapshot.halted or next(iter(snapshot.unknown), None)
    if snapshot.dry_run:
        closed_because = "it is in a dry run"
    return Quotes(cluster=cluster, region=snapshot.region, at=snapshot.now, closed_because=closed_because)


def choose(
    config: FleetConfig,
    candidates: Sequence[Candidate],
    quotes: Mapping[str, Quotes],
    forecasts: Callable[[str], Forecasts],
    now: datetime,
) -> dict[str, Choice]:
    """By key. The first candidates are served first."""
    choices = {}
    for candidate in candidates:
        left = candidate.assignment and candidate.assignment.cluster
        clusters = sorted(
            _open_to(config, candidate, quotes, now), key=lambda name: (name == left, name != candidate.terms.data_in)
        )
        if clusters:
            choices[candidate.key] = Choice(clusters[0], f"{clusters[0]} is the first cluster that is open to it")
        else:
            choices[candidate.key] = Choice(None, "no cluster that it may run in is open")
    return choices


def better_elsewhere(
    config: FleetConfig,
    cluster: str,
    candidates: Sequence[Candidate],
    quotes: Mapping[str, Quotes],
    snapshot: Snapshot,
    decision: Decision,
) -> dict[str, str]:
    """By key, the cluster's held jobs that it should return rather than carry out the decision, each with why."""
    stuck = {job: result.reason for result in decision.results if result.status.is_stuck for job in result.jobs}
    leaving = {}
    for candidate in candidates:
        why = snapshot.halted or stuck.get(candidate.parts[0].id)
        if why and set(_open_to(config, candidate, quotes, snapshot.now)) - {cluster}:
            leaving[candidate.key] = why
    return leaving


def _open_to(config: FleetConfig, candidate: Candidate, quotes: Mapping[str, Quotes], now: datetime) -> list[str]:
    heard = [quotes[name] for name in config.settings.clusters if not is_silent(quotes.get(name), now)]
    return [q.cluster for q in heard if not q.closed_because and candidate.terms.allow(q.cluster, q.region)]
