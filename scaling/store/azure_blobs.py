"""Blob Storage, and the lease that lets one cycle run at a time."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import AzureError, HttpResponseError, ResourceNotFoundError
from azure.core.pipeline import PipelineResponse
from azure.storage.blob import BlobClient, BlobLeaseClient, BlobServiceClient

from scaling.store.azure_errors import storage_call
from scaling.store.ports import Lease, LeaseLostError, StorageError

# How long a cluster stands still after a process dies in mid-cycle. The SDK's default is for ever.
LEASE_SECONDS = 15
_TAKEN = (409, 412)


class AzureBlobs:
    def __init__(self, service: BlobServiceClient) -> None:
        self._container = cache(service.get_container_client)

    def read(self, container: str, name: str) -> bytes | None:
        with storage_call(f"read {container}/{name}"):
            try:
                return self._container(container).download_blob(name).readall()
            except ResourceNotFoundError:
                return None

    def write(self, container: str, name: str, data: bytes) -> None:
        with storage_call(f"write {container}/{name}"):
            self._container(container).upload_blob(name, data, overwrite=True)

    def swap(self, container: str, name: str, data: bytes, version: str | None) -> str | None:
        blob = self._container(container).get_blob_client(name)
        with storage_call(f"write {container}/{name}"):
            try:
                if version is None:
                    written = blob.upload_blob(data, overwrite=False)
                else:
                    unchanged = MatchConditions.IfNotModified
                    written = blob.upload_blob(data, overwrite=True, etag=f'"{version}"', match_condition=unchanged)
            except HttpResponseError as error:
                if error.status_code in _TAKEN or getattr(error, "error_code", None) == "BlobNotFound":
                    return None
                raise
        return _unquoted(written["etag"])

    def remove(self, container: str, name: str) -> None:
        with storage_call(f"delete {container}/{name}"), suppress(ResourceNotFoundError):
            self._container(container).delete_blob(name)

    def versions(self, container: str) -> Mapping[str, str]:
        with storage_call(f"list {container}"):
            return {blob.name: _unquoted(blob.etag) for blob in self._container(container).list_blobs()}

    def service_time(self, container: str) -> datetime:
        date = _ReplyDate()
        with storage_call(f"read {container}"):
            self._container(container).get_container_properties(raw_response_hook=date.take)
        return date.value()

    def lease(self, container: str, name: str) -> Lease | None:
        blob = self._container(container).get_blob_client(name)
        with storage_call(f"lease {container}/{name}"):
            try:
                try:
                    return _RenewedLease(blob)
                except ResourceNotFoundError:
                    blob.upload_blob(b"", overwrite=False)
                    return _RenewedLease(blob)
            except HttpResponseError as error:
                if error.status_code in _TAKEN:
                    return None
                raise


def _unquoted(etag: str) -> str:
    """An ETag is in quotes in a header, and not in a listing."""
    return etag.strip('"')


class _ReplyDate:
    """The `Date` header of a call's last reply."""

    def __init__(self) -> None:
        self._header = ""

    def take(self, reply: PipelineResponse[Any, Any]) -> None:
        self._header = reply.http_response.headers.get("Date", "")

    def value(self) -> datetime:
        try:
            return parsedate_to_datetime(self._header)
        except ValueError:
            raise StorageError("Blob Storage's reply has no date") from None


class _RenewedLease:
    def __init__(self, blob: BlobClient) -> None:
        date = _ReplyDate()
        self._blob, self._lease = blob, blob.acquire_lease(LEASE_SECONDS, raw_response_hook=date.take)
        self.taken_at = date.value()
        self._released = threading.Event()
        threading.Thread(target=self._keep_alive, name="lease", daemon=True).start()

    def write(self, data: bytes) -> None:
        with storage_call(f"write {self._blob.blob_name}"):
            try:
                self._blob.upload_blob(data, overwrite=True, lease=self._lease)
            except HttpResponseError as error:
                if error.status_code in _TAKEN:
                    raise LeaseLostError(f"the lease on {self._blob.blob_name} was lost") from error
                raise

    def confirm(self) -> None:
        try:
            self._lease.renew()
        except AzureError as error:
            raise LeaseLostError(f"the lease on {self._blob.blob_name} could not be renewed") from error

    def release(self) -> None:
        self._released.set()
        with suppress(AzureError):
            # Through a client of its own: releasing clears the id, which a renewal in flight still needs.
            BlobLeaseClient(self._blob, self._lease.id).release()

    def _keep_alive(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 3):
            # A loss is noticed where it matters: at the next write, or the `confirm` before it.
            with suppress(AzureError):
                self._lease.renew()
