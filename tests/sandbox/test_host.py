import base64
import threading
from datetime import UTC, datetime, timedelta

import azure.functions as func
import pytest
from azure.storage.queue import QueueServiceClient

from catalog.errors import InputError
from scaling.sandbox.azurite import Azurite, AzuriteUnavailableError
from scaling.sandbox.host import FunctionHost, load_host_settings
from tests.components import CACHE, missing

START = datetime(2026, 1, 1, tzinfo=UTC)
SETTINGS = {"messageEncoding": "none", "visibilityTimeout": "00:00:10", "batchSize": 4, "maxDequeueCount": 3}


class World:
    """An app whose worker fails on `bad`, sends on what follows `then:`, and records everything."""

    def __init__(self, connection_string):
        self.now, self.calls = START, []
        self.seen, self.ticks, self.poisoned = [], [], []
        self.on_message = lambda: None
        self.queues = QueueServiceClient.from_connection_string(connection_string, raw_request_hook=self.calls.append)
        self.work = self.queues.create_queue("work")
        self.app = app = func.FunctionApp()

        @app.timer_trigger(arg_name="timer", schedule="%SCHEDULE%")
        def tick(timer: func.TimerRequest):
            self.ticks.append(timer.past_due)

        @app.queue_trigger(arg_name="message", queue_name="work", connection="AzureWebJobsStorage")
        def worker(message: func.QueueMessage):
            text = message.get_body().decode()
            self.seen.append((text, message.dequeue_count, message.insertion_time))
            self.on_message()
            if text == "bad":
                raise ValueError("cannot use this")
            if text.startswith("then:"):
                self.work.send_message(text.removeprefix("then:"))

        @app.queue_trigger(arg_name="message", queue_name="work-poison", connection="AzureWebJobsStorage")
        async def poison(message: func.QueueMessage):
            self.poisoned.append(message.get_body().decode())

    def host(self, due_at=None, schedule="*/10 * * * * *", **settings):
        host_settings = {"extensions": {"queues": SETTINGS | settings}}
        app_settings = {"SCHEDULE": schedule} if schedule else {}
        return FunctionHost(self.app, host_settings, self.queues, lambda: self.now, due_at, app_settings=app_settings)

    def stored(self):
        return self.work.get_queue_properties().approximate_message_count


@pytest.fixture(scope="module")
def accounts():
    names = [f"account{number}" for number in range(30)]
    try:
        with Azurite(names, cache=CACHE) as azurite:
            yield map(azurite.connection_string_for, names)
    except AzuriteUnavailableError as error:
        missing(f"Azurite ({error})")


@pytest.fixture
def world(accounts):
    return World(next(accounts))


def in_a_minute(queue, text):
    return START + timedelta(minutes=1) if (queue, text) == ("work", "later") else None


def test_a_step_runs_until_the_queues_are_quiet(world):
    for text in ["then:then:end", *"abcdefgh"]:
        world.work.send_message(text)
    assert world.host().step() == 11
    assert (world.seen[-1], world.stored()) == (("end", 1, START), 0)


def test_missed_ticks_collapse_into_one(world):
    host = world.host()
    assert (host.step(), host.next_due()) == (0, None)
    world.now = host.next_due(timers=True)
    assert (host.step(timers=False), host.step(), host.step()) == (0, 1, 0)
    world.now += timedelta(hours=1)
    assert (host.step(), world.ticks) == (1, [False, True])


def test_a_failing_message_is_retried_by_our_clock_then_poisoned(world, caplog):
    host = world.host()
    world.work.send_message("bad")
    world.work.send_message("good")
    host.step()
    while due := host.next_due():
        world.now = due
        host.step(timers=False)
    assert [seen[:2] for seen in world.seen] == [("bad", 1), ("good", 1), ("bad", 2), ("bad", 3)]
    assert (world.now - START, world.poisoned, world.stored()) == (timedelta(seconds=20), ["bad"], 0)
    assert (host.invocations, host.failures) == ({"worker": 4, "poison": 1}, {"worker": 3})
    assert "cannot use this" in caplog.text


