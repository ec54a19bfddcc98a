"""The `scaling:` block, in the layout of de.NBI's `autoscaling_config.yaml`. A flavor is a VM size, a worker a node."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from catalog.errors import InputError
from scaling.config.fields import Amount, Count, Section, lower_case, no_boolean, suggestion
from scaling.config.modes_builtin import AUTO, AUTO_SETTINGS, BASIC, BUILT_IN
from scaling.config.patterns import checked_pattern
from scaling.model.forecasts import NameRule

# Values of `flavor_depth`.
ONE_SIZE_FOR_ALL = -2
FIRST_THAT_YIELDS = -3


def _or_else(empty: Any) -> BeforeValidator:
    """A key with nothing after it is YAML's null."""
    return BeforeValidator(lambda value: empty if value is None or value == "" else value)


def _restriction(value: float) -> float:
    if value > 1 and not value.is_integer():
        raise ValueError("should be a fraction below 1, or a whole number")
    return value


Seconds = Annotated[Amount, Field(le=10 * 365 * 86400)]
Share = Annotated[Amount, Field(le=1)]
Threshold = Annotated[Amount, Field(gt=0)]
Cap = Annotated[Count, _or_else(0)]
Text = Annotated[str, _or_else("")]
Names = Annotated[tuple[str, ...], _or_else(())]
Whole = Annotated[int, BeforeValidator(no_boolean)]


class _Shared(Section):
    """Keys that may stand in a mode, or above the modes for all of them."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    # The share of the queue that counts, from 0 to 1.
    pending_jobs_percent: Share = 1.0
    # False orders the queue by priority and then age, instead of by size.
    resource_sorting: bool = True
    # Only these sizes are bought.
    allowed_flavor_names: Names = ()
    # The run time, in seconds, that a forecast scales to 0.
    time_range_min: Seconds = 1
    # The run time, in seconds, that a forecast scales to 1.
    time_range_max: Seconds = 1000


class Mode(_Shared):
    """The defaults are the settings of `basic`."""

    info: Text = ""
    # Seconds between routine cycles. The shortest of a cluster's modes counts, and auto takes every tick.
    service_frequency: Seconds = 60
    # The most memory of the nodes that limit_workers counts, in TB of 1,000 GiB. 0 is no limit.
    limit_memory: Annotated[Amount, _or_else(0)] = 0
    # The most nodes on their way for one lot. 0 is no limit.
    limit_worker_starts: Cap = 0
    # The most nodes, over all of a cluster's groups that use the mode. 0 is no limit.
    limit_workers: Cap = 0
    # The most nodes by size, as in {Standard_E64ds_v5: 4}. 0 is no limit.
    limit_flavor_usage: Annotated[dict[str, Cap], _or_else({})] = Field(default_factory=dict)
    # Slots for each job.
    scale_force: Annotated[Amount, Field(le=1000)] = 0.6
    # While nodes exist, the seconds that a job must have waited, or a node been idle.
    scale_delay: Seconds = 60
    # Seconds idle before a node goes, if longer than scale_delay. It stays while a waiting job fits it.
    worker_cool_down: Seconds = 60
    # Taken off the force for each usable node.
    worker_weight: Amount = 0
    # The latest run's weight in a forecast. 0 takes the plain mean.
    smoothing_coefficient: Share = 0
    # Where its name gives none, a job's time is from all jobs of its size. Not with flavor_depth -2.
    forecast_by_flavor_history: bool = False
    # A job's time is the mean of its name's finished runs.
    forecast_by_job_history: bool = False
    # Above 0, first take away the jobs that the present nodes will start within the threshold.
    forecast_active_worker: Annotated[int, Field(ge=0)] = 0
    # Start one node if the present nodes will start no job within the threshold.
    forecast_occupied_worker: bool = False
    # The threshold: the scaled run time from which a job counts as a whole slot.
    job_time_threshold: Threshold = 0.5
    # The threshold by size.
    flavor_time_threshold: Annotated[dict[str, Threshold], _or_else({})] = Field(default_factory=dict)
    # Names match above this difflib ratio, and the best match wins.
    job_match_value: Share = 0.95
    # The second step in cleaning a job's name: remove digits.
    job_name_remove_numbers: bool = True
    # The first step in cleaning a job's name: remove numbers in parentheses, such as (123).
    job_name_remove_num_brackets: bool = True
    # The third step in cleaning a job's name: remove what this regular expression matches.
    job_name_remove_pattern: Annotated[str, Field(max_length=1000), AfterValidator(checked_pattern), _or_else("")] = ""
    # The last step in cleaning a job's name: remove any text in parentheses.
    job_name_remove_text_within_parentheses: bool = True
    # A fraction keeps that share of the sizes, dearest first, rounded up. A whole number drops that many of the
    # cheapest.
    flavor_restriction: Annotated[Amount, AfterValidator(_restriction), _or_else(0)] = 0
    # The size for every single job that fits it. It is not traded for a large one.
    flavor_default: Text = ""
    # Only sizes with a temp disk are bought.
    flavor_ephemeral: bool = True
    # 1 rules GPU sizes out, -1 allows only those, and 0 allows any.
    flavor_gpu: Annotated[Whole, Field(ge=-1, le=1)] = 1
    # The lots that are bought for: -1 is all, and k from 0 up the first k + 1. -2 makes one lot, on the dearest size
    # needed. -3 is the first lot that yields a node.
    flavor_depth: Annotated[Whole, Field(ge=-3)] = -1
    # Always put several jobs on a large size.
    large_flavors: bool = False
    # The search for a large size stops at a high-memory one: 8 GiB or more a vCPU, and no GPU.
    large_flavors_except_hmf: bool = True
    # Use large sizes when this many nodes are due. 0 is never.
    auto_activate_large_flavors: Cap = 10
    # While jobs wait, close the nodes that are dearer than any of them needs. Reopen them if one does.
    drain_large_nodes: bool = False
    # Close only high-memory nodes.
    drain_only_hmf: bool = False
    # Above 0, close a size once it has not been needed for so many seconds. -k closes at most half of (its nodes - k)
    # at a time.
    drain_delay: Annotated[Whole, Field(ge=-1_000_000, le=10 * 365 * 86400)] = 0

    @property
    def forecasts(self) -> bool:
        return self.forecast_by_job_history or self.forecast_by_flavor_history

    @property
    def forecasts_by_size(self) -> bool:
        """With one size for all jobs, that size's history says nothing of them."""
        return self.forecast_by_flavor_history and self.flavor_depth != ONE_SIZE_FOR_ALL

    @property
    def name_rule(self) -> NameRule:
        return NameRule(
            remove_num_brackets=self.job_name_remove_num_brackets,
            remove_numbers=self.job_name_remove_numbers,
            remove_pattern=self.job_name_remove_pattern,
            remove_text_within_parentheses=self.job_name_remove_text_within_parentheses,
            match_above=self.job_match_value,
        )


