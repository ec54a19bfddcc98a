"""A group: a user's rule for one kind of node."""

from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from scaling.config.fields import Amount, Count, Duration, PositiveCount, Section, lower_case
from scaling.config.schedules import ScheduledMinimum
from scaling.model.pools import Priority

NO_ZONE = "none"


def _zone(value: Any) -> Any:
    return NO_ZONE if value in (None, "") else str(value).strip().lower()


Zone = Annotated[str, Field(pattern=rf"^([1-9]|{NO_ZONE})$"), BeforeValidator(_zone)]
PoolName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9]{0,11}$"), BeforeValidator(lower_case)]


class Limits(Section):
    """Caps that count nodes on their way as well as those that exist."""

    max_nodes: Count | None = None
    max_gpus: Count | None = None
    max_spend_per_hour: Amount | None = None
    # Once this is spent in a calendar month of UTC, nothing more is bought, and running jobs finish.
    monthly_budget: Amount | None = None


class Group(Limits):
    # Existing pools to scale. They are tried before any that Poolcast would make.
    pools: tuple[PoolName, ...] = ()
    # The pool that new ones copy. Left out, it is the first of `pools`.
    template: PoolName | None = None
    make_pools: bool = True
    # Left out, these three are whatever the template and the listed pools have, and any zone.
    vm_sizes: tuple[str, ...] = ()
    priorities: tuple[Annotated[Priority, BeforeValidator(lower_case)], ...] = ()
    zones: tuple[Zone, ...] = ()
    min_nodes: Count = 0
    schedule: tuple[ScheduledMinimum, ...] = ()
    max_nodes: Count
    # Pools whose capacity is already paid for, each with its number of nodes. They are filled first.
    reserved: dict[PoolName, PositiveCount] = Field(default_factory=dict)
    mode: str | None = None
    # Left out, the mode decides.
    idle_time: Duration | None = None
    # The least idle time for a size that Azure has lately refused.
    scarce_idle_time: Duration = timedelta(0)
    # How long a job may wait for a lower price, if neither it nor its team says.
    default_max_wait: Duration | None = None
    scale_step_size: PositiveCount | None = None
    # A pool takes one operation at a time, so a twin lets new work start while the first is busy.
    pools_per_offering: Annotated[int, Field(ge=1, le=10)] = 3
    # What agents add to a node after it joins, and so cannot be predicted for the first one.
    expected_labels: dict[str, str] = Field(default_factory=dict)
    expected_resources: dict[str, Annotated[int, Field(ge=0)]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.pools and not (self.template and self.make_pools):
            raise ValueError("needs pools to scale, or a template to make pools from")
        highest = max([self.min_nodes, *(each.min_nodes for each in self.schedule)])
        if highest > self.max_nodes:
            raise ValueError(f"min_nodes ({highest}) is above max_nodes ({self.max_nodes})")
        unlisted = sorted(set(self.reserved) - set(self.pools))
        if unlisted:
            raise ValueError(f"the reserved pool {unlisted[0]} must also be in pools")
        return self

    @property
    def template_pool(self) -> str:
        return self.template or self.pools[0]
