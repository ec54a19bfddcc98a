"""What a cluster tells its fleet after a cycle, so that any job can be priced there without asking it.

Quotes are facts, and no forecasts: a zone's spells as they were last seen, and not its chance just now. So they stay
equal for as long as nothing happens, and whoever prices a job works out the rest for its own moment.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from scaling.model.resources import Resources
from scaling.model.snapshot import Snapshot


@dataclass(frozen=True, slots=True, kw_only=True)
class SpareRoom:
    """Like nodes with room that no job in the cluster counts on."""

    pool: str
    # On each of them.
    free: Resources
    nodes: int
    has_jobs: bool = False
    # Whether a commitment pays for them.
    is_covered: bool = False
    # Whether they would have to be reopened, and whether they are kept for jobs that the cluster expects.
    is_closed: bool = False
    is_headroom: bool = False
    # If they are still on their way: when they were asked for.
    arriving_since: datetime | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Quotes:
    cluster: str
    region: str
    # When the cluster was last heard of. All else stays equal until the cluster changes, so most cycles write nothing.
    at: datetime
    # Why it takes no job, such as that it is paused or cannot be read.
    closed_because: str | None = None
    # What could be bought: its snapshot without the time, the nodes, the jobs and their history. That leaves prices,
    # pools, holds, quotas, embargoes, boot times and each zone's record. A cluster that is closed has none.
    supply: Snapshot | None = None
    # By pool: the nodes that it has, and those that its last decision asked for.
    nodes: Mapping[str, int] = field(default_factory=dict)
    bought: Mapping[str, int] = field(default_factory=dict)
    room: tuple[SpareRoom, ...] = ()
    # How many places its jobs are waiting for that a limit keeps it from buying.
    queued: int = 0
    # How many runs its forecasts rest on, in doublings.
    experience: int = 0
    # When the last of its waiting jobs was given to it. A job that was given later is not reflected here.
    latest_given: datetime | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Appraisal:
    """What a job is priced by. Each cluster learns its own run times, so all of them go by the first to be asked."""

    at: datetime
    # The times that it may still have to run, each with its chance.
    lengths: tuple[tuple[float, float], ...]
    # Whether those are only the first part of the run, after which it can be moved.
    is_stretch: bool = False
    # Dollars for an hour of its waiting, once that is no longer free.
    wait_price: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """What a cluster found when it planned for a job and then returned it. Its quotes may have promised better."""

    at: datetime
    # What the job would have cost there; `None` if it would have had no node.
    cost: float | None = None
    # Why no node of the cluster could ever run it.
    misfit: str | None = None
