"""What must be said before anything else, because it changes what the rest means."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from scaling.aks.failures import FORBIDDEN_CODES
from scaling.model.reasons import ALARM_CODES, ReasonCode
from scaling.planner.wording import some_of
from scaling.reports.budgets import describe_budget
from scaling.reports.phrases import time_and_distance
from scaling.reports.view import ClusterView
from scaling.store.losses import Losses

# An idle cycle writes nothing, but every two minutes it reads AKS and stores the time. The third minute is slack.
STALE_AFTER = timedelta(minutes=3)
# A write that is still wanted is tried again within an hour, so an older refusal no longer stands in the way.
_REFUSAL_MATTERS_FOR = timedelta(hours=2)
# Long enough to outlast a holiday. `poolcast history rejected` has it for longer.
_LOSS_SHOWN_FOR = timedelta(days=7)


@dataclass(frozen=True, slots=True)
class Alarm:
    kind: str
    text: str

    def __str__(self) -> str:
        label = "no scale-up" if self.kind == "embargo" else self.kind.replace("_", " ")
        return f"{label.upper()}: {self.text}"


def alarms_of(view: ClusterView) -> list[Alarm]:
    kinds = (
        _about_the_app,
        _about_held_jobs,
        _about_losses,
        _about_what_it_sees,
        _about_what_it_may_do,
        _about_budgets,
        _about_refusals,
        _from_notes,
    )
    return [alarm for kind in kinds for alarm in kind(view)]


def _about_the_app(view: ClusterView) -> Iterator[Alarm]:
    state = view.state
    # While AKS cannot be read, each attempt moves the time of the next one on.
    signs = [at for at in (state.pools.inventory and state.pools.inventory.read_at, state.pools.throttled_until) if at]
    advice = "Check that the function app is running, and look at its log."
    if not signs and not view.unmended:
        yield Alarm("stale", f"the app has not run for this cluster yet. {advice}")
    elif signs and view.now - max(signs) > STALE_AFTER + (view.policy.service_frequency or timedelta(0)):
        last = time_and_distance(max(signs), view.now)
        yield Alarm("stale", f"the app was last seen running at {last}, and nothing here is newer. {advice}")
    if state.clock_fault:
        yield Alarm("clock", f"{state.clock_fault}, so nothing is changed. Restart the function app.")
    if problem := view.configuration_problem:
        yield Alarm("last_good_configuration", f"the published configuration cannot be used: {problem}")


def _about_held_jobs(view: ClusterView) -> Iterator[Alarm]:
    """A cycle ends a hold at its time, so one that stands in the stored state after that has had no cycle."""
    ended = [result for result in view.state.results if result.until and view.now - result.until > STALE_AFTER]
    held = {job.id for job in view.snapshot.jobs if job.is_held}
    jobs = [job for result in ended for job in result.jobs if job in held]
    if jobs:
        yield Alarm(
            ReasonCode.HELD_TOO_LONG.value,
            f"the hold of {some_of(jobs)} should have ended. `poolcast release --held-jobs` lets every held job go, "
            "with or without the app.",
        )


def _about_losses(view: ClusterView) -> Iterator[Alarm]:
    for loss in view.unmended:
        yield Alarm("data_lost", f"{loss.blob} is {loss.fault}, which the app has yet to notice. {loss.consequence}")
    recorded = Losses(view.storage.tables, view.name).read(view.now - _LOSS_SHOWN_FOR)
    # The latest of each kind.
    for loss in {(each.blob, each.consequence): each for each in list(recorded)[::-1]}.values():
        yield Alarm("data_lost", f"at {time_and_distance(loss.at, view.now)}, {loss}")


def _about_what_it_sees(view: ClusterView) -> Iterator[Alarm]:
    state = view.state
    if error := state.pools.aks_error:
        inventory = state.pools.inventory
        last = f" The last reading was at {time_and_distance(inventory.read_at, view.now)}." if inventory else ""
        yield Alarm("unreadable", f"{error}, so nothing is changed.{last}")
    for note in state.notes:
        if note.code is ReasonCode.SOURCE_UNREADABLE:
            yield Alarm(
                "unreadable",
                f"{note.subject} {note.text}. Until it can, no node is added for its work, and none is removed.",
            )


def _about_what_it_may_do(view: ClusterView) -> Iterator[Alarm]:
    state = view.state
    if view.settings.dry_run:
        yield Alarm(
            "dry_run", "decisions are recorded, no job is held, and nothing is changed. `dry_run: false` ends that."
        )
    if state.rehearsal and state.rehearsal.is_running:
        waiting = state.rehearsal.waiting_for or "its next step"
        yield Alarm("rehearsal", f"a rehearsal has the pool {state.rehearsal.pool}, and waits for {waiting}.")
    for group in state.overrides.paused:
        subject, command = (f"group {group}", f"resume {group}") if group else ("the cluster", "resume")
        yield Alarm("paused", f"nothing in {subject} is changed until `poolcast {command}`.")
    if state.status_view.halted and not state.pools.aks_error and "" not in state.overrides.paused:
        yield Alarm("halted", f"nothing is changed: {state.status_view.halted}.")
    in_use = {view.policy.group_of(pool) for pool in state.status_view.pools if pool.count}
    for group, why in state.status_view.embargoes.items():
        code = state.status_view.embargo_codes[group]
        is_emptied = group in view.policy.former_groups and group not in in_use
        if group not in state.overrides.paused and not is_emptied:
            kind = "budget_spent" if code is ReasonCode.BUDGET else "embargo"
            yield Alarm(kind, f"group {group} gets no new nodes: {why}.")


def _about_budgets(view: ClusterView) -> Iterator[Alarm]:
    """A group's or the cluster's that is spent is among the embargoes."""
    for budget in view.state.spend.budgets(view.policy, view.now):
        if budget.is_nearly_spent:
            yield Alarm("budget_nearly_spent", describe_budget(budget))
        elif budget.is_spent and budget.kind == "team":
            yield Alarm("budget_spent", describe_budget(budget))


def _about_refusals(view: ClusterView) -> Iterator[Alarm]:
    form = view.state.pools.etag_form
    if form.is_exhausted and form.refused_at and view.now - form.refused_at < _REFUSAL_MATTERS_FOR:
        yield Alarm(
            "writes_refused",
            f"AKS has answered 412 to {form.refusals} writes in a row, with the eTag bare and in quotes, so existing "
            "pools do not grow. `poolcast rehearse` tells whether something else is writing to them.",
        )
    for template, version in view.state.pools.withdrawn_versions.items():
        yield Alarm(
            "version_withdrawn",
            f"AKS makes no new pool of Kubernetes {version}, which the template {template} runs, so its copies get the "
            f"control plane's version. Upgrade {template} with `az aks nodepool upgrade`.",
        )
    forbidden = [hold for hold in view.snapshot.holds if hold.code in FORBIDDEN_CODES]
    for code, subnet in dict.fromkeys((hold.code, hold.subnet) for hold in forbidden):
        needed_for = f"a pool on the subnet {subnet}" if subnet else "a pool"
        yield Alarm(
            "writes_refused",
            f"the app lacks a permission that {needed_for} needs ({code}). `poolcast history` has Azure's message, "
            f"which names it. Grant it, then run `poolcast clear-hold {code}`.",
        )


def _from_notes(view: ClusterView) -> Iterator[Alarm]:
    for note in view.state.notes:
        if note.code in ALARM_CODES:
            yield Alarm(note.code.value, f"{note.subject} {note.text}.")
