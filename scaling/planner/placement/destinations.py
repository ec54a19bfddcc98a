"""Between the nodes that have a job's room and the `Destination` that says so to its scheduler."""

from collections.abc import Sequence
from dataclasses import replace

from scaling.model.constraints import NOT_ON_SPOT, ON_SPOT
from scaling.model.jobs import Shape
from scaling.model.placement import Destination
from scaling.model.pools import Priority
from scaling.planner.context import PlanContext
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode


def destination_of(context: PlanContext, shapes: Sequence[Shape], nodes: Sequence[SimulatedNode]) -> Destination | None:
    """`None` if no one destination takes in all of the nodes, as for a gang with a regular head and spot workers.

    The jobs fit these nodes, so whatever is true of them all agrees with the jobs' own selectors.
    """
    options = list(dict.fromkeys(sim_node.option for sim_node in nodes))
    priorities = {option.pool.offering.priority for option in options}
    if len(priorities) > 1 or not all(option.group for option in options):
        return None
    is_one_size = len({option.size.name for option in options}) == 1
    names_size = is_one_size and (any(each.is_covered for each in nodes) or _size_matters(context, shapes, options[0]))
    return Destination(
        priority=priorities.pop(),
        vm_size=options[0].size.name if names_size else None,
        pools=tuple(sorted(option.pool.name for option in options)),
    )


def _size_matters(context: PlanContext, shapes: Sequence[Shape], chosen: NodeOption) -> bool:
    """A job that is tied to a size has fewer nodes to fall back on, so it is tied only where that saves something."""
    if any(shape.constraints.preferred for shape in shapes):
        return True
    cluster = context.cluster
    for option in cluster.node_options.existing.values():
        is_alike = option.pool.offering.priority is chosen.pool.offering.priority
        is_dearer = option.price_per_hour > chosen.price_per_hour and option.size.name != chosen.size.name
        has_nodes = cluster.node_counts[option.pool.name] > 0
        if is_alike and is_dearer and has_nodes and any(cluster.could_run(shape, option) for shape in shapes):
            return True
    return False


def narrowed(shape: Shape, destination: Destination) -> Shape:
    """The shape, as its scheduler sees it once it has been admitted."""
    constraints = shape.constraints.requiring(ON_SPOT if destination.priority is Priority.SPOT else NOT_ON_SPOT)
    constraints = replace(constraints, vm_size=constraints.vm_size or destination.vm_size)
    if destination.pools:
        constraints = constraints.within_pools(destination.pools)
    return replace(shape, constraints=constraints, wider=tuple(narrowed(each, destination) for each in shape.wider))
