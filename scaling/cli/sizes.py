"""`poolcast sizes`: the built-in catalog, filtered, cheapest first."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict

from catalog.allocatable import allocatable
from catalog.errors import InputError
from catalog.gpus import Gpu, gpu_of
from catalog.prices import PriceSource
from catalog.quantities import format_bytes, parse_bytes, parse_millicpus
from catalog.regions import regional_offers
from catalog.sizes import BUILTIN_REGION, Catalog, VmSize
from scaling.cli.arguments import add_json_argument
from scaling.cli.tables import format_table
from scaling.config.fetched_prices import local_catalog, region_named

_MIB = 2**20
_HEADERS = (
    *("SIZE", "CPUS", "MEMORY", "GPUS", "GPU MEMORY", "FREE CPUS", "FREE MEMORY"),
    *("TEMP DISK", "ZONES", "$/H", "SPOT $/H", ""),
)
_MARKS = {PriceSource.EASTUS2: "*", PriceSource.ELSEWHERE: "+"}
_RIGHT_ALIGNED = {"CPUS", "MEMORY", "GPU MEMORY", "FREE CPUS", "FREE MEMORY", "TEMP DISK", "$/H", "SPOT $/H"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "text",
        nargs="?",
        default="",
        help="part of a size's name or GPU model, such as ds_v5 or A100 (default: every size)",
    )
    parser.add_argument(
        "--region",
        default=BUILTIN_REGION,
        help="the Azure region (default: %(default)s)",
    )
    parser.add_argument("--cpus", default="0", help="only sizes with at least this many allocatable CPUs")
    parser.add_argument(
        "--memory", default="0", help="only sizes with at least this much allocatable memory, such as 64Gi"
    )
    parser.add_argument(
        "--gpus",
        type=int,
        metavar="N",
        help="only sizes with at least N GPUs, a fraction of one counting as 1; 0 means sizes without any",
    )
    parser.add_argument(
        "--gpu-memory", default="0", help="only sizes with at least this much memory on each GPU, such as 40Gi"
    )
    parser.add_argument("--zone", help="only sizes sold in this availability zone, such as 2")
    parser.add_argument("--architecture", choices=("amd64", "arm64"), help="only sizes with this kind of processor")
    parser.add_argument("--spot", action="store_true", help="only sizes sold as spot, ordered by that price")
    parser.add_argument(
        "--max-price",
        type=float,
        metavar="DOLLARS",
        help="only sizes that cost at most this an hour; with --spot, the spot price",
    )
    parser.add_argument(
        "--max-pods",
        type=int,
        default=110,
        metavar="N",
        help="the pool's maxPods, from 10 to 250, on which allocatable memory depends (default: %(default)s)",
    )
    add_json_argument(parser, "`sizes`, each with its `price_source`, and the region and date of their prices")


def run(arguments: argparse.Namespace) -> int:
    if not 10 <= arguments.max_pods <= 250:
        raise InputError(f"--max-pods: AKS allows 10 to 250, not {arguments.max_pods}")
    if arguments.gpus is not None and arguments.gpus < 0:
        raise InputError(f"--gpus: {arguments.gpus} is negative")
    if arguments.max_price is not None and not arguments.max_price >= 0:
        raise InputError(f"--max-price: {arguments.max_price} is not a price")
    catalog = local_catalog(region_named(arguments.region, "--region"))
    sizes = _select(catalog, arguments)
    if arguments.json:
        described = [_described(size, catalog.region, arguments.max_pods) for size in sizes]
        is_borrowed = any(size.price_source is PriceSource.EASTUS2 for size in sizes)
        priced_in = BUILTIN_REGION if is_borrowed else catalog.region
        heading = {"region": catalog.region, "priced_in": priced_in, "priced_on": catalog.priced_on.isoformat()}
        print(json.dumps(heading | {"max_pods": arguments.max_pods, "sizes": described}, indent=2))
    elif sizes:
        rows = [_row(size, catalog.region, arguments.max_pods) for size in sizes]
        print(format_table(_HEADERS, rows, right=_RIGHT_ALIGNED))
        print(f"\nFree: allocatable with maxPods {arguments.max_pods}, before DaemonSets.")
        print(*_legend(catalog, sizes), sep="\n")
    else:
        print("No size in the built-in catalog matches.")
    return 0


def _legend(catalog: Catalog, sizes: list[VmSize]) -> Iterator[str]:
    yield f"Linux prices in {catalog.region} as of {catalog.priced_on}."
    sources = {size.price_source for size in sizes}
    sources |= {size.spot_price_source for size in sizes if size.spot_price_per_hour is not None}
    if PriceSource.EASTUS2 in sources:
        yield f"* {BUILTIN_REGION}'s price; `poolcast prices {catalog.region}` fetches the region's own."
    if PriceSource.ELSEWHERE in sources:
        yield "+ Another US region's price."
    if any(_has_assumed_zones(size, catalog.region) for size in sizes):
        yield f"? These zones of {catalog.region} are assumed."


def _has_assumed_zones(size: VmSize, region: str) -> bool:
    offer = regional_offers(region).get(size.name)
    return region != BUILTIN_REGION and not size.retired and (offer is None or offer.zones is None)


def _select(catalog: Catalog, arguments: argparse.Namespace) -> list[VmSize]:
    try:
        millicpus = parse_millicpus(arguments.cpus)
    except InputError as error:
        raise InputError(f"--cpus: {error}") from None
    memory, gpu_memory = _bytes("--memory", arguments.memory), _bytes("--gpu-memory", arguments.gpu_memory)
    text = arguments.text.lower()
    priced = []
    for size in catalog.sizes:
        room = allocatable(size, arguments.max_pods)
        price = size.spot_price_per_hour if arguments.spot else size.price_per_hour
        if (
            price is not None
            and (arguments.max_price is None or price <= arguments.max_price)
            and (text in size.name.lower() or text in size.gpu_model.lower())
            and room.millicpus >= millicpus
            and room.memory_mib * _MIB >= memory
            and (arguments.gpus is None or (size.gpus >= arguments.gpus if arguments.gpus else not size.gpus))
            and (gpu_of(size) or Gpu()).memory_mib * _MIB >= gpu_memory
            and arguments.zone in (None, *size.zones)
            and arguments.architecture in (None, size.architecture)
        ):
            priced.append((price, size))
    return [size for _, size in sorted(priced, key=lambda pair: (pair[0], pair[1].name))]


def _bytes(flag: str, text: str) -> int:
    try:
        memory = parse_bytes(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None
    if 0 < memory < _MIB:
        raise InputError(f"{flag}: {text!r} means {format_bytes(memory)}; give a unit, as in 64Gi")
    return memory


def _described(size: VmSize, region: str, max_pods: int) -> dict[str, object]:
    gpu = gpu_of(size) or Gpu()
    return asdict(size) | {
        "zones_are_assumed": _has_assumed_zones(size, region),
        "gpu_memory_mib": gpu.memory_mib,
        "gpu_cards": size.gpus / gpu.parts,
        "allocatable": asdict(allocatable(size, max_pods)),
    }


def _row(size: VmSize, region: str, max_pods: int) -> tuple[object, ...]:
    room, gpu = allocatable(size, max_pods), gpu_of(size) or Gpu()
    cards = f"{size.gpus}/{gpu.parts}" if gpu.parts > 1 else size.gpus
    return (
        size.name,
        size.cpus,
        format_bytes(size.memory_mib * _MIB),
        f"{cards} {size.gpu_model}" if size.gpus else None,
        format_bytes(gpu.memory_mib * _MIB) if gpu.memory_mib else None,
        f"{room.millicpus / 1000:.2f}",
        format_bytes(room.memory_mib * _MIB),
        f"{size.temp_disk_gib} GiB" if size.temp_disk_gib else None,
        ",".join(size.zones) + ("?" if _has_assumed_zones(size, region) else "") or None,
        _price(size.price_per_hour, size.price_source),
        _price(size.spot_price_per_hour, size.spot_price_source),
        "retired" if size.retired else "",
    )


def _price(dollars: float | None, source: PriceSource) -> str | None:
    return None if dollars is None else f"{_MARKS.get(source, '')}{dollars:.3f}"
