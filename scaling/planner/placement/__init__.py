"""What Poolcast says to the jobs that it can steer: wait, start there, or go on elsewhere.

Such a job arrives held, and is packed and bought for like any other. Its scheduling result then says what it is told:

| the job's result                                   | it is                                              |
|----------------------------------------------------|----------------------------------------------------|
| room on ready nodes                                | admitted to their priority                         |
| no node that Poolcast could buy would help         | let through unsteered, for the scheduler to try    |
| waiting for a price, or its team's budget is spent | held, by one stored action when that begins        |
| anything else, such as a node that is on its way   | left held, or taken back if it had been admitted   |

A gate that has been lifted cannot be set again, so no job is admitted before its room is there. A running job that
allows it is moved in the same way, once its new room is ready (`movable.py`).
"""

from scaling.planner.placement.admission import let_through_while_halted, place_admitted, steer_waiting_jobs
from scaling.planner.placement.movable import movable_tenancies, order_moves

__all__ = ["let_through_while_halted", "movable_tenancies", "order_moves", "place_admitted", "steer_waiting_jobs"]
