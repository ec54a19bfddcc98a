"""Calls to the API server, as raw JSON: a client's model classes are too slow for large lists."""

import json
import re
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from scaling.config.kubernetes import KubernetesSettings
from scaling.workloads.kubernetes.documents import Document, Object
from scaling.workloads.kubernetes.list_documents import Change, Item, Page, Versioned, WatchEvent
from scaling.workloads.kubernetes.throttling import Throttle
from scaling.workloads.source import SourceError

if TYPE_CHECKING:
    from httpx2 import Response

    from scaling.workloads.kubernetes.kubeconfig import Connection

# The application that stands for every AKS API server in Entra.
AKS_SCOPE = "6dae42f8-4368-4678-94ff-3960e28e3630/.default"
PAGE_SIZE = 500
# An object may have 1.5 MB. A page that is larger than this is asked for again, with fewer objects.
MAX_PAGE_BYTES = 32 * 2**20
# A whole list may take this many times the timeout of one call.
_TIMEOUTS_A_LIST = 10
# The server sends a bookmark two seconds before a watch ends, so this is the shortest watch that gets one.
_WATCH_S = 3
# The parser gives up at 200 levels, and the API server accepts 10,000. Nothing that Poolcast reads is this deep.
_MAX_DEPTH = 100
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_HINTS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "; the cluster needs Entra integration, or a kubeconfig that it accepts",
    HTTPStatus.FORBIDDEN: "; see that {role_file} is applied for this identity",
}


class RefusedError(SourceError):
    """The API server answered, and said no."""

    def __init__(self, status: int, text: str, retry_after: str = "") -> None:
        super().__init__(text)
        self.status, self.retry_after = status, retry_after


class _TooLargeError(SourceError):
    """The reply was not read to its end."""


class _DroppedError(SourceError):
    """The connection failed or broke."""


