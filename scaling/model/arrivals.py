"""What has been seen of how jobs arrive. `scaling.forecast.arrivals` writes it."""

from dataclasses import dataclass
from datetime import datetime

from scaling.model.jobs import Shape


@dataclass(frozen=True, slots=True, kw_only=True)
class ArrivalStream:
    """The jobs that could use the same spare node: those with the same constraints and the same number of GPUs."""

    # When jobs came, in Unix time and rising order, and how much they asked for, as `Resources.worth` counts it.
    times_s: tuple[int, ...] = ()
    amounts: tuple[float, ...] = ()
    # The latest seconds, each with the number of jobs that it is known to have brought, so that none counts twice.
    counted: tuple[tuple[int, int], ...] = ()
    # The rest are tallies that fade with each arrival. First, how much each shape has asked for, most first.
    mix: tuple[tuple[Shape, float], ...]
    jobs: float = 0
    # A gang takes several.
    places: float = 0
    asked: float = 0
    # As forecast when the jobs came: how many end early on, and the seconds that all of them run until then.
    endings: float = 0
    running_s: float = 0
    # How often the latest job checkpoints.
    checkpoint_s: float | None = None

    @property
    def shape(self) -> Shape:
        return self.mix[0][0]

    @property
    def unit(self) -> float:
        """The size of one slot: the room that an average job takes on a node."""
        return self.asked / self.places

    def __hash__(self) -> int:
        """A stream is a memoisation key in every decision, so its long history is compared but not hashed."""
        return hash((self.jobs, self.asked))


@dataclass(frozen=True, slots=True, kw_only=True)
class Arrivals:
    """Empty until a job has arrived, and changed only by arrivals."""

    streams: tuple[ArrivalStream, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Patience:
    """How many of the recent arrivals have allowed a wait. It is untouched until one has."""

    share: float = 0
    # When the last job that it counts was submitted.
    counted_until: datetime | None = None
