"""What the planner remembers of moving a node's services to a replacement, and a job to a cheaper node."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from scaling.model.placement import Destination

_FIRST_RETRY = timedelta(hours=1)
_MAX_DOUBLINGS = 6


def retry_wait(failures: int) -> timedelta:
    """The wait before another try. It doubles with each earlier move that has failed, up to 64 hours."""
    return _FIRST_RETRY * (1 << min(failures, _MAX_DOUBLINGS))


@dataclass(frozen=True, slots=True, kw_only=True)
class Move:
    """The latest try to move one node's services. It is forgotten when the node is gone."""

    # When it began, when its room became ready, or when it ended: whichever was last.
    since: datetime
    # How many decisions have asked for nodes for it.
    purchases: int = 0
    # The nodes that the services are to go to, once they are ready. They stay while the move is under way.
    destinations: tuple[str, ...] = ()
    # Set once it has ended with the node still there. No other begins before then.
    retry_at: datetime | None = None
    # How many have ended so.
    failures: int = 0
    # Whether any of them failed for another reason than that no replacement came.
    was_in_vain: bool = False

    @property
    def is_under_way(self) -> bool:
        return self.retry_at is None


@dataclass(frozen=True, slots=True, kw_only=True)
class Passage:
    """A job's way from the order to move until it runs again."""

    destination: Destination | None
    # After this the move is taken to have failed, and nothing is kept for it.
    until: datetime
    # The nodes that it leaves and those that it goes to. Of a gang, only one member lists them.
    old_nodes: tuple[str, ...] = ()
    new_nodes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class JobMove:
    """The moves of one job, over all its attempts. It is forgotten when the job has ended."""

    # Since when room has been on its way for the next.
    awaited_since: datetime | None = None
    # When the last was ordered, and how many were since the job was last evicted.
    ordered_at: datetime | None = None
    tries: int = 0
    passage: Passage | None = None
    # No other begins before then.
    retry_at: datetime | None = None
    # The run that the last was to stop, and the runs that earlier ones stopped.
    run_started_at: datetime | None = None
    run_s: float = 0
    earlier_runs_s: float = 0

    def kept_s(self, running_since: datetime | None) -> float:
        """The work of the runs that moves have stopped, for a job that waits or has been running since then."""
        return self.earlier_runs_s + (0 if running_since == self.run_started_at else self.run_s)
