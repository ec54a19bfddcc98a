"""The real HTTP functions, through the sandbox's routes."""

import gzip
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from scaling.sandbox.aks import SimulatedAks
from scaling.sandbox.clock import SkippingClock
from scaling.sandbox.routes import serve_routes
from scaling.sandbox.sandbox import open_sandbox
from scaling.sandbox.scenery import set_the_scene
from tests.builders import NOW


@pytest.fixture
def urls(connection_string):
    clock = SkippingClock(NOW)
    aks = SimulatedAks(clock.now)
    with (
        open_sandbox(connection_string, aks, set_the_scene(aks, "5m"), clock) as sandbox,
        serve_routes(sandbox.host.http_functions) as urls,
    ):
        clock.skip_to(sandbox.host.next_due(timers=True))
        sandbox.host.step()
        yield urls


def get(url, headers=None):
    try:
        reply = urlopen(Request(url, headers=headers or {}))
    except HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.headers, reply.read()


def test_the_report_and_the_metrics_are_served_to_whoever_has_their_keys(urls):
    status, headers, page = get(urls["report"] + "&since=24h", {"Accept-Encoding": "gzip"})
    assert (status, headers.get_all("Content-Type")) == (200, ["text/html; charset=utf-8"])
    assert b"sandbox" in gzip.decompress(page)
    assert get(urls["report"] + "&since=whenever")[0] == 400
    metrics, _, key = urls["metrics"].partition("?code=")
    status, _, text = get(metrics, {"x-functions-key": key})
    assert status == 200
    assert b'poolcast_nodes{cluster="sandbox"' in text


def test_a_route_opens_to_no_key_but_its_own(urls):
    report, _, key = urls["report"].partition("?code=")
    metrics, _, _ = urls["metrics"].partition("?code=")
    for url in (report, metrics, f"{report}?code=", f"{report}?code=%C3%A9", f"{metrics}?code={key}"):
        status, _, body = get(url)
        assert (status, body) == (401, b"")
    assert get(f"{report}s?code={key}")[0] == 404
