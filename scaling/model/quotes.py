"""What a cluster tells its fleet after a cycle, so that any job can be priced there without asking it."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Quotes:
    cluster: str
    region: str
    # When the cluster was last heard of. All else stays equal until the cluster changes, so most cycles write nothing.
    at: datetime
    # Why it takes no job, such as that it is paused or cannot be read.
    closed_because: str | None = None
