"""Poolcast's scaling logic. Start reading at `scaling.controller.cycle`; `docs/architecture.md` has the map.

Beside the user's words in `docs/concepts.md`, the code has these:

| word              | meaning                                                                                     |
|-------------------|---------------------------------------------------------------------------------------------|
| shape             | All that placing a job depends on: resources and constraints. Like jobs are a count of one. |
| job group         | Copies of one job or one gang, which are placed and bought for together.                    |
| option            | A pool that can give nodes, whether it exists or would be made.                             |
| worth             | Roughly what some resources rent for by the hour, by which jobs' sizes are compared.        |
| machine, node     | A VM as AKS lists it, and the same VM as the planner sees it.                               |
| cordon            | Whether a node is open, avoided (used last), closed, being deleted, or closed by another.   |
| slot              | The room that one job takes on a node.                                                      |
| headroom          | Spare nodes that `auto` holds for jobs that it expects.                                     |
| embargo           | Why a group may buy nothing, such as a spent budget.                                        |
| scheduling result | What a decision means for a waiting job. JSON output calls its status `prospect`.           |
| pool back-off     | A pause for one pool, after a removal or repair has failed.                                 |
| status view       | What the last cycle saw, kept for `status` and `explain`.                                   |
| quotes            | What a cluster's cycle publishes for its fleet: prices, zones' records and spare room.      |
"""
