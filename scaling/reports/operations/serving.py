"""The report and the metrics as replies to HTTP requests. The Functions host has checked the key by now."""

import gzip
import logging
from collections.abc import Callable, Mapping

from azure.functions import HttpResponse

from catalog.errors import InputError
from scaling.reports.fleets.view import look_at_fleet, scope_named
from scaling.reports.metrics import prometheus_text
from scaling.reports.operations import report_on
from scaling.reports.period import DEFAULT_PERIOD, parse_start
from scaling.reports.view import look_at
from scaling.runtime.app import App
from scaling.runtime.published import NoConfigurationError
from scaling.store.ports import StorageError

logger = logging.getLogger(__name__)

# The key may be in the address, and the page has users' names in it.
_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}


def serve_report(app: App, parameters: Mapping[str, str], accept_encoding: str) -> HttpResponse:
    def page() -> bytes:
        scope = scope_named(app, parameters.get("cluster") or parameters.get("fleet") or None)
        since = parse_start(parameters.get("since") or DEFAULT_PERIOD, scope.now, "since")
        return report_on(scope, since).encode(errors="backslashreplace")

    return _serve(page, "text/html; charset=utf-8", accept_encoding)


def serve_metrics(app: App, accept_encoding: str) -> HttpResponse:
    def text() -> bytes:
        configuration = app.configuration()
        fleets = [look_at_fleet(app, name) for name in configuration.fleets]
        seen = {name: view for fleet in fleets for name, view in fleet.clusters.items()}
        return prometheus_text([seen.get(name) or look_at(app, name) for name in configuration.clusters], fleets)

    return _serve(text, "text/plain; version=0.0.4; charset=utf-8", accept_encoding)


def _serve(make: Callable[[], bytes], content_type: str, accept_encoding: str) -> HttpResponse:
    try:
        body = make()
    except InputError as error:
        return _plain(400, str(error))
    except NoConfigurationError as error:
        return _plain(503, f"there is no configuration: {error}")
    except StorageError:
        logger.exception("A reply could not be made")
        return _plain(503, "the storage account could not be read; the app's log has the error")
    headers = _HEADERS | {"Content-Type": content_type}
    if "gzip" in accept_encoding:
        body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=4), "gzip"
    return HttpResponse(body, headers=headers, mimetype=content_type.partition(";")[0])


def _plain(status: int, text: str) -> HttpResponse:
    return HttpResponse(text.encode(errors="backslashreplace"), status_code=status, headers=dict(_HEADERS))
