"""Says what a node has cost while a pod held it and did no work. Nothing is done about it: the pod is its owner's."""

from datetime import timedelta

from scaling.model.decision import Note
from scaling.model.reasons import ReasonCode
from scaling.planner.context import PlanContext
from scaling.planner.wording import lasting, some_of

# A note is part of the state, so its figures move in steps: these, and then whole hours.
_EARLY_STEPS = (timedelta(minutes=10), timedelta(minutes=30))
_HOUR = timedelta(hours=1)


def report_stuck_pods(context: PlanContext) -> None:
    for node, sim_node in context.cluster.existing_nodes:
        stuck = node.occupancy.stuck
        if not stuck:
            continue
        held = _in_steps(context.now - min(pod.since for pod in stuck))
        option = sim_node.option
        pods = some_of((f"pod {pod.id}, which {pod.text}" for pod in stuck), 2, "; ")
        is_unknown = option.pool.offering.price_source(option.size).is_unknown
        amount = "money" if is_unknown else f"${option.price_per_hour * (held / _HOUR):,.2f}"
        cost = f"{amount} in the first {lasting(held)} of that, at {option.price_text()}"
        ids = {pod.id for pod in stuck}
        is_shared = any(each.id not in ids for each in (*node.occupancy.running, *node.occupancy.services))
        context.stuck_costs[node.name] = f"The node cost {cost}{', shared with other work' if is_shared else ''}"
        text = f"is held by {pods}. {context.stuck_costs[node.name]}"
        # A pod without GPUs, on a node that is needed anyway, wastes too little to wake anybody.
        is_costly = not is_shared or any(pod.has_gpus for pod in stuck)
        context.notes.append(Note(node.name, text, ReasonCode.POD_STUCK if is_costly else None))


def _in_steps(duration: timedelta) -> timedelta:
    if duration >= _HOUR:
        return duration // _HOUR * _HOUR
    return max((step for step in _EARLY_STEPS if step <= duration), default=timedelta(0))
