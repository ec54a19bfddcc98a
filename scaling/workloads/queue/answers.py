"""What Poolcast says to a submitter that waits for an answer.

Such a submitter makes up a random `reply_key` for each attempt, and its answer is the blob of that name. Submitters may
read the container's blobs but not list them, so each can find only its own.

A hold is good until its `expires_at`, and the app renews it. So a submitter is never stranded by an app that has
stopped, and the app knows until when a held job cannot be running. A fleet's job may then start only in the cluster
that its hold names, so while it has no such hold, its wait does not end.
"""

from datetime import datetime, timedelta
from typing import Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError

from scaling.model.constraints import INSTANCE_TYPE_LABEL, Taint
from scaling.model.placement import Destination
from scaling.model.pools import SPOT_TAINT, Priority

# Once a job's time to start has come, its submitter waits this long for a word from the app.
LONGEST_SILENCE = timedelta(minutes=15)
# How often `JobClient` repeats the submission of a job that waits.
KEEP_ALIVE_EVERY = timedelta(hours=1)

Verdict = Literal["hold", "start", "move", "refused"]


class Answer(BaseModel):
    """Later releases may add fields."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    version: Literal[1] = 1
    job_id: str
    verdict: Verdict
    reason: str
    at: AwareDatetime

    # Where to start or move to. With no priority, it is wherever the job would run without Poolcast.
    cluster: str | None = None
    priority: Priority | None = None
    vm_size: str | None = None
    pools: tuple[str, ...] = ()
    # The same for a pod. One that has no other toleration for spot is kept on regular nodes by the spot taint.
    node_selector: dict[str, str] = {}
    tolerations: tuple[dict[str, str], ...] = ()
    # They are being deleted. A job that is no pod must keep off them by itself.
    avoid_nodes: tuple[str, ...] = ()

    # Of a hold for a lower price: the latest time at which it ends.
    until: AwareDatetime | None = None
    # After this, a hold no longer binds the submitter, and no room is kept for a move.
    expires_at: AwareDatetime | None = None
    # When a `start` was last replaced by a hold. The submitter may have acted on it by then.
    taken_back_at: AwareDatetime | None = None
    # Of a fleet's job: the cluster that has it. It differs from `cluster` in a move to another, and in a hold for a job
    # that may not start there.
    given_to: str | None = None

    @classmethod
    def parse(cls, data: bytes) -> Self | None:
        try:
            return cls.model_validate_json(data)
        except ValidationError:
            return None

    @property
    def destination(self) -> Destination | None:
        if self.priority is None:
            return None
        return Destination(priority=self.priority, vm_size=self.vm_size, pools=self.pools)

    @property
    def leaves_its_cluster(self) -> bool:
        return self.verdict == "move" and self.given_to not in (None, self.cluster)

    def sending_to(self, destination: Destination | None) -> Self:
        if destination is None:
            return self
        node_selector = {INSTANCE_TYPE_LABEL: destination.vm_size} if destination.vm_size else {}
        tolerations = []
        if destination.priority is Priority.SPOT:
            taint = Taint.parse(SPOT_TAINT)
            node_selector[taint.key] = taint.value
            tolerations.append({"key": taint.key, "operator": "Equal", "value": taint.value, "effect": taint.effect})
        where = {"priority": destination.priority, "vm_size": destination.vm_size, "pools": destination.pools}
        where["cluster"] = destination.cluster or self.cluster
        return self.model_copy(update={**where, "node_selector": node_selector, "tolerations": tuple(tolerations)})


def wait_ends_at(latest_start: datetime, heard_at: datetime) -> datetime:
    """When a submitter stops waiting, if it has had no word since `heard_at`."""
    return max(latest_start, heard_at + LONGEST_SILENCE)


def answer_blob(reply_key: str) -> str:
    return f"{reply_key}.json"


def release_blob(cluster: str | None) -> str:
    """Holds the time of the last `poolcast release`, for submitters whose messages the app has not answered."""
    return f"released/{cluster.lower()}" if cluster else "released"
