"""An action and how it went, in a sentence."""

from collections import Counter
from collections.abc import Iterable

from scaling.config.policy import Policy
from scaling.model.commitments import Rental, added_up, in_force, match
from scaling.model.decision import Action, ActionKind
from scaling.model.pools import Priority
from scaling.model.records import Outcome, Status
from scaling.model.snapshot import Snapshot
from scaling.planner.provisioning.commitments import rentals_of
from scaling.planner.wording import counted, some_of

_MAX_DETAIL_LENGTH = 300
_ENDINGS = {
    Status.INTENDED: "Its outcome is not known yet",
    Status.ACCEPTED: "AKS is working on it",
    Status.SUCCEEDED: "It succeeded",
    Status.FAILED: "It failed",
    Status.SKIPPED: "It was not carried out",
    Status.LOST: "It was never seen to take effect",
    Status.DRY_RUN: "It was not carried out, since this was a dry run",
}


def deed(action: Action) -> str:
    """As it reads after "decided to"."""
    pool, nodes = f"{'the new pool' if action.template else 'pool'} {action.pool}", some_of(action.nodes)
    jobs, where = some_of(action.jobs), _destination(action)
    return {
        ActionKind.SCALE_UP: f"ask {pool} for {counted(action.count, 'node')} of {action.offering}",
        ActionKind.CLOSE: f"cordon {nodes}",
        ActionKind.AVOID: f"have the scheduler use {nodes} last",
        ActionKind.REOPEN: f"uncordon {nodes}",
        ActionKind.EVICT: f"evict the pods from {nodes}",
        ActionKind.REMOVE: f"remove {nodes} from {pool}",
        ActionKind.REPAIR: f"set the node count of {pool} to {action.target}",
        ActionKind.ABORT: f"abort the operation on {pool}",
        ActionKind.DELETE_POOL: f"delete {pool}",
        ActionKind.HOLD: f"hold {jobs}",
        ActionKind.ADMIT: f"let {jobs} start on {where}",
        ActionKind.MOVE: f"move {jobs} to {where}",
    }[action.kind]


def _destination(action: Action) -> str:
    destination = action.placement.destination if action.placement else None
    if destination is None:
        return "any node"
    return f"{destination.priority} nodes" + (f" of {destination.vm_size}" if destination.vm_size else "")


def ending(outcome: Outcome) -> str:
    code = f" with {outcome.error_code}" if outcome.error_code else ""
    detail = (
        outcome.detail if len(outcome.detail) <= _MAX_DETAIL_LENGTH else f"{outcome.detail[:_MAX_DETAIL_LENGTH]} [cut]"
    )
    return f"{_ENDINGS[outcome.status]}{code}{f': {detail}' if detail else ''}".removesuffix(".") + "."


def hourly_change(actions: Iterable[Action], snapshot: Snapshot, policy: Policy) -> float:
    """What the nodes that these add and remove do to the bill, in dollars an hour beyond commitments."""
    running = rentals_of(snapshot, policy, Counter(node.pool for node in snapshot.nodes))
    before, changes, on_spot = [*running, *snapshot.rented_elsewhere], [], 0.0
    for action in actions:
        size = snapshot.sizes.get(action.offering.vm_size)
        if size is None or action.kind not in (ActionKind.SCALE_UP, ActionKind.REMOVE):
            continue
        vms = action.count if action.kind is ActionKind.SCALE_UP else -action.count
        if action.offering.priority is Priority.SPOT:
            on_spot += vms * action.offering.price_per_hour(size)
        else:
            changes.append(Rental(snapshot.region, size.name, size.price_per_hour, vms, action.pool, action.group))

    def paid_for(rentals: Iterable[Rental]) -> float:
        matches = match(in_force(policy.commitments, snapshot.now), added_up(rentals))
        return sum(each.uncovered_vms * each.rental.price_per_hour for each in matches)

    return on_spot + paid_for([*before, *changes]) - paid_for(before)
