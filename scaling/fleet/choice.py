"""Which cluster a job should have: the one in which it is expected to cost least. Everything here is pure.

The fleet step calls `choose`, and a cluster's cycle `better_elsewhere`. Both go by `pricing.py`, and by the same
appraisal of the job. Pricing brings NumPy, which an idle fleet never needs, so it is imported only for a job.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from scaling.fleet.candidates import Candidate, Choice, Leaving
from scaling.fleet.ports import FleetConfig
from scaling.fleet.progress import progress_of
from scaling.model.decision import Decision, SchedulingStatus
from scaling.model.forecasts import Forecasts
from scaling.model.quotes import Quotes, Verdict
from scaling.model.snapshot import Snapshot
from scaling.planner.quoting import quote

_WITH_ROOM = (SchedulingStatus.FITS, SchedulingStatus.ARRIVING, SchedulingStatus.BOUGHT)


def quotes_of(config: FleetConfig, cluster: str, snapshot: Snapshot, decision: Decision) -> Quotes:
    return quote(cluster, snapshot, config.policies[cluster], decision, config.caches[cluster])


def choose(
    config: FleetConfig,
    candidates: Sequence[Candidate],
    quotes: Mapping[str, Quotes],
    forecasts: Callable[[str], Forecasts],
    now: datetime,
    given: Sequence[Candidate] = (),
) -> dict[str, Choice]:
    """By key. Like jobs are served together, in the order of their first. `given` have a cluster, and still wait."""
    if not candidates:
        return {}
    from scaling.fleet.giving import count_in, give
    from scaling.fleet.pricing import Prices

    progress = progress_of((each.parts[0], each.assignment) for each in (*candidates, *given) if each.assignment)
    prices = Prices(config, quotes, now, forecasts(_most_experienced(config, quotes)), progress, {})
    for cluster, unquoted in _unquoted(given, quotes).items():
        if cluster in prices.open:
            count_in(prices, unquoted, cluster)
    choices = {}
    for alike in prices.classes(candidates):
        for run, choice in give(prices, alike, config.settings.clusters):
            for candidate in run:
                choices[candidate.key] = choice
    return choices


def better_elsewhere(
    config: FleetConfig,
    cluster: str,
    candidates: Sequence[Candidate],
    quotes: Mapping[str, Quotes],
    snapshot: Snapshot,
    decision: Decision,
) -> dict[str, Leaving]:
    """By key, the cluster's held jobs that it should return rather than carry out the decision."""
    if snapshot.halted:
        leaving = Leaving(f"{cluster} takes no jobs: {snapshot.halted}", Verdict(at=snapshot.now))
        return {candidate.key: leaving for candidate in candidates}
    from scaling.fleet.leaving import by_prospect, is_settled, is_unhurried, leave
    from scaling.fleet.pricing import Prices

    tuning = config.policies[cluster].tuning
    due = [each for each in by_prospect(candidates, decision) if not is_unhurried(each[0], snapshot.now, tuning)]
    if not due:
        return {}
    # The jobs are priced as before the decision's purchases, which are in question.
    own = replace(quotes_of(config, cluster, replace(snapshot, unknown=()), decision), bought={})
    job_moves = snapshot.memory.job_moves
    prices = Prices(
        config, {**quotes, cluster: own}, snapshot.now, snapshot.forecasts, snapshot.evicted_jobs, job_moves
    )
    leavers: dict[str, Leaving] = {}
    for prospect, jobs in due:
        if not is_settled(prices, cluster, prospect):
            for alike in prices.classes(jobs):
                leavers |= leave(prices, cluster, prospect, alike)
    return leavers


def with_review(config: FleetConfig, cluster: str, decision: Decision) -> Decision:
    """For a cluster that holds jobs of the fleet. Those without room are priced again as holds and free waits end."""
    if all(result.status in _WITH_ROOM for result in decision.results):
        return decision
    return with_next_review(config, cluster, decision)


def with_next_review(config: FleetConfig, cluster: str, decision: Decision) -> Decision:
    step_s = config.policies[cluster].tuning.wait_step_s
    review_at = datetime.fromtimestamp((decision.at.timestamp() // step_s + 1) * step_s, UTC)
    return replace(decision, requeue_at=min(decision.requeue_at or review_at, review_at))


def _most_experienced(config: FleetConfig, quotes: Mapping[str, Quotes]) -> str:
    """The cluster that has learnt from the most runs. Home may have been out for most of the fleet's time."""
    home = config.settings.home
    heard = [name for name in config.settings.clusters if name in quotes]
    return max(heard, key=lambda name: (quotes[name].experience, name == home), default=home)


def _unquoted(given: Sequence[Candidate], quotes: Mapping[str, Quotes]) -> dict[str, list[Candidate]]:
    """By cluster, the jobs that it had not seen when it last quoted."""
    by_cluster = defaultdict(list)
    for candidate in given:
        assignment = candidate.assignment
        if assignment and assignment.cluster in quotes:
            seen_until = quotes[assignment.cluster].latest_given
            if seen_until is None or assignment.trail[-1].at > seen_until:
                by_cluster[assignment.cluster].append(candidate)
    return by_cluster
