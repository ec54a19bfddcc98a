"""What a replay supposes of every job, so that a team sees what that is worth before it changes a manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from scaling.simulation.traces import TraceJob


@dataclass(frozen=True, slots=True, kw_only=True)
class Supposition:
    max_wait_s: float | None = None
    movable: bool = False

    @property
    def is_empty(self) -> bool:
        return self.max_wait_s is None and not self.movable

    def applied(self, jobs: Sequence[TraceJob]) -> list[TraceJob]:
        """A job's own `max_wait_s` stands, and a service allows nothing."""
        return [job if job.service else self._applied_to(job) for job in jobs]

    def _applied_to(self, job: TraceJob) -> TraceJob:
        max_wait_s = self.max_wait_s if job.max_wait_s is None else job.max_wait_s
        return replace(job, max_wait_s=max_wait_s, movable=job.movable or self.movable)
