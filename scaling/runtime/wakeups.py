"""The cycle queue: ticks from the timer, requests from submitters, and a cycle's own wish to look again."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

from scaling.aks.api import AksError
from scaling.aks.documents import busy_pools, upgrading_pools
from scaling.runtime.app import App
from scaling.runtime.clock import Clock
from scaling.runtime.journal import StoredJournal
from scaling.store.cycle_request import CycleRequest
from scaling.store.names import CYCLES_QUEUE
from scaling.store.ports import Queues

# A queue function has been seen to take two minutes to start. Longer, and ticks would pile up through an outage.
_TICK_LIFE = timedelta(minutes=5)
_WAKE_UP_PRESUMED_LOST = timedelta(minutes=1)
_LONGEST_SLEEP = timedelta(hours=1)
# Jobs that are submitted together are planned together. A lone message waits less than one in a stream.
_LONE_DELAY = timedelta(seconds=1)
_STREAM_DELAY = timedelta(seconds=5)


class CycleMessage(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    # Or a fleet, for its step.
    cluster: str
    reason: Literal["tick", "request", "wake"]
    due: AwareDatetime
    # A request counts only while the cluster's *cycle requested* flag has this token.
    token: str = ""


def send_cycle(queues: Queues, clock: Clock, message: CycleMessage) -> None:
    delay = clock.real_delay(max(message.due - clock.now(), timedelta(0)))
    keep = _TICK_LIFE if message.reason == "tick" else None
    queues.send(CYCLES_QUEUE, message.model_dump_json(), delay=delay, keep=keep)


def request_cycle(app: App, cluster: str) -> None:
    """Sets the cluster's *cycle requested* flag, so that a burst of requests causes a few cycles and none is lost."""
    if token := CycleRequest(app.storage.tables, cluster).set():
        _send_request(app, cluster, token)


def request_step(app: App, fleet: str) -> None:
    """Has the fleet's step run within seconds. A fleet's flag and messages are like a cluster's."""
    request_cycle(app, fleet)


def pass_on_request(app: App, cluster: str, not_before: datetime | None) -> None:
    """After releasing the lease: a request may have come, and given up, while this cycle held it."""
    if token := CycleRequest(app.storage.tables, cluster).token():
        _send_request(app, cluster, token, not_before)


def _send_request(app: App, cluster: str, token: str, not_before: datetime | None = None) -> None:
    now, last = app.clock.now(), app.last_request_at.get(cluster)
    app.last_request_at[cluster] = now
    delay = _STREAM_DELAY if last and now - last < 3 * _STREAM_DELAY else _LONE_DELAY
    send_cycle(
        app.storage.queues,
        app.clock,
        CycleMessage(cluster=cluster, reason="request", due=max(now + delay, not_before or now), token=token),
    )


def has_no_news(journal: StoredJournal) -> bool:
    """Whether a wake-up finds every operation still running. One call tells, and spares reading all the jobs."""
    state, now = journal.state, journal.leased_at
    operations, plan_again_at = state.pools.operations, state.wakeups.plan_again_at
    if not operations or (plan_again_at and plan_again_at <= now):
        return False
    try:
        cluster = journal.cluster.aks.get_cluster()
    except AksError:
        return False
    # An upgrade that has overtaken an operation must be seen, lest its failure pass for the operation's.
    is_unchanged = operations.keys() <= busy_pools(cluster) - upgrading_pools(cluster)
    if is_unchanged:
        state.confirm_unchanged(now)
    return is_unchanged


def arrange_wakeup(journal: StoredJournal) -> None:
    """Checkpoints the state with its one next wake-up. Should the message be lost, the timer still comes."""
    state, cluster, wakeups = journal.state, journal.cluster, journal.state.wakeups
    now, interval = cluster.clock.now(), state.poll_interval(cluster.config)
    wanted = min(filter(None, (wakeups.plan_again_at, now + interval if interval else None)), default=None)
    if wakeups.wake_at and wakeups.wake_at < now - _WAKE_UP_PRESUMED_LOST:
        wakeups.wake_at = None
    # An earlier one that is on its way will do: that cycle asks again.
    if wanted is None or (wakeups.wake_at and wakeups.wake_at <= wanted):
        journal.checkpoint(state)
        return
    due = wakeups.wake_at = min(wanted, now + _LONGEST_SLEEP)
    journal.checkpoint(state)
    send_cycle(cluster.storage.queues, cluster.clock, CycleMessage(cluster=cluster.name, reason="wake", due=due))
