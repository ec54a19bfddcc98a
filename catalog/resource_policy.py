"""The CPU and memory that a job gets when it names none. The signature is that of Microsoft's DLWorkspace."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from catalog.allocatable import allocatable
from catalog.errors import InputError
from catalog.quantities import parse_bytes, parse_count, parse_millicpus
from catalog.sizes import VmSize, builtin_catalog

POLICIES = ("default", "gpu_proportional")

_MIB = 2**20
_USUAL_PERCENT = 90
# The tightest node that a size's ratios allow for: AKS's largest maxPods, and the usual DaemonSets.
_MAX_PODS = 250
_DAEMONSET_MILLICPUS = 300
_DAEMONSET_MEMORY_MIB = 300

# metadata[resource][sku] is {"per_node": ..., "schedulable_ratio": ...}.
Metadata = Mapping[str, Mapping[str, Mapping[str, Any]]]


@dataclass(frozen=True, slots=True, kw_only=True)
class JobResourcePolicy:
    """A job's requests and limits, as Kubernetes quantities."""

    default_cpu_request: str
    default_cpu_limit: str
    default_memory_request: str
    default_memory_limit: str


def make_job_resource_policy(
    sku: str,
    gpu_limit: int | None,
    config: Mapping[str, Any] | None = None,
    quota: Mapping[str, Any] | None = None,
    metadata: Metadata | None = None,
) -> JobResourcePolicy:
    """The requests and limits of a job with `gpu_limit` GPUs on the VM size `sku`.

    `config["job_resource_policy"]` is "default" or "gpu_proportional". The keys `default_cpurequest`,
    `default_cpulimit`, `default_memoryrequest` and `default_memorylimit` replace the default policy's amounts.

    `metadata[resource][sku]` is `{"per_node": ..., "schedulable_ratio": ...}`, for "cpu", "memory" and "gpu". With no
    `metadata`, the built-in catalog describes the size; `size_metadata` makes it for any other. `quota` is there for
    DLWorkspace's callers, and changes nothing.

    An unknown policy or size, or more GPUs than the size has, raises `catalog.errors.InputError`, a `ValueError`.
    """
    config = config or {}
    policy = config.get("job_resource_policy", "default")
    if policy not in POLICIES:
        raise InputError(f"unknown job_resource_policy {policy!r}; use {' or '.join(POLICIES)}")
    if metadata is None:
        size = builtin_catalog().require(sku)
        sku, metadata = size.name, size_metadata(size)

    millicpus = _per_node(metadata, "cpu", sku, parse_millicpus)
    memory_mib = Fraction(_per_node(metadata, "memory", sku, parse_bytes), _MIB)
    share = _gpu_share(metadata, sku, gpu_limit)
    if policy == "default" or not share:
        return JobResourcePolicy(
            default_cpu_request=_configured(config, "default_cpurequest", "1000m", parse_millicpus),
            default_cpu_limit=_configured(config, "default_cpulimit", f"{millicpus}m", parse_millicpus),
            default_memory_request=_configured(config, "default_memoryrequest", "0Mi", parse_bytes),
            default_memory_limit=_configured(config, "default_memorylimit", f"{int(memory_mib)}Mi", parse_bytes),
        )
    return JobResourcePolicy(
        default_cpu_request=f"{_whole_cores(millicpus * share * _ratio(metadata, 'cpu', sku))}m",
        default_cpu_limit=f"{_whole_cores(millicpus * share)}m",
        default_memory_request=f"{int(memory_mib * share * _ratio(metadata, 'memory', sku))}Mi",
        default_memory_limit=f"{int(memory_mib * share)}Mi",
    )


def size_metadata(size: VmSize) -> Metadata:
    """The `metadata` that describes one size.

    The ratios are 0.9, or on small sizes the largest hundredth at which a job with all of the GPUs still fits.
    """
    room = allocatable(size, _MAX_PODS)
    # The request is rounded down, so the amount before rounding may come just short of the next whole unit.
    cpu_ratio = _fitting_ratio(size.cpus, room=(room.millicpus - _DAEMONSET_MILLICPUS) // 1000)
    memory_ratio = _fitting_ratio(size.memory_mib, room=room.memory_mib - _DAEMONSET_MEMORY_MIB)
    return {
        "cpu": {size.name: {"per_node": size.cpus, "schedulable_ratio": cpu_ratio}},
        "memory": {size.name: {"per_node": f"{size.memory_mib}Mi", "schedulable_ratio": memory_ratio}},
        "gpu": {size.name: {"per_node": size.gpus, "schedulable_ratio": 1}},
    }


def _fitting_ratio(amount: int, *, room: int) -> float:
    return next((percent for percent in range(_USUAL_PERCENT, 0, -1) if amount * percent // 100 <= room), 0) / 100


def _whole_cores(millicpus: Fraction) -> int:
    return millicpus // 1000 * 1000


def _gpu_share(metadata: Metadata, sku: str, gpu_limit: int | None) -> Fraction:
    wanted = _read("gpu_limit", 0 if gpu_limit is None else gpu_limit, parse_count)
    if not wanted:
        return Fraction(0)
    present = _per_node(metadata, "gpu", sku, parse_count) if sku in metadata.get("gpu", {}) else 0
    if wanted > present:
        raise InputError(f"the job asks for {wanted} GPU{'s' * (wanted > 1)}, but {sku} has {present or 'none'}")
    return Fraction(wanted, present)


def _per_node(metadata: Metadata, resource: str, sku: str, parse: Callable[[object], int]) -> int:
    entry = metadata.get(resource, {}).get(sku)
    if entry is None:
        raise InputError(f"unknown VM size {sku!r}: metadata[{resource!r}] does not list it")
    return _read(f"metadata[{resource!r}][{sku!r}]['per_node']", entry.get("per_node"), parse)


def _ratio(metadata: Metadata, resource: str, sku: str) -> Fraction:
    given = metadata[resource][sku].get("schedulable_ratio", _USUAL_PERCENT / 100)
    try:
        ratio = Fraction(str(given))  # through text: as floats, 100 * 0.57 is less than 57
    except (ValueError, ZeroDivisionError):
        ratio = None
    if ratio is None or not 0 <= ratio <= 1:
        raise InputError(f"metadata[{resource!r}][{sku!r}]['schedulable_ratio']: {given!r} is not between 0 and 1")
    return ratio


def _configured(config: Mapping[str, Any], key: str, default: str, parse: Callable[[object], int]) -> str:
    value = config.get(key)
    if value is None:
        return default
    _read(key, value, parse)
    return str(value).strip()


def _read(place: str, value: object, parse: Callable[[object], int]) -> int:
    try:
        return parse(value)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
