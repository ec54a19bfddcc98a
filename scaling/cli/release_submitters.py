"""The part of `poolcast release` that tells waiting submitters to start. It needs the storage account, not the app."""

import argparse
import os
from collections.abc import Iterator

from catalog.errors import InputError
from scaling.adoption.pool_edits import EditResult
from scaling.cli.connection import STORAGE_VARIABLE, connected
from scaling.cli.tables import printable
from scaling.planner.wording import counted, some_of
from scaling.runtime.answers import release_held_jobs
from scaling.runtime.app import App

_SUBJECT = "messages"


def release_submitters(arguments: argparse.Namespace, resource_id: str, name: str | None) -> Iterator[EditResult]:
    """`name` is the cluster's in the configuration, if that is at hand."""
    if not (arguments.storage or arguments.sandbox or os.environ.get(STORAGE_VARIABLE)):
        yield EditResult(_SUBJECT, "if any submitter waits for an answer, run this again with --storage to let it go")
        return
    try:
        with connected(arguments) as app:
            jobs = release_held_jobs(app.storage.blobs, name or _name_of(resource_id, app), dry_run=arguments.dry_run)
    except InputError as error:
        yield EditResult(_SUBJECT, f"submitters that wait for an answer may go on waiting: {error}", ok=False)
        return
    held = f"let {counted(len(jobs), 'held job')} go ({printable(some_of(jobs))})" if jobs else "no job has a hold"
    yield EditResult(_SUBJECT, f"{held}. A submitter that has had no answer yet starts its job too.")


def _name_of(resource_id: str, app: App) -> str:
    for name, cluster in app.configuration().clusters.items():
        if cluster.resource_id.lower() == resource_id.lower():
            return name
    raise InputError("the configuration in that storage account does not have this cluster")
