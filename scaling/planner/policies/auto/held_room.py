"""Which room a job that can be held is shown, and in which order. For such a job the choice is Poolcast's.

It takes committed room first, then spot, and then the rest. It passes over a dear node if it is expected to cost less
on a new node of another family, boot and all; so a long job leaves alone the regular node that was bought for a short
one. While its waiting is free it takes only its cheapest way, or a dear node that other jobs keep for long enough.
`spot_room.py` has by then kept it off spot, if the risk of eviction is too high.
"""

from functools import cached_property

from scaling.model.reasons import NodeCode
from scaling.planner.policies.auto.choice import Choices
from scaling.planner.policies.auto.families import family_of
from scaling.planner.policies.auto.forecast_context import ForecastContext
from scaling.planner.scheduling.demand import FreeWait, JobGroup
from scaling.planner.scheduling.fit import with_room
from scaling.planner.scheduling.simulated_node import SimulatedNode


class HeldRoom:
    def __init__(self, forecast: ForecastContext, choices: Choices) -> None:
        self._forecast, self._context, self._choices = forecast, forecast.context, choices

    @cached_property
    def _spares(self) -> frozenset[str]:
        """The nodes that are kept for expected jobs which cannot wait. Any other job had better have one bought."""
        kept = self._context.snapshot.memory.kept_nodes
        return frozenset(name for each in kept if each.stays.code is NodeCode.HEADROOM for name in each.nodes)

    def passed_over(self, job_group: JobGroup) -> frozenset[SimulatedNode]:
        cluster, wait = self._context.cluster, job_group.free_wait
        if not (wait or self._choices.has_risks):
            return frozenset()
        nodes = cluster.all_usable_nodes()
        if len(job_group.parts) == 1:
            nodes = with_room(cluster.fit, job_group.shape, nodes)
        if wait:
            return frozenset(each for each in nodes if not self._takes_while_free(job_group, wait, each))
        return self._too_dear(job_group, nodes)

    def _takes_while_free(self, job_group: JobGroup, wait: FreeWait, sim_node: SimulatedNode) -> bool:
        if wait.takes(sim_node):
            # A job that is to have no node bought has only such room to hope for.
            return sim_node.is_covered or not self._is_left_as_a_spare(sim_node) or wait.ask_at is None
        if not (sim_node.option in wait.preferred and sim_node.node and sim_node.node.occupancy.running):
            return False
        paid_for_s = self._forecast.running.busy_for_s(sim_node)
        runs = (self._forecast.run_times.of(job) for job in self._forecast.sample(job_group.jobs))
        return all(run and run.quantile(self._forecast.tuning.quantiles[-1]) <= paid_for_s for run in runs)

    def _is_left_as_a_spare(self, sim_node: SimulatedNode) -> bool:
        """To buy a node beside a spare is to buy a spare, which takes more history than to keep one."""
        enough = self._forecast.tuning.arrivals_before_spares
        return sim_node.name in self._spares and any(
            demand.is_served_by(sim_node.option) and len(demand.stream.times_s) >= enough
            for demand in self._forecast.demand_classes
        )

    def _too_dear(self, job_group: JobGroup, nodes: list[SimulatedNode]) -> frozenset[SimulatedNode]:
        groups = self._forecast.groups
        dear = [each for each in nodes if each.option.group in groups and not each.is_cheap]
        if not dear or len(job_group.roles) > 1 or job_group.shape.topology or job_group.shape.constraints.preferred:
            return frozenset()
        choice = self._choices.of_group(job_group)
        if choice.is_overdue:
            return frozenset()
        passed_over = set()
        for sim_node in dear:
            paid_for_s = self._forecast.running.busy_for_s(sim_node)
            cheaper = choice.cheaper_than(sim_node.option, paid_for_s)
            if cheaper and self._forecast.deadline(job_group.jobs[0]) > cheaper.outlook.retry_at:
                passed_over.add(sim_node)
                # Without this, the jobs could have a node bought, pass it over, and have another bought.
                self._choices.bar(job_group, family_of(sim_node.option))
        return frozenset(passed_over)
