"""Runs the functions on Azurite under one load, and prints what Azure would meter, for each second.

Each function has an instance of its own.
An invocation lasts its processor time and a fixed time for each call, and is billed for at least a second.
"""

import json
import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any
from unittest.mock import Mock, patch
from urllib.parse import urlsplit
from uuid import UUID

from azure.core.pipeline.transport import RequestsTransport

from scaling.sandbox.aks import SimulatedAks
from scaling.sandbox.clock import SkippingClock
from scaling.sandbox.host import FunctionHost
from scaling.sandbox.sandbox import NoIdentity, Sandbox, open_sandbox
from scaling.store.job_log import JobLog
from scaling.store.names import JOBS_QUEUE, JOBS_TABLE
from scaling.workloads.queue.messages import parse_message

_START = datetime(2026, 1, 5, 12, tzinfo=UTC)
_WARM_UP_S, _MEASURED_S = 60, 240
_INSTANCE_GB = 2
_STORAGE_CALL_S, _AKS_CALL_S = 0.01, 0.2
# A queue function's instance looks at its queue every second, and lives this long after an invocation.
_WARM_S = 30
_JOBS_PER_NODE = 20
_START_DELAY_S = 5
_CLUSTER = {"kubernetes": False, "groups": {"cpu": {"pools": ["cpu"], "max_nodes": 200}}}


class Meter:
    def __init__(self, sandbox: Sandbox, clock: SkippingClock) -> None:
        self.use: Counter[str] = Counter()
        self.gb_seconds = 0.0
        self._sandbox, self._clock = sandbox, clock
        account = sandbox.account
        urls = {"blob": account.blobs.url, "queue": account.queues.url, "table": account.tables.url}
        self._services = {urlsplit(url).port: name for name, url in urls.items()}
        self._instances: dict[str, object] = {}
        self._invoked_at: dict[str, datetime] = {}
        self._send = RequestsTransport.send

    def invoke(self, name: str, function: Callable[..., Any], parameter: str, argument: object) -> bool:
        sandbox, waits = self._sandbox, []
        if name not in self._instances:
            self._instances[name] = type(sandbox.app)(
                sandbox.app.storage, clock=self._clock, credential=NoIdentity(), environ=sandbox.environ
            )

        def send(transport: RequestsTransport, request: Any, **options: Any) -> Any:
            waits.append(self._count(request.method, request.url))
            return self._send(transport, request, **options)

        with (
            patch("function_app.current_app", lambda: self._instances[name]),
            patch.object(RequestsTransport, "send", send),
        ):
            began_s = time.thread_time()
            function(**{parameter: argument})
            seconds = time.thread_time() - began_s + sum(waits)
        self.gb_seconds += _INSTANCE_GB * max(1, math.ceil(10 * seconds) / 10)
        self.use["invocations"] += 1
        if parameter == "message":
            self._invoked_at[name] = self._clock.now()
            self.use["queue_calls"] += 1  # the host deletes the message
        return True

    def poll_queues(self) -> None:
        warm_since = self._clock.now() - timedelta(seconds=_WARM_S)
        self.use["queue_calls"] += sum(at > warm_since for at in self._invoked_at.values())

    def _count(self, method: str, url: str) -> float:
        """Returns the time that the call is taken to last."""
        service = self._services.get(urlsplit(url).port)
        if service is None:
            return _AKS_CALL_S
        # Azure prices a listing as a write, and a lease as a read.
        is_write = "comp=list" in url or (method == "PUT" and "comp=lease" not in url)
        self.use[f"{service}_calls" if service != "blob" else "blob_writes" if is_write else "blob_reads"] += 1
        return _STORAGE_CALL_S


def _job(number: int, nodes: list[str]) -> tuple[str, str, str]:
    """A job's three messages."""
    job = {"job_id": f"job-{number}"}
    return (
        json.dumps(job | {"name": f"align-{number % 10}", "cpus": 1, "memory": "2Gi"}),
        json.dumps(job | {"event": "started", "node_names": [nodes[number % len(nodes)]]}),
        json.dumps(job | {"event": "finished"}),
    )


def _store_running_jobs(sandbox: Sandbox, jobs: int, nodes: list[str]) -> None:
    """In transactions, since a message at a time would take minutes."""
    recorder = Mock()
    for number in range(jobs):
        for text in _job(number, nodes)[:2]:
            message = parse_message(text.encode())
            JobLog(recorder, "main").add(message.job_id, message.text(), essence=message.essence(), now=_START)
    rows = [call.args[1] for call in recorder.insert.call_args_list]
    rows += [row for call in recorder.merge.call_args_list for row in call.args[1]]
    sandbox.app.storage.tables.merge(JOBS_TABLE, rows)


def _turnover(jobs: int, hours: int, nodes: list[str]) -> Iterator[tuple[int, str]]:
    """Messages with their seconds: each job that ends is followed by another on its node."""
    for number in count() if hours else ():
        if (second := number * hours * 3600 // jobs) > _WARM_UP_S + _MEASURED_S:
            return
        submitted, started, _ = _job(jobs + number, nodes)
        yield from ((second, _job(number, nodes)[2]), (second, submitted), (second + _START_DELAY_S, started))


def _add_clusters(aks: SimulatedAks, clusters: int, nodes: int, as_fleet: bool) -> str:
    """Returns their configuration. Each has a subscription of its own, so that they share no allowance of calls."""
    settings = {}
    for number in range(clusters):
        name, subscription = f"other-{number}" if number else "main", str(UUID(int=number))
        settings[name] = {"resource_id": aks.add_cluster(name, subscription=subscription), **_CLUSTER}
        aks.add_pool(name, "cpu", "Standard_D32ds_v5", count=0 if number else nodes)
    fleets = {"all": {"clusters": list(settings), "home": "main"}} if as_fleet else {}
    return json.dumps({"clusters": settings, "fleets": fleets})


def measure(connection_string: str, jobs: int, hours: int, clusters: int, as_fleet: bool) -> dict[str, float]:
    clock = SkippingClock(_START)
    aks = SimulatedAks(clock.now)
    configuration = _add_clusters(aks, clusters, jobs // _JOBS_PER_NODE, as_fleet)
    nodes = [machine.name for machine in aks.machines("main")]
    messages = list(_turnover(jobs, hours, nodes))
    meter: Meter
    with (
        patch.object(FunctionHost, "_invoke", lambda _, *arguments: meter.invoke(*arguments)),
        open_sandbox(connection_string, aks, configuration, clock) as sandbox,
    ):
        meter = Meter(sandbox, clock)
        _store_running_jobs(sandbox, jobs, nodes)
        for second in range(_WARM_UP_S + _MEASURED_S):
            if second == _WARM_UP_S:
                meter.use, meter.gb_seconds = Counter(), 0
            clock.skip_to(_START + timedelta(seconds=second))
            for text in (text for at, text in messages if at == second):
                sandbox.app.storage.queues.send(JOBS_QUEUE, text)
            sandbox.host.step()
            meter.poll_queues()
    return {name: amount / _MEASURED_S for name, amount in {**meter.use, "gb_seconds": meter.gb_seconds}.items()}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), sys.argv[5] == "1")))
