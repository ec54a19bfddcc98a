"""Buys what a `ScaleUpTarget` still lacks, under the same holds and limits as any purchase."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.config.modes import Mode
from scaling.model.decision import SchedulingStatus
from scaling.planner.context import PlanContext
from scaling.planner.policies.modes.grouping import cheapest_first
from scaling.planner.policies.modes.rounding import ceil, floor, half_up
from scaling.planner.policies.modes.sizing import ScaleUpTarget
from scaling.planner.policies.modes.usable_nodes import NodesToFill
from scaling.planner.provisioning.gangs import scale_up_for_gangs
from scaling.planner.provisioning.limits import ScalingLimit
from scaling.planner.provisioning.selection import best_options, fitting_orders
from scaling.planner.scheduling.cluster_model import Purchase
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import Reason, counted, noun_for


@dataclass(frozen=True, slots=True)
class StartResult:
    # Whether any node is on its way for the flavor level now.
    started: bool
    # Whether a limit or a hold left the target short, and which, if it is one of the mode's own caps.
    short: bool = False
    refusal: Reason | None = None


class Starter:
    def __init__(
        self,
        context: PlanContext,
        groups: Sequence[str],
        mode: Mode,
        caps: Sequence[ScalingLimit],
        usable_nodes: NodesToFill,
    ) -> None:
        self._context, self._groups = context, groups
        self._mode, self._caps = mode, caps
        self._usable_nodes = usable_nodes
        # An arriving node counts as started for one flavor level only.
        self._counted: set[SimulatedNode] = set()

    def start(self, target: ScaleUpTarget) -> StartResult:
        if not target.count:
            return StartResult(started=False)
        return self._start_gangs(target) if target.level.is_gang else self._start_nodes(target)

    def _start_gangs(self, target: ScaleUpTarget) -> StartResult:
        job_groups = target.level.job_groups
        owed = target.count - sum(job_group.decided[SchedulingStatus.ARRIVING] for job_group in job_groups)
        for job_group in job_groups:
            due = min(owed, job_group.left)
            if due > 0:
                bought = scale_up_for_gangs(self._context, job_group, self._groups, most=due)
                owed -= bought
                if bought < due:
                    return StartResult(started=owed < target.count, short=True)
        return StartResult(started=True)

    def _start_nodes(self, target: ScaleUpTarget) -> StartResult:
        context, level = self._context, target.level
        owed, nodes = self._less_arriving(target)
        if any(job_group.decided[SchedulingStatus.ARRIVING] for job_group in level.job_groups):
            without_node = sum(job_group.left for job_group in level.job_groups)
            owed = min(owed, ceil(without_node / max(floor(target.mean.per_node(target.option)), 1)))
        most = self._mode.limit_worker_starts or sys.maxsize
        orders = fitting_orders(context, level.shapes, self._groups) if owed else []
        while ceil(owed) > 0 and nodes < most:
            # The mode's own caps cut its target. Only what Azure or a group rules out is made up for in another size.
            cap = next((cap for cap in self._caps if not cap.remaining(target.option)), None)
            if cap:
                return StartResult(started=nodes > 0, short=True, refusal=cap.refusal(target.option, 1))
            options = best_options(context, orders)
            if not options:
                return StartResult(started=nodes > 0, short=True)
            option = _substitute(target, options, owed)
            count = min(
                ceil(owed / _in_target_nodes(target, option)),
                context.cluster.limits.at_next_price(option),
                most - nodes,
            )
            first = level.job_groups[0]
            mixed = counted(level.copies, noun_for(first.jobs[:1]))
            what = first.describe(level.copies) if len(level.shapes) == 1 else mixed
            context.cluster.add_nodes(option, count, Purchase(f"{what} ({target.figures})"))
            owed -= count * _in_target_nodes(target, option)
            nodes += count
        return StartResult(started=True)

    def _less_arriving(self, target: ScaleUpTarget) -> tuple[float, int]:
        """How many nodes of the target size are still owed, and how many arriving nodes stand for the rest."""
        context, owed, nodes = self._context, float(target.count), 0
        for sim_node in sorted(
            self._usable_nodes.arriving(target.level), key=lambda sim_node: sim_node.option.size != target.option.size
        ):
            if half_up(owed) <= 0:
                break
            if sim_node not in self._counted and all(
                context.cluster.could_run(shape, sim_node.option) for shape in target.level.shapes
            ):
                self._counted.add(sim_node)
                owed -= _in_target_nodes(target, sim_node.option)
                nodes += 1
        return max(half_up(owed), 0), nodes


def _in_target_nodes(target: ScaleUpTarget, option: NodeOption) -> float:
    """A node of this option, in nodes of the target size."""
    return max(target.mean.per_node(option), 1) / max(target.mean.per_node(target.option), 1)


def _substitute(target: ScaleUpTarget, options: Sequence[NodeOption], owed: float) -> NodeOption:
    """The target size, else whichever gives the same room for least."""
    return min(
        options,
        key=lambda option: (
            option.size != target.option.size,
            round(ceil(owed / _in_target_nodes(target, option)) * option.effective_price, 6),
            cheapest_first(option),
        ),
    )
