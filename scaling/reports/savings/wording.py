"""A comparison in sentences and tables, which the terminal, the savings page and the report all show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scaling.config.modes_builtin import AUTO
from scaling.planner.wording import counted, some_of
from scaling.reports.phrases import dollars, listed, minutes, span
from scaling.simulation.replay import ReplayOutcome
from scaling.simulation.saving import LEVERS, REGIONS, SPOT, TOLERATED_ERROR, Change, Comparison, Levers, Step

AUTOSCALER = "Cluster autoscaler"
YOU_PAID = "You paid"


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    # What each row means, in their order, if they need it.
    meanings: Sequence[str] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    # Which jobs, where and when, and what is simulated.
    scope: str
    # The length of the period that the jobs are from.
    span_s: float
    comparison: Comparison
    # Which jobs may wait or move, as it reads after "letting". It is set whenever either lever is given.
    allowed: str | None = None
    # The clusters beside home, as they read after "with". It is set whenever that lever is supposed.
    other_clusters: str = ""
    # A sentence on the gains that this way of replaying cannot show.
    not_counted: str | None = None
    recorded: ReplayOutcome | None = None
    # Further policies that were asked for, by name.
    others: Mapping[str, ReplayOutcome] = field(default_factory=dict)
    by_pools: Table | None = None
    # Set if the bills rest on another region's price or on none, or on what is assumed of a fleet.
    price_caveat: str | None = None
    # What was assumed, or could not be seen.
    notes: Sequence[str] = ()
    # What to try where the recorded bill is not reproduced.
    remedies: Sequence[str] = ()
    # When the replays began, if that was a real time.
    origin_s: float | None = None

    @property
    def title(self) -> str:
        return policy_title(self.comparison.policy)

    @property
    def headline(self) -> str:
        saving = self.comparison.saving
        if saving is None:
            return f"No saving is claimed, since the simulation does not reproduce your bill. {self._misfit()}"
        before, after = saving.before, saving.after
        shared = Levers(lever for lever in self.comparison.given if lever.is_shared)
        conditions = f", with {_conditions(shared)}" if shared else ""
        sentences = (
            f"{self.title} would cost {difference(saving)} than the cluster autoscaler on the same pools and "
            f"prices{conditions}: {dollars(after.cost)} against {dollars(before.cost)}, for {span(self.span_s)} "
            "of jobs.",
            self._rests_on(),
            f"Jobs would wait {minutes(after.mean_wait_s)} on average, against {minutes(before.mean_wait_s)}.",
            self.not_counted,
            worth_of_regions(self.other_clusters, self.by_regions) if self.by_regions else None,
        )
        return " ".join(filter(None, sentences))

    @property
    def by_regions(self) -> Change | None:
        return next((step.change for step in self.comparison.parts if step.lever is REGIONS), None)

    @property
    def fleet_title(self) -> str:
        return f"{self.title}, as a fleet"

    @property
    def trust(self) -> str:
        """Empty where no bill was recorded, or the headline has said it."""
        if not (self.comparison.checks and self.comparison.saving):
            return ""
        recorded, replayed = self._bills()
        return (
            f"As a check, the simulation of what really ran comes to {dollars(replayed)}, and the recorded bill is "
            f"{dollars(recorded)}. Waits are not checked, and recorded ones can be longer: a replay meets no quota "
            "or full zone."
        )

    @property
    def outcomes(self) -> dict[str, ReplayOutcome]:
        """Those that may be shown, by title."""
        outcomes = {YOU_PAID: self.recorded} if self.recorded else {}
        if saving := self.comparison.saving:
            outcomes |= {AUTOSCALER: saving.before, self.title: saving.after}
        return outcomes

    @property
    def bills(self) -> Table:
        meanings = {
            YOU_PAID: "What really ran, at the same prices.",
            AUTOSCALER: "A model of AKS's built-in autoscaler, with its default settings.",
            self.title: "The same jobs, pools and prices, under this policy.",
        }
        if self.comparison.policy == AUTO:
            meanings[self.title] = "The same jobs, pools and prices, scaled by Poolcast's own controller."
        table = scores_table(self.outcomes)
        return table._replace(meanings=[meanings[title] for title in self.outcomes])

    @property
    def parts(self) -> Table:
        steps = self.comparison.parts
        rows = [
            (
                step.lever.title if step.lever else f"{self.title}'s scaling",
                dollars(step.change.after.cost),
                difference(step.change) if round(step.change.saved, 2) else "no change",
                _signed(step.change.added_wait_s / 60, "{:,.1f} min", digits=1),
                _lost_work_added(step.change),
            )
            for step in steps
        ]
        meanings = [self._meaning(step) for step in steps]
        if steps:
            start = steps[0].change.before
            rows.insert(0, ("Starting point", dollars(start.cost), "", minutes(start.mean_wait_s), _lost_work(start)))
            pools = "regular nodes only" if SPOT in self.comparison.given else "the pools as they are"
            meanings.insert(0, f"The cluster autoscaler, on {pools}.")
        return Table(("Step", "Bill", "Change", "Mean wait", "Lost work"), rows, meanings)

    @property
    def parts_title(self) -> str:
        return "What more could be saved" if self.comparison.supposed else "Where the saving comes from"

    @property
    def parts_lead(self) -> str:
        lead = "Each row adds one thing to the row above, and is compared with it."
        if self.comparison.supposed:
            return f"This supposes {_conditions(self.comparison.supposed)}, which the saving above does not. {lead}"
        return lead

    @property
    def next_steps(self) -> list[str]:
        return list(self._next_steps() if self.comparison.saving else self.remedies)

    def _next_steps(self) -> Iterator[str]:
        comparison = self.comparison
        change = comparison.like_for_like
        if comparison.policy == AUTO and change.saved < 0 and change.added_wait_s < 0:
            yield "Poolcast spends more here for shorter waits. A lower `--wait-worth` trades them for money."
        in_play = comparison.given | comparison.supposed
        yield from (lever.how_to_try for lever in LEVERS if lever not in in_play)
        if SPOT in in_play:
            yield "Spot's outages are assumed, and results vary with them. Try `--outages seed=1`, and other seeds."
        yield (
            "To see what Poolcast would do on your cluster, without changing it, deploy it with `dry_run: true` and "
            "read `poolcast report`."
        )

    def _rests_on(self) -> str | None:
        if not self.allowed:
            return None
        scaling_alone = next(step.change for step in self.comparison.steps if step.lever is None)
        return f"That rests on letting {self.allowed}; otherwise it would cost {difference(scaling_alone)}."

    def _meaning(self, step: Step) -> str:
        before, after = step.change.before, step.change.after
        if step.lever:
            sentences = [step.lever.meaning]
            if after.moves > before.moves:
                sentences.append(f"That took {counted(after.moves - before.moves, 'move')}.")
            if step.lever is REGIONS:
                sentences.append(f"The bill has {_transfers(after)}.")
            if after.late_share is not None and not step.lever.is_shared:
                sentences.append(f"Of the jobs that may wait, {after.late_share:.1%} lost more time than they allow.")
            return " ".join(sentences)
        return (
            f"{self.title} in place of the cluster autoscaler, choosing which nodes to buy and how long to keep them."
        )

    def _bills(self) -> tuple[float, float]:
        checks = self.comparison.checks.values()
        return sum(check.recorded for check in checks), sum(check.replayed for check in checks)

    def _misfit(self) -> str:
        recorded, replayed = self._bills()
        text = f"It comes to {dollars(replayed)}, and the recorded bill is {dollars(recorded)}."
        checks = sorted(self.comparison.checks.items(), key=lambda pair: -pair[1].error)
        far_off = [
            f"{name} ({dollars(check.replayed)} against {dollars(check.recorded)})"
            for name, check in checks
            if check.error > TOLERATED_ERROR * check.recorded
        ]
        return f"{text} It is far off for {some_of(far_off)}." if len(checks) > 1 else text


def policy_title(policy: str) -> str:
    return "Poolcast" if policy == AUTO else policy


def difference(change: Change) -> str:
    """As in "$758.00 (21%) less"."""
    share = change.saved_share
    percent = "" if share is None else f" ({abs(share):.1%})" if 0 < abs(share) < 0.01 else f" ({abs(share):.0%})"
    return f"{dollars(abs(change.saved))}{percent} {'more' if change.saved < 0 else 'less'}"


def worth_of_regions(other_clusters: str, change: Change) -> str:
    before, after = change.before, change.after
    amount = f"{difference(change)} than" if round(change.saved, 2) else "the same as"
    text = (
        f"With {other_clusters} as well, the bill would be {amount} at home alone: {dollars(after.cost)} against "
        f"{dollars(before.cost)}, with {_transfers(after)}. Jobs would lose {minutes(after.mean_wait_s)} on average, "
        f"against {minutes(before.mean_wait_s)}"
    )
    if before.jobs_evicted or after.jobs_evicted:
        return f"{text}, and evictions would undo work worth {dollars(after.lost)}, against {dollars(before.lost)}."
    return f"{text}."


def scores_table(outcomes: Mapping[str, ReplayOutcome]) -> Table:
    headers = ["", "Bill", "Mean wait", "95th percentile"]
    has_lost_work = any(outcome.jobs_evicted for outcome in outcomes.values())
    rows = []
    for title, outcome in outcomes.items():
        row = [title, dollars(outcome.cost), minutes(outcome.mean_wait_s), minutes(outcome.p95_wait_s)]
        rows.append([*row, _lost_work(outcome)] if has_lost_work else row)
    return Table([*headers, "Lost work"] if has_lost_work else headers, rows)


def saving_fields(comparison: Comparison) -> dict[str, object]:
    """For JSON. `saving` is in dollars, and is null where the recorded bill is not reproduced."""
    saving = comparison.saving
    share = saving.saved_share if saving else None
    return {
        "saving": round(saving.saved, 2) if saving else None,
        "saving_share": None if share is None else round(share, 4),
        "autoscaler": {
            name: round(getattr(comparison.like_for_like.before, name), 2) for name in ("cost", "mean_wait_s")
        },
        "parts": [
            {"source": step.lever.name if step.lever else "scaling", **change_fields(step.change)}
            for step in comparison.parts
        ],
    }


def change_fields(change: Change) -> dict[str, float]:
    return {
        "cost": round(change.after.cost, 2),
        "saved": round(change.saved, 2),
        "added_wait_s": round(change.added_wait_s, 2),
        "added_lost_work": round(change.added_lost_work, 2),
    }


def _transfers(outcome: ReplayOutcome) -> str:
    if not outcome.transfers:
        return "no transfer"
    return f"{dollars(outcome.transfer)} for {counted(outcome.transfers, 'transfer')}"


def _conditions(levers: Levers) -> str:
    return listed([lever.condition for lever in LEVERS if lever in levers])


def _lost_work(outcome: ReplayOutcome) -> str:
    return f"{dollars(outcome.lost)} in {counted(outcome.jobs_evicted, 'eviction')}" if outcome.jobs_evicted else "none"


def _lost_work_added(change: Change) -> str:
    evictions = change.after.jobs_evicted - change.before.jobs_evicted
    text = _signed(change.added_lost_work, "${:,.2f}", digits=2)
    return f"{text}, {'+' if evictions > 0 else '-'}{counted(abs(evictions), 'eviction')}" if evictions else text


def _signed(amount: float, pattern: str, *, digits: int) -> str:
    if round(amount, digits) == 0:
        return "no change"
    return ("+" if amount > 0 else "-") + pattern.format(abs(amount))
