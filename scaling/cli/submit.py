"""`poolcast submit`."""

import argparse
import json
import sys
from typing import get_args

from catalog.errors import InputError
from catalog.quantities import parse_bytes
from scaling.cli.connection import add_connection_arguments, find_account, reporting_failures
from scaling.cli.tables import printable
from scaling.client import Answer, JobClient, Ticket
from scaling.model.resources import MIB
from scaling.store.names import ANSWERS_CONTAINER, JOBS_QUEUE
from scaling.workloads.queue.messages import Event, Message, new_reply_key

_OPTIONS = {
    "name": "a name that similar jobs share, by which run times are forecast",
    "cpus": "CPUs on each node: a number, or a quantity such as 500m (default: from the job resource policy)",
    "memory": "memory on each node, such as 64Gi (default: from the job resource policy)",
    "gpus": "GPUs on each node (default: 0)",
    "vm_size": "the only VM size that it may run on (default: any)",
    "group": "the only group that it may run in (default: any)",
    "nodes": "how many nodes it needs at once, in one pool, up to 5,000 (default: 1)",
    "count": "how many independent copies to run; they report as JOB_ID/0, JOB_ID/1 and so on (default: 1)",
    "user": "whose job it is, for forecasts and history",
    "team": "the team that pays for it, for `poolcast cost` and team budgets",
    "priority": "an integer; higher is served first when a limit is reached (default: 0)",
    "expected_runtime_s": "your own estimate of its run time, in seconds",
    "checkpoint_s": "seconds between its checkpoints (default: none, so a spot eviction loses all its work)",
    "not_before": "its earliest start, such as 2026-01-05T12:00:00Z; its nodes are requested one boot time ahead",
    "spot": "false if it may not run on a spot node (default: true)",
    "max_wait_s": "seconds that it may lose in all, to waiting, evictions and moves, for a lower price (default: its "
    "team's or group's, else 0)",
    "deadline": "when it should have ended, such as 2026-01-05T12:00:00Z; until it must start, its waiting is free",
    "movable": "true if you will stop it and submit it again when --wait-for-move says so (default: false)",
    "grace_s": "seconds that it takes to stop for a move (default: 0)",
    "first_submitted_at": "after an eviction or a move: the time that the first --wait printed under this name",
    "reply_key": "the secret name of its answer, 32 to 128 characters (default: with --wait, a random one)",
    "fleet": "the fleet that is to choose its cluster, in place of --cluster; a submission needs --wait",
    "regions": "the only regions that it may run in, such as westeurope,northeurope (default: any)",
    "checkpoint_follows": "true if every cluster of its fleet can read its checkpoint (default: the fleet's setting)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job_id", help="your id for the job; once the job has ended, a retry may use it again")
    parser.add_argument(
        "--event",
        choices=get_args(Event),
        default="submitted",
        help="what has happened to the job (default: %(default)s)",
    )
    parser.add_argument(
        "--node",
        dest="node_names",
        action="append",
        metavar="NAME",
        help="with --event started: a node that it runs on, as AKS names it; repeat it for several",
    )
    for name, meaning in _OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", help=meaning)
    waits = parser.add_mutually_exclusive_group()
    waits.add_argument(
        "--wait",
        action="store_true",
        help="wait until Poolcast says when and where to start the job, and print that; an interrupt cancels the job",
    )
    waits.add_argument(
        "--wait-for-move",
        action="store_true",
        help="send nothing, and wait until Poolcast asks to move the running job that has this --reply-key",
    )
    parser.add_argument("--json", action="store_true", help="with either wait: print the answer as JSON")
    add_connection_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    fields = {name: getattr(arguments, name) for name in ("job_id", "event", "node_names", *_OPTIONS)}
    fields["cluster"] = arguments.cluster
    _check_waiting(arguments)
    if arguments.wait:
        fields["reply_key"] = arguments.reply_key or new_reply_key()
    message = Message.checked(fields)  # a mistake is named even where there is nothing to send to
    if 0 < parse_bytes(message.memory or 0) < MIB:
        raise InputError(f"--memory: a bare number is bytes; did you mean {arguments.memory}Gi?")
    account, _ = find_account(arguments)
    client = JobClient(
        account.queues.get_queue_client(JOBS_QUEUE),
        cluster=arguments.cluster,
        fleet=arguments.fleet,
        answers=lambda: account.blobs.get_container_client(ANSWERS_CONTAINER),
    )
    with reporting_failures():
        if arguments.wait:
            ticket = client.request(**fields)
            _print(_wait(client, ticket, message), ticket, arguments)
        elif arguments.wait_for_move:
            ticket = client.ticket(**fields)
            move = ticket.wait_for_move()
            assert move, "only a timeout ends the wait without one"
            _print(move, ticket, arguments)
        else:
            client.send(fields)
            print(f"{printable(arguments.job_id)}: sent the event `{arguments.event}`")
    return 0


def _check_waiting(arguments: argparse.Namespace) -> None:
    waits = arguments.wait or arguments.wait_for_move
    if waits and arguments.event != "submitted":
        raise InputError(f"--event {arguments.event} gets no answer, so there is nothing to wait for")
    if arguments.wait_for_move and not arguments.reply_key:
        raise InputError("--wait-for-move needs the --reply-key that --wait printed")
    if arguments.fleet and arguments.event == "submitted" and not (waits or arguments.reply_key):
        raise InputError("--fleet needs --wait, since the job must be told its cluster")
    if arguments.json and not waits:
        raise InputError("--json prints an answer, so it needs --wait or --wait-for-move")


def _wait(client: JobClient, ticket: Ticket, message: Message) -> Answer:
    try:
        return ticket.wait(on_hold=lambda hold: print(_sentence(hold), file=sys.stderr))
    except KeyboardInterrupt:
        # Otherwise a node would be bought for a job that nobody is left to start.
        client.cancelled(message.job_id)
        raise


def _print(answer: Answer, ticket: Ticket, arguments: argparse.Namespace) -> None:
    handles = {"reply_key": ticket.reply_key}
    if arguments.wait:
        handles["first_submitted_at"] = ticket.first_submitted_at.isoformat()
    if arguments.json:
        print(json.dumps(answer.model_dump(mode="json") | handles, indent=2))
        return
    print(_sentence(answer))
    where = {
        "cluster": answer.cluster,
        "priority": answer.priority,
        "vm_size": answer.vm_size,
        "pools": ", ".join(answer.pools),
        "avoid_nodes": ", ".join(answer.avoid_nodes),
    }
    for name, value in (where | handles).items():
        if value:
            print(f"  {name}: {printable(value)}")


def _sentence(answer: Answer) -> str:
    return printable(f"{answer.job_id}: {answer.verdict}: {answer.reason}")
