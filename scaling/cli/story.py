"""The demo in sentences: what the jobs do, what Poolcast does about it, and what that cost."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import groupby

from catalog.quantities import format_bytes
from catalog.sizes import builtin_catalog
from scaling.cli.progress import Narrator
from scaling.model.decision import Action, ActionKind
from scaling.model.pools import Priority
from scaling.model.records import Outcome
from scaling.model.resources import MIB
from scaling.planner.wording import counted, lasting, some_of
from scaling.sandbox.demo import Demo
from scaling.sandbox.submitter import JobEvent, SimulatedJob

# Few enough that a line of names fits a terminal.
_MOST_NAMED = 2


class Storyteller(Narrator):
    """Leaves out the steps that cost and save nothing, and the reasons and notes, which `--json` has."""

    tells_notes = False
    # The size and priority of the last request, which one in another zone need not repeat.
    _last_asked_for: tuple[str, Priority] | None = None
    _has_told_of_a_repair = False

    def action_text(self, action: Action) -> str | None:
        offering = action.offering
        nodes = counted(action.count, "spot node" if offering.priority is Priority.SPOT else "node")
        match action.kind:
            case ActionKind.SCALE_UP:
                price = offering.price_per_hour(builtin_catalog().require(offering.vm_size))
                zone = f" in zone {offering.zone}" if offering.zone else ""
                if self._last_asked_for == (offering.vm_size, offering.priority):
                    return f"Poolcast asks for {nodes}{zone or ' in any zone'}."
                self._last_asked_for = offering.vm_size, offering.priority
                each = " each" if action.count > 1 else ""
                return f"Poolcast asks for {nodes}{zone}:\n{offering.vm_size}, ${price:.2f} an hour{each}."
            case ActionKind.REMOVE:
                return f"Poolcast gives back {nodes}: {offering.vm_size}, idle."
            case ActionKind.HOLD | ActionKind.MOVE:
                deed = "holds" if action.kind is ActionKind.HOLD else "moves"
                return f'Poolcast {deed} {some_of(action.jobs, _MOST_NAMED)}, and says why:\n"{action.reason}".'
            case ActionKind.REPAIR if not self._has_told_of_a_repair:
                self._has_told_of_a_repair = True
                return f"Poolcast resets pool {action.pool}, so that Azure does not deliver the failed nodes later."
        return None

    def failure_text(self, action: Action, outcome: Outcome) -> str:
        if action.kind is ActionKind.SCALE_UP:
            zone = f" in zone {action.offering.zone}" if action.offering.zone else ""
            return f"The request{zone} failed: {outcome.error_code}."
        return super().failure_text(action, outcome)


def job_lines(events: Iterable[tuple[JobEvent, SimulatedJob]]) -> Iterator[str]:
    """Like jobs to which the same happens at once share a sentence."""
    for (event, *_), alike in groupby(events, key=lambda pair: (pair[0], pair[1].name, pair[1].need, pair[1].nodes)):
        jobs = [job for _, job in alike]
        first, is_one = jobs[0], len(jobs) == 1
        names = " and ".join(job.id for job in jobs) if len(jobs) <= _MOST_NAMED else some_of((j.id for j in jobs), 1)
        match event:
            case JobEvent.SUBMITTED:
                yield f"{names} needs {_needs(first)}." if is_one else f"{names} need {_needs(first)} each."
                yield from _allowances(jobs)
            case JobEvent.STARTED:
                yield f"{names} starts." if is_one else f"{names} start."
            case JobEvent.FINISHED:
                yield f"{names} finishes." if is_one else f"{names} finish."
            case JobEvent.EVICTED:
                yield from map(_eviction, jobs)
            case JobEvent.MOVED:
                yield from (f"{job.id} saves its work, and stops." for job in jobs)
            case JobEvent.KILLED:
                yield f"{names} {'is' if is_one else 'are'} KILLED: Poolcast removed a busy node."


def ending(demo: Demo) -> Iterator[str]:
    submitter, costs = demo.submitter, demo.costs()
    killed, left = len(submitter.killed), len(demo.machines())
    evictions = f", despite {counted(len(submitter.evicted), 'eviction')}" if submitter.evicted else ""
    yield f"{len(submitter.finished)} of {counted(demo.jobs_submitted, 'job')} finished{evictions}."
    yield f"Poolcast killed {killed or 'none'}, and left {counted(left, 'node') if left else 'no node'} running."
    on_spot = f", ${costs['spot']:,.2f} of it on spot" if costs["spot"] else ""
    yield f"The nodes cost ${sum(costs.values()):,.2f} at list prices{on_spot}."


def _needs(job: SimulatedJob) -> str:
    what = counted(job.gpus, "GPU") if job.gpus else f"{counted(job.cpus, 'CPU')} and {_memory(job)}"
    return f"{job.nodes} nodes together, of {what} each" if job.nodes > 1 else what


def _allowances(jobs: Iterable[SimulatedJob]) -> Iterator[str]:
    for job in jobs:
        if job.max_wait_s:
            yield f"{job.id} may wait {lasting(timedelta(seconds=job.max_wait_s))} for a lower price."
        if job.movable:
            yield f"{job.id} may be moved to a cheaper node."


def _memory(job: SimulatedJob) -> str:
    return format_bytes(round(job.memory_mib * MIB))


def _eviction(job: SimulatedJob) -> str:
    kept = f"from its checkpoint at {lasting(job.saved)}" if job.saved > timedelta(0) else "from its beginning"
    return f"Azure evicts the spot node under {job.id}.\nThe job is submitted again, to go on {kept}."