def test_under_base64_plain_text_goes_straight_to_the_poison_queue(world):
    world.work.send_message(base64.b64encode("größe".encode()).decode())
    world.work.send_message('{"plain": true}')
    world.host(messageEncoding="base64").step()
    assert [seen[0] for seen in world.seen] == ["größe"]
    assert world.queues.get_queue_client("work-poison").get_queue_properties().approximate_message_count == 1


def test_a_message_is_held_until_it_is_due_at_little_cost(world):
    host = world.host(in_a_minute)
    world.work.send_message("later")
    assert host.step() == 0
    world.calls.clear()
    assert (host.step(), len(world.calls)) == (0, 1)
    world.now = host.next_due()
    assert (host.step(timers=False), len(world.calls)) == (1, 3)
    assert (world.now - START, world.seen) == (timedelta(minutes=1), [("later", 1, START)])


def test_a_second_host_of_the_same_app_gets_what_the_first_released(world):
    first, second = world.host(in_a_minute), world.host()
    world.work.send_message("later")
    assert (first.step(), second.step()) == (0, 0)
    first.release()
    assert (second.step(), first.next_due(), world.seen[0][0]) == (1, None, "later")


def test_a_function_that_feeds_itself_for_ever_is_reported(world):
    world.on_message = lambda: world.work.send_message("again")
    world.on_message()
    with pytest.raises(RuntimeError, match="work does not go quiet"):
        world.host().step(limit=5)


def test_in_real_time_a_batch_runs_at_once_and_blocks_no_timer(world):
    host, stop, together = world.host(), threading.Event(), threading.Barrier(5, timeout=20)
    world.on_message = lambda: (together.wait(), stop.wait(20))
    for text in "abcde":
        world.work.send_message(text)
    thread = threading.Thread(target=host.run, args=(stop,))
    thread.start()
    try:
        together.wait()
        world.now += timedelta(seconds=10)
        for _ in range(400):
            if world.ticks or stop.wait(0.05):
                break
    finally:
        stop.set()
        thread.join()
    assert (host.invocations, host.failures, world.stored()) == ({"worker": 4, "tick": 1}, {}, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule": "every minute"}, "function tick: schedule 'every minute'"),
        ({"schedule": None}, "function tick: the app setting SCHEDULE is not set"),
        ({"batchSize": 33}, "batchSize is 33"),
        ({"visibilityTimeout": 10}, "visibilityTimeout is 10"),
        ({"messageEncoding": "utf8"}, "messageEncoding is 'utf8'"),
    ],
)
def test_bad_settings_are_rejected_at_the_start(world, options, message):
    with pytest.raises(InputError, match=message):
        world.host(**options)


def test_a_trigger_must_name_a_parameter(world):
    @world.app.timer_trigger(arg_name="timer", schedule="0 * * * * *")
    def misnamed(other):
        pass

    with pytest.raises(InputError, match="function misnamed: it has no parameter 'timer'"):
        world.host()


def test_the_projects_own_host_settings_are_played(world):
    world.work.send_message('{"plain": true}')
    settings = {"SCHEDULE": "0 0 0 * * *"}
    assert FunctionHost(world.app, load_host_settings(), world.queues, lambda: START, app_settings=settings).step() == 1


def test_under_the_projects_own_settings_a_slow_invocation_holds_up_no_later_message(world):
    stop, later_was_seen, in_time = threading.Event(), threading.Event(), []

    def on_message():
        if len(world.seen) == 1:
            world.work.send_message("later")
            in_time.append(later_was_seen.wait(20))
            stop.set()
        else:
            later_was_seen.set()

    world.on_message = on_message
    world.work.send_message("slow")
    world.host(**load_host_settings()["extensions"]["queues"]).run(stop)
    assert in_time == [True]


def test_an_http_function_is_passed_over(world):
    @world.app.route(route="page")
    def page(req: func.HttpRequest):
        raise AssertionError("nothing calls it")

    world.work.send_message("one")
    host = world.host()
    host.step()
    assert host.invocations == {"worker": 1}


def test_releasing_passes_over_a_held_message_that_has_gone(world):
    world.work.send_message("later")
    host = world.host(due_at=lambda queue, text: START + timedelta(hours=1))
    host.step()
    world.work.clear_messages()
    host.release()
    assert host.next_due() is None
