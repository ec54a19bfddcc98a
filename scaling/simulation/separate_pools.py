"""Adding up replays of a cluster's past, in which each kind of node is replayed alone with the jobs that ran on it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

from scaling.model.commitments import Commitment, Rental
from scaling.simulation.replay import ReplayOutcome, ReplaySample

_SUMMED_FIELDS = (
    "cost",
    "floor",
    "transit",
    "idle",
    "lost",
    "transfer",
    "refusals",
    "jobs_evicted",
    "moves",
    "transfers",
)

Kind = TypeVar("Kind")


@dataclass(frozen=True, slots=True)
class PolicyResult:
    """One policy's outcome, or the recorded one."""

    total: ReplayOutcome
    # By the name of each kind of node.
    groups: Mapping[str, ReplayOutcome]


def shared_out(commitments: Sequence[Commitment], use: Mapping[Kind, Rental]) -> dict[Kind, tuple[Commitment, ...]]:
    """Each kind's part of the commitments, by its share of the VM hours that they could cover. None counts twice."""
    shares: dict[Kind, list[Commitment]] = {kind: [] for kind in use}
    for commitment in commitments:
        claims = {kind: commitment.taken_by(rental) * rental.vms for kind, rental in use.items()}
        for kind, claim in claims.items():
            if claim:
                shares[kind].append(replace(commitment, amount=commitment.amount * claim / sum(claims.values())))
    return {kind: tuple(own) for kind, own in shares.items()}


def added_up(groups: Mapping[str, ReplayOutcome]) -> PolicyResult:
    parts = groups.values()
    sums: dict[str, Any] = {name: sum(getattr(each, name) for each in parts) for name in _SUMMED_FIELDS}
    total = replace(next(iter(parts)), timeline=summed_timeline(each.timeline for each in parts), **sums)
    total = replace(total, late_share=_late_share(parts), mean_allowed_wait_s=0)
    waits = {f"{name}/{key}": wait for name, each in groups.items() for key, wait in each.waits.items()}
    return PolicyResult(with_waits(total, sum(each.jobs for each in parts), waits), groups)


def _late_share(outcomes: Iterable[ReplayOutcome]) -> float | None:
    flexible = [each for each in outcomes if each.late_share is not None and each.jobs]
    late = sum((each.late_share or 0) * each.jobs for each in flexible)
    return late / sum(each.jobs for each in flexible) if flexible else None


def with_waits(outcome: ReplayOutcome, jobs: int, waits: Mapping[str, float]) -> ReplayOutcome:
    ordered = sorted(waits.values()) or [0]
    mean_s, p95_s = sum(ordered) / len(ordered), ordered[math.ceil(0.95 * len(ordered)) - 1]
    return replace(outcome, jobs=jobs, waits=waits, mean_wait_s=mean_s, p95_wait_s=p95_s)


def summed_timeline(timelines: Iterable[Sequence[ReplaySample]]) -> tuple[ReplaySample, ...]:
    changes: dict[float, list[int]] = defaultdict(lambda: [0, 0])
    for timeline in timelines:
        for before, sample in pairwise([ReplaySample(0, 0, 0), *timeline]):
            changes[sample.at_s][0] += sample.nodes - before.nodes
            changes[sample.at_s][1] += sample.waiting - before.waiting
    summed, nodes, waiting = [], 0, 0
    for at_s, (more_nodes, more_waiting) in sorted(changes.items()):
        nodes, waiting = nodes + more_nodes, waiting + more_waiting
        summed.append(ReplaySample(at_s, nodes, waiting))
    return tuple(summed)
