"""Gives each group the strategy of its mode, behind that mode's limits."""

from collections.abc import Sequence

from scaling.config.modes_builtin import AUTO
from scaling.forecast.names import cleaner
from scaling.model.jobs import Job
from scaling.planner.context import PlanContext
from scaling.planner.placement.movable import Tenancy
from scaling.planner.policies.filters import groups_by_mode, mode_limits
from scaling.planner.policies.modes.strategy import WorkloadMode
from scaling.planner.policies.strategy import Retention, Strategy
from scaling.planner.provisioning.gangs import leading_role
from scaling.planner.provisioning.selection import Chooser, best_options, fitting_orders
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.node_packing import NodePacking
from scaling.planner.scheduling.simulated_node import SimulatedNode


class Strategies:
    def __init__(self, context: PlanContext) -> None:
        self._context = context
        self.all = [self._strategy(mode, groups) for mode, groups in groups_by_mode(context.policy).items()]
        self.of_group = {group: strategy for strategy in self.all for group in strategy.groups}

    def _strategy(self, mode: str, groups: Sequence[str]) -> Strategy:
        # `auto` brings NumPy, which the triggers that only take messages never need.
        from scaling.planner.policies.auto import Auto

        context = self._context
        caps = list(mode_limits(mode, context.policy.modes[mode], groups))
        strategy = Auto(context, groups) if mode == AUTO else WorkloadMode(context, groups, caps)
        for limit in caps:
            context.cluster.limits.add(limit)
        for node, sim_node in context.cluster.existing_nodes if caps else ():
            if node.name in context.policy.ignore_workers:
                for cap in caps:
                    cap.used -= cap.cost(sim_node.option)
        return strategy

    def may_reopen(self, sim_node: SimulatedNode, job_group: JobGroup) -> bool:
        return self.of_group[sim_node.option.group].may_reopen(sim_node, job_group)

    def weigh_room(self, jobs: Sequence[Job]) -> Sequence[Job]:
        for strategy in self.all:
            jobs = strategy.weigh_room(jobs)
        return jobs

    def plan_waits(self, job_groups: list[JobGroup]) -> list[JobGroup]:
        for strategy in self.all:
            job_groups = strategy.plan_waits(job_groups)
        return job_groups

    def too_late(self) -> set[str]:
        return {job.id for strategy in self.all for job in strategy.too_late()}

    def passed_over(self, job_group: JobGroup) -> frozenset[SimulatedNode]:
        return frozenset().union(*(strategy.passed_over(job_group) for strategy in self.all))

    def chooser(self, job_group: JobGroup) -> Chooser:
        owner = self._owner(job_group)
        return owner.chooser(job_group) if owner else Chooser(self._context)

    def markup(self, packing: NodePacking) -> float:
        return self.of_group[packing.option.group].markup(packing)

    def scale_up(self, job_groups: Sequence[JobGroup], movable: Sequence[Tenancy]) -> dict[Strategy, Retention]:
        """A job falls to the mode of the group that can run it most cheaply."""
        modes = [strategy for strategy in self.all if isinstance(strategy, WorkloadMode)]
        to_drain = {strategy: strategy.review_nodes(job_groups) for strategy in self.all}
        owners = {job_group: self._owner(job_group) for job_group in job_groups if job_group.left or modes}
        retentions = {}
        for strategy in self.all:
            own = [each for each, owner in owners.items() if owner is strategy and (each.left or strategy in modes)]
            strategy.movable = movable
            retentions[strategy] = strategy.scale_up(own, to_drain[strategy])
        for name, settings in self._context.policy.modes.items():
            if settings.job_name_remove_pattern and cleaner(settings.name_rule).gave_up:
                self._context.note(f"mode {name}", "job_name_remove_pattern is too slow, and is no longer applied")
        return retentions

    def _owner(self, job_group: JobGroup) -> Strategy | None:
        if len(self.all) == 1:
            return self.all[0]
        if job_group.free_wait:
            return self.of_group[next(iter(job_group.free_wait.preferred)).group]
        role = leading_role(self._context, job_group, self.of_group)
        orders = fitting_orders(self._context, role.shapes, self.of_group)
        cheapest = min(best_options(self._context, orders), key=lambda option: option.effective_price, default=None)
        return self.of_group[cheapest.group] if cheapest else None
