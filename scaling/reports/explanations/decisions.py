"""What a decision saw, and what it did."""

from collections import Counter
from collections.abc import Iterator

from catalog.prices import hourly
from scaling.config.policy import Policy
from scaling.model.decision import Action, ActionKind
from scaling.model.jobs import JobLocation
from scaling.model.nodes import NodeState
from scaling.model.snapshot import Snapshot
from scaling.planner.wording import counted, noun_for, some_of
from scaling.reports.actions import deed, ending, hourly_change
from scaling.reports.phrases import clock_time, listed, needs, scope_of, time_and_distance
from scaling.reports.view import ClusterView
from scaling.runtime.journal import DecisionInputs, inputs_blob
from scaling.store.decisions import Decisions
from scaling.store.formats import DamagedError, unpack
from scaling.store.migrations import upgrade_decision_inputs
from scaling.store.names import SNAPSHOTS_CONTAINER

_MAX_LINES = 20


def about_decision(view: ClusterView, identifier: str) -> list[str]:
    record = Decisions(view.storage.tables, view.name).get(identifier)
    if record is None:
        return []
    blob = inputs_blob(view.name, record.id)
    data = view.storage.blobs.read(SNAPSHOTS_CONTAINER, blob) if record.actions else None
    grounds, absence = None, "is no longer kept"
    try:
        grounds = unpack(DecisionInputs, data, blob, upgrade_decision_inputs) if data else None
    except DamagedError as error:
        absence = f"was kept in {SNAPSHOTS_CONTAINER}/{blob}, which is {error.fault}"
    sentences = [f"Decision {record.id} was made at {time_and_distance(record.at, view.now)}."]
    if grounds:
        sentences += _what_it_saw(grounds)
    else:
        sentences.append(f"What it saw {absence}." if record.actions else "It changed nothing.")
    for action, outcome in record.actions:
        saving = _saving(action, grounds.snapshot, grounds.policy) if grounds else ""
        sentences.append(f"It decided to {deed(action)}{saving}: {action.reason}. {ending(outcome)}")
    said = [f"For {some_of(each.jobs)}: {each.reason}." for each in record.results]
    said += [f"It noted: {note.subject} {note.text}." for note in record.notes]
    if len(said) > _MAX_LINES:
        said[_MAX_LINES:] = [f"It recorded {len(said) - _MAX_LINES} more, which `poolcast history --json` shows."]
    return sentences + said


def _what_it_saw(grounds: DecisionInputs) -> Iterator[str]:
    snapshot, policy = grounds.snapshot, grounds.policy
    demand: Counter[str] = Counter()
    for job in snapshot.jobs:
        if job.location is not JobLocation.UNLOCATED:
            demand[needs(job.shape.resources, job.shape.nodes)] += job.count
    shapes = some_of((f"{count} needing {shape}" for shape, count in demand.most_common()), 5, "; ")
    yield f"It saw {counted(demand.total(), f'waiting {noun_for(snapshot.jobs)}')}{f': {shapes}' if demand else ''}."
    group_of = {pool.name: policy.group_of(pool) for pool in snapshot.pools}
    for name, group in policy.groups.items():
        nodes = [node for node in snapshot.nodes if group_of.get(node.pool) == name]
        states = Counter(
            "busy"
            if node.occupancy.running or node.occupancy.services
            else "idle"
            if node.state is NodeState.READY
            else node.state
            for node in nodes
        )
        which = f": {listed([f'{count} {state}' for state, count in states.items()])}" if nodes else ""
        most = counted(group.max_nodes, "node")
        yield f"Group {name} (mode {policy.mode_of(name)}) had {len(nodes)} of at most {most}{which}."
    for hold in snapshot.holds:
        scope = scope_of(hold, snapshot.sizes.values())
        yield f"After {hold.code}, it was backing off from {scope} until {clock_time(hold.until, snapshot.now)}."
    for name, why in snapshot.embargoes.items():
        yield f"Group {name} could get no new nodes: {why}."
    if snapshot.unknown:
        yield f"It could remove nothing: {some_of(snapshot.unknown)}."


def _saving(action: Action, snapshot: Snapshot, policy: Policy) -> str:
    """A scale-up's own reason has its price."""
    size = snapshot.sizes.get(action.offering.vm_size)
    if size is None or action.kind is not ActionKind.REMOVE:
        return ""
    saved = abs(hourly_change([action], snapshot, policy))
    return f", saving {hourly(saved, action.offering.price_source(size))}"
