"""Why a node is still there, or why it went."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from scaling.model.decision import ActionKind
from scaling.model.nodes import Node
from scaling.model.reasons import KeptNodes, NodeCode, NodeReason
from scaling.model.records import DecisionRecord
from scaling.planner.wording import counted, noun_for, some_of
from scaling.reports.actions import deed, ending
from scaling.reports.phrases import since, time_and_distance
from scaling.reports.view import ClusterView
from scaling.store.decisions import Decisions

_MAX_STEPS = 8
_LONGEST_SCALE_UP = timedelta(hours=6)


def about_node(view: ClusterView, name: str) -> list[str]:
    node = next((node for node in view.snapshot.nodes if node.name == name), None)
    if node is None:
        return _about_unseen_node(view, name)
    pool = view.pool(node.pool)
    group, price = view.policy.group_of(pool), view.price_text(pool.offering)
    sentences = [f"Node {name} is a {pool.offering} in pool {pool.name}, at {price}."]
    if group is None:
        sentences.append("Its pool is in no group any more, so Poolcast leaves it alone.")
    else:
        sentences += [*_what_it_runs(view, node), *_why_it_stays(view, node)]
    if node.requested_at:
        sentences.append(f"Poolcast first saw it at {time_and_distance(node.requested_at, view.now)}.")
        # A scale-up is decided before its machines are first listed.
        records = Decisions(view.storage.tables, view.name).read(
            node.requested_at - _LONGEST_SCALE_UP, node.requested_at
        )
        sentences += next(filter(None, (_purchase(view, record, name) for record in records)), [])
    return sentences


def about_removed_node(view: ClusterView, name: str, earliest: datetime) -> list[str]:
    """Why it was bought, and its last steps back to the decision that closed it, which has the first cause."""
    steps: list[str] = []
    purchase, is_complete = [], False
    for record in Decisions(view.storage.tables, view.name).read(earliest):
        if purchase := _purchase(view, record, name):
            break
        if is_complete:
            continue
        lead = f"At {time_and_distance(record.at, view.now)}, decision {record.id}"
        taken = [(action, outcome) for action, outcome in record.actions if name in action.nodes]
        notes = [] if steps else [note.text for note in record.notes if note.subject == name]
        steps += [f"{lead} was to {deed(action)}: {action.reason}. {ending(outcome)}" for action, outcome in taken]
        steps += [f"{lead} noted that it {text}." for text in notes]
        is_complete = bool(notes and not taken) or any(action.kind is ActionKind.CLOSE for action, _ in taken)
    return [f"Node {name} is gone.", *purchase, *reversed(steps[:_MAX_STEPS])] if steps or purchase else []


def _purchase(view: ClusterView, record: DecisionRecord, node: str) -> list[str]:
    """Why and for whom the node was bought, if this decision bought it."""
    action = next((action for action, outcome in record.actions if node in outcome.machines), None)
    if action is None:
        return []
    sentences = [
        f"It was requested at {time_and_distance(record.at, view.now)} by decision {record.id}: {action.reason}."
    ]
    if jobs := record.bought_for(action):
        sentences.append(f"That was for {some_of(jobs, 5)}.")
    return sentences


def _about_unseen_node(view: ClusterView, name: str) -> list[str]:
    """While AKS is stopped or cannot be read, a cycle does not look at the nodes."""
    machine = view.state.nodes.machines.get(name)
    if machine is None:
        return []
    return [f"Node {name} is in pool {machine.pool}.", f"It stays because nothing is changed: {view.snapshot.halted}."]


def _what_it_runs(view: ClusterView, node: Node) -> Iterator[str]:
    if running := node.occupancy.running:
        jobs = some_of((f"{job.id} (for {since(job.started_at, view.now)})" for job in running), 5)
        what = counted(len(running), "batch pod" if noun_for(running) == "pod" else "job")
        yield f"It runs {what}: {jobs}."
    if services := node.occupancy.services:
        yield f"It runs service pods, among them {some_of(service.id for service in services)}."


def _why_it_stays(view: ClusterView, node: Node) -> Iterator[str]:
    """Prints the reasons that the latest decision stored. `planner/disruption` is where they are worked out."""
    notes = view.notes_on(node.name)
    kept = next((kept for kept in view.state.memory.kept_nodes if node.name in kept.nodes), None)
    if view.snapshot.halted:
        # A halted cycle looks at no node, so the stored reasons are those of an earlier one.
        yield f"Nothing is changed for now: {view.snapshot.halted}."
    elif kept is None:
        yield "The latest cycle stored no reason for it. The next one will."
    else:
        yield from _stored_reasons(view, node, kept)
        notes = [text for text in notes if text != kept.stays.text]
    yield from (f"It {text}." for text in notes)
    if node.avoided:
        yield "It gets a job only where no other node has room."


def _stored_reasons(view: ClusterView, node: Node, kept: KeptNodes) -> Iterator[str]:
    memory = view.state.memory
    if node.name in memory.idle_since:
        state = "run no batch job" if node.occupancy.services else "been idle"
        yield f"It has {state} since {time_and_distance(memory.idle_since[node.name], view.now)}."
    if kept.should_go:
        yield f"Poolcast wants to {_intent(kept.should_go)}: {kept.should_go.text}."
    yield f"It {kept.stays.text}."
    if kept.stays.code is NodeCode.IDLE_TIME and node.name in memory.idle_until:
        yield f"Unless work comes, its idle time ends at {time_and_distance(memory.idle_until[node.name], view.now)}."
    if kept.stays.code is NodeCode.NEXT_STEP and view.settings.dry_run:
        yield "That does not happen, since this is a dry run."
    if kept.should_go and kept.should_go.code is NodeCode.OPERATOR_DRAIN:
        yield "Poolcast was told to drain it, and removes it once it is empty."
        yield "Kubernetes and Slurm give it no new work. If your jobs come only as queue messages, start none there."


def _intent(should_go: NodeReason) -> str:
    is_only_closed = should_go.code in (NodeCode.CONSOLIDATION, NodeCode.OVER_BUDGET)
    return "keep new jobs off it" if is_only_closed else "give it back"
