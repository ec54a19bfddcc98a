"""Times, money and needs as they read in a sentence."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from catalog.quantities import format_bytes
from catalog.sizes import VmSize
from scaling.model.capacity import Hold, quota_title
from scaling.model.resources import Resources, format_amount
from scaling.planner.wording import counted, lasting


def dollars(amount: float | None) -> str:
    return "an unknown price" if amount is None else f"${amount:,.2f}"


def seconds(amount: float) -> str:
    return lasting(timedelta(seconds=max(amount, 0)))


def span(amount_s: float) -> str:
    """For a period that may last days."""
    return f"{amount_s / 86400:.1f} days" if amount_s > 2 * 86400 else seconds(amount_s)


def minutes(amount_s: float) -> str:
    """To a tenth, for waits that are compared."""
    return f"{amount_s / 60:,.1f} min"


def since(at: datetime, now: datetime) -> str:
    """Never negative, whatever a submitter's clock said."""
    return seconds((now - at).total_seconds())


def clock_time(at: datetime, now: datetime) -> str:
    return f"{at:%H:%M:%S} UTC" if at.date() == now.date() else f"{at:%Y-%m-%d %H:%M:%S} UTC"


def time_and_distance(at: datetime, now: datetime) -> str:
    distance = f"in {lasting(at - now)}" if at > now else f"{lasting(now - at)} ago"
    return f"{clock_time(at, now)} ({distance})"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def needs(resources: Resources, nodes: int = 1) -> str:
    parts = [counted(resources.gpus, "GPU")] if resources.gpus else []
    parts += [counted(resources.millicpus / 1000, "CPU")] if resources.millicpus else []
    parts += [format_bytes(resources.memory_bytes)] if resources.memory_bytes else []
    parts += [f"{format_bytes(resources.disk_bytes)} of disk"] if resources.disk_bytes else []
    parts += [f"{format_amount(name, amount)} {name}" for name, amount in resources.extended]
    return (listed(parts) or "no stated resources") + (f" on each of {nodes} nodes" if nodes > 1 else "")


def scope_of(hold: Hold, sizes: Iterable[VmSize]) -> str:
    """What a hold rules out, as in "regular StandardNCADSA100v4Family VMs of 24 vCPUs or more in zone 1"."""
    zones = None if hold.zones is None else f"in zone {','.join(hold.zones)}" if hold.zones else "without a zone"
    parts = (
        hold.priority,
        hold.vm_size or (quota_title(hold.family, sizes) if hold.family else None),
        "VMs" if hold.priority or hold.vm_size or hold.family else "all VMs",
        f"of {counted(hold.min_cpus, 'vCPU')} or more" if hold.min_cpus else None,
        zones,
        None if hold.zonal is None else "in any zone" if hold.zonal else "without a zone",
        hold.subnet and f"on subnet {hold.subnet.rpartition('/')[2]}",
        f"for gangs of {hold.min_nodes} or more nodes" if hold.min_nodes > 1 else None,
    )
    return " ".join(dict.fromkeys(part for part in parts if part))


def with_caveat(sentence: str, caveat: str | None) -> str:
    return f"{sentence} {caveat}" if caveat else sentence