class Api:
    def __init__(
        self,
        settings: KubernetesSettings,
        cluster_kubeconfig: Callable[[], bytes],
        token: Callable[[str], str],
        role_file: str = "infra/kubernetes-role.yaml",
    ) -> None:
        self._role_file = role_file
        self._settings, self._cluster_kubeconfig, self._token = settings, cluster_kubeconfig, token
        self._connection: Connection | None = None
        self._throttle = Throttle()

    def items(
        self, path: str, kind: type[Item], *, fields: str = "", labels: str = "", optional: bool = False
    ) -> Iterator[Item]:
        """Every object of a list, one page in memory at a time. An `optional` kind need not be installed."""
        for page in self.pages(path, kind, fields=fields, labels=labels, optional=optional):
            yield from page.items

    def pages(
        self, path: str, kind: type[Item], *, fields: str = "", labels: str = "", optional: bool = False
    ) -> Iterator[Page[Item]]:
        # With no resourceVersion the server may not answer from a stale cache.
        query = {"limit": str(PAGE_SIZE)} | ({"fieldSelector": fields} if fields else {})
        query |= {"labelSelector": labels} if labels else {}
        deadline = time.monotonic() + self._settings.timeout.total_seconds() * _TIMEOUTS_A_LIST
        while time.monotonic() < deadline:
            limit = int(query["limit"])
            try:
                body = self._call("GET", path, query=query, most_bytes=MAX_PAGE_BYTES if limit > 1 else None)
            except _TooLargeError:
                query["limit"] = str(max(limit // 8, 1))
                continue
            except RefusedError as error:
                if optional and error.status == HTTPStatus.NOT_FOUND and "continue" not in query:
                    return
                raise
            page: Page[Item] = _parse(Page[kind], body, path)  # type: ignore[valid-type]
            yield page
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page
            if len(body) < MAX_PAGE_BYTES // 2:
                query["limit"] = str(min(limit * 2, PAGE_SIZE))
        raise SourceError(f"GET {path}: the list did not end in time")

    def version(self, path: str, *, cached: bool) -> str:
        """The resourceVersion that the server's watch cache has reached, or else the one that etcd has."""
        # No object can have this name.
        query = {"resourceVersion": "0", "fieldSelector": "metadata.name=-"} if cached else {"limit": "1"}
        page: Page[Object] = _parse(Page[Object], self._call("GET", path, query), path)
        return page.metadata.resource_version

    def watch(self, path: str, kind: type[Item], since: str) -> Generator[tuple[str, Item | Object], None, None]:
        """A few seconds of events, each as its type and its object. A deletion or a bookmark has only metadata."""
        query = {"watch": "1", "resourceVersion": since, "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_S)}
        with self._open("GET", path, query, None) as response:
            rest = b""
            for chunk in response.iter_bytes():
                # The client's own `iter_lines` also splits at Unicode's line breaks, which a JSON string may hold.
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    event: WatchEvent = _parse(WatchEvent, line, path)
                    if event.type == "ERROR":
                        raise RefusedError(event.object.code, f"GET {path}: the watch ended with {event.object.code}")
                    is_whole = event.type in ("ADDED", "MODIFIED")
                    yield event.type, _parse(Change[kind], line, path).object if is_whole else event.object  # type: ignore[valid-type]

    def get(self, path: str, kind: type[Item]) -> Item | None:
        try:
            found: Item = _parse(kind, self._call("GET", path), path)
        except RefusedError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise
        return found

    def create(self, path: str, body: dict[str, Any]) -> None:
        self._call("POST", path, body=body)

    def delete(self, path: str, resource_version: str) -> bool:
        """Deletes an object unless it has changed or gone since it had this version."""
        body = {"preconditions": {"resourceVersion": resource_version}}
        return self._call_if_unchanged("DELETE", path, body) is not None

    def evict(self, pod_path: str, preconditions: dict[str, str]) -> bool:
        """Evicts a pod with its own grace period, unless it has gone or the preconditions no longer hold."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod_path.rpartition("/")[2]},
            "deleteOptions": {"preconditions": preconditions},
        }
        return self._call_if_unchanged("POST", f"{pod_path}/eviction", eviction) is not None

    def swap(self, path: str, resource_version: str, patch: dict[str, Any], *, dry_run: bool = False) -> bool:
        """Patches an object unless it has changed or gone since it had this version."""
        body = _if_version(resource_version, patch)
        return self._call_if_unchanged("PATCH", path, body, {"dryRun": "All"} if dry_run else None) is not None

    def patch(self, path: str, resource_version: str, patch: dict[str, Any], kind: type[Item]) -> Item | None:
        """Like `swap`, but returns the object as it is afterwards."""
        reply = self._call_if_unchanged("PATCH", path, _if_version(resource_version, patch))
        return None if reply is None else _parse(kind, reply, path)

    def apply(self, path: str, field_manager: str, applied: dict[str, Any], kind: type[Item]) -> Item | None:
        """Server-side apply, by force. Returns `None` if the object no longer has the version that `applied` names."""
        reply = self._call_if_unchanged("PATCH", path, applied, {"fieldManager": field_manager, "force": "true"})
        return None if reply is None else _parse(kind, reply, path)

    def swap_by_steps(
        self, path: str, resource_version: str, operations: list[dict[str, Any]], *, dry_run: bool = False
    ) -> str | None:
        """Like `swap`, with a JSON patch, which can add to a list without having read all of its fields.

        Returns the object's new version, or `None` if it had changed or gone.
        """
        version = {"op": "replace", "path": "/metadata/resourceVersion", "value": resource_version}
        reply = self._call_if_unchanged("PATCH", path, [version, *operations], {"dryRun": "All"} if dry_run else None)
        if reply is None:
            return None
        patched: Versioned = _parse(Versioned, reply, path)
        return patched.metadata.resource_version

    def _call_if_unchanged(
        self, method: str, path: str, body: Any, query: dict[str, str] | None = None
    ) -> bytes | None:
        try:
            return self._call(method, path, query, body)
        except RefusedError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return None
            raise

    def _call(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None = None,
        body: Any = None,
        *,
        most_bytes: int | None = None,
    ) -> bytes:
        def attempt() -> bytes:
            with self._open(method, path, query, body) as response:
                # A response lives until the garbage collector runs, so the page is kept out of it.
                chunks, size = [], 0
                for chunk in response.iter_bytes():
                    chunks.append(chunk)
                    size += len(chunk)
                    if most_bytes is not None and size > most_bytes:
                        raise _TooLargeError(f"{method} {path}: the reply has more than {most_bytes:,} bytes")
                return b"".join(chunks)

        if method == "GET":
            # A read gets one more try, for a kept-alive connection that the server has dropped.
            with suppress(_DroppedError):
                return attempt()
        return attempt()

    @contextmanager
    def _open(self, method: str, path: str, query: dict[str, str] | None, body: Any) -> Iterator["Response"]:
        """A successful response, whose body is yet to be read.

        A throttled read is sent again. A write is not, since the lease was confirmed for the moment that it was sent.
        """
        with ExitStack() as stack:
            if method == "GET":
                self._throttle.check(path)
            while True:
                try:
                    response = stack.enter_context(self._send(method, path, query, body))
                    break
                except RefusedError as error:
                    is_throttled = method == "GET" and error.status == HTTPStatus.TOO_MANY_REQUESTS
                    if not (is_throttled and self._throttle.sit_out(error.retry_after)):
                        raise
            yield response

    @contextmanager
    def _send(self, method: str, path: str, query: dict[str, str] | None, body: Any) -> Iterator["Response"]:
        from httpx2 import NetworkError, RemoteProtocolError

        headers = {
            "Accept": "application/json",
            "Accept-Encoding": "gzip",
            "Content-Type": _patch_type(query, body) if method == "PATCH" else "application/json",
            "User-Agent": "poolcast",
        }
        try:
            connection = self._connect()
            if not self._settings.kubeconfig:
                headers["Authorization"] = f"Bearer {self._token(AKS_SCOPE)}"
            with connection.client.stream(
                method, path, params=query, json=body, headers=headers, extensions=connection.extensions
            ) as response:
                if response.is_success:
                    yield response
                    return
                content = response.read()
        except SourceError:
            raise
        except Exception as error:
            # The client and the credential each have errors of their own, whose text may quote a secret.
            # Connecting afresh also picks up a rotated certificate.
            self._disconnect()
            failure = _DroppedError if isinstance(error, NetworkError | RemoteProtocolError) else SourceError
            raise failure(f"{method} {path}: the API server could not be reached ({_cause(error)})") from error
        status, said = response.status_code, ""
        if status == HTTPStatus.UNAUTHORIZED and self._settings.kubeconfig:
            # The file, or its plugin, may have a newer credential for the next call.
            self._disconnect()
        with suppress(ValueError, KeyError, TypeError):
            # A proxy in front of the server may quote the header that it refused.
            token = response.request.headers.get("Authorization", "").removeprefix("Bearer ")
            message = str(json.loads(content)["message"])
            said = f" {message.replace(token, '(token)') if token else message:.300}"
        text = f"{method} {path}: {status}{said}{_HINTS.get(status, '').format(role_file=self._role_file)}"
        raise RefusedError(status, text, response.headers.get("Retry-After", ""))

    def _connect(self) -> "Connection":
        # The client is slow to import, which a cluster without Kubernetes should not pay for.
        from scaling.workloads.kubernetes.kubeconfig import connect_to_aks, connect_with_file

        if self._connection is None or self._connection.is_expiring:
            self._disconnect()
            path, timeout_s = self._settings.kubeconfig, self._settings.timeout.total_seconds()
            if path:
                self._connection = connect_with_file(path, self._settings.context, timeout_s)
            else:
                self._connection = connect_to_aks(self._cluster_kubeconfig(), timeout_s)
        return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.client.close()
        self._connection = None


def _if_version(resource_version: str, patch: dict[str, Any]) -> dict[str, Any]:
    return {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": resource_version}}


def _patch_type(query: dict[str, str] | None, body: Any) -> str:
    if query and "fieldManager" in query:
        return "application/apply-patch+yaml"
    return "application/json-patch+json" if isinstance(body, list) else "application/merge-patch+json"


def _cause(error: BaseException) -> str:
    """The name of the system's error beneath the client's, which tells a bad certificate from a closed port."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    return type(cause or error).__name__


def _shallow(body: bytes) -> bytes:
    """The JSON with null in place of whatever is nested too deeply."""
    kept, kept_from, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _MAX_DEPTH:
                kept += [body[kept_from : token.start()], b"null"]
        elif token[0] in (b"]", b"}"):
            if depth == _MAX_DEPTH:
                kept_from = token.end()
            depth -= 1
    return b"".join([*kept, body[kept_from:]])


def _validated(kind: type[Document], body: bytes) -> Any:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        if "recursion limit" not in error.errors(include_url=False, include_input=False)[0]["msg"]:
            raise
    return kind.model_validate_json(_shallow(body))


def _parse(kind: type[Document], body: bytes, path: str) -> Any:
    try:
        return _validated(kind, body)
    except ValidationError as error:
        problem = error.errors(include_url=False, include_input=False)[0]
        place = ".".join(map(str, problem["loc"])) or "the reply"
        raise SourceError(f"GET {path}: {place} is unreadable: {problem['msg']}") from None
