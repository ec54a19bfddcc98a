"""`poolcast rehearse`: asks the deployed app for a rehearsal, and shows what it finds."""

import argparse
import getpass
import json
import sys
from datetime import timedelta
from time import sleep
from typing import Any

from catalog.errors import InputError
from catalog.prices import hourly
from catalog.sizes import Catalog, VmSize
from scaling.adoption.access import nodepool_command
from scaling.cli.arguments import add_json_argument
from scaling.cli.connection import add_connection_arguments, cluster_meant, connected
from scaling.cli.prompts import agreed
from scaling.cli.tables import wrapped
from scaling.config.fields import suggestion
from scaling.model.controls import Command, Verb
from scaling.model.pools import Pool
from scaling.rehearsal.assumptions import ASSUMPTIONS, OUT_OF_REACH
from scaling.rehearsal.record import TIME_LIMIT, Rehearsal, Step
from scaling.runtime.app import App
from scaling.runtime.stored_state import ClusterState, read_state
from scaling.runtime.wakeups import request_cycle
from scaling.store.commands import Commands

_POLL_S = 2
# A confirmation is for now, and not for whenever a stopped app comes back.
_TAKEN_WITHIN = timedelta(minutes=5)
_TIMEOUT = TIME_LIMIT + timedelta(minutes=15)
# The least that AKS runs a node on.
_LEAST_CPUS, _LEAST_MEMORY_MIB = 2, 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The app makes a pool of one node, taints the node, and deletes both, even in a dry run. Expect "
        "about ten minutes and a few cents. It exits with 1 if something that Poolcast needs did not work."
    )
    parser.add_argument(
        "--size",
        metavar="VM_SIZE",
        help="the VM size of the one node (default: the cheapest of the system pool's family)",
    )
    parser.add_argument(
        "--template",
        metavar="POOL",
        help="the pool to copy, less its placement group and reservation; rehearse once for each subnet (default: "
        "the first group's template, else a system pool)",
    )
    parser.add_argument(
        "--yes", action="store_true", help="do not ask before spending money; needed where there is no terminal"
    )
    parser.add_argument("--last", action="store_true", help="show the result of the latest rehearsal, and start none")
    add_json_argument(
        parser,
        "`ok`, `finished`, `waiting_for`, `asked_at`, `pool`, `vm_size` and `assumptions`, each with `code`, "
        "`assumption`, `held`, `needed`, `seen` and `remedy`",
    )
    add_connection_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    with connected(arguments) as app:
        cluster = cluster_meant(app.configuration(), arguments.cluster)
        state = read_state(app.storage.blobs, cluster)
        record = state.rehearsal if state else None
        if record and record.is_running and not arguments.last:
            _say("A rehearsal is running already; following it.")
        elif not arguments.last:
            command = _command(app, cluster, arguments)
            if command is None:
                return 1
            record = _begin(app, cluster, command)
        if record is None:
            raise InputError(f"{cluster} has had no rehearsal")
        if not arguments.last:
            record = _follow(app, cluster, record)
        resource_id = app.cluster(cluster).settings.resource_id
    document = _document(record)
    print(json.dumps(document, indent=2) if arguments.json else _text(document, resource_id))
    return 0 if record.has_passed else 1


def _command(app: App, cluster: str, arguments: argparse.Namespace) -> Command | None:
    """`None` if the user says no."""
    state, config = _first_reading(app, cluster), app.cluster(cluster).config
    if "" in state.overrides.paused:
        raise InputError(f"{cluster} is paused; run `poolcast resume` first")
    pools = {name: reading.pool for name, reading in state.pools.readings.items()}
    if not pools:
        raise InputError(f"the app sees no pool of {cluster}: {state.pools.halted(config)}")
    system = min(pools.values(), key=lambda pool: not pool.system)
    templates = (group.template_pool for group in config.policy.groups.values() if group.template_pool in pools)
    template = arguments.template or next(templates, system.name)
    if template not in pools:
        raise InputError(f"--template: {cluster} has no pool {template}{suggestion(template, list(pools))}")
    size = config.catalog.require(arguments.size) if arguments.size else _cheap_size(config.catalog, system)
    _say(
        f"The app will make a pool like {template} in {cluster}, with one {size.name} node at "
        f"{hourly(size.price_per_hour, size.price_source)}, and delete it again.\n"
        "That takes about ten minutes on Azure, touches no other pool, and is done even in a dry run."
    )
    if not agreed("Go ahead?", arguments):
        return None
    now, user = app.clock.now(), getpass.getuser()
    return Command(verb=Verb.REHEARSE, subject=size.name, template=template, at=now, until=now + _TAKEN_WITHIN, by=user)


