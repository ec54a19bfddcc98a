"""slurmrestd's replies, with the differences between its versions evened out.

| up to v0.0.38            | later                                                                    |
|--------------------------|--------------------------------------------------------------------------|
| a number, or null        | `{"set": true, "infinite": false, "number": 4}`; times too from v0.0.40  |
| a state, and state_flags | one list of both; for jobs, from v0.0.40                                 |
| `"shared": "none"`       | `["none"]`                                                               |
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from catalog.errors import InputError
from scaling.config.fields import Model, validated
from scaling.model.jobs import Ending
from scaling.workloads.slurm.notation import count_tasks, expand_hosts, parse_gres, parse_totals

# Slurm's "not set" and "infinite", in 32 and 64 bits, which some versions let through as they are.
_NO_VALUE = (2**32 - 2, 2**32 - 1, 2**64 - 2, 2**64 - 1)
_NO_SHORT_VALUE = (2**16 - 2, 2**16 - 1)
# A job's name and identity are its user's to choose, and are stored.
MAX_NAME_LENGTH = 1024
_YEAR_3000 = 32_503_680_000

# A run that its time limit cut short says nothing of how long the work takes, so it is a failure too.
ENDINGS = {"COMPLETED": Ending.FINISHED, "CANCELLED": Ending.CANCELLED, "REVOKED": Ending.CANCELLED} | dict.fromkeys(
    ("FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"), Ending.FAILED
)
_STILL_ON_NODES = frozenset({"COMPLETING", "STAGE_OUT"})
_STARTED = _STILL_ON_NODES | {"RUNNING", "SUSPENDED", "CONFIGURING", "RESIZING", "SIGNALING", "STOPPED"}
_WAITING = frozenset({"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD"})


def _optional_number(value: Any) -> Any:
    if isinstance(value, dict) and ("number" in value or "set" in value):
        value = value.get("number") if value.get("set", True) and not value.get("infinite") else None
    if isinstance(value, bool):
        raise ValueError("should be a number")
    # The same "not set", where it was written as a signed number.
    return None if value in _NO_VALUE or value in (-1, -2) else value


def _number(value: Any) -> Any:
    number = _optional_number(value)
    return 0 if number is None else number


def _flags(value: Any) -> Any:
    words = value.split("+") if isinstance(value, str) else [] if value is None else value
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise ValueError("should be a word or a list of words")
    return frozenset(word.strip().upper() for word in words if word.strip())


def _text(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ",".join(value)
    return "" if value is None else value


def _readable_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        if text:
            parse(text)
        return text

    return AfterValidator(check)


Number = Annotated[int, Field(ge=0, le=2**63), BeforeValidator(_number)]
OptionalNumber = Annotated[Annotated[int, Field(ge=0, le=2**63)] | None, BeforeValidator(_optional_number)]
ShortNumber = Annotated[Number, AfterValidator(lambda number: 0 if number in _NO_SHORT_VALUE else number)]
# Seconds since 1970, and 0 for none. One user's absurd --begin must not make the whole queue unreadable.
Time = Annotated[Number, AfterValidator(lambda seconds: min(seconds, _YEAR_3000))]
Flags = Annotated[frozenset[str], BeforeValidator(_flags)]
Text = Annotated[str, BeforeValidator(_text)]
Name = Annotated[Text, AfterValidator(lambda text: text[:MAX_NAME_LENGTH])]
Hosts = Annotated[Text, _readable_by(expand_hosts)]
GresList = Annotated[Text, _readable_by(parse_gres)]


class SlurmRecord(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True)


class JobRecord(SlurmRecord):
    job_id: Number
    job_state: Annotated[Flags, Field(min_length=1)]
    name: Name = ""
    # Not Slurm's: the value of whichever field the configuration names.
    identity: str = ""
    user_name: Text = ""
    account: Text = ""
    qos: Text = ""
    licenses: Text = ""
    partition: Text = ""
    state_reason: Text = ""
    state_description: Text = ""
    dependency: Text = ""
    resv_name: Text = ""
    # 0 is a hold.
    priority: OptionalNumber = None
    submit_time: Time = 0
    eligible_time: Time = 0
    start_time: Time = 0
    end_time: Time = 0
    last_sched_evaluation: Time = 0
    deadline: Time = 0
    # In minutes.
    time_limit: Number = 0
    array_job_id: Number = 0
    array_task_id: OptionalNumber = None
    array_task_string: Annotated[Text, _readable_by(count_tasks)] = ""
    array_max_tasks: Number = 0
    het_job_id: Number = 0
    nodes: Hosts = ""
    # What is asked for. Memory and disk are in MiB, and `cpus` is over all nodes.
    node_count: Number = 0
    max_nodes: Number = 0
    tasks: Number = 0
    tasks_per_node: ShortNumber = 0
    sockets_per_node: ShortNumber = 0
    cpus: Number = 0
    cpus_per_task: ShortNumber = 0
    cpus_per_tres: GresList = ""
    minimum_cpus_per_node: Number = 0
    memory_per_node: OptionalNumber = None
    memory_per_cpu: Number = 0
    memory_per_tres: GresList = ""
    minimum_tmp_disk_per_node: Number = 0
    tres_per_job: GresList = ""
    tres_per_node: GresList = ""
    tres_per_socket: GresList = ""
    tres_per_task: GresList = ""
    tres_req_str: Annotated[Text, _readable_by(parse_totals), _readable_by(parse_gres)] = ""
    shared: Flags = frozenset()
    exclusive: Flags = frozenset()
    flags: Flags = frozenset()
    features: Text = ""
    required_nodes: Hosts = ""
    excluded_nodes: Hosts = ""
    # What was given, for each node in the order of `nodes`.
    gres_detail: tuple[GresList, ...] | None = None

    @property
    def id(self) -> str:
        """As squeue shows it. The tasks of an array that are still one record go by the array's id."""
        if self.array_job_id and self.array_task_id is not None and not self.array_task_string:
            return f"{self.array_job_id}_{self.array_task_id}"
        return str(self.job_id)

    @property
    def is_pending(self) -> bool:
        return "PENDING" in self.job_state

    @property
    def ending(self) -> Ending | None:
        return next((ENDINGS[state] for state in self.job_state if state in ENDINGS), None)

    @property
    def holds_nodes(self) -> bool:
        """True of a suspended job too, and of any state that a later Slurm may add."""
        return bool(self.job_state & _STILL_ON_NODES) or not (self.ending or self.job_state & _WAITING)

    @property
    def has_unknown_state(self) -> bool:
        return self.holds_nodes and not self.job_state & _STARTED

    @property
    def time_limit_s(self) -> float | None:
        return self.time_limit * 60.0 or None


