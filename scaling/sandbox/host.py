"""A stand-in for the Azure Functions host: it reads an app's triggers and host.json, and calls the real functions."""

import asyncio
import inspect
import itertools
import json
import logging
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from azure.functions import FunctionApp
from azure.functions.decorators.function_app import Function
from azure.storage.queue import QueueServiceClient

from catalog.errors import InputError
from scaling.sandbox.cron import Cron
from scaling.sandbox.triggers import Delivery, DueAt, QueueTrigger, QueueTriggerSettings, TimerTrigger

logger = logging.getLogger(__name__)
_SHORTEST_PAUSE_S = 0.05


def load_host_settings() -> dict[str, Any]:
    """The app's host.json, which a wheel has beside this file and a checkout has at its root."""
    here = Path(__file__).parent
    path = here / "host.json" if (here / "host.json").exists() else here.parent.parent / "host.json"
    try:
        settings = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{path}: expected a JSON object")
    return settings


class FunctionHost:
    """Drive it with `run` in real time, or with `step` and `next_due` on a clock that skips.

    Storage's clock cannot skip, so under one that does the app sends delayed messages with no delay, and
    `due_at(queue, text)` tells the host until when to hold each. `app_settings` fill in `%NAME%` in bindings, and
    default to the environment.
    """

    def __init__(
        self,
        app: FunctionApp,
        host_settings: Mapping[str, Any],
        queues: QueueServiceClient,
        now: Callable[[], datetime],
        due_at: DueAt | None = None,
        *,
        app_settings: Mapping[str, str] = os.environ,
    ) -> None:
        self.invocations: Counter[str] = Counter()  # by function name, failed ones included
        self.failures: Counter[str] = Counter()
        # For `routes` to serve.
        self.http_functions: list[Function] = []
        self._counting = threading.Lock()
        self._settings = QueueTriggerSettings.read(host_settings)
        self._timers: list[TimerTrigger] = []
        self._queues: list[QueueTrigger] = []
        self._poisoned_at_last_look: int | None = None
        for function in _index(app):
            if function.is_http_function():
                self.http_functions.append(function)
                continue
            name = str(function.get_function_name())
            binding = _trigger_of(function)
            invoke = partial(self._invoke, name, function.get_user_function(), binding["name"])
            try:
                if binding["type"] == "timerTrigger":
                    cron = Cron(_expand(binding["schedule"], app_settings))
                    self._timers.append(
                        TimerTrigger(cron, invoke, now, run_on_startup=binding.get("runOnStartup", False))
                    )
                else:
                    queue = _expand(binding["queueName"], app_settings)
                    self._queues.append(QueueTrigger(queue, queues, self._settings, invoke, now, due_at))
            except InputError as error:
                raise InputError(f"function {name}: {error}") from error

    def step(self, timers: bool = True, *, limit: int = 20_000) -> int:
        """Do all that is due at `now()`, on this thread, until the queues are quiet. Returns the invocations made.

        A step with nothing to do costs one storage call a queue. Poison queues are read only in the first step and
        after this host has poisoned a message. More than `limit` invocations are taken for an endless loop.
        """
        made = sum(timer.fire_if_due() for timer in self._timers) if timers else 0
        # What is already held goes first, so that a single look at the queues also finds whatever it sent.
        made += self._deliver_due(limit - made)
        while True:
            self._receive_all()
            delivered = self._deliver_due(limit - made)
            made += delivered
            if not delivered and self._poisoned() == self._poisoned_at_last_look:
                return made

    def next_due(self, timers: bool = False) -> datetime | None:
        """When the earliest held message or retry falls due, or with `timers` the next tick if that is sooner."""
        times = [due for queue in self._queues if (due := queue.next_due())]
        return min(times + [timer.next_tick for timer in self._timers if timers], default=None)

    def run(self, stop: threading.Event) -> None:
        """Serve until `stop` is set, each function on threads of its own, and let running invocations finish."""
        loops = [partial(self._run_timer, timer, stop) for timer in self._timers]
        loops += [partial(self._run_queue, queue, stop) for queue in self._queues]
        threads = [threading.Thread(target=loop, name="function-host", daemon=True) for loop in loops]
        for thread in threads:
            thread.start()
        try:
            stop.wait()
        finally:
            stop.set()  # the wait may have been ended by Ctrl-C
            for thread in threads:
                thread.join()
            self.release()

    def release(self) -> None:
        """Put held messages back on their queues, for another host to find."""
        for queue in self._queues:
            queue.release()

    def _poisoned(self) -> int:
        return sum(queue.poisoned for queue in self._queues)

    def _receive_all(self) -> None:
        poisoned = self._poisoned()
        for queue in self._queues:
            if not queue.is_poison or poisoned != self._poisoned_at_last_look:
                while queue.receive(real_time=False):
                    pass
        self._poisoned_at_last_look = poisoned

    def _deliver_due(self, limit: int) -> int:
        delivered = 0
        for queue in self._queues:
            while delivery := queue.take_due():
                queue.deliver(delivery)
                delivered += 1
                if delivered > limit:
                    raise RuntimeError(f"{queue.name} does not go quiet: is a function feeding it with no delay?")
        return delivered

    def _run_timer(self, timer: TimerTrigger, stop: threading.Event) -> None:
        while not stop.is_set():
            timer.fire_if_due()
            stop.wait(_SHORTEST_PAUSE_S)

    def _run_queue(self, queue: QueueTrigger, stop: threading.Event) -> None:
        batch_size, longest_pause_s = self._settings.batch_size, self._settings.max_polling_interval.total_seconds()
        threshold, pause_s = self._settings.new_batch_threshold, 0.0
        running: set[Future[None]] = set()

        def deliver(delivery: Delivery) -> None:
            try:
                queue.deliver(delivery)
            except Exception:
                logger.exception("Could not settle a message of %s; it will come again", queue.name)

        with ThreadPoolExecutor(batch_size + threshold, thread_name_prefix=queue.name) as workers:
            while not stop.wait(pause_s):
                pause_s = max(_SHORTEST_PAUSE_S, min(2 * pause_s, longest_pause_s))
                try:
                    more = queue.receive(real_time=True)
                    batch = list(itertools.islice(iter(queue.take_due, None), batch_size))
                    running |= {workers.submit(deliver, delivery) for delivery in batch}
                    while len(running) > threshold:
                        running = wait(running, return_when=FIRST_COMPLETED).not_done
                except Exception:
                    logger.exception("Could not serve %s; trying again", queue.name)
                else:
                    pause_s = 0.0 if more or batch else pause_s

    def _invoke(self, name: str, function: Callable[..., Any], parameter: str, argument: object) -> bool:
        with self._counting:
            self.invocations[name] += 1
        try:
            result = function(**{parameter: argument})
            if inspect.iscoroutine(result):
                asyncio.run(result)
        except Exception:
            logger.exception("Function %s failed", name)
            with self._counting:
                self.failures[name] += 1
            return False
        return True


