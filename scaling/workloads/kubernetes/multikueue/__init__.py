"""Poolcast as MultiKueue's dispatcher: it names one worker cluster for each Workload, and Kueue does the copying.

`inbox` is what the fleet step calls. It reads and writes the `manager`, whose Workloads `jobs` turns into the fleet's
jobs, bound by their `marks` and those of their `owners`. The manager does not show what has become of a copy, so it
also looks at the `workers`.

Nothing is kept in the process that safety rests on. What Kueue forgets at an eviction, such as where a job has run, is
in a `record` on the Workload. Kueue clones that into each copy, where it tells the cluster's own source that the copy
is the fleet's. A copy without it is served like any other Workload.
"""
