"""The messages of the jobs queue."""

import base64
import binascii
import json
import re
import secrets
from collections.abc import Hashable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from catalog.errors import InputError
from catalog.sizes import normalise_region
from scaling.config.clusters import CpuQuantity, MemoryQuantity
from scaling.config.fields import Amount, Count, PositiveCount, lower_case, refuse_misspellings, shortened, validated
from scaling.config.files import decode, parse_json

MAX_MESSAGE_BYTES = 64 * 1024
# How far apart the clocks of submitters, the queue and the app are taken to be at most.
CLOCK_SKEW = timedelta(minutes=1)
_LONGEST_WAIT_S = 366 * 24 * 3600
_ORIGIN = "message"
_VERSION = 1
_NOT_KEPT = "(not kept)"
_MOST_REGIONS = 100
_FLEET_FIELDS = frozenset({"fleet", "regions", "checkpoint_follows", "starting_in"})
_EARLIEST, _LATEST = datetime(2000, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)


def _plausible_time(value: datetime) -> datetime:
    if not _EARLIEST <= value < _LATEST:
        raise ValueError(f"should be between the years {_EARLIEST.year} and {_LATEST.year}")
    return value.astimezone(UTC)


def new_reply_key() -> str:
    return secrets.token_hex(16)


def checked_reply_key(key: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{32,128}", key):
        raise ValueError("should be 32 to 128 random letters, digits, - and _, such as a UUID")
    return key


def _listed(names: Any) -> Any:
    """A command line or a template gives a list as one text, with commas."""
    return names.split(",") if isinstance(names, str) else names


def _checked_regions(names: tuple[str, ...]) -> tuple[str, ...]:
    regions = sorted(set(map(normalise_region, names)))
    # An unset variable in a template must not lift a binding.
    if not regions or "" in regions:
        raise ValueError("should name regions, such as westeurope; for any region, leave it out")
    return tuple(regions)


Event = Literal["submitted", "started", "finished", "failed", "cancelled"]
Time = Annotated[AwareDatetime, AfterValidator(_plausible_time)]
Text = Annotated[str, Field(max_length=1024)]
Word = Annotated[Text, Field(min_length=1), BeforeValidator(lower_case)]
Regions = Annotated[
    tuple[Text, ...], Field(max_length=_MOST_REGIONS), BeforeValidator(_listed), AfterValidator(_checked_regions)
]
Seconds = Annotated[Amount, Field(le=1e9)]
# It names a blob, and is all that keeps other submitters from reading that blob.
ReplyKey = Annotated[str, AfterValidator(checked_reply_key)]


class Message(BaseModel):
    """Fields that Poolcast does not know are passed over, so that submitters may carry their own."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    event: Annotated[Event, BeforeValidator(lower_case)] = "submitted"
    job_id: Annotated[Text, Field(min_length=1)]
    cluster: Word | None = None
    fleet: Word | None = None
    at: Time | None = None
    version: Text | None = None

    node_names: tuple[Word, ...] = ()

    name: Text = ""
    user: Text = ""
    team: Text = ""
    cpus: CpuQuantity | None = None
    memory: MemoryQuantity | None = None
    gpus: Count = 0
    vm_size: Text | None = None
    group: Word | None = None
    nodes: Annotated[PositiveCount, Field(le=5000)] = 1
    count: PositiveCount = 1
    priority: Annotated[int, Field(ge=-(2**31), lt=2**31)] = 0
    expected_runtime_s: Seconds | None = None
    checkpoint_s: Seconds | None = None
    not_before: Time | None = None
    spot: bool = True

    max_wait_s: Annotated[Amount, Field(le=_LONGEST_WAIT_S)] | None = None
    deadline: Time | None = None
    movable: bool = False
    grace_s: Seconds = 0
    # Of an attempt that follows an eviction or a move: when the first was submitted.
    first_submitted_at: Time | None = None
    # With one, the submitter promises not to start the job before its answer says so.
    reply_key: ReplyKey | None = None

    # It may run nowhere else.
    regions: Regions = ()
    # Whether every cluster of its fleet can read its checkpoint. `None` leaves that to the fleet's setting.
    checkpoint_follows: bool | None = None
    # In place of the key, once the wait of a fleet's job has run out: the cluster that its last hold named.
    starting_in: Word | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_misspellings(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        given = {key: value for key, value in data.items() if value is not None}
        # A report is never refused for this: without its node_names it is still safe, and better than none.
        if lower_case(given.get("event", "submitted")) == "submitted":
            # Outside a fleet, a field such as `region` is the submitter's own.
            known = [name for name in cls.model_fields if "fleet" in given or name not in _FLEET_FIELDS]
            refuse_misspellings(data, known)
        return given

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.event != "submitted":
            return self
        if self.fleet and self.cluster:
            raise ValueError("give `fleet` or `cluster`, not both: a job that is sent to one cluster stays there")
        if self.fleet and not (self.reply_key or self.starting_in):
            raise ValueError("a fleet's job must wait to be told its cluster, so it needs a `reply_key`")
        if self.starting_in and (self.reply_key or not self.fleet):
            raise ValueError("`starting_in` ends the wait of a fleet's job, so it takes `fleet` and no `reply_key`")
        return self

    @field_validator("version")
    @classmethod
    def _is_known(cls, version: str) -> str:
        if version.lower().removeprefix("v").partition(".")[0] not in map(str, range(_VERSION + 1)):
            raise ValueError(f"this release of Poolcast reads version {_VERSION}")
        return version

    @field_validator("reply_key")
    @classmethod
    def _is_for_one_job(cls, key: str, info: ValidationInfo) -> str:
        if info.data.get("count", 1) > 1:
            raise ValueError("an answer is for one job or gang, so submit each copy by itself and leave `count` out")
        return key

    def latest_start(self, submitted_at: datetime, default_wait: timedelta = timedelta(0)) -> datetime:
        """Until when the job may be kept waiting, as far as its own message tells."""
        since = min(self.first_submitted_at or submitted_at, submitted_at)
        since = max(since, self.not_before or since)
        starts = []
        if self.max_wait_s is not None:
            starts.append(since + timedelta(seconds=self.max_wait_s))
        if self.deadline is not None:
            starts.append(self.deadline - timedelta(seconds=self.expected_runtime_s or 0))
        return max(min(starts, default=since + default_wait), since)

    @property
    def is_an_end(self) -> bool:
        return self.event not in ("submitted", "started")

    @property
    def submitter(self) -> Hashable:
        """Two submissions under one id that differ in this are two jobs."""
        owner = self.user, self.team, self.name, self.regions
        if self.user:
            return owner
        # Many submitters name no user, and then only what they ask for tells them apart.
        return *owner, self.cpus, self.memory, self.gpus, self.vm_size, self.group, self.nodes, self.count

    def dated(self, inserted_at: datetime) -> Self:
        """The queue's insertion time stands in for an `at` that is missing, or that a fast clock has set.

        That time is the same at every delivery, so it tells a redelivery from a retry.
        """
        if self.at and self.at <= inserted_at + CLOCK_SKEW:
            return self
        return self.model_copy(update={"at": inserted_at.astimezone(UTC)})

    def text(self) -> str:
        """ASCII only: the queue service carries a message in XML, which cannot hold every character."""
        return json.dumps(self.model_dump(mode="json", exclude_defaults=True))

    def essence(self) -> str:
        """What a repetition has in common with the original."""
        return self.model_dump_json(exclude_defaults=True, exclude={"at", "cluster", "fleet", "version"})

    def identity(self) -> str:
        """What a redelivery has in common with the original. With another `at`, it may be of another attempt."""
        return self.essence() + (self.at.isoformat() if self.at else "")

    @classmethod
    def checked(cls, fields: Any) -> Self:
        return validated(cls, fields, _ORIGIN)


def parse_message(body: bytes) -> Message:
    fields = _parse_body(body)
    try:
        return Message.checked(fields)
    except InputError:
        if not isinstance(fields, dict):
            raise
    return Message.checked(_usable_fields(fields))


def sender_of(body: bytes) -> Message | None:
    """Of a message that cannot be used: enough to tell its submitter so, who might otherwise wait for ever."""
    try:
        fields = _parse_body(body)
        if not isinstance(fields, dict):
            return None
        return Message.checked({name: fields.get(name) for name in ("event", "job_id", "reply_key")})
    except InputError:
        return None


def without_foreign_values(body: bytes) -> str | None:
    """The message as JSON that is safe to show, or `None` if it is no JSON object.

    Submitters carry fields of their own, such as tokens. Only the names of those are kept, and of `reply_key`.
    """
    try:
        fields = _parse_body(body)
    except InputError:
        return None
    if not isinstance(fields, dict):
        return None
    shown = {}
    for name, value in fields.items():
        parts = value if isinstance(value, list) else [value]
        is_ours = name in Message.model_fields and not any(isinstance(part, dict | list) for part in parts)
        shown[shortened(name)] = value if is_ours and name != "reply_key" else _NOT_KEPT
    return json.dumps(shown)


def _parse_body(body: bytes) -> Any:
    """From JSON, plain or base64. JSON has braces and base64 has none, so there is no doubt which it is."""
    if len(body) > MAX_MESSAGE_BYTES:
        raise InputError(f"{_ORIGIN}: larger than a queue's limit of 64 KiB")
    if b"{" not in body:
        try:
            body = base64.b64decode(b"".join(body.split()), validate=True)
        except binascii.Error:
            raise InputError(f"{_ORIGIN}: neither a JSON object nor base64") from None
    return parse_json(decode(body, _ORIGIN), _ORIGIN)


def _usable_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Refusing a report would keep a node for days or delete it under its job, so all that can be used of it is."""
    usable = dict(fields)
    names = usable.get("node_names")
    if isinstance(names, str):
        usable["node_names"] = re.findall(r"[^\s,;'\"\[\]]+", names)
    elif isinstance(names, list):
        usable["node_names"] = [name for name in names if name and isinstance(name, str)]
    # A time with no zone could be hours out. The queue's insertion time is nearer.
    dispensable = {"at"}
    if lower_case(usable.get("event") or "submitted") != "submitted":
        dispensable = set(Message.model_fields) - {"event", "job_id", "cluster", "version"}
    try:
        Message.model_validate(usable)
    except ValidationError as error:
        unusable = dispensable.intersection(each["loc"][0] for each in error.errors() if each["loc"])
        return {key: value for key, value in usable.items() if key not in unusable}
    return usable


def parent_of(job_id: str) -> tuple[str, int] | None:
    """The job and index, if the id has the form in which a copy reports."""
    parent, _, index = job_id.rpartition("/")
    return (parent, int(index)) if parent and index.isascii() and index.isdecimal() and len(index) < 8 else None
