"""The only code that writes to AKS or a scheduler, and the checks that make each write safe.

An operation goes: the intent is checkpointed, then the write is sent with the ETag that the plan saw. An intent is
never sent again, since an old count with a fresh ETag could shrink a pool.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple, ParamSpec, TypeVar

from scaling.aks.api import AksError, Document
from scaling.aks.documents import read_pool, sibling, with_count
from scaling.aks.drift import digest
from scaling.aks.inventory import OutdatedReadingError, confirm, list_machines
from scaling.aks.operations import SHOW_WITHIN, Operation
from scaling.controller.inputs import ClusterConfig
from scaling.controller.ports import Ports
from scaling.controller.state import State
from scaling.controller.state.events import ActionOutcome, Event, failed
from scaling.model.decision import Action, ActionKind, Decision, Note
from scaling.model.nodes import CordonState
from scaling.model.reasons import ReasonCode
from scaling.model.records import Outcome, Status
from scaling.planner.wording import counted
from scaling.workloads.merge import QUEUE, Workloads
from scaling.workloads.source import Deregistration, JobSteerer, NodeRegistry, SourceError

_CORDONS = {
    ActionKind.CLOSE: CordonState.CLOSED,
    ActionKind.AVOID: CordonState.AVOIDED,
    ActionKind.REOPEN: CordonState.OPEN,
}
# An intent that is older than this when its turn comes is stored anew, so that its write has its time to show.
_INTENT_GOOD_FOR = timedelta(seconds=5)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class StalePlanError(Exception):
    """What the plan saw no longer holds, or could not be confirmed. Nothing was written to AKS."""


class Step(NamedTuple):
    """An action, and the row of its decision that takes its outcome."""

    decision_id: str
    row: int
    action: Action


@dataclass(frozen=True, slots=True)
class ApplyResult:
    # A scale-up was refused at once, so planning again could do better.
    refused: bool
    # The next decision could differ although nothing else changes.
    needs_follow_up: bool


class Executor:
    def __init__(self, state: State, config: ClusterConfig, ports: Ports) -> None:
        self._state, self._config, self._ports = state, config, ports
        self._schedulers = [source for source in ports.sources if source.name != QUEUE]

    def apply(self, decision_id: str, decision: Decision) -> ApplyResult:
        """Starts the decision's actions, scale-ups first, without waiting for Azure."""
        self._checkpoint()  # what has been learnt is kept, whatever becomes of the actions
        steps = [Step(decision_id, index, action) for index, action in enumerate(decision.actions)]
        scale_ups = [step for step in steps if step.action.kind is ActionKind.SCALE_UP]
        others = [step for step in steps if step.action.kind is not ActionKind.SCALE_UP]
        statuses = self._scale_up(scale_ups)
        refused = Status.FAILED in statuses or Status.SKIPPED in statuses
        needs_follow_up = bool(decision.results or scale_ups)
        for step in others:
            status = self._carry_out(step)
            needs_follow_up |= step.action.kind is not ActionKind.REMOVE or status is not Status.ACCEPTED
        # While AKS has asked for a pause, another plan would be dropped as this one was.
        return ApplyResult(refused and self._state.pools.can_confirm(self._ports.now()), needs_follow_up)

    def publish(self, decision: Decision, workloads: Workloads) -> list[Note]:
        """Lets each source's waiting jobs know what was decided. Returns a note for each that could not be told."""
        problems = []
        for source in self._ports.sources:
            if report := workloads.reports.get(source.name):
                try:
                    self._state.sources[source.name] = source.tell(decision, report, self._ports.confirm_lease)
                except SourceError as error:
                    problems.append(Note(source.name, f"could not be told of the decision: {error}"))
        return problems

    def let_through(self, workloads: Workloads) -> list[Note]:
        """A dry run's one write, since nothing else would start a held job. Returns a note for each failure."""
        problems = []
        for source in self._ports.sources:
            if isinstance(source, JobSteerer) and source.name in workloads.reports:
                try:
                    source.let_through(self._ports.now(), self._ports.confirm_lease)
                except SourceError as error:
                    text = f"has held jobs that a dry run could not let through: {error}"
                    problems.append(Note(source.name, text, ReasonCode.HELD_TOO_LONG))
        return problems

    def _write(self, call: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        """Every write goes through here, because a blob's lease does not fence a call to anything else."""
        self._ports.confirm_lease()
        return call(*args, **kwargs)

    def _checkpoint(self) -> None:
        self._ports.journal.checkpoint(self._state)

    def _scale_up(self, steps: Sequence[Step]) -> list[Status]:
        """One checkpoint stores the intents of all the scale-ups that are still to be sent, since the state is large.

        If the process dies, those that were not sent count as arriving for two minutes, as one alone would.
        """
        unsent, statuses = deque(steps), []
        stored_at = None
        while unsent:
            if stored_at is None or self._ports.now() - stored_at > _INTENT_GOOD_FOR:
                stored_at = self._ports.now()
                self._store_intents(unsent)
            status, events = self._send(unsent.popleft().action)
            if status is Status.FAILED:
                # A quota's refusal says how many vCPUs are in use. Intents that were never sent are no part of that.
                self._state.pools.withdraw(step.action.pool for step in unsent)
                stored_at = None
            self._record(events)
            statuses.append(status)
        return statuses

    def _carry_out(self, step: Step) -> Status:
        action = step.action
        if action.kind.is_operation and action.kind is not ActionKind.ABORT:
            self._store_intents([step])
            status, events = self._send(action)
            self._record(events)
            return status
        if action.kind is ActionKind.ABORT:
            outcome = self._abort(action)
        elif action.kind.is_placement:
            outcome = self._steer(action)
        else:
            outcome = self._change_nodes(action)
        self._ports.journal.append([ActionOutcome(step.decision_id, step.row, outcome)])
        return outcome.status

    def _store_intents(self, steps: Iterable[Step]) -> None:
        """Wherever the process dies after this, the next cycle does not do them again."""
        pools, now = self._state.pools, self._ports.now()
        for decision_id, index, action in steps:
            known = pools.readings.get(action.pool)
            pools.intend(
                Operation(
                    kind=action.kind,
                    pool=(known or read_pool(action.pool, self._new_pool(action), self._config.catalog)).pool,
                    makes_pool=known is None,
                    template_digest=digest(pools.readings[action.template]) if action.template else "",
                    decision_id=decision_id,
                    index=index,
                    started_at=now,
                    show_by=now + SHOW_WITHIN,
                    target=action.target or 0,
                    machines_before=known.machines if known else (),
                    nodes=action.nodes,
                    step_size=self._config.policy.groups[action.group].scale_step_size,
                )
            )
        self._checkpoint()

    def _send(self, action: Action) -> tuple[Status, list[Event]]:
        pools = self._state.pools
        try:
            remark = self._delete_machines(action) if action.kind is ActionKind.REMOVE else self._write_pool(action)
        except StalePlanError as error:
            return Status.SKIPPED, pools.skip(action.pool, str(error))
        except AksError as error:
            status = Status.INTENDED if error.may_have_landed else Status.FAILED
            return status, pools.take_error(action.pool, error, self._ports.now(), action.template)
        return Status.ACCEPTED, pools.accept(action.pool, remark)

    def _record(self, events: Iterable[Event]) -> None:
        self._ports.journal.append(self._state.dispatch(events, self._config, self._ports.now()).entries)

    def _write_pool(self, action: Action) -> str:
        aks = self._ports.aks
        if action.template:
            self._write(aks.create_pool, action.pool, self._new_pool(action))
            return ""
        seen, count = self._confirm(action.pool), action.target or 0
        try:
            # With no ETag to fence the write, a last look must do.
            if not seen.get("eTag") and aks.get_pool(action.pool)["properties"] != seen:
                raise StalePlanError("the pool has changed since the plan")
            if action.kind is not ActionKind.SCALE_UP or count < seen.get("count", 0):
                self._refuse_to_shrink(action.pool, count)
        except AksError as error:
            raise StalePlanError(f"the pool could not be read again ({error})") from error
        etag = self._state.pools.etag_form.header(seen.get("eTag"))
        if action.kind is ActionKind.DELETE_POOL:
            self._write(aks.delete_pool, action.pool, etag)
        else:
            self._write(aks.update_pool, action.pool, with_count(seen, count), etag)
        return ""

    def _confirm(self, pool: str) -> Document:
        """The pool's properties. A plan may rest on an old list of machines, but a write may not."""
        pools, now = self._state.pools, self._ports.now()
        assert pools.inventory is not None
        try:
            return confirm(self._ports.aks, pools.inventory, pool, now)
        except OutdatedReadingError as error:
            pools.take_unconfirmed(pool, error, now)
            raise StalePlanError(str(error)) from error
        except AksError as error:
            pools.take_unconfirmed(pool, error, now)
            raise StalePlanError(f"the pool could not be read again ({error})") from error

    def _refuse_to_shrink(self, pool: str, count: int) -> None:
        """A count below the machines deletes machines of AKS's choosing, busy or not."""
        machines = list_machines(self._ports.aks, self._state.pools.readings[pool])
        if len(machines) > count:
            self._state.pools.distrust_machine_list(pool)
            raise StalePlanError(f"the pool now has {counted(len(machines), 'machine')}, more than {count}")

    def _new_pool(self, action: Action) -> Document:
        pools, template = self._state.pools, action.template or ""
        new = sibling(
            pools.readings[template].pool,
            self._properties(template),
            group=action.group,
            offering=action.offering,
            size=self._config.catalog.require(action.offering.vm_size),
            count=action.count,
        )
        if template in pools.withdrawn_versions and pools.inventory:
            new["orchestratorVersion"] = pools.inventory.version
        return new

    def _properties(self, pool: str) -> Document:
        properties = self._state.pools.readings[pool].properties
        assert properties is not None, "AKS could not be read afresh, so nothing is done"
        return properties

    def _delete_machines(self, action: Action) -> str:
        """AKS takes no ETag for this, so the *deleting* cordon is the fence: no other cycle reopens such a node."""
        self._confirm(action.pool)
        machines = self._state.nodes.machines
        ours_to_undo = {node for node in action.nodes if machines[node].cordon is not CordonState.DELETING}
        staying = {node: why for node in action.nodes if (why := self._cordon(node, CordonState.DELETING))}
        self._checkpoint()
        staying |= self.last_check([node for node in action.nodes if node not in staying])
        deregistration = self._deregister([node for node in action.nodes if node not in staying])
        staying |= deregistration.refused
        for node in ours_to_undo & staying.keys():
            self._cordon(node, CordonState.CLOSED)
        staying |= deregistration.put_back
        going = tuple(node for node in action.nodes if node not in staying)
        kept = "; ".join(f"{node} stays: {why}" for node, why in staying.items())
        if not going:
            raise StalePlanError(kept)
        if staying:
            self._state.pools.narrow_removal(action.pool, going)
            self._checkpoint()
        try:
            self._write(self._ports.aks.delete_machines, action.pool, going)
        except AksError as error:
            if "Cannot find any valid machines" not in error.failure.message:
                raise
            return "the machines had gone already"
        return kept

    def last_check(self, nodes: Collection[str]) -> Mapping[str, str]:
        """Reads the nodes afresh, and returns those that may not be empty, each with why."""
        in_use: dict[str, str] = {}
        for source in self._ports.sources if nodes else ():
            try:
                in_use |= source.in_use(nodes, self._ports.now())
            except SourceError as error:
                return dict.fromkeys(nodes, f"{source.name} could not be read ({error})")
        return in_use

    def _deregister(self, nodes: list[str]) -> Deregistration:
        """Whatever fails from here on, the nodes stay marked as being deleted, and a later cycle finishes the job."""
        registry = next((source for source in self._schedulers if isinstance(source, NodeRegistry)), None)
        if registry is None or not nodes:
            return Deregistration()
        try:
            return self._write(registry.deregister, nodes, self._ports.now())
        except SourceError as error:
            return Deregistration(put_back=dict.fromkeys(nodes, f"its Node could not be deleted ({error})"))

    def _abort(self, action: Action) -> Outcome:
        self._state.pools.intend_abort(action.pool, self._ports.now())
        self._checkpoint()
        try:
            self._write(self._ports.aks.abort, action.pool)
        except AksError as error:
            self._state.pools.back_off(action.pool, error.failure, self._ports.now())
            return failed(error.failure)
        return Outcome(Status.SUCCEEDED)

    def _steer(self, action: Action) -> Outcome:
        assert action.placement is not None
        source = next(each for each in self._ports.sources if each.name == action.placement.source)
        assert isinstance(source, JobSteerer), "only such a source reports a job that can be steered"
        try:
            refused = source.steer(action, self._ports.now(), self._ports.confirm_lease)
        except SourceError as error:
            return Outcome(Status.FAILED, "SchedulerRefused", f"{source.name} could not be changed ({error})")
        if refused:
            problems = "; ".join(f"{job}: {why}" for job, why in refused.items())
            return Outcome(Status.FAILED, "SchedulerRefused", problems)
        return Outcome(Status.SUCCEEDED)

    def _change_nodes(self, action: Action) -> Outcome:
        cordon = _CORDONS.get(action.kind)
        results = [self._cordon(node, cordon) if cordon else self._evict(node) for node in action.nodes]
        if problems := "; ".join(filter(None, results)):
            return Outcome(Status.FAILED, "SchedulerRefused", problems)
        return Outcome(Status.SUCCEEDED)

    def _cordon(self, node: str, cordon: CordonState) -> str | None:
        """Moves the node's cordon in every scheduler. If that fails, says why."""
        for source in self._schedulers:
            try:
                if not self._write(source.set_cordon, node, cordon):
                    return f"{source.name} would not mark {node} {cordon}; it has changed since the plan"
            except SourceError as error:
                return f"{source.name} could not mark {node} {cordon} ({error})"
        self._state.nodes.set_cordon(node, cordon, self._ports.now())
        return None

    def _evict(self, node: str) -> str | None:
        self._state.nodes.restart_settling(node, self._ports.now())
        for source in self._schedulers:
            try:
                self._write(source.evict, node)
            except SourceError as error:
                return f"{source.name} could not evict from {node} ({error})"
        return None