def _index(app: FunctionApp) -> list[Function]:
    # get_functions() remembers the names that it has seen, and takes them for duplicates on a second call. It also
    # warns the root logger that the app has no HTTP function, which would both print and set up logging.
    root, silence = logging.getLogger(), logging.NullHandler()
    root.addHandler(silence)
    root.addFilter(_is_not_about_http)
    app.functions_bindings = {}
    try:
        return app.get_functions()
    finally:
        app.functions_bindings = {}
        root.removeFilter(_is_not_about_http)
        root.removeHandler(silence)


def _is_not_about_http(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("Auth level is not applied")


def _trigger_of(function: Function) -> dict[str, Any]:
    name = function.get_function_name()
    bindings: list[dict[str, Any]] = [json.loads(binding) for binding in function.get_raw_bindings()]
    if [binding["type"] for binding in bindings] not in (["timerTrigger"], ["queueTrigger"]):
        raise InputError(f"function {name}: the sandbox plays one timer or queue trigger, and no other binding")
    if bindings[0]["name"] not in inspect.signature(function.get_user_function()).parameters:
        raise InputError(f"function {name}: it has no parameter {bindings[0]['name']!r}, which its trigger names")
    return bindings[0]


def _expand(text: str, app_settings: Mapping[str, str]) -> str:
    try:
        return re.sub(r"%([^%]+)%", lambda match: app_settings[match[1]], text)
    except KeyError as error:
        raise InputError(f"the app setting {error.args[0]} is not set") from None
