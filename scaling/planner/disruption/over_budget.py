"""A team that has spent its budget, and whose jobs cannot be held.

The scheduler gives such jobs any open room, and so a queue of them would keep its nodes for ever. Those nodes are
closed, and go as they empty. The jobs can still take a node that was bought for somebody else's, for whom another is
then bought. Poolcast has no means to stop that, so it is an alarm.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scaling.model.decision import Note
from scaling.model.nodes import Node
from scaling.model.reasons import NodeCode, NodeReason, ReasonCode
from scaling.planner.context import PlanContext
from scaling.planner.disruption.review import Disruption, Level, Review
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import counted, some_of


def over_budget(review: Review, nodes: Sequence[tuple[Node, SimulatedNode]]) -> Iterator[Disruption]:
    snapshot = review.context.snapshot
    if not snapshot.spent_teams:
        return
    for node, sim_node in nodes:
        # Where only queue messages speak for a group, nothing would heed a cordon.
        is_heeded = snapshot.daemons is not None or sim_node.option.group in snapshot.whole_machine_groups
        teams = {job.team for job in node.occupancy.running}
        if not (is_heeded and teams and teams <= snapshot.spent_teams.keys()):
            continue
        if not (sim_node.placed or node.occupancy.pins or sim_node.is_covered):
            why = snapshot.spent_teams[min(teams)]
            yield Disruption(node, sim_node, Level.CLOSE, NodeReason(NodeCode.OVER_BUDGET, why))


def report_overruns(context: PlanContext) -> None:
    """Raises the alarm for a team whose jobs run on nodes that were requested after its budget was spent."""
    snapshot = context.snapshot
    if not snapshot.spent_teams:
        return
    spent_since = {}
    for team in snapshot.spent_teams:
        timer = f"budget of {team}"
        spent_since[team] = context.timers[timer] = snapshot.memory.timers.get(timer, context.now)
    taken: dict[str, list[SimulatedNode]] = defaultdict(list)
    for node, sim_node in context.cluster.existing_nodes:
        for team in spent_since.keys() & {job.team for job in node.occupancy.running}:
            if node.requested_at and node.requested_at >= spent_since[team] and not sim_node.is_covered:
                taken[team].append(sim_node)
    for team, sim_nodes in sorted(taken.items()):
        price = sum(each.option.price_per_hour for each in sim_nodes)
        text = (
            f"has spent its budget, but its jobs took {counted(len(sim_nodes), 'node')} bought since for others"
            f" ({some_of(each.name for each in sim_nodes)}, ${price:.2f} an hour); Poolcast cannot hold them:"
            " suspend them, give them the gate poolcast/placement, or raise the budget"
        )
        context.notes.append(Note(f"team {team}", text, ReasonCode.BUDGET_OVERRUN))
