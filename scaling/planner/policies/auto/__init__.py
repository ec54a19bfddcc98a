"""The mode `auto`: every choice makes the bill plus a price on waiting as small as it can. It rests on two models.

The *fluid queue* says how many nodes there should be. `supply.py` estimates when slots come free, and `fluid_queue.py`
what one more slot would save. `deferral.py` asks that for the jobs that wait, and `headroom.py` for those to come.

The *expected cost* says which nodes. `node_cost.py` adds up price, unused room, evictions and refusals, with figures
from `unused_room.py` and `families.py`. `choice.py` buys by it, and `spot_room.py` weighs existing spot nodes by it.
`market.py` prices a job by it in another cluster of a fleet, of which only the quotes are known.

`consolidation.py` cordons nodes so that they empty, and `strategy.py` is what the planner calls. Every constant is in
`scaling.model.tuning`. A *slot* is the room that one job takes on a node.
"""

from scaling.planner.policies.auto.strategy import Auto

__all__ = ["Auto"]
