"""The planner decides which nodes to buy and which to give back: `plan(snapshot, policy)` returns a `Decision`.

It is a pure function, with no clock, no I/O and no state of its own. So the app, a replay and `poolcast plan` all run
the same code, and a stored decision can be planned again from its snapshot. The controller carries the decision out.

Nothing is carried over from the last plan but a few clocks. Each decision builds a model of the cluster, places every
waiting job on it as the scheduler would, adds nodes for the jobs that are left, and then asks of each node whether it
is still needed. `plan.py` lists these steps, and is the file to read first.

| package         | the question that it answers                                           |
|-----------------|------------------------------------------------------------------------|
| `scheduling`    | Where do these pods go? It has the model, and the one placement loop.  |
| `provisioning`  | Which nodes should be bought for the pods that have no room?           |
| `disruption`    | Why does each node stay or go?                                         |
| `placement`     | When, and on what, does a job start that Poolcast can hold?            |
| `policies`      | How do `auto` and the workload modes differ in those answers?          |

To see how a gang is bought, read `provisioning/gangs.py`. To see why a node stays, read `disruption/__init__.py`.
"""

from scaling.planner.plan import plan
from scaling.planner.policies.history import learn_arrivals

__all__ = ["learn_arrivals", "plan"]
