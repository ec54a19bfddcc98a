"""The one rule for a saving. `replay`, the report and the README's picture all get theirs from `compare`.

A saving is the bill of the cluster autoscaler's model less Poolcast's, for the same jobs on the same pools, priorities
and prices. To show where it comes from, the jobs are replayed again with one *lever* after another, such as that jobs
may wait. A lever that any autoscaler has, as spot is, goes to both sides, and so is never part of the saving.
Where there is a recorded bill and a replay does not reproduce it, the replays miss something, and there is no saving.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from scaling.simulation.replay import ReplayOutcome
from scaling.simulation.separate_pools import with_waits
from scaling.simulation.setting import AKS_DEFAULT, AKS_SPOT
from scaling.simulation.traces import TraceJob

# A replay that is further than this share from the recorded bill misses something that mattered.
TOLERATED_ERROR = 0.15


@dataclass(frozen=True, slots=True, kw_only=True)
class Lever:
    """Something that lowers a bill if the user allows it."""

    name: str
    title: str
    # It reads after "with".
    condition: str
    meaning: str
    # How to suppose it in a replay, as a sentence.
    how_to_try: str
    # Whether the cluster autoscaler gains by it too.
    is_shared: bool = False


SPOT = Lever(
    name="spot",
    title="Spot",
    condition="spot nodes on both sides",
    meaning="The cluster autoscaler with spot nodes, against itself without. Any autoscaler gets this discount, so it "
    "is not counted as Poolcast's saving.",
    how_to_try="If jobs can be restarted, try spot nodes: add `--spot --checkpoint 30m`.",
    is_shared=True,
)
WAITING = Lever(
    name="waiting",
    title="Jobs that may wait",
    condition="jobs that may wait",
    meaning="Poolcast holds a job for a cheaper node, for as long as the job allows.",
    how_to_try="If jobs can wait for a lower price, add `--suppose-max-wait 4h`.",
)
MOVING = Lever(
    name="moving",
    title="Jobs that may move",
    condition="jobs that may move",
    meaning="Poolcast stops a job that allows it, and lets it go on from a cheaper node.",
    how_to_try="If jobs can be stopped and resumed on a cheaper node, add `--suppose-movable`.",
)
REGIONS = Lever(
    name="regions",
    title="Another region",
    condition="another region",
    meaning="Poolcast gives each job to the cluster where it should cost least, with its transfer and its waiting.",
    how_to_try="To see what a second region would be worth, replay a trace or `--history` with `--regions HOME,OTHER`.",
)
# In the order in which they are added.
LEVERS = (SPOT, WAITING, MOVING, REGIONS)

Levers = frozenset[Lever]
# Replays the same jobs under a policy, with only those levers.
Replay = Callable[[str, Levers], ReplayOutcome]


@dataclass(frozen=True, slots=True)
class Change:
    before: ReplayOutcome
    after: ReplayOutcome

    @property
    def saved(self) -> float:
        """Negative where the bill rose."""
        return self.before.cost - self.after.cost

    @property
    def saved_share(self) -> float | None:
        return self.saved / self.before.cost if self.before.cost else None

    @property
    def added_wait_s(self) -> float:
        return self.after.mean_wait_s - self.before.mean_wait_s

    @property
    def added_lost_work(self) -> float:
        return self.after.lost - self.before.lost


@dataclass(frozen=True, slots=True)
class Step:
    # `None` is the step from the cluster autoscaler to Poolcast.
    lever: Lever | None
    change: Change


@dataclass(frozen=True, slots=True, kw_only=True)
class BillCheck:
    """Some pools' recorded bill, beside a replay under the autoscaler that really ran them."""

    recorded: float
    replayed: float
    # What was probably paid beyond the record, such as for nodes that had yet to join.
    unrecorded: float = 0

    @property
    def error(self) -> float:
        return max(self.recorded - self.replayed, self.replayed - self.recorded - self.unrecorded, 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    policy: str
    # The levers that the pools and jobs have, and those that are only tried.
    given: Levers
    supposed: Levers
    # From the cluster autoscaler to the policy, with the given levers. Only `saving` may be claimed.
    like_for_like: Change
    # From the cluster autoscaler with no lever, to the policy with every one that is given or supposed.
    steps: tuple[Step, ...]
    # By the pools' name. Empty where no bill was recorded.
    checks: Mapping[str, BillCheck]

    @property
    def reproduces_the_bill(self) -> bool:
        """The errors are added up by size, so that one pool's cannot hide another's."""
        checks = self.checks.values()
        return sum(check.error for check in checks) <= TOLERATED_ERROR * sum(check.recorded for check in checks)

    @property
    def saving(self) -> Change | None:
        return self.like_for_like if self.reproduces_the_bill else None

    @property
    def parts(self) -> tuple[Step, ...]:
        """The steps, where they may be claimed and say more than the saving does."""
        return self.steps if self.reproduces_the_bill and len(self.steps) > 1 else ()


def compare(
    replay: Replay,
    policy: str,
    *,
    given: Levers = frozenset(),
    supposed: Levers = frozenset(),
    checks: Mapping[str, BillCheck] | None = None,
) -> Comparison:
    @cache
    def outcome(name: str, levers: Levers) -> ReplayOutcome:
        return with_whole_waits(replay(name, levers))

    in_play = [lever for lever in LEVERS if lever in given | supposed]
    order = [*(each for each in in_play if each.is_shared), None, *(each for each in in_play if not each.is_shared)]
    steps, levers, has_switched = [], Levers(), False
    before = outcome(autoscaler_with(levers), levers)
    for lever in order:
        if lever is None:
            has_switched = True
        else:
            levers |= {lever}
        after = outcome(policy if has_switched else autoscaler_with(levers), levers)
        steps.append(Step(lever, Change(before, after)))
        before = after
    return Comparison(
        policy=policy,
        given=given,
        supposed=supposed,
        like_for_like=Change(outcome(autoscaler_with(given), given), outcome(policy, given)),
        steps=tuple(steps),
        checks=checks or {},
    )


def with_whole_waits(scored: ReplayOutcome) -> ReplayOutcome:
    """A score leaves out the wait that a job allows, but beside a saving that wait is its price."""
    return replace(with_waits(scored, scored.jobs, scored.waits), mean_allowed_wait_s=0)


def autoscaler_with(levers: Levers) -> str:
    return AKS_SPOT if SPOT in levers else AKS_DEFAULT


def run_name(policy: str, levers: Levers) -> str:
    """As in "auto with spot, waiting", for progress and errors."""
    names = ", ".join(lever.name for lever in LEVERS if lever in levers)
    return f"{policy} with {names}" if names else policy


def levers_of(jobs: Sequence[TraceJob]) -> Levers:
    """Those that any of the jobs allows."""
    is_allowed = {WAITING: any(job.max_wait_s for job in jobs), MOVING: any(job.movable for job in jobs)}
    return Levers(lever for lever in is_allowed if is_allowed[lever])


def with_only(jobs: Sequence[TraceJob], levers: Levers) -> list[TraceJob]:
    """The jobs, allowing nothing beyond those levers."""
    return [
        replace(job, max_wait_s=job.max_wait_s if WAITING in levers else None, movable=job.movable and MOVING in levers)
        for job in jobs
    ]