def _first_reading(app: App, cluster: str) -> ClusterState:
    """An app that has just been deployed may have yet to run a cycle."""
    deadline = app.clock.now() + timedelta(minutes=1)
    while True:
        state = read_state(app.storage.blobs, cluster)
        if state is not None:
            return state
        if app.clock.now() > deadline:
            raise InputError(f"no cycle has run for {cluster}; check that the function app is running")
        sleep(_POLL_S)


def _cheap_size(catalog: Catalog, system: Pool) -> VmSize:
    """The system pool's family is sure to be allowed in the subscription, and to have some quota."""
    known = catalog.get(system.offering.vm_size)
    usable = [
        size
        for size in catalog.sizes
        if size.cpus >= _LEAST_CPUS and size.memory_mib >= _LEAST_MEMORY_MIB
        if not (size.gpus or size.retired or size.restricted)
    ]
    if not usable:
        raise InputError("the catalog has no small size to rehearse on; give --size")
    return min(usable, key=lambda size: (known is None or size.family != known.family, size.price_per_hour))


def _begin(app: App, cluster: str, command: Command) -> Rehearsal:
    commands = Commands(app.storage.tables, cluster)
    key = commands.add(command)
    while key in commands.waiting() and app.clock.now() < command.at + _TAKEN_WITHIN:
        request_cycle(app, cluster)
        sleep(_POLL_S)
    record = _stored(app, cluster)
    if record is None or not (record.asked_at == command.at or record.is_running):
        raise InputError("no cycle took the command in time, so nothing is made; check that the app is running")
    return record


def _follow(app: App, cluster: str, record: Rehearsal) -> Rehearsal:
    """Until the end, or until the app is refused the deletion of its pool, which only the user can mend."""
    _say(f"Its pool is {record.pool}. Ctrl-C is safe: the app goes on, and cleans up.")
    deadline, said = app.clock.now() + _TIMEOUT, ""
    while record.is_running and "delete_pool" not in record.findings and app.clock.now() < deadline:
        if record.waiting_for not in ("", said):
            said = record.waiting_for
            _say(f"{app.clock.now():%H:%M:%S}  waiting for {said}")
        sleep(_POLL_S)
        record = _stored(app, cluster) or record
    return record


def _stored(app: App, cluster: str) -> Rehearsal | None:
    state = read_state(app.storage.blobs, cluster)
    return state.rehearsal if state else None


def _document(record: Rehearsal) -> dict[str, Any]:
    assumptions = []
    for key, assumption in ASSUMPTIONS.items():
        finding = record.findings.get(key)
        assumptions.append(
            {
                "code": key,
                "assumption": assumption.statement,
                "held": finding.held if finding else None,
                "needed": assumption.is_needed,
                "seen": finding.seen if finding else "",
                "remedy": assumption.remedy if finding and not finding.held else None,
            }
        )
    return {
        "ok": record.has_passed,
        "finished": record.step is Step.DONE,
        "waiting_for": record.waiting_for or None,
        "asked_at": record.asked_at.isoformat(),
        "pool": record.pool,
        "vm_size": record.vm_size,
        "assumptions": assumptions,
    }


def _text(document: dict[str, Any], resource_id: str) -> str:
    lines = []
    for each in document["assumptions"]:
        verdict = {True: "held", None: "not tried", False: "NOT HELD" if each["needed"] else "not held"}[each["held"]]
        lines.append(wrapped(each["assumption"], f"{verdict:<11}", " " * 11))
        if each["held"] is False:
            said = (f"{label}: {each[label.lower()]}" for label in ("Seen", "Remedy") if each[label.lower()])
            lines += [wrapped(text, " " * 13, " " * 15) for text in said]
    ending = [
        "",
        "A step is not tried if it needs Kubernetes and none is configured, if it shows only when Azure fails, or "
        "if an earlier step failed.",
        f"One node cannot show {OUT_OF_REACH}.",
    ]
    if not document["finished"]:
        delete = nodepool_command(resource_id, "delete", document["pool"])
        ending.append(f"The rehearsal has not ended: it waits for {document['waiting_for'] or 'a cycle'}.")
        ending.append(f"Its pool may be costing money. The app will delete it, or you can: `{delete}`")
    elif document["ok"]:
        ending.append("The rehearsal passed, and left nothing behind.")
    else:
        ending.append("The rehearsal failed, and left nothing behind. Fix what is NOT HELD before you end the dry run.")
    return "\n".join([*lines, *map(wrapped, ending)])


def _say(text: str) -> None:
    """Standard output is kept for the result."""
    print("\n".join(map(wrapped, text.split("\n"))), file=sys.stderr, flush=True)
