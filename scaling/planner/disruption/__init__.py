"""Why a node stays or goes. Every node of a group is put to the same three questions, in each decision.

1. Should it go? `methods.METHODS` lists the reasons why a node should, and the first that applies is the node's. A node
   that no method picks stays, and `in_use.py` says what for.
2. May it, yet? `guards.GUARDS` lists what can hold such a node back, and the first that objects is why it stays.
3. If nothing objects, it takes one step (`steps.py`). First it is *closed*: Poolcast cordons it. In a later cycle its
   services are evicted, if it has any, and in a later one still it is removed, by name.

Take a node whose last job has just ended. No method picks it yet, so it stays for its idle time. After that `emptiness`
picks it, but its group has only as many nodes as its minimum, so the guard `minimum` objects, and it stays open. Had no
guard objected, it would have been closed; then `settling` would keep it for a moment, and then it would be removed.

Nothing but the cordon and the idle clock is carried from one step to the next. Each decision asks afresh, so a closed
node that a job comes to need is simply reopened. The answers are stored with the decision, and `poolcast explain`
prints them. `out_of_reach.py` raises the alarm for idle nodes that Poolcast has no way to remove.

A method may ask that a node be replaced first. Then, between the first two questions, `replacement.py` buys what its
services and its group's minimum need, and the guards keep the node until that is ready.
"""

from scaling.planner.disruption.out_of_reach import report_unreachable_nodes
from scaling.planner.disruption.over_budget import report_overruns
from scaling.planner.disruption.stale import fall_back_on_retiring_nodes
from scaling.planner.disruption.steps import disrupt_nodes, pick_nodes
from scaling.planner.disruption.stuck_pods import report_stuck_pods
from scaling.planner.disruption.unhealthy import report_outbreaks

__all__ = [
    "disrupt_nodes",
    "fall_back_on_retiring_nodes",
    "pick_nodes",
    "report_outbreaks",
    "report_overruns",
    "report_stuck_pods",
    "report_unreachable_nodes",
]
