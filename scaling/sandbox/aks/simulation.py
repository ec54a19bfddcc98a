"""The simulated service as its users see it: requests, controls and observations, under one lock."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Literal

from catalog.sizes import builtin_catalog, quota_key
from scaling.sandbox.aks.admission import KUBERNETES_VERSION, LATER_NODE_IMAGE, LATER_VERSION, NODE_IMAGE, admit
from scaling.sandbox.aks.documents import pool_document
from scaling.sandbox.aks.errors import ArmFailure, provisioning_failure
from scaling.sandbox.aks.model import (
    AgentPool,
    AksCluster,
    Json,
    MachineChange,
    MachineView,
    Priority,
    Reply,
    RequestRecord,
    Sabotage,
)
from scaling.sandbox.aks.operations import Operations
from scaling.sandbox.aks.routes import Injection, Routes
from scaling.sandbox.aks.settings import Quirks, Timings
from scaling.sandbox.aks.supply import Restriction, SupplyLimit
from scaling.sandbox.aks.throttling import ArmThrottle

SUBSCRIPTION = "00000000-0000-0000-0000-000000000000"
_PRIORITIES: tuple[Priority, ...] = ("regular", "spot")


class SimulatedAks:
    """Nothing runs in the background: every call first plays what has fallen due by `now()`."""

    def __init__(
        self,
        now: Callable[[], datetime],
        *,
        quirks: Quirks | None = None,
        timings: Timings | None = None,
        throttling: bool = True,
    ) -> None:
        self._now = now
        self._lock = threading.Lock()
        self._operations = Operations(now(), quirks or Quirks(), timings or Timings())
        self.quirks = self._operations.quirks
        self._supply = self._operations.supply
        self._routes = Routes(self._operations, ArmThrottle(throttling))

    def handle(self, method: str, path_with_query: str, headers: Mapping[str, str], body: Json | None = None) -> Reply:
        """Answer a REST request. Raises `ReplyLostError` only after `lose_reply`."""
        with self._up_to_date():
            return self._routes.handle(method, path_with_query, headers, body)

    # Setting the scene

    def add_cluster(
        self,
        name: str,
        *,
        resource_group: str = "sandbox",
        subscription: str = SUBSCRIPTION,
        location: str = "eastus2",
        kubeconfig: str = "",
        has_entra: bool = True,
    ) -> str:
        """Add a cluster with no pools, and return its resource id. Controls find it by name, which must be unique."""
        with self._up_to_date():
            if name.lower() in self._routes.clusters:
                raise ValueError(f"there is already a cluster named {name}")
            cluster = AksCluster(
                subscription, resource_group, name, location, kubeconfig, KUBERNETES_VERSION, NODE_IMAGE, has_entra
            )
            self._routes.clusters[name.lower()] = cluster
            return cluster.id

    def add_pool(
        self,
        cluster: str,
        name: str,
        vm_size: str,
        *,
        count: int = 0,
        zones: Sequence[str] = (),
        priority: Priority = "regular",
        mode: str = "User",
        labels: Mapping[str, str] | None = None,
        taints: Sequence[str] = (),
        tags: Mapping[str, str] | None = None,
        properties: Json | None = None,
    ) -> None:
        """Add a pool whose machines are usable at once. `properties` are any others, as the REST API spells them."""
        requested = {
            "vmSize": vm_size,
            "count": count,
            "mode": mode,
            "availabilityZones": list(zones) or None,
            "scaleSetPriority": "Spot" if priority == "spot" else None,
            "nodeLabels": dict(labels or {}) or None,
            "nodeTaints": list(taints) or None,
            "tags": dict(tags or {}) or None,
            "osDiskType": "Managed",
            "osDiskSizeGB": 128,
        }
        with self._up_to_date():
            if name in self._cluster(cluster).pools:
                raise ValueError(f"{cluster} already has a pool named {name}")
            self._operations.seed(admit(self._cluster(cluster), name, requested | (properties or {})))

    def copy_pool(self, cluster: str, name: str, properties: Json) -> None:
        """Add a pool of a real cluster. AKS has accepted its hardware and zones, whatever the catalog says."""
        with self._up_to_date():
            if name not in self._cluster(cluster).pools:
                self._operations.seed(admit(self._cluster(cluster), name, properties, is_copy=True))

    def state_auto_upgrade(self, cluster: str, profile: Json, windows: Mapping[str, Json] | None = None) -> None:
        """Have the cluster show this `autoUpgradeProfile`, and these maintenance windows by name. Nothing follows."""
        with self._up_to_date():
            found = self._cluster(cluster)
            found.auto_upgrade, found.maintenance_windows = profile, dict(windows or {})

    def set_capacity(
        self,
        vm_size: str,
        zone: str | None,
        machines: int | None,
        *,
        priority: Priority | None = None,
        code: str | None = None,
        region: str | None = None,
    ) -> None:
        """Let a zone hold this many machines in all (None: any number), of one priority or else of each.

        Zoneless pools draw on whichever zone has room; `zone=None` sets a further limit on them alone.
        `code` replaces the usual code of the failure. With no `region`, it holds in each that has no limit of its own.
        """
        with self._up_to_date():
            for each in (priority,) if priority else _PRIORITIES:
                key = (region, builtin_catalog().require(vm_size).name, zone, each)
                if machines is None:
                    self._supply.capacity.pop(key, None)
                else:
                    self._supply.capacity[key] = SupplyLimit(machines, code)

    def state_spot(self, vm_size: str, scores: Mapping[str, str], eviction_rate: str | None = None) -> None:
        """Have Azure state placement scores by zone, such as High, and an eviction rate, such as 5-10."""
        with self._up_to_date():
            self._routes.spot.scores |= {(vm_size, zone): score for zone, score in scores.items()}
            if eviction_rate:
                self._routes.spot.eviction_rates[vm_size] = eviction_rate

    def set_quota(self, quota: str, cores: int) -> None:
        """`quota` is a family, `cores` for the region's regular machines, or `lowPriorityCores` for all spot."""
        with self._up_to_date():
            self._supply.quotas[quota_key(quota)] = cores

    def exhaust_quota(self, cluster: str, quota: str) -> int:
        """Lower a quota to the cores that are in use, and return those."""
        with self._up_to_date():
            found = self._cluster(cluster)
            used, _ = self._supply.usage(found.subscription, found.location, quota)
            self._supply.quotas[quota_key(quota)] = used
            return used

    def lift_limits(self) -> None:
        """Make every capacity and quota ample again."""
        with self._up_to_date():
            self._supply.capacity.clear()
            self._supply.quotas.clear()

    def set_subnet_room(self, subnet_id: str, machines: int, *, code: str = "SubnetIsFull") -> None:
        """Let a subnet hold this many machines in all. Pools that name no subnet share one under the cluster's id."""
        with self._up_to_date():
            self._supply.subnets[subnet_id.lower()] = SupplyLimit(machines, code)

    def restrict_size(
        self,
        vm_size: str,
        code: str = "VMSizeNotSupported",
        *,
        zone: str | None = None,
        priority: Priority | None = None,
    ) -> None:
        """Refuse at once to make or grow pools of a size: all of them, or those of one zone or priority."""
        with self._up_to_date():
            self._supply.restrictions.append(Restriction(builtin_catalog().require(vm_size).name, code, zone, priority))

    # What others do to the cluster

    def set_cluster_state(self, cluster: str, provisioning_state: str, power_state: str = "Running") -> None:
        with self._up_to_date():
            found = self._cluster(cluster)
            found.provisioning_state, found.power_state = provisioning_state, power_state

    def edit_count(self, cluster: str, pool: str, count: int) -> None:
        """Scale a pool as a person would, preempting any running operation."""
        with self._up_to_date():
            found = self._pool(cluster, pool)
            found.properties = admit(found.cluster, pool, found.properties | {"count": count}).properties
            self._operations.scale(found, "Scaling", "outside_edit")

    def edit_settings(self, cluster: str, pool: str, properties: Json) -> None:
        """Change a pool's settings at once, as if its owner had made it again. A value of None takes one away."""
        with self._up_to_date():
            found = self._pool(cluster, pool)
            self._operations.edit(found, {k: v for k, v in (found.properties | properties).items() if v is not None})

    def upgrade_control_plane(self, cluster: str, version: str = LATER_VERSION) -> None:
        """At once, and with no pool following it."""
        with self._up_to_date():
            self._cluster(cluster).version = version

    def release_node_image(self, cluster: str, image: str = LATER_NODE_IMAGE) -> None:
        """New pools get this image. One that exists keeps its own, for its new machines too."""
        with self._up_to_date():
            self._cluster(cluster).node_image = image

    def bring_up_to_date(self, cluster: str, pool: str) -> None:
        """Give a pool the control plane's version and the newest image at once, and leave its machines running."""
        with self._up_to_date():
            found = self._pool(cluster, pool)
            latest = {"orchestratorVersion": found.cluster.version, "nodeImageVersion": found.cluster.node_image}
            found.stated_version = None
            self._operations.edit(found, found.properties | latest)

    def withdraw_version(self, cluster: str, version: str) -> None:
        """Refuse new pools of a Kubernetes version, unless it is the control plane's. Those that run it still grow."""
        with self._up_to_date():
            self._cluster(cluster).withdrawn_versions.add(version)

    def start_upgrade(self, cluster: str, pool: str) -> None:
        """Keep the pool busy, with a surge machine beyond its count, preempting any running operation."""
        with self._up_to_date():
            self._operations.upgrade(self._pool(cluster, pool))

    def fail_upgrade(self, cluster: str, pool: str) -> None:
        """Leave the cluster and the pool as an upgrade does that could not drain a node of that pool."""
        with self._up_to_date():
            found = self._pool(cluster, pool)
            found.cluster.provisioning_state, found.state, found.stated_version = "Failed", "Failed", LATER_VERSION
            found.failure = ArmFailure("UpgradeFailed", "A node could not be drained.")

    def fail_image_upgrade(
        self, cluster: str, pool: str, stage: Literal["surge", "drain"], *, fails_cluster: bool = True
    ) -> None:
        """Start a node-image upgrade that fails for want of a surge machine, or on a drain that times out.

        It changes no version that a document shows. Any later write of the pool resumes it, and replaces every machine.
        An upgrade that was asked of this pool alone may not show in the cluster's own state.
        """
        with self._up_to_date():
            self._operations.fail_image_upgrade(self._pool(cluster, pool), stage, fails_cluster=fails_cluster)

    def evict(self, cluster: str, machine: str, notice: timedelta = timedelta(0)) -> None:
        """Take a spot machine away after this much notice. Azure gives up to 30 seconds, and promises none."""
        with self._up_to_date():
            for pool in self._cluster(cluster).pools.values():
                if pool.priority == "spot" and machine in pool.machines:
                    self._operations.evict(pool, pool.machines[machine], notice)
                    return
            raise ValueError(f"{cluster} has no spot machine named {machine}")

    def reconcile(self, cluster: str, pool: str) -> None:
        """Start delivering an inflated count now, rather than after `Timings.reconcile`."""
        with self._up_to_date():
            self._operations.reconcile(self._pool(cluster, pool))

    # Faults. The pool need not exist yet.

    def hang_next_operation(self, cluster: str, pool: str, duration: timedelta | None = None) -> None:
        """The operation does nothing until it is aborted or, given a duration, starts its work that late."""
        with self._up_to_date():
            sabotage = self._sabotage(cluster, pool)
            sabotage.hang, sabotage.hang_for = True, duration

    def fail_next_operation(self, cluster: str, pool: str, code: str, message: str | None = None) -> None:
        """The operation is accepted, touches no machine, and fails after `Timings.failure`."""
        with self._up_to_date():
            failure = provisioning_failure(code, region=self._cluster(cluster).location)
            self._sabotage(cluster, pool).failure = replace(failure, message=message or failure.message)

    def ignore_next_deletion(self, cluster: str, pool: str, times: int = 1) -> None:
        """deleteMachines is accepted and reports success, and the machines stay."""
        with self._up_to_date():
            self._sabotage(cluster, pool).ignored_deletions += times

    def never_join(self, cluster: str, pool: str, machines: int = 1) -> None:
        """The pool's next machines are allocated and listed, and never usable."""
        with self._up_to_date():
            self._sabotage(cluster, pool).machines_never_joining += machines

    def inject(
        self,
        status: int,
        *,
        method: str | None = None,
        path: str = "",
        times: int = 1,
        code: str | None = None,
        message: str | None = None,
        retry_after_s: int | None = None,
        applied: bool = False,
    ) -> None:
        """Answer with an error the next requests in whose path the regular expression `path` is found.

        With `applied`, each is carried out all the same.
        """
        phrase = HTTPStatus(status).phrase
        if status == HTTPStatus.TOO_MANY_REQUESTS and retry_after_s is None:
            retry_after_s = 10
        failure = ArmFailure(code or phrase.replace(" ", ""), message or phrase, status, retry_after_s=retry_after_s)
        self._inject(method, path, times, failure, applied)

    def lose_reply(self, *, method: str | None = None, path: str = "", times: int = 1) -> None:
        """Carry out the next matching requests, then drop the connection."""
        self._inject(method, path, times, None, True)

    # Observation

    def machines(self, cluster: str) -> list[MachineView]:
        with self._up_to_date():
            return [
                MachineView(
                    name=machine.name,
                    pool=pool.name,
                    size=pool.size,
                    zone=machine.zone if pool.zones else None,
                    priority=pool.priority,
                    usable=machine.joined and not machine.deleting,
                    deleting=machine.deleting,
                    allocated=machine.allocated,
                    evicted_at=machine.evicted_at,
                )
                for pool in self._cluster(cluster).pools.values()
                for machine in pool.machines.values()
            ]

    def pool_properties(self, cluster: str) -> dict[str, Json]:
        """By name, as a list would show them, but with no request: nothing is logged, throttled or injected."""
        with self._up_to_date():
            pools = self._cluster(cluster).pools.items()
            return {name: pool_document(pool, self._operations.quirks)["properties"] for name, pool in pools}

    def requests(self) -> list[RequestRecord]:
        """The latest 100,000 requests, oldest first."""
        with self._up_to_date():
            return list(self._routes.log)

    def machine_changes(self) -> list[MachineChange]:
        """The latest 100,000 creations and deletions, oldest first."""
        with self._up_to_date():
            return list(self._operations.changes)

    def next_event_at(self) -> datetime | None:
        """When something next changes of its own accord, if ever."""
        with self._up_to_date():
            return self._operations.timeline.next_at()

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        with self._lock:
            self._operations.timeline.advance(self._now())
            yield

    def _inject(self, method: str | None, path: str, times: int, failure: ArmFailure | None, applied: bool) -> None:
        if times < 1:
            raise ValueError(f"times must be at least 1, not {times}")
        pattern = re.compile(path, re.IGNORECASE)
        injection = Injection(method=method, path=pattern, remaining=times, failure=failure, applied=applied)
        with self._up_to_date():
            self._routes.injections.append(injection)

    def _cluster(self, name: str) -> AksCluster:
        return self._routes.clusters[name.lower()]

    def _pool(self, cluster: str, name: str) -> AgentPool:
        return self._cluster(cluster).pools[name]

    def _sabotage(self, cluster: str, pool: str) -> Sabotage:
        return self._cluster(cluster).sabotage.setdefault(pool, Sabotage())
