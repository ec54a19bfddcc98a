"""A fleet: some of the configured clusters, among which Poolcast chooses for each job that is submitted to it."""

from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from scaling.config.clusters import Name, Team
from scaling.config.fields import Amount, Duration, lower_case
from scaling.config.groups import Limits
from scaling.config.multikueue import MultiKueueSettings

MAX_CLUSTERS = 20

# As Azure's API spells it, such as `westeurope`.
Region = Annotated[str, Field(pattern=r"^[a-z][a-z0-9]{0,39}$"), BeforeValidator(lower_case)]


class FleetTeam(Team):
    """Its budget is for all that it runs in the fleet's clusters. A cluster's own `default_max_wait` comes first."""

    # The team's jobs run nowhere else, whatever they say themselves.
    regions: Annotated[tuple[Region, ...], Field(min_length=1)] | None = None


class Fleet(Limits):
    """The limits are for all that its clusters rent together, whether or not a job was submitted to the fleet."""

    clusters: Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_CLUSTERS)]
    # Where jobs' data is before they have run.
    home: Name
    # What it costs to start a job away from its data: dollars for each node, and time on its nodes.
    transfer_price: Amount = 1.0
    transfer_time: Duration = timedelta(minutes=2)
    # Whether every cluster can read jobs' checkpoints. If not, a job that has run stays in its cluster.
    checkpoints_follow: bool = False
    teams: dict[str, FleetTeam] = Field(default_factory=dict)
    multikueue: MultiKueueSettings | None = None

    @field_validator("multikueue", mode="before")
    @classmethod
    def _a_bare_key_is_not_absent(cls, value: Any) -> Any:
        return {} if value is None else value

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.home not in self.clusters:
            raise ValueError(f"home ({self.home}) must be one of the fleet's clusters")
        return self
