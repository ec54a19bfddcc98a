"""A `JobGroup` is what the planner places and buys for: some copies of one job, or of one gang.

A thousand jobs of one shape are one group with a thousand copies. A job that asks for several nodes is a gang, and
like ones are copies too. A gang whose members are separate jobs, as pods are, is *joined* into a group of one copy.

Each step of a decision gives some copies their result, oldest first. The next step deals with those that are `left`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from operator import attrgetter

from scaling.model.decision import SchedulingResult, SchedulingStatus
from scaling.model.jobs import Job, Shape
from scaling.model.resources import ATTACHMENTS, format_amount
from scaling.planner.context import PlanContext
from scaling.planner.scheduling.first_fit import Pods
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.schedule import Placement
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import Reason, counted, noun_for


@dataclass(frozen=True, slots=True, kw_only=True)
class FreeWait:
    """What some jobs hold out for, while their waiting is free."""

    # The pools whose committed nodes they take, and those whose nodes they take although they cost money.
    preferred: frozenset[NodeOption]
    paid: frozenset[NodeOption]
    # When it is next worth asking for such a node; `None` if none is to be bought for them.
    ask_at: datetime | None
    # For their result: "spot", "$0.68 against $3.67 an hour", and where that is.
    awaited: str
    figures: str
    pools: tuple[str, ...]

    def takes(self, sim_node: SimulatedNode) -> bool:
        return sim_node.option in self.paid or (sim_node.is_covered and sim_node.option in self.preferred)


@dataclass(eq=False, slots=True)
class JobGroup:
    """Copies of one thing to place: of a job, or of a gang."""

    # What one copy needs: each shape with how many jobs of it, largest first.
    parts: tuple[tuple[Shape, int], ...]
    # The oldest job comes first.
    jobs: list[Job]
    # Copies that have no result yet.
    left: int
    # Whether the jobs are the members of one gang rather than copies of each other.
    joined: bool = False
    # A gang's roles, if it has several.
    split: tuple["JobGroup", ...] = ()
    # Whether these single jobs belong to a gang in a reserved pool, and so are bought for as a gang is.
    may_outgrow_reservation: bool = False
    # `None` for jobs that are to start as soon as they can.
    free_wait: FreeWait | None = None
    # Copies that have a result, by status.
    decided: dict[SchedulingStatus, int] = field(default_factory=lambda: defaultdict(int), init=False)
    # The first of `parts`, and whether a copy needs several nodes at once.
    shape: Shape = field(init=False)
    is_gang: bool = field(init=False)
    # The first job that has a copy with no result, and how many of its copies do have one.
    _cursor: int = field(default=0, init=False)
    _taken_of_current: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self.shape = self.parts[0][0]
        self.is_gang = self.joined or self.shape.nodes > 1 or self.may_outgrow_reservation

    @property
    def shapes(self) -> list[Shape]:
        return [shape for shape, _ in self.parts]

    @property
    def roles(self) -> tuple["JobGroup", ...]:
        """The members that belong in one pool, such as a head or its workers. The dearest come first."""
        return self.split or (self,)

    def pods_of_one_copy(self) -> list[Pods]:
        return [Pods.of_jobs(shape, jobs) for shape, jobs in self.parts]

    def home_of(self, option: NodeOption) -> Hashable:
        """What all the nodes of this role must have in common: their pool, their VM size, or with `None` nothing."""
        if self.shape.constraints.one_pool:
            return option
        # Pods that their own rules spread over pools still need one kind of GPU.
        return option.size.name if self.shape.topology and self.shape.wants_gpus else None

    @property
    def packs_freely(self) -> bool:
        """Whether any number of the jobs may go wherever there is room for them."""
        return not (self.is_gang or self.shape.topology)

    @property
    def goes_by_domain(self) -> bool:
        """Whether these are single pods whose rules look beyond one node."""
        return self.shape.topology is not None and not self.is_gang

    def oldest(self, copies: int, shapes: Mapping[Shape, Shape]) -> "JobGroup":
        """So many of the copies that are left, with some shapes replaced. `take_results_of` joins them up again."""
        parts = tuple((shapes.get(shape, shape), count) for shape, count in self.parts)
        part = replace(self, parts=parts, split=tuple(role.oldest(1, shapes) for role in self.split))
        part.take_results_of(self)
        part.left = copies
        return part

    def take_results_of(self, part: "JobGroup") -> None:
        for status, copies in part.decided.items():
            if copies > self.decided[status]:
                self._take(copies - self.decided[status], status)

    def record_result(
        self,
        context: PlanContext,
        copies: int,
        status: SchedulingStatus,
        *reasons: Reason,
        text: str = "",
        pools: Sequence[str] = (),
        until: datetime | None = None,
    ) -> list[Job]:
        """Gives the oldest copies their result, and returns their jobs. `text` sums up several reasons."""
        decided = self._take(copies, status)
        holds = [reason.hold for reason in reasons if reason.hold]
        text = text or reasons[0].text
        remark = remark_on(context, decided)
        context.results.append(
            SchedulingResult(
                jobs=tuple([job.id for job in decided]),
                status=status,
                reason=f"{text}; {remark}" if remark else text,
                codes=tuple({reason.code: None for reason in reasons}),
                pools=tuple(pools),
                hold=min(holds, key=attrgetter("until")) if holds else None,
                until=until,
            )
        )
        return decided

    def _take(self, copies: int, status: SchedulingStatus) -> list[Job]:
        """The jobs of the oldest copies that have no result."""
        self.left -= copies
        self.decided[status] += copies
        if self.joined:
            return self.jobs
        jobs, first = self.jobs, self._cursor
        end = first
        to_take = copies + self._taken_of_current
        while to_take and to_take >= jobs[end].count:
            to_take -= jobs[end].count
            end += 1
        self._cursor = end
        self._taken_of_current = to_take
        # A job of which only some copies are taken is in this result, and in the next one too.
        return jobs[first : end + 1] if to_take else jobs[first:end]

    def describe(self, copies: int) -> str:
        """Describes the copies, as in "3 pods (1 GPU, 4 CPUs each)"."""
        if self.joined or self.shape.nodes > 1:
            members = self.describe_members()
            return f"{members} in a gang" if copies == 1 else f"{copies} gangs of {members}"
        return self._with_amounts(copies, noun_for(self.jobs[:1]))

    def describe_members(self) -> str:
        members = sum(shape.nodes * count for shape, count in self.parts)
        return self._with_amounts(members, "pod" if noun_for(self.jobs[:1]) == "pod" else "member")

    def _with_amounts(self, number: int, noun: str) -> str:
        need = self.shape.resources
        amounts = [counted(need.gpus_wanted, "GPU")] if need.gpus_wanted else []
        amounts.append(counted(need.millicpus / 1000, "CPU"))
        if need.memory_bytes:
            amounts.append(format_amount("memory", need.memory_bytes))
        amounts += [
            f"{format_amount(name, amount)} {name}"
            for name, amount in need.extended
            if name != need.gpu_resource and not name.startswith(ATTACHMENTS)
        ]
        each = " each" if number > 1 else ""
        return f"{counted(number, noun)} ({', '.join(amounts)}{each})"


class SingleJobs:
    """The undecided jobs of some groups that are no gangs, as `schedule` takes them."""

    def __init__(self, job_groups: Iterable[JobGroup]) -> None:
        self.job_groups = {Pods(each.shape, each.left): each for each in job_groups if each.left}
        self.pods = list(self.job_groups)
        self._pods_of = {job_group: pods for pods, job_group in self.job_groups.items()}

    def waiting(self, pods: Iterable[Pods], placement: Placement[SimulatedNode]) -> list[tuple[JobGroup, int]]:
        """The job groups of these pods, each with how many of its jobs have no node yet."""
        return [(self.job_groups[each], placement.left_of(each)) for each in pods]

    def pods_of(self, counts: Iterable[tuple[JobGroup, int]]) -> list[Pods]:
        return [self._pods_of[job_group] for job_group, _ in counts]


def remark_on(context: PlanContext, jobs: Sequence[Job]) -> str:
    """That of the first job that has one."""
    remarks = context.remarks
    return next((remarks[job.id] for job in jobs if job.id in remarks), "") if remarks else ""
