"""Giving pools back to the cluster autoscaler, whether or not the app is running.

The pool itself is the fence. A cycle leaves a pool with that autoscaler alone, and a write that it planned before
meets a changed ETag. So pools are switched first, and only then are their nodes reopened.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Protocol, runtime_checkable

from catalog.errors import InputError
from catalog.sizes import builtin_catalog
from scaling.adoption.access import nodepool_command
from scaling.adoption.autoscaler import SAVED_TAG, Range, current_range, saved_range, switched_on
from scaling.adoption.pool_edits import Edit, EditResult, NotDoneError, PoolEditor
from scaling.aks.api import AksApi, Document
from scaling.aks.documents import GROUP_TAG, read_pool
from scaling.config.fields import suggestion
from scaling.model.nodes import CordonState
from scaling.planner.wording import counted, some_of
from scaling.workloads.source import JobSteerer, Source, SourceError

_WHILE_THE_APP_RUNS = (
    "no longer buys for the groups of released pools. Until you stop it, it still removes idle nodes from "
    "their other pools"
)
_LATER_JOBS = (
    "Jobs that come later, and a Job's next pods, are held again: take the gate out of their templates and Poolcast's "
    "check out of Kueue's queues, or keep the app running with dry_run, which lets them all through"
)
_MAX_READINGS = 3

_OUR_CORDONS = (CordonState.AVOIDED, CordonState.CLOSED, CordonState.DELETING)


@runtime_checkable
class QueueMember(Protocol):
    """A source whose scheduler has queues that ask Poolcast before they start a job."""

    def leave_queues(self, *, dry_run: bool) -> Mapping[str, str | None]:
        """By each such queue: why it still asks, or `None` if it no longer does."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Wish:
    # Empty is every pool that was adopted or is listed, and every node that Poolcast has closed.
    pools: Sequence[str] = ()
    # The pools of the configuration's groups, if there is one to hand.
    listed: Collection[str] = ()
    # In place of the saved settings.
    limits: Range | None = None
    # The operator's word that no cycle is running.
    app_stopped: bool = False


def release(editor: PoolEditor, schedulers: Sequence[Source], wish: Wish) -> Iterator[EditResult]:
    # They come first, since a pool can take minutes and AKS may not answer at all.
    if not wish.pools:
        yield from release_held_jobs(schedulers, dry_run=editor.dry_run)
        yield from _leave_queues(schedulers, dry_run=editor.dry_run)
    pools = _pools(editor.aks)
    for name in wish.pools:
        if name not in pools:
            raise InputError(f"the cluster has no pool {name}{suggestion(name, list(pools))}")
    chosen = wish.pools or [name for name, each in pools.items() if name in wish.listed or _was_adopted(name, each)]
    for name in chosen:
        yield _give_back(editor, name, pools[name], wish)
    for source in schedulers:
        yield from _reopen_nodes(editor, source, wish)
    for name, properties in pools.items():
        if GROUP_TAG in (properties.get("tags") or {}) and name not in chosen and not current_range(properties):
            yield _advice_on_made_pool(editor.resource_id, name, properties)
    if not wish.app_stopped:
        yield EditResult("the app", _WHILE_THE_APP_RUNS)


def release_held_jobs(sources: Sequence[Source], *, dry_run: bool) -> Iterator[EditResult]:
    for source in sources:
        try:
            if isinstance(source, JobSteerer):
                yield _let_through(source, dry_run=dry_run)
        except SourceError as error:
            yield EditResult(source.name, f"jobs that Poolcast holds may stay held: {error}", ok=False)


def _let_through(source: Source, *, dry_run: bool) -> EditResult:
    """A job that changes between the reading and the write is passed over, so this reads until none is left."""
    assert isinstance(source, JobSteerer)
    released: dict[str, None] = {}
    for _ in range(_MAX_READINGS):
        now = datetime.now(UTC)
        held = [job.id for job in source.read({}, now).jobs if job.is_held]
        let_through = held if dry_run else source.let_through(now, lambda: None)
        released |= dict.fromkeys(let_through)
        if dry_run or set(held) <= set(let_through):
            break
    else:
        return EditResult(source.name, f"still holds {some_of(held)}; run this again", ok=False)
    if not released:
        return EditResult(source.name, "no job is held by Poolcast")
    return EditResult(source.name, f"let {counted(len(released), 'held job')} go: {some_of(released)}. {_LATER_JOBS}")


def _leave_queues(sources: Sequence[Source], *, dry_run: bool) -> Iterator[EditResult]:
    for source in sources:
        try:
            outcomes = source.leave_queues(dry_run=dry_run) if isinstance(source, QueueMember) else {}
        except SourceError as error:
            yield EditResult(source.name, f"a ClusterQueue may still list Poolcast's check: {error}", ok=False)
            continue
        for queue, why_not in outcomes.items():
            if why_not:
                remedy = f"take the check out with `kubectl edit clusterqueue {queue}`"
                yield EditResult(f"ClusterQueue {queue}", f"still waits for Poolcast: {why_not}; {remedy}", ok=False)
            else:
                yield EditResult(f"ClusterQueue {queue}", "Poolcast's check taken out; take it out of its manifest too")


def _pools(aks: AksApi) -> dict[str, Document]:
    return {pool["name"]: pool["properties"] for pool in aks.list_pools()}


