"""The control loop that the app, `poolcast replay` and `poolcast plan` all run. Start reading at `cycle.py`.

A cycle plans on the pools that it remembers. It reads AKS when they are two minutes old, when an operation runs, or
before any action, so an idle cluster costs 1.5 AKS calls a minute. It never waits for Azure: its `requeue_at` becomes a
delayed message, which brings the next cycle.

AKS takes no ETag for a machine's deletion, so the cordon is the fence: *closed* becomes *deleting* by compare-and-swap,
and no other cycle reopens such a node.

A duration with a gap of over two minutes in its observation is not learnt. A cycle whose clock is over 30 seconds from
storage's neither acts nor meters (`runtime/clock.py`).

Clusters share commitments, quota and a fleet's limits through `ledger.py`.
"""
