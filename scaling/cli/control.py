"""What the commands that steer a cluster share: each leaves a command for the next cycle, and waits for it."""

import argparse
import getpass
import time
from datetime import timedelta

from pydantic import Field

from catalog.errors import InputError
from scaling.cli.connection import add_connection_arguments, cluster_meant, connected
from scaling.config.fields import Count, Duration, Section, suggestion, validated
from scaling.model.controls import Command, Verb
from scaling.model.health import OUTBREAK_CODE
from scaling.reports.view import ClusterView, look_at
from scaling.runtime.app import App
from scaling.runtime.wakeups import request_cycle
from scaling.store.commands import Commands

_WAIT_S = 30
_SUBJECTS: dict[str, str] = {
    Verb.PAUSE: "add and remove no nodes in this group; its nodes go on costing money (default: the whole "
    "cluster, whose cordoned nodes then stay cordoned)",
    Verb.RESUME: "the group whose pause ends (default: every pause)",
    Verb.SCALE: "the group's name in the configuration",
    Verb.CLEAR_HOLD: "stop backing off from this VM size and its family, or after this Azure error code, as "
    "when a quota has been raised; `poolcast status` lists them (default: all)",
    Verb.DRAIN: "the node to cordon, and to remove once its jobs have ended; if jobs come only as queue "
    "messages nothing can cordon it, so start none there",
    Verb.IGNORE: "the node that Poolcast must not cordon, remove or count on for waiting jobs",
}


class _Scale(Section):
    nodes: Count
    lasting: Duration = Field(alias="--for")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    name = parser.prog.split()[-1]
    parser.set_defaults(verb=name, undo=False, nodes=0, lasting=0)
    if name in (Verb.PAUSE, Verb.RESUME):
        parser.add_argument("subject", nargs="?", default="", metavar="GROUP", help=_SUBJECTS[name])
    elif name == Verb.SCALE:
        parser.add_argument("subject", metavar="GROUP", help=_SUBJECTS[name])
        parser.add_argument(
            "nodes",
            metavar="NODES",
            help="the fewest nodes to keep, up to the group's max_nodes and within its budgets; 0 ends an earlier "
            "`scale`",
        )
        parser.add_argument(
            "--for",
            dest="lasting",
            default="1h",
            metavar="DURATION",
            help="how long to keep them, such as 30m or 2d (default: %(default)s)",
        )
    elif name == Verb.CLEAR_HOLD:
        parser.add_argument("subject", nargs="?", default="", metavar="SIZE|CODE", help=_SUBJECTS[name])
    else:
        parser.add_argument("subject", metavar="NODE", help=_SUBJECTS[name])
        parser.add_argument("--undo", action="store_true", help=f"cancel an earlier `{name}` of this node")
    parser.add_argument(
        "--no-wait",
        action="store_true",
        help=f"return once the command is stored (default: wait up to {_WAIT_S} seconds for the app to take it, "
        "and exit with 1 if it has not; it stays stored either way)",
    )
    add_connection_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    with connected(arguments) as app:
        cluster = cluster_meant(app.configuration(), arguments.cluster)
        commands = Commands(app.storage.tables, cluster)
        key = commands.add(_command(app, cluster, arguments))
        request_cycle(app, cluster)
        deadline = time.monotonic() + (0 if arguments.no_wait else _WAIT_S)
        waiting = key in commands.waiting()
        while waiting and time.monotonic() < deadline:
            time.sleep(1)
            request_cycle(app, cluster)  # in case the cycle that answered the first request has died
            waiting = key in commands.waiting()
    print(
        "Stored; the app has yet to take the command."
        if waiting
        else "The app has taken the command; `poolcast status` shows the effect."
    )
    return int(waiting and not arguments.no_wait)


def _command(app: App, cluster: str, arguments: argparse.Namespace) -> Command:
    verb = Verb(f"un{arguments.verb}" if arguments.undo else arguments.verb)
    subject, now = arguments.subject.lower(), app.clock.now()
    view = look_at(app, cluster)
    state, groups = view.state, view.policy.groups
    if verb is Verb.CLEAR_HOLD:
        subject = _hold_named(app, view, subject)
    elif verb in (Verb.PAUSE, Verb.RESUME, Verb.SCALE):
        # A group may have been renamed while it was paused.
        is_known = subject in groups or (verb is Verb.RESUME and subject in state.overrides.paused)
        if (subject or verb is Verb.SCALE) and not is_known:
            raise InputError(f"{cluster} has no group {subject!r}{suggestion(subject, list(groups))}")
    # A state that has been lost knows no nodes until its next cycle, which must not remove this one first.
    elif subject not in state.nodes.machines and not (view.unmended and state.pools.inventory is None):
        raise InputError(f"{subject!r} is not a node in {cluster}'s groups; `poolcast status` lists them")
    scale = validated(_Scale, {"nodes": arguments.nodes, "--for": arguments.lasting}, verb)
    if verb is Verb.SCALE and scale.nodes > groups[subject].max_nodes:
        raise InputError(f"NODES: {scale.nodes} is above the max_nodes of {subject}, {groups[subject].max_nodes}")
    until = now + scale.lasting if scale.lasting > timedelta(0) else None
    return Command(verb=verb, subject=subject, nodes=scale.nodes, until=until, at=now, by=getpass.getuser())


def _hold_named(app: App, view: ClusterView, subject: str) -> str:
    state, size = view.state, app.cluster(view.name).config.catalog.get(subject)
    codes = [hold.code.lower() for hold in state.capacity.holds]
    codes += [backoff.pause_cause.lower() for backoff in state.pools.backoffs.values() if backoff.pause_cause]
    if state.nodes.outbreaks.breakers:
        codes.append(OUTBREAK_CODE.lower())
    if subject and size is None and subject not in codes:
        raise InputError(f"{subject!r} is neither a VM size nor the code of a hold; `poolcast status` lists the holds")
    return subject
