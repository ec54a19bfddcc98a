"""`poolcast config push`."""

import argparse
from difflib import unified_diff
from pathlib import Path

from catalog.errors import InputError
from scaling.adoption.checks import Facts, Finding, Severity, findings_on, findings_on_fleet, require_clusters
from scaling.cli.arguments import CONFIG_FILE
from scaling.cli.check import print_findings
from scaling.cli.connection import add_sandbox_argument, add_storage_argument, connected
from scaling.cli.tables import printable
from scaling.config.configuration import Configuration, parse_configuration
from scaling.config.fetched_prices import local_catalog
from scaling.config.files import decode, read_text
from scaling.runtime.app import App
from scaling.runtime.catalogs import stored_catalog
from scaling.runtime.published import NoConfigurationError
from scaling.store.job_log import JobLog
from scaling.store.names import CLOUDINFO_BLOB, CONFIG_BLOB, CONFIG_CONTAINER
from scaling.store.ports import Blobs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        default=Path(CONFIG_BLOB),
        help=f"{CONFIG_FILE}; a {CLOUDINFO_BLOB} beside it is uploaded too",
    )
    add_storage_argument(parser)
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="check the file and show how it differs from the published one, but upload nothing",
    )
    add_sandbox_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    origin, beside = str(arguments.file), arguments.file.parent / CLOUDINFO_BLOB
    # In the order of upload, so that the new configuration never meets the old zones.
    texts = {CLOUDINFO_BLOB: read_text(beside)} if beside.exists() else {}
    texts[CONFIG_BLOB] = read_text(arguments.file)
    configuration = parse_configuration(texts[CONFIG_BLOB], origin, texts.get(CLOUDINFO_BLOB))
    require_clusters(configuration, origin)
    with connected(arguments) as app:
        blobs = app.storage.blobs
        kept = None if CLOUDINFO_BLOB in texts else blobs.read(CONFIG_CONTAINER, CLOUDINFO_BLOB)
        if kept is not None:
            print(f"The published {CLOUDINFO_BLOB} stays; a `cloud:` block or a new file replaces it.")
            configuration = parse_configuration(texts[CONFIG_BLOB], origin, decode(kept, CLOUDINFO_BLOB))
        _review(app, configuration, origin)
        changed = {name: text for name, text in texts.items() if _show_change(blobs, name, text)}
        for name, text in changed.items() if not arguments.dry_run else ():
            blobs.write(CONFIG_CONTAINER, name, text.encode())
    for name, cluster in configuration.clusters.items():
        print(f"{name}: {'dry run; nothing is changed' if cluster.dry_run else 'live; nodes are bought and removed'}")
    if not changed:
        print("This is published already.")
    else:
        print("Not published: --dry-run." if arguments.dry_run else "Published. The app reads it within 30 seconds.")
    return 0


def _review(app: App, configuration: Configuration, origin: str) -> None:
    """Goes by the app's own catalogs, which may have sizes that the built-in one lacks."""
    found, facts = {}, {}
    for name in configuration.clusters:
        stored = stored_catalog(app.storage.blobs, name)
        facts[name] = Facts(catalog=stored or local_catalog(None), knows_region=stored is not None)
        found[name] = _without_notes(findings_on(configuration, name, facts[name]))
    errors = [f"clusters.{name}.{f.problem}" for name, each in found.items() for f in each if f.level is Severity.ERROR]
    if errors:
        raise InputError("\n".join(f"{origin}: {error}" for error in errors))
    app.check(configuration)
    _refuse_to_strand_messages(app, configuration, origin)
    # A fleet's findings refuse nothing: taking a region out in a hurry must work, although a team is bound to it.
    found |= {name: _without_notes(findings_on_fleet(configuration, name, facts)) for name in configuration.fleets}
    print_findings(found)


def _without_notes(findings: list[Finding]) -> list[Finding]:
    return [each for each in findings if each.level is not Severity.NOTE]


def _refuse_to_strand_messages(app: App, configuration: Configuration, origin: str) -> None:
    """A job's `finished` that is rejected for naming no cluster would leave its nodes paid for."""
    if configuration.implied_cluster or "default_cluster" in configuration.model_fields_set:
        return
    try:
        implied = app.configuration().implied_cluster
    except NoConfigurationError:
        return
    if implied in configuration.clusters and JobLog(app.storage.tables, implied).read():
        raise InputError(
            f"{origin}: {implied} has jobs from messages, and those that name no cluster would now be rejected. "
            f"Add `default_cluster: {implied}`, or `default_cluster: null` if every message names its cluster."
        )


def _show_change(blobs: Blobs, name: str, text: str) -> bool:
    published = blobs.read(CONFIG_CONTAINER, name)
    if published:
        old = published.decode(errors="replace").splitlines()
        for line in unified_diff(old, text.splitlines(), f"published {name}", f"new {name}", n=2, lineterm=""):
            print(printable(line))
    return published != text.encode()
