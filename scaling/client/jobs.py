"""The client of the jobs queue."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any, Self

from azure.core.credentials import TokenCredential
from azure.core.exceptions import ResourceNotFoundError
from azure.storage.blob import ContainerClient
from azure.storage.queue import QueueClient

from catalog.errors import InputError
from scaling.client.tickets import Ticket
from scaling.config.fields import suggestion
from scaling.store.names import ANSWERS_CONTAINER, JOBS_QUEUE
from scaling.workloads.queue.messages import MAX_MESSAGE_BYTES, Message

# By default a message goes after seven days. A `started` that the app never read would leave its node looking idle.
_NEVER_EXPIRES = -1


class JobClient:
    """Checks a message as the app will, and raises `InputError` rather than send a bad one.

    Resending is harmless until the job has ended. After that, `submit` or `started` begins a new attempt.
    """

    def __init__(
        self,
        queue: QueueClient,
        *,
        cluster: str | None = None,
        fleet: str | None = None,
        answers: Callable[[], ContainerClient] | None = None,
    ) -> None:
        """Every message names `cluster` or `fleet`, if one is given.

        `answers` is called only when one is wanted, since a connection string may be for the queue alone.
        """
        self._queue, self._answers = queue, cache(answers) if answers else None
        self._address = {"cluster": cluster, "fleet": fleet}

    @classmethod
    def from_account(
        cls,
        account: str,
        credential: TokenCredential | None = None,
        *,
        cluster: str | None = None,
        fleet: str | None = None,
    ) -> Self:
        """`account` is the storage account's name. With no credential, whoever is signed in is used."""
        if credential is None:
            from azure.identity import DefaultAzureCredential

            credential = DefaultAzureCredential()
        return cls(
            QueueClient(f"https://{account}.queue.core.windows.net", JOBS_QUEUE, credential),
            cluster=cluster,
            fleet=fleet,
            answers=lambda: ContainerClient(f"https://{account}.blob.core.windows.net", ANSWERS_CONTAINER, credential),
        )

    @classmethod
    def from_connection_string(
        cls, connection_string: str, *, cluster: str | None = None, fleet: str | None = None
    ) -> Self:
        return cls(
            QueueClient.from_connection_string(connection_string, JOBS_QUEUE),
            cluster=cluster,
            fleet=fleet,
            answers=lambda: ContainerClient.from_connection_string(connection_string, ANSWERS_CONTAINER),
        )

    def submit(
        self,
        job_id: str,
        *,
        name: str | None = None,
        cpus: float | str | None = None,
        memory: int | str | None = None,
        gpus: int = 0,
        vm_size: str | None = None,
        group: str | None = None,
        nodes: int = 1,
        count: int = 1,
        user: str | None = None,
        team: str | None = None,
        priority: int = 0,
        expected_runtime_s: float | None = None,
        checkpoint_s: float | None = None,
        not_before: datetime | None = None,
        spot: bool = True,
        max_wait_s: float | None = None,
        deadline: datetime | None = None,
        movable: bool = False,
        regions: Sequence[str] | None = None,
    ) -> None:
        """Call it before the job can start. Resources are for each node, and a bare number for memory is bytes."""
        self.send(
            {
                "job_id": job_id,
                "name": name,
                "cpus": cpus,
                "memory": memory,
                "gpus": gpus,
                "vm_size": vm_size,
                "group": group,
                "nodes": nodes,
                "count": count,
                "user": user,
                "team": team,
                "priority": priority,
                "expected_runtime_s": expected_runtime_s,
                "checkpoint_s": checkpoint_s,
                "not_before": not_before,
                "spot": spot,
                "max_wait_s": max_wait_s,
                "deadline": deadline,
                "movable": movable,
                "regions": regions,
            }
        )

    def request(self, job_id: str, **fields: Any) -> Ticket:
        """Submits a job that you will start only when its ticket says so. It takes the fields of a message."""
        ticket = self.ticket(job_id, **fields)
        ticket.refresh()  # a missing right shows before a node is bought for the job
        ticket.submit()
        return ticket

    def ticket(self, job_id: str, **fields: Any) -> Ticket:
        """The same without sending anything, for a process that is handed the `reply_key` of a submitted job."""
        for name in fields.keys() - Message.model_fields.keys():
            raise InputError(f"message: {name}: unknown key{suggestion(name, list(Message.model_fields))}")
        if self._answers is None:
            raise InputError("this client was made without `answers`, so it cannot read one")
        try:
            container = self._answers()
        except ValueError:
            raise InputError("answers are in Blob Storage, which the connection string does not reach") from None

        def read(name: str) -> bytes | None:
            try:
                return container.download_blob(name).readall()
            except ResourceNotFoundError as error:
                if getattr(error, "error_code", None) == "ContainerNotFound":
                    raise InputError(
                        "the storage account has no container `answers`; deploy the template again"
                    ) from None
                return None

        return Ticket({**self._address, "job_id": job_id, **fields}, self.send, read)

    def started(self, job_id: str, node_names: Sequence[str]) -> None:
        names = [node_names] if isinstance(node_names, str) else list(node_names)
        self.send({"event": "started", "job_id": job_id, "node_names": names})

    def finished(self, job_id: str) -> None:
        self.send({"event": "finished", "job_id": job_id})

    def failed(self, job_id: str) -> None:
        self.send({"event": "failed", "job_id": job_id})

    def cancelled(self, job_id: str) -> None:
        self.send({"event": "cancelled", "job_id": job_id})

    def send(self, fields: Mapping[str, Any]) -> None:
        """Any message, by its JSON fields."""
        text = Message.checked({**self._address, "at": datetime.now(UTC), **fields}).text()
        if len(text.encode()) > MAX_MESSAGE_BYTES:
            raise InputError("message: larger than a queue's limit of 64 KiB; report the nodes in several messages")
        self._queue.send_message(text, time_to_live=_NEVER_EXPIRES)
