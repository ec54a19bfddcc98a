"""Which histograms a job belongs to. Recording and looking up both ask here, so that they agree."""

from scaling.forecast.distribution import ForecastLevel
from scaling.model.resources import Resources

NAMES, SHAPES = "name", "shape"
# Run time as a share of the job's own estimate, by user.
ESTIMATES = "estimate"
LEVELS = {
    "name and user": ForecastLevel.NAME,
    NAMES: ForecastLevel.NAME,
    "user and request": ForecastLevel.USER,
    "user": ForecastLevel.USER,
    "request": ForecastLevel.SHAPE,
    SHAPES: ForecastLevel.SHAPE,
}


def histogram_keys(
    name: str, user: str, resources: Resources, nodes: int, limit_s: float | None
) -> tuple[tuple[str, str], ...]:
    """Tables and keys, the most telling first. `name` is already clean."""
    # Memory to the next power of two: requests that are worked out from an input's size would all differ.
    gib = 1 << max((resources.memory_bytes - 1) >> 30, 0).bit_length()
    shape = f"{nodes} x {resources.gpus} GPUs, {-(-resources.millicpus // 1000)} CPUs, up to {gib} GiB"
    request = f"{shape}, limit {limit_s:.0f} s" if limit_s else shape
    keys = (
        name and user and f"{name}, by {user}",
        name,
        user and f"{user}: {request}",
        user,
        request if limit_s else "",
        shape,
    )
    return tuple((table, key) for table, key in zip(LEVELS, keys, strict=True) if key)


def names_table(mode: str) -> str:
    return f"{mode}/name"


def sizes_table(mode: str) -> str:
    return f"{mode}/size"