def _was_adopted(name: str, properties: Document) -> bool:
    """Also true of a tag that has been damaged, so that its pool is not passed over in silence."""
    tags = properties.get("tags") or {}
    return bool(saved_range(name, properties)) or (SAVED_TAG in tags and GROUP_TAG not in tags)


def _give_back(editor: PoolEditor, name: str, properties: Document, wish: Wish) -> EditResult:
    current = current_range(properties)
    if current:
        return EditResult(name, f"the cluster autoscaler has it already, with {current}")
    wanted = wish.limits or saved_range(name, properties)
    if wanted is None:
        how = f"`poolcast release {name} --min N --max N` gives it to the cluster autoscaler"
        if _was_adopted(name, properties):
            return EditResult(name, f"not released: its tag {SAVED_TAG} should read {name}:MIN-MAX; {how}", ok=False)
        text = f"has no saved autoscaler settings, and a running app goes on scaling it; {how}"
        return EditResult(name, text, ok=not wish.pools)
    try:
        edit = _switch_on(editor, name, wanted)
    except NotDoneError as error:
        return EditResult(name, f"not released, and {wanted} is still to be set: {error}", ok=False)
    if edit is None:
        return EditResult(name, "the cluster autoscaler has it already")
    count, given = edit.before.get("count", 0), current_range(edit.after)
    text = f"cluster autoscaler on, with {given}; the count stays {count}"
    if given != wanted:
        narrow = nodepool_command(
            editor.resource_id, "update", name, f"--update-cluster-autoscaler {wanted.as_options}"
        )
        text += f", which is outside {wanted}; once it is within them, run `{narrow}`"
    return EditResult(name, text)


def _switch_on(editor: PoolEditor, name: str, wanted: Range) -> Edit | None:
    """The maximum is never below the count, lest AKS remove nodes to meet it. The minimum gives way only if it must."""

    def change(properties: Document, *, lowering_minimum: bool = False) -> Document | None:
        count = properties.get("count", 0)
        limits = Range(min(wanted.minimum, count) if lowering_minimum else wanted.minimum, max(wanted.maximum, count))
        return None if current_range(properties) else switched_on(properties, limits)

    try:
        return editor.edit(name, change)
    except NotDoneError as error:
        if error.status != 400 or not wanted.minimum:
            raise
        return editor.edit(name, lambda properties: change(properties, lowering_minimum=True))


def _reopen_nodes(editor: PoolEditor, source: Source, wish: Wish) -> Iterator[EditResult]:
    try:
        nodes = source.read({}, datetime.now(UTC)).nodes
    except SourceError as error:
        yield EditResult(
            source.name, f"could not be read, so nodes that Poolcast cordoned stay cordoned: {error}", ok=False
        )
        return
    cordons = {name: node.cordon for name, node in nodes.items() if node.cordon in _OUR_CORDONS}
    if cordons and wish.pools:
        concerned = _machines(editor.aks, wish.pools)
        cordons = {name: cordon for name, cordon in cordons.items() if name in concerned}
    if not cordons:
        yield EditResult(source.name, "no node is cordoned by Poolcast")
    in_operation = (
        _machines(editor.aks, _busy(_pools(editor.aks))) if CordonState.DELETING in cordons.values() else set()
    )
    for name, cordon in sorted(cordons.items()):
        # AKS takes no ETag for a deletion. A cycle that has made its last check would delete whatever we let in.
        if cordon is CordonState.DELETING and name in in_operation:
            yield EditResult(
                name, "stays cordoned: AKS may be deleting it; run this again when its pool is at rest", ok=False
            )
        elif cordon is CordonState.DELETING and not wish.app_stopped:
            why = "stays cordoned: a cycle may be about to delete it; stop the app, then run this with --app-stopped"
            yield EditResult(name, why, ok=False)
        else:
            reopened = EditResult(name, f"uncordoned in {source.name}")
            yield reopened if editor.dry_run else _reopen(source, reopened, cordon)


def _reopen(source: Source, reopened: EditResult, cordon: CordonState) -> EditResult:
    steps = (CordonState.CLOSED, CordonState.OPEN) if cordon is CordonState.DELETING else (CordonState.OPEN,)
    try:
        if all(source.set_cordon(reopened.subject, step) for step in steps):
            return reopened
        why = "it changed meanwhile; run this again"
    except SourceError as error:
        why = str(error)
    return replace(reopened, text=f"stays cordoned in {source.name}: {why}", ok=False)


def _busy(pools: Mapping[str, Document]) -> list[str]:
    return [name for name, properties in pools.items() if read_pool(name, properties, builtin_catalog()).is_busy]


def _machines(aks: AksApi, pools: Sequence[str]) -> set[str]:
    return {machine.lower() for pool in pools for machine in aks.list_machines(pool)}


def _advice_on_made_pool(resource_id: str, name: str, properties: Document) -> EditResult:
    pool, delete = read_pool(name, properties, builtin_catalog()).pool, nodepool_command(resource_id, "delete", name)
    made = f"made by Poolcast for group {pool.made_for}, {pool.offering}"
    if not pool.count:
        return EditResult(name, f"{made}, and empty. Once the app has stopped: `{delete}`")
    return EditResult(
        name,
        f"{made}, with {counted(pool.count, 'node')} that only a running app removes. Keep it with "
        f"`poolcast release {name} --min 0 --max {pool.count}`, or once its jobs have ended: `{delete}`",
    )