# `auto` sizes in its own way, but passes through the same filters and limits, and compares names alike.
AUTO_KEYS = (
    "info",
    "allowed_flavor_names",
    "limit_memory",
    "limit_workers",
    "limit_flavor_usage",
    "job_match_value",
    "job_name_remove_numbers",
    "job_name_remove_num_brackets",
    "job_name_remove_pattern",
    "job_name_remove_text_within_parentheses",
    "flavor_restriction",
    "flavor_ephemeral",
    "flavor_gpu",
)


class Scaling(_Shared):
    # The mode where neither the group nor the cluster names one. Empty is auto.
    active_mode: Text = ""
    mode: Annotated[dict[str, Annotated[Mode, _or_else({})]], _or_else({})] = Field(default_factory=dict)
    # It turns no source on or off. slurm gets a warning if the cluster has no slurm block.
    scheduler: Annotated[Literal["slurm", "kubernetes"] | None, BeforeValidator(lower_case)] = None
    # Rebuild the forecasts from the stored runs when the configuration changes.
    database_reset: bool = False
    # A Slurm field or pod label that stands in for a job's name.
    pattern_id: Text = ""
    # Days of history to weigh, and to load from Slurm at first start.
    history_recall: Annotated[Count, Field(le=3650)] = 14
    # Nodes that are never used, closed or removed, nor counted in a mode's limits. A group's max_nodes counts them.
    ignore_workers: Names = ()
    # A link that reports show.
    portal_webapp_link: Text = ""
    # These belong to the SimpleVM portal, and have no effect.
    portal_scaling_link: Text = ""
    scaling_script_url: Text = ""
    automatic_update: bool = False
    scheduler_settings: Any = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for key in sorted(self.mode[AUTO].model_fields_set - set(AUTO_KEYS)) if AUTO in self.mode else ():
            raise ValueError(f"mode.auto.{key}: auto takes only size filters, limits and the rules for names")
        for name in self.mode_names:
            mode = self.effective(name)
            if mode.time_range_max <= mode.time_range_min:
                raise ValueError(f"time_range_max must be above time_range_min, and in mode {name} it is not")
        return self

    @property
    def mode_names(self) -> list[str]:
        return list(dict.fromkeys([AUTO, *BUILT_IN, *self.mode]))

    def effective(self, name: str) -> Mode:
        """A mode with all that it inherits."""
        if name not in self.mode_names:
            raise InputError(f"there is no mode {name}{suggestion(name, self.mode_names)}")
        shared = {key: getattr(self, key) for key in _Shared.model_fields}
        if name == AUTO:
            return Mode().model_copy(update=shared | AUTO_SETTINGS | self._given(AUTO))
        own = self._given(name)
        # A mode that describes itself, as each in a de.NBI file does, replaces the built-in one of its name.
        built_in = {} if "info" in own else BUILT_IN.get(name, {"info": ""})
        return Mode().model_copy(update=shared | self._given(BASIC) | built_in | own)

    def _given(self, name: str) -> dict[str, Any]:
        mode = self.mode.get(name)
        return {key: getattr(mode, key) for key in mode.model_fields_set} if mode else {}
