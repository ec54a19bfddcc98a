"""One cluster's settings."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from catalog.quantities import parse_bytes, parse_millicpus
from scaling.config.fields import Amount, Duration, Section, suggestion
from scaling.config.groups import Group, Limits
from scaling.config.kubernetes import KubernetesSettings
from scaling.config.slurm import SlurmSettings

# These end up in label values, table keys and blob names.
Name = Annotated[str, Field(pattern=r"^[a-z]([a-z0-9-]{0,38}[a-z0-9])?$")]

_MOST_CPUS = 100_000
_RESOURCE_ID = re.compile(
    r"/subscriptions/([\w-]+)/resourceGroups/([\w.()-]+)"
    r"/providers/Microsoft\.ContainerService/managedClusters/([\w-]+)",
    re.IGNORECASE,
)


def split_resource_id(resource_id: str) -> tuple[str, str, str]:
    """The subscription, resource group and name."""
    match = _RESOURCE_ID.fullmatch(resource_id)
    if match:
        return match[1], match[2], match[3]
    raise ValueError("should be the cluster's id, as `az aks show --query id -o tsv` prints it")


def _plausible_cpus(value: Any) -> None:
    if parse_millicpus(value) > _MOST_CPUS * 1000:
        raise ValueError(f"should be at most {_MOST_CPUS:,} CPUs")


def _checked_by(parse: Any) -> AfterValidator:
    def check(value: Any) -> Any:
        parse(value)
        return value

    return AfterValidator(check)


CpuQuantity = Annotated[Any, _checked_by(_plausible_cpus)]
MemoryQuantity = Annotated[Any, _checked_by(parse_bytes)]


class QueueSettings(Section):
    """How submitters' messages are read. The first five keys are those of DLWorkspace."""

    job_resource_policy: Literal["default", "gpu_proportional"] = "default"
    default_cpurequest: CpuQuantity | None = None
    default_cpulimit: CpuQuantity | None = None
    default_memoryrequest: MemoryQuantity | None = None
    default_memorylimit: MemoryQuantity | None = None
    # The message field that names a job's team.
    team_field: Literal["team", "user"] = "team"
    # A waiting job that is not heard of for this long stops being demand.
    expire_after: Duration = timedelta(hours=24)
    # A running job with no estimate of its own is flagged once it has been silent for this long.
    overdue_after: Duration = timedelta(hours=24)


class Timing(Section):
    # From closing a node until its last check, for bindings that were already in flight.
    settle: Duration = timedelta(seconds=10)
    # Between looks at a running operation.
    poll: Annotated[Duration, Field(ge=timedelta(seconds=1))] = timedelta(seconds=5)
    # Until a scale-up that has not ended is given up.
    operation_deadline: Duration = timedelta(minutes=20)
    # Until a machine that has not joined, has not shown its GPUs or has stopped responding is replaced.
    join_deadline: Duration = timedelta(minutes=15)
    # Until a job that does not start on an idle node that seems to fit it is reported.
    start_deadline: Duration = timedelta(minutes=15)
    # Until an empty pool that Poolcast made is deleted.
    unused_pool: Duration = timedelta(days=7)


class Team(Section):
    # Once the team has been charged this much in a calendar month of UTC, its jobs buy no node.
    monthly_budget: Amount | None = None
    # How long a job of the team may wait for a lower price, if it does not say.
    default_max_wait: Duration | None = None


class Cluster(Limits):
    resource_id: Annotated[str, _checked_by(split_resource_id)]
    groups: Annotated[dict[Name, Group], Field(min_length=1)]
    # Only those with a budget or a default need be listed.
    teams: dict[str, Team] = Field(default_factory=dict)
    mode: str | None = None
    # Records what would be done, and touches nothing.
    dry_run: bool = False
    # With `false`, pods are not read, and a node that runs only pods looks idle.
    kubernetes: KubernetesSettings | None = Field(default_factory=KubernetesSettings)
    slurm: SlurmSettings | None = None
    queue: QueueSettings = Field(default_factory=QueueSettings)
    timing: Timing = Field(default_factory=Timing)

    @field_validator("kubernetes", "slurm", mode="before")
    @classmethod
    def _only_false_turns_a_scheduler_off(cls, value: Any) -> Any:
        """A scheduler's key with nothing under it must not read as absent: nodes would be removed without asking it."""
        if value is False:
            return None
        return {} if value is None or value is True else value

    @field_validator("queue", "timing", mode="before")
    @classmethod
    def _a_bare_key_has_the_defaults(cls, value: Any) -> Any:
        return {} if value is None or value is True else value

    @model_validator(mode="after")
    def _slurm_names_known_groups(self) -> Self:
        for name in self.slurm.groups if self.slurm else ():
            if name not in self.groups:
                raise ValueError(f"slurm names the group {name}{suggestion(name, list(self.groups))}")
        return self

    @model_validator(mode="after")
    def _each_pool_has_one_group(self) -> Self:
        owners: dict[str, str] = {}
        for name, group in self.groups.items():
            for pool in group.pools:
                if owners.setdefault(pool, name) != name:
                    raise ValueError(f"the pool {pool} is in both {owners[pool]} and {name}; a pool has one group")
        return self
