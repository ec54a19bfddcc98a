"""One cycle for one cluster: observe, bring the state up to date, plan, record, act."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from scaling.aks.spot import read_spot_priors
from scaling.controller.executor import Executor
from scaling.controller.inputs import ClusterConfig, Observation
from scaling.controller.observe import observe, observe_aks, observe_quotas, sizes_to_score
from scaling.controller.ports import FleetMember, Journal, Ports
from scaling.controller.snapshot import build_snapshot, with_newer_limits
from scaling.controller.state import State
from scaling.model.decision import Action, ActionKind, Decision, Note
from scaling.model.snapshot import Snapshot
from scaling.planner import learn_arrivals, plan

# Plans in one cycle while AKS keeps refusing at once. The next cycle goes on from there.
MAX_ROUNDS = 4


@dataclass(frozen=True, slots=True)
class CycleResult:
    decision: Decision
    # When the decision could change although no job or node has, and no operation has ended.
    requeue_at: datetime | None


def run_cycle(state: State, config: ClusterConfig, ports: Ports, notes: Iterable[Note] = ()) -> CycleResult:
    """Never waits for Azure. The caller checkpoints `state` afterwards, together with its own next wake-up."""
    executor, all_notes, follow_up = Executor(state, config, ports), list(notes), False
    if ports.sharing:
        ports.sharing.look(state, ports.now())
    for attempt in range(MAX_ROUNDS):
        seen = observe(state, config, ports, refresh=attempt > 0)
        snapshot, decision = _decide(state, config, ports, seen, all_notes)
        state.memory = decision.memory
        ports.journal.append(state.meter(snapshot, config))
        decision_id = ports.journal.record_decision(snapshot, decision)
        if config.dry_run or not decision.actions:
            break
        result = executor.apply(decision_id, decision)
        follow_up = result.needs_follow_up
        if not result.refused:
            break
    problems = executor.let_through(seen.workloads) if config.dry_run else executor.publish(decision, seen.workloads)
    if problems:
        decision = replace(decision, notes=(*decision.notes, *problems))
    if ports.sharing:
        decision = ports.sharing.publish(state, config, snapshot, decision, ports.confirm_lease)
    if ports.fleet:
        decision = ports.fleet.publish(snapshot, decision)
    next_poll = ports.now() + config.policy.timing.poll if follow_up else None
    return CycleResult(decision, state.next_deadline(config, decision, next_poll))


def take_in(
    state: State,
    config: ClusterConfig,
    journal: Journal,
    seen: Observation,
    notes: list[Note],
    fleet: FleetMember | None = None,
) -> Snapshot:
    """Brings the state and the forecasts up to date with an observation. What is worth a note is added to `notes`."""
    snapshot = _sync(state, config, journal, seen, notes, fleet)
    forecasts = journal.record_runs(snapshot, seen.workloads)
    # Only once the ended runs are stored may their sources forget them.
    state.sources.update({name: report.memory for name, report in seen.workloads.reports.items()})
    notes += seen.workloads.notes
    snapshot = replace(snapshot, forecasts=forecasts)
    return learn_arrivals(snapshot, config.policy, config.planner_cache, fleet.arrivals if fleet else None)


def _sync(
    state: State,
    config: ClusterConfig,
    journal: Journal,
    seen: Observation,
    notes: list[Note],
    fleet: FleetMember | None,
) -> Snapshot:
    changes = state.sync(seen, config)
    journal.append(changes.entries)
    notes += changes.notes
    snapshot = build_snapshot(state, config, seen)
    return fleet.screen(snapshot) if fleet else snapshot


def _decide(
    state: State, config: ClusterConfig, ports: Ports, seen: Observation, notes: list[Note]
) -> tuple[Snapshot, Decision]:
    """Plans on the remembered pools, spot priors and quotas, and reads them afresh only if it would act on them."""
    snapshot = take_in(state, config, ports.journal, seen, notes, ports.fleet)
    decision, planned = plan(snapshot, config.policy, config.planner_cache), snapshot
    if decision.actions and seen.aks is None and not config.dry_run:
        fresh = _sync(state, config, ports.journal, observe_aks(seen, state, config, ports), notes, ports.fleet)
        snapshot = replace(fresh, forecasts=snapshot.forecasts, memory=snapshot.memory)
        if snapshot != planned:
            decision = plan(snapshot, config.policy, config.planner_cache)
    if ports.spot and state.capacity.priors_fresh_until is None:
        purchases = _purchases(decision)
        if sizes := purchases and sizes_to_score(snapshot, config.policy, purchases):
            priors = read_spot_priors(ports.spot, snapshot.region, sizes)
            state.capacity.take_priors(priors, snapshot.sizes, snapshot.pools, seen.now)
            if priors.chances or priors.eviction_rates:
                snapshot = replace(snapshot, availability=dict(state.capacity.availability))
                decision = plan(snapshot, config.policy, config.planner_cache)
    if _purchases(decision):
        if ports.sharing:
            ports.sharing.look_again(state, seen.now)
        if state.capacity.quotas_are_due(seen.now):
            state.sync_quotas(observe_quotas(snapshot.region, ports), snapshot, config)
        planned, snapshot = snapshot, with_newer_limits(snapshot, state, config)
        if snapshot != planned:
            decision = plan(snapshot, config.policy, config.planner_cache)
    while revised := _review(state, config, ports, snapshot, decision):
        snapshot = revised
        decision = plan(snapshot, config.policy, config.planner_cache)
    return snapshot, replace(decision, notes=(*decision.notes, *dict.fromkeys(notes))) if notes else decision


def _review(
    state: State, config: ClusterConfig, ports: Ports, snapshot: Snapshot, decision: Decision
) -> Snapshot | None:
    """`None` if the other clusters let the decision be carried out. Otherwise a snapshot to plan again."""
    with_fewer_jobs = ports.fleet.review(snapshot, decision) if ports.fleet else None
    if with_fewer_jobs or not ports.sharing or config.dry_run:
        return with_fewer_jobs
    purchases = _purchases(decision)
    if purchases and not ports.sharing.take(state, config, snapshot, purchases, ports.confirm_lease):
        return with_newer_limits(snapshot, state, config)
    return None


def _purchases(decision: Decision) -> list[Action]:
    return [action for action in decision.actions if action.kind is ActionKind.SCALE_UP]
