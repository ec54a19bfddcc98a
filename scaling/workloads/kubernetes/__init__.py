"""Kubernetes as a source of work, and as the last word on whether a node is empty.

`api` (or `dump`) yields `documents`, which `ClusterObjects` trims as they come. `report` turns that into jobs
(`demand`, `provisioning`), nodes (`occupancy`) and runs (`history`). `source` adds the writes: `cordons`, evictions,
`events`, and `steering`, which holds, admits and moves jobs by the `gate` or by Kueue. `multikueue` is a fleet's inbox.
"""

from scaling.workloads.kubernetes.dump import read_dump
from scaling.workloads.kubernetes.source import KubernetesSource

__all__ = ["KubernetesSource", "read_dump"]
