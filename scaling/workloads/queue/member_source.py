"""The queue of a cluster in a fleet: its own announced jobs and its share of the fleet's, as one source.

The two have separate logs, so one id may stand for a job in each. The fleet's is then called `FLEET:ID` in this
cluster, and does not start here before the other has ended, since a report that names the cluster would fit both.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Protocol, TypeVar

from scaling.config.fleets import Fleet
from scaling.model.decision import Action, Decision
from scaling.model.jobs import Job, RunningJob
from scaling.model.nodes import CordonState, Occupancy
from scaling.model.records import Closure
from scaling.workloads.queue.fold import Story
from scaling.workloads.queue.reading import SOURCE_NAME
from scaling.workloads.queue.source import QueueSource, ShareOf
from scaling.workloads.queue.standing import StoredAnswer
from scaling.workloads.queue.upkeep import Upkeep
from scaling.workloads.queue.whereabouts import Share, Whereabouts, fleet_key
from scaling.workloads.source import NodeReport, Report, SourceMemory

# In the source's memory: what it remembers about the fleet's jobs.
_OF_FLEET = "fleet"

AnyJob = TypeVar("AnyJob", Job, RunningJob)


@dataclass(frozen=True, slots=True, kw_only=True)
class Seat:
    """A cluster's place in a fleet."""

    fleet: str
    settings: Fleet
    cluster: str
    region: Callable[[], str | None]


class OverFleetLog(Protocol):
    def __call__(self, *, share: ShareOf, why_barred: Callable[[Story], str | None]) -> QueueSource: ...


class MemberSource:
    """Lasts for one cycle."""

    name = SOURCE_NAME

    def __init__(self, own: QueueSource, over_fleet_log: OverFleetLog, seat: Seat) -> None:
        self._own, self._seat = own, seat
        self._fleets = over_fleet_log(share=self._share, why_barred=self._why_barred)
        self._own_ids: set[str] = set()
        # The fleet's jobs in the last report: by the id that each has there, the id that its messages have.
        self.fleet_ids: dict[str, str] = {}

    def read(self, memory: SourceMemory, now: datetime) -> Report:
        own = self._own.read(memory, now)
        self._own_ids = {job.id for job in own.jobs}
        self._own_ids |= {job.id for node in own.nodes.values() for job in node.occupancy.running}
        fleets = self._fleets.read(memory.get(_OF_FLEET, {}), now)
        self.fleet_ids = {}
        barred = {story.job_id: self._why_barred(story) for story in self._stories() if not story.is_over}
        jobs = []
        for job in fleets.jobs:
            obstacle = barred.get(job.id) if job.is_held else None
            jobs.append(self._marked(replace(job, obstacle=obstacle, held_back=True) if obstacle else job))
        nodes = dict(own.nodes)
        for name, node in fleets.nodes.items():
            ours, theirs = nodes.get(name, NodeReport()).occupancy, node.occupancy
            running = (*ours.running, *map(self._marked, theirs.running))
            last_busy_at = max(filter(None, (ours.last_busy_at, theirs.last_busy_at)), default=None)
            nodes[name] = NodeReport(occupancy=Occupancy(running=running, last_busy_at=last_busy_at))
        return Report(
            jobs=(*own.jobs, *jobs),
            nodes=nodes,
            runs=(*own.runs, *fleets.runs),
            notes=(*own.notes, *fleets.notes),
            memory={**own.memory, _OF_FLEET: fleets.memory} if fleets.memory else own.memory,
        )

    @property
    def may_have_fleet_jobs(self) -> bool:
        """As of the last reading. One that has ended counts until its run is stored."""
        return self._fleets.share is None or any(not story.closure for story in self._stories())

    def fleet_upkeep(self, taken_over: Mapping[str, Closure], has_live_pods: Callable[[str], bool]) -> Upkeep:
        """A job whose pods speak for it stays in the log, and so claimed by this cluster, until they have ended."""
        if self._fleets.share is None:
            return Upkeep()
        closures = {job_id: closure for job_id, closure in taken_over.items() if job_id in self.fleet_ids}
        with_pods = {story.job_id for story in self._stories() if story.is_latest and story.is_left_to_its_pods}
        upkeep = self._fleets.upkeep.closing_also(self._fleets.share.closable(closures))
        return upkeep.keeping(set(filter(has_live_pods, with_pods)))

    def in_use(self, nodes: Collection[str], now: datetime) -> Mapping[str, str]:
        return {**self._fleets.in_use(nodes, now), **self._own.in_use(nodes, now)}

    def set_cordon(self, node: str, cordon: CordonState) -> bool:
        return self._own.set_cordon(node, cordon)

    def evict(self, node: str) -> None:
        self._own.evict(node)

    def tell(self, decision: Decision, report: Report, still_ours: Callable[[], None]) -> SourceMemory:
        results = tuple(replace(result, jobs=self._of_fleet(result.jobs)) for result in decision.results)
        self._fleets.tell(replace(decision, results=results), report, still_ours)
        return self._own.tell(decision, report, still_ours)

    def steer(self, action: Action, now: datetime, still_ours: Callable[[], None]) -> Mapping[str, str]:
        own = tuple(job for job in action.jobs if job not in self.fleet_ids)
        of_own = self._own.steer(_only_for(own, action), now, still_ours)
        of_fleet = self._fleets.steer(_only_for(self._of_fleet(action.jobs), action), now, still_ours)
        refused = {job: of_fleet.get(self.fleet_ids[job]) for job in action.jobs if job in self.fleet_ids}
        return {**of_own, **{job: why for job, why in refused.items() if why}}

    def let_through(self, now: datetime, still_ours: Callable[[], None]) -> Sequence[str]:
        return [*self._own.let_through(now, still_ours), *self._fleets.let_through(now, still_ours)]

    def _share(self, stories: Sequence[Story], answers: Mapping[str, StoredAnswer], now: datetime) -> Share:
        whereabouts = Whereabouts(answers, self._seat.settings.home, now)
        return Share(stories, whereabouts, lambda story: whereabouts.keeper(story) == self._seat.cluster)

    def _stories(self) -> Sequence[Story]:
        return self._fleets.share.stories if self._fleets.share else ()

    def _why_barred(self, story: Story) -> str | None:
        """The step keeps to the bindings too. But one can change while a cluster has the job."""
        cluster = self._seat.cluster
        if story.job_id in self._own_ids:
            return f"cannot start in {cluster} while a job that was sent to that cluster has the same id"
        team = self._seat.settings.teams.get(self._fleets.job_of(story).team)
        for regions in (story.submission and story.submission.regions, team and team.regions):
            if regions and self._seat.region() not in regions:
                return f"is bound to {', '.join(regions)}, and {cluster} is not there"
        return None

    def _marked(self, job: AnyJob) -> AnyJob:
        job_id = job.work_id or job.id
        prefix = f"{self._seat.fleet}:" if job_id in self._own_ids else ""
        self.fleet_ids[prefix + job.id] = job.id
        return replace(
            job,
            id=prefix + job.id,
            work_id=job.work_id and prefix + job.work_id,
            gang=job.gang and prefix + job.gang,
            fleet_key=fleet_key(job_id),
        )

    def _of_fleet(self, jobs: Sequence[str]) -> tuple[str, ...]:
        return tuple(self.fleet_ids[job] for job in jobs if job in self.fleet_ids)


def _only_for(jobs: tuple[str, ...], action: Action) -> Action:
    assert action.placement
    return replace(action, placement=replace(action.placement, jobs=jobs))
