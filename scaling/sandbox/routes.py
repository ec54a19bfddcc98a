"""The app's HTTP functions on a loopback port, each behind a key of its own, as the Functions host serves them."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

from azure.functions import HttpRequest, HttpResponse
from azure.functions.decorators.function_app import Function
from azure.functions.decorators.http import HttpTrigger

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Route:
    function: Callable[[HttpRequest], HttpResponse]
    # `None` for a function that anybody may call.
    key: str | None


@contextmanager
def serve_routes(functions: Iterable[Function]) -> Iterator[dict[str, str]]:
    """Yields each function's URL, with its key, by the function's name. Only GET is served, as the app has no other."""
    routes, targets = {}, {}
    for function in functions:
        name, trigger = str(function.get_function_name()), function.get_trigger()
        assert isinstance(trigger, HttpTrigger)
        path = f"/api/{trigger.route or name}"
        key = None if str(trigger.auth_level).lower() == "anonymous" else secrets.token_urlsafe(24)
        routes[path] = _Route(function.get_user_function(), key)
        targets[name] = f"{path}?code={key}" if key else path
    with _Server(routes) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), name="http-functions", daemon=True)
        thread.start()
        try:
            yield {name: f"http://127.0.0.1:{server.server_port}{target}" for name, target in targets.items()}
        finally:
            server.shutdown()
            thread.join()


class _Server(ThreadingHTTPServer):
    def __init__(self, routes: Mapping[str, _Route]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.routes = routes


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def log_message(self, format: str, *args: Any) -> None:  # noqa: A002
        """Says nothing, since a request's line may hold a key."""

    def do_GET(self) -> None:
        response = self._response()
        body = response.get_body()
        self.send_response(response.status_code)
        headers = {"content-type": f"{response.mimetype}; charset={response.charset}"}
        headers |= {name.lower(): value for name, value in response.headers.items()}
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _response(self) -> HttpResponse:
        path, _, query = self.path.partition("?")
        route, parameters = self.server.routes.get(path), dict(parse_qsl(query))
        if route is None:
            return HttpResponse(status_code=404)
        given_key = self.headers.get("x-functions-key") or parameters.get("code", "")
        if route.key and not secrets.compare_digest(given_key.encode(), route.key.encode()):
            return HttpResponse(status_code=401)
        url = f"http://127.0.0.1:{self.server.server_port}{self.path}"
        try:
            return route.function(HttpRequest("GET", url, headers=dict(self.headers), params=parameters, body=b""))
        except Exception:
            logger.exception("The function at %s failed", path)
            return HttpResponse(status_code=500)
