"""What a pool's ready nodes say of its next one."""

import re
from collections.abc import Mapping, Sequence

from catalog.prices import PriceSource
from catalog.sizes import VmSize
from scaling.model.constraints import GROUP_LABEL, NodeProfile
from scaling.model.devices import anonymous
from scaling.model.learnt import LearntNode, settings_digest
from scaling.model.pools import Pool
from scaling.model.resources import GIB, MIB, MIG_PREFIX, Resources

Shown = tuple[Resources, NodeProfile | None]
# These say where one node is, or which of a group's like pools it is in.
_NOT_INHERITED = frozenset(
    {
        GROUP_LABEL,
        "agentpool",
        "kubernetes.azure.com/agentpool",
        "kubernetes.azure.com/priority",
        "kubernetes.azure.com/scalesetpriority",
        "topology.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/zone",
        "topology.disk.csi.azure.com/zone",
    }
)
# An H100's, among the dearest, so that a spend limit errs on the safe side.
_UNKNOWN_GPU_PRICE = 12.5


def learn(
    pool: Pool,
    group: str,
    size: VmSize | None,
    shown: Sequence[Shown],
    still_to_come: LearntNode | None,
) -> LearntNode:
    """`shown` has the newest node first. `still_to_come` is what agents may yet add, if all the nodes are new."""
    rooms = list(dict.fromkeys(room for room, _ in shown))
    # The newest node has the last word on what the kubelet sets aside. Any node may have lost a device.
    room = rooms[0]
    for other in rooms[1:]:
        room = room.with_devices_of(other)
    if still_to_come:
        room = room.with_missing(still_to_come.allocatable)
    # A taint on a device is that device's own.
    room = room._replace(devices=anonymous(tuple(each._replace(taints=()) for each in room.devices)))
    is_sliced = any(name.startswith(MIG_PREFIX) for name, _ in room.extended)
    if size and 0 < room.gpus < size.gpus and not is_sliced:
        room = room.with_gpus(size.gpus)
    profiles = list({id(profile): profile for _, profile in shown if profile}.values()) or [NodeProfile()]
    # What only some nodes have was put there by hand, or is each node's own.
    common = {
        key: value
        for key, value in profiles[0].label_sets[0].items()
        if key not in _NOT_INHERITED and key not in pool.labels and key not in pool.feature_labels
        if all(other.label_sets[0].get(key) == value for other in profiles[1:])
    }
    return LearntNode(
        group=group,
        vm_size=pool.offering.vm_size,
        settings=settings_digest(pool),
        allocatable=room,
        labels={**(still_to_come.labels if still_to_come else {}), **common},
        taints=tuple(taint for taint in profiles[0].taints if all(taint in other.taints for other in profiles[1:])),
    )


def has_gpus_by_name(vm_size: str) -> bool:
    return bool(re.match(r"Standard_N[CDGV]", vm_size, re.IGNORECASE))


def estimate_size(pool: Pool, learnt: Mapping[str, LearntNode]) -> VmSize | None:
    """A size that the catalog lacks, from a node of that size or else from the pool's node-template tags."""
    name = pool.offering.vm_size
    node = next((each for each in learnt.values() if each.vm_size == name), None)
    room = node.allocatable if node else Resources.of(pool.tags.resources)
    if room.millicpus <= 0 or room.memory_bytes < GIB:
        return None
    size = VmSize(
        name=name,
        cpus=-(-room.millicpus // 1000),
        memory_mib=room.memory_bytes // MIB,
        gpus=room.gpus
        or sum("gpu" in each.driver for each in room.devices)
        or int(room.has_gpus or has_gpus_by_name(name)),
        architecture=node.labels.get("kubernetes.io/arch", "amd64") if node else "amd64",
        price_per_hour=0,
        estimated=True,
    )
    price = size.gpus * _UNKNOWN_GPU_PRICE or Resources(size.cpus * 1000, room.memory_bytes).worth
    return size.at_prices(round(price, 3), None, PriceSource.GUESS)