class NodeRecord(SlurmRecord):
    name: Annotated[str, Field(min_length=1)]
    state: Annotated[Flags, Field(min_length=1)]
    state_flags: Flags = frozenset()
    hostname: Text = ""
    comment: Text = ""
    extra: Text = ""
    instance_id: Text = ""
    reason: Text = ""
    reason_changed_at: Time = 0
    boot_time: Time = 0
    slurmd_start_time: Time = 0
    cpus: Number = 0
    effective_cpus: Number = 0
    alloc_cpus: Number = 0
    real_memory: Number = 0
    specialized_memory: Number = 0
    alloc_memory: Number = 0
    temporary_disk: Number = 0
    gres: GresList = ""
    gres_used: GresList = ""

    def has(self, *states: str) -> bool:
        return any(state in self.state or state in self.state_flags for state in states)


class _Jobs(SlurmRecord):
    jobs: list[JobRecord]


class _NodeList(SlurmRecord):
    nodes: list[NodeRecord]


def time_of(seconds: int) -> datetime | None:
    """Slurm gives 0 for a time that has not come."""
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def errors_in(reply: Any) -> str:
    """What a reply says went wrong. Slurm sends an empty list of jobs with it, which must not be believed."""
    errors = reply.get("errors") if isinstance(reply, dict) else None
    if not errors:
        return ""
    first = errors[0] if isinstance(errors, list) else errors
    words = [first.get("description"), first.get("error")] if isinstance(first, dict) else [first]
    return ": ".join(str(word) for word in words if word) or "an error without a description"


def checked(model: type[Model], reply: Any, origin: str) -> Model:
    errors = errors_in(reply)
    if errors:
        raise InputError(f"{origin}: Slurm answered with an error ({errors[:200]}); check the token and ask again")
    return validated(model, reply, origin)


def parse_jobs(reply: Any, origin: str, identity_field: str = "") -> list[JobRecord]:
    jobs = checked(_Jobs, reply, origin).jobs
    if not identity_field:
        return jobs
    identities = (identity_of(raw.get(identity_field)) for raw in reply["jobs"])
    return [job.model_copy(update={"identity": identity}) for job, identity in zip(jobs, identities, strict=True)]


def parse_queue(reply: Any, origin: str, identity_field: str) -> tuple[list[JobRecord], list[str]]:
    """As `parse_jobs`, but a waiting job that cannot be read is left out, with why: it must not stop all the others."""
    try:
        return parse_jobs(reply, origin, identity_field), []
    except InputError:
        if not isinstance(reply.get("jobs"), list):
            raise
    problems = [_problem_of_waiting(raw) for raw in reply["jobs"]]
    readable = [raw for raw, problem in zip(reply["jobs"], problems, strict=True) if not problem]
    return parse_jobs({**reply, "jobs": readable}, origin, identity_field), list(filter(None, problems))


def _problem_of_waiting(raw: Any) -> str | None:
    if isinstance(raw, dict) and raw.get("job_state") in ("PENDING", ["PENDING"]):
        try:
            validated(JobRecord, raw, f"job {raw.get('job_id')!s:.20}")
        except InputError as error:
            return str(error).partition("\n")[0]
    return None


def parse_nodes(reply: Any, origin: str) -> list[NodeRecord]:
    return checked(_NodeList, reply, origin).nodes


def identity_of(value: Any) -> str:
    value = _optional_number(value) if isinstance(value, dict) else _text(value)
    return str(value)[:MAX_NAME_LENGTH] if isinstance(value, str | int) else ""
