"""The jobs that messages have submitted to a fleet, as its step sees them. To send one is to say so in its hold."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from catalog.sizes import Catalog
from scaling.config.clusters import QueueSettings
from scaling.config.fleets import Fleet
from scaling.model.fleet import Assignment, FleetJob
from scaling.model.jobs import JobRun
from scaling.workloads.queue.answering import AnswerBoard, Answering
from scaling.workloads.queue.fold import Story
from scaling.workloads.queue.reading import SOURCE_NAME
from scaling.workloads.queue.source import JobFiles, QueueSource
from scaling.workloads.queue.standing import StoredAnswer
from scaling.workloads.queue.upkeep import Upkeep
from scaling.workloads.queue.whereabouts import Share, Whereabouts, fleet_key
from scaling.workloads.source import Report, SourceError

# Only a job's own cluster can say what its run cost, so one that is down gets this long to come back.
LONGEST_WAIT_FOR_A_CLUSTER = timedelta(hours=6)


@dataclass(frozen=True, slots=True, kw_only=True)
class InboxPorts:
    """Each raises `SourceError`."""

    files: JobFiles
    answers: AnswerBoard
    # How many messages are yet to be stored.
    backlog: Callable[[], int]
    # A cluster's region, if that is known.
    region_of: Callable[[str], str | None]
    store_run: Callable[[str, JobRun], None]
    keep_up: Callable[[Upkeep], None]


class QueueInbox:
    """Lasts for one step."""

    name = SOURCE_NAME
    # Made by `read`, which a step calls first.
    _answering: Answering

    def __init__(
        self, fleet: Fleet, clusters: Collection[str], settings: QueueSettings, catalog: Catalog, ports: InboxPorts
    ) -> None:
        """`clusters` are all that are configured. Jobs are sized by the `settings` and `catalog` of the home."""
        self._home, self._members, self._clusters, self._ports = fleet.home, fleet.clusters, clusters, ports
        self._source = QueueSource(
            settings,
            catalog,
            ports.files,
            ports.backlog,
            beside_kubernetes=True,
            board=ports.answers,
            share=self._share,
        )
        self._runs: Sequence[JobRun] = ()
        # By key, the latest attempt at each job that has not ended.
        self._live: dict[str, Story] = {}

    def read(self, now: datetime) -> Sequence[FleetJob]:
        self._runs = self._source.read({}, now).runs
        share = self._source.share
        assert share
        asking = [story for story in share.everything if story.all_reply_keys]
        # With no job in its report it can hold and refuse, but never say `start`.
        self._answering = Answering(self._ports.answers, asking, share.whereabouts.answers, Report(), dict, now)
        self._live = {
            fleet_key(story.job_id): story for story in share.everything if self._is_live(story, share.whereabouts)
        }
        return [self._fleet_job(key, story, share.whereabouts) for key, story in self._live.items()]

    def send(self, job: FleetJob, assignment: Assignment, now: datetime, still_ours: Callable[[], None]) -> None:
        cluster, regions = assignment.cluster, assignment.terms.regions
        # A cluster that has claimed a job must see it held before it frees it, even if the job may no longer run there.
        may_start = regions is None or self._ports.region_of(cluster) in regions
        reason = f"given to {cluster}: {assignment.reason}"
        if not self._answering.hand_over(self._live[job.key], cluster, reason, now, still_ours, may_start=may_start):
            raise SourceError("its answer has changed since it was read")

    def withdraw(self, job: FleetJob, now: datetime, still_ours: Callable[[], None]) -> bool:
        reason = f"taken back from {job.sent_to or 'its cluster'}, for another cluster"
        return self._answering.hand_over(self._live[job.key], None, reason, now, still_ours)

    def tell(self, unplaced: Mapping[str, str], now: datetime, still_ours: Callable[[], None]) -> None:
        self._answering.hold_unplaced([(self._live[key], why) for key, why in unplaced.items()], now, still_ours)
        self._answering.end_other_waits(self._ports.backlog, still_ours)
        upkeep = self._source.upkeep
        if not upkeep:
            return
        still_ours()
        for run in self._runs:
            closure = upkeep.to_close.get(run.id)
            ran_in = closure.cluster if closure else None
            self._ports.store_run(ran_in if ran_in and ran_in in self._clusters else self._home, run)
        self._ports.keep_up(upkeep)

    def _share(self, stories: Sequence[Story], answers: Mapping[str, StoredAnswer], now: datetime) -> Share:
        whereabouts = Whereabouts(answers, self._home, now)

        def is_left_to_the_step(story: Story) -> bool:
            keeper, has_ended = whereabouts.keeper(story), story.is_over and not story.is_left_to_its_pods
            # A cluster that has been taken out of the fleet stays only until its runs are stored.
            if keeper not in (self._members if has_ended and story.closure else self._clusters):
                return True
            return has_ended and now - story.last_heard_at >= LONGEST_WAIT_FOR_A_CLUSTER

        return Share(stories, whereabouts, is_left_to_the_step)

    def _is_live(self, story: Story, whereabouts: Whereabouts) -> bool:
        if not story.is_latest or story.job_id in self._source.upkeep.to_forget:
            return False
        if story.is_over:
            # Its cluster forgets it once the last of its pods has ended.
            return story.is_left_to_its_pods and whereabouts.started_in(story) is not None
        return whereabouts.started_in(story) is not None or whereabouts.standings.is_surely_held(story)

    def _fleet_job(self, key: str, story: Story, whereabouts: Whereabouts) -> FleetJob:
        submission, started_in = story.submission, whereabouts.started_in(story)
        last_ran_in = (started_in if story.started_at else None) or whereabouts.last_ran_in(story)
        stays_because = None
        if story.previous and story.previous.is_left_to_its_pods:
            # A restarted submitter finds the pods that it has made only in their own cluster.
            last_ran_in = last_ran_in or whereabouts.started_in(story.previous)
            stays_because = "it was submitted again with no end reported, and its pods may still be running there"
        return FleetJob(
            key=key,
            id=story.job_id,
            parts=(replace(self._source.job_of(story), fleet_key=key),),
            regions=submission.regions if submission else (),
            sent_to=started_in or whereabouts.given_to(story),
            started_in=started_in,
            last_ran_in=last_ran_in,
            stays_because=stays_because,
            is_fenced=True,
            checkpoint_follows=submission.checkpoint_follows if submission else None,
        )
