"""What each cluster takes of its fleet's caps."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from scaling.model.commitments import Commitment, Match, Rental, added_up, match


@dataclass(frozen=True, slots=True, kw_only=True)
class Share:
    """The nodes that one cluster's groups have or have asked for, or those of several clusters."""

    nodes: int = 0
    gpus: int = 0
    # Without the commitments that clusters share, since what those cover for one depends on all the others.
    dollars_per_hour: float = 0
    # The VMs that those commitments could cover.
    rentals: tuple[Rental, ...] = ()

    @classmethod
    def sum_of(cls, shares: Collection["Share"]) -> "Share":
        return cls(
            nodes=sum(share.nodes for share in shares),
            gpus=sum(share.gpus for share in shares),
            dollars_per_hour=sum(share.dollars_per_hour for share in shares),
            rentals=added_up(rental for share in shares for rental in share.rentals),
        )

    def paid_per_hour(self, commitments: Sequence[Commitment], other_rentals: Iterable[Rental]) -> float:
        """Beyond the commitments in force, of which the other rentals take their part."""
        matches = match(commitments, [*self.rentals, *other_rentals])
        return max(self.dollars_per_hour - covered_dollars(matches[: len(self.rentals)]), 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetRoom:
    """What a decision must know of the other clusters in order to keep to the fleet's caps."""

    elsewhere: Share = field(default_factory=Share)
    # Why the cluster may not add to its share, such as that the others' are not known.
    closed_because: str | None = None
    # The other clusters that have jobs waiting for room.
    wanted_by: tuple[str, ...] = ()


def covered_dollars(matches: Iterable[Match]) -> float:
    return sum(each.covered_vms * each.rental.price_per_hour for each in matches)
