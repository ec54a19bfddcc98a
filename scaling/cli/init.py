"""`poolcast init`."""

import argparse
import codecs
import json
import os
import re
from pathlib import Path

from pydantic import Field

from catalog.errors import InputError
from scaling.adoption.access import Access, described
from scaling.adoption.additions import Draft
from scaling.adoption.arm import Arm
from scaling.adoption.reservations import reserved_counts
from scaling.adoption.starter import cluster_entry, cluster_name, starter_configuration
from scaling.aks.api import AksError, Document
from scaling.cli.arguments import POOL_LIST
from scaling.cli.tables import wrapped
from scaling.config.clusters import Name, split_resource_id
from scaling.config.configuration import Configuration, read_configuration
from scaling.config.fields import Section, validated
from scaling.config.output_files import whole_file
from scaling.simulation.pool_list import read_pool_documents
from scaling.store.names import CONFIG_BLOB

_SCHEMA_FILE = "poolcast.schema.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pools", type=Path, metavar="FILE", help=f"{POOL_LIST}; with it, nothing is read from Azure")
    parser.add_argument(
        "--resource-id",
        metavar="ID",
        help="the cluster's Azure resource id; without --pools, its pools are read with your own sign-in "
        "(default: the id in the pool list)",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path(CONFIG_BLOB),
        metavar="FILE",
        help="the file to write or add to, or - for standard output (default: %(default)s)",
    )
    parser.add_argument("--force", action="store_true", help="replace the file if it exists, instead of adding to it")
    parser.add_argument("--name", help="the cluster's name in the configuration (default: its name in Azure)")
    parser.add_argument(
        "--fleet",
        metavar="NAME",
        help="put the cluster in this fleet, which is made if need be; the file may have the cluster already",
    )
    parser.add_argument(
        "--home",
        metavar="CLUSTER",
        help="for a new fleet: the cluster that has the jobs' data, which joins it too "
        "(default: the file's only other cluster that is in no fleet)",
    )


class _Names(Section):
    name: Name | None = Field(alias="--name")
    fleet: Name | None = Field(alias="--fleet")
    home: Name | None = Field(alias="--home")


def run(arguments: argparse.Namespace) -> int:
    given = {"--name": arguments.name, "--fleet": arguments.fleet, "--home": arguments.home}
    names, output = validated(_Names, given, "init"), arguments.output
    if names.home and not names.fleet:
        raise InputError("--home: goes with --fleet")
    resource_id, pools = _read(arguments)
    origin = str(arguments.pools or resource_id)

    def entry(name: str) -> str:
        reserved = {} if arguments.pools else reserved_counts(Arm(Access(resource_id, os.environ)), pools)
        return cluster_entry(name, resource_id, pools, origin, reserved)

    name, encoding = names.name or cluster_name(resource_id), "utf-8"
    adds = str(output) != "-" and output.is_file() and not arguments.force
    if adds:
        text, encoding = _as_saved(output)
        draft = Draft(text, str(output))
        known = _name_in(draft.configuration, resource_id)
        if known is None:
            draft.add_cluster(name, entry(name))
        elif names.fleet and names.name in (None, known):
            name = known
        else:
            raise InputError(f"{output}: exists already, and has this cluster as {known}; --force replaces the file")
    else:
        has_schema = str(output) != "-" and (output.parent / _SCHEMA_FILE).exists()
        header = f"# yaml-language-server: $schema={_SCHEMA_FILE}\n" if has_schema else ""
        draft = Draft(header + starter_configuration(entry(name)), f"the configuration made from {origin}")
        draft.changes.append(f"Wrote {output}, with dry_run on.")
    if names.fleet:
        draft.put_in_fleet(name, names.fleet, names.home)
    draft.check()
    if str(output) == "-":
        print(draft.text, end="")
        return 0
    _write(output, draft.text, encoding, may_replace=adds or arguments.force)
    print(wrapped(f"{' '.join(draft.changes)} Look over its limits, then run `poolcast check {output}`."))
    return 0


def _as_saved(path: Path) -> tuple[str, str]:
    """The file's text, with any byte-order mark, and the encoding that turns it into the same bytes again."""
    try:
        read_configuration(path)
        data = path.read_bytes()
    except InputError as error:
        raise InputError(f"{error}\n{path} exists already; mend it, or replace it with --force") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
    return data.decode(encoding), encoding


def _name_in(configuration: Configuration, resource_id: str) -> str | None:
    clusters = configuration.clusters.items()
    return next((name for name, each in clusters if each.resource_id.lower() == resource_id.lower()), None)


def _write(output: Path, text: str, encoding: str, *, may_replace: bool) -> None:
    try:
        with whole_file(output, may_replace=may_replace, encoding=encoding) as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{output}: exists already; --force replaces it") from None
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}") from None


def _read(arguments: argparse.Namespace) -> tuple[str, dict[str, Document]]:
    if arguments.pools:
        documents = read_pool_documents(arguments.pools)
        ids = {re.sub("(?i)/agentPools/[^/]*$", "", pool["id"]) for pool in documents if pool["id"]}
        if len({each.lower() for each in ids}) > 1:
            raise InputError(f"{arguments.pools}: has the pools of several clusters; give one cluster's at a time")
        pools = {pool["name"].lower(): pool for pool in documents}
        if ids and not arguments.resource_id:
            return _checked(min(ids), f"{arguments.pools}: id"), pools
        if not arguments.resource_id:
            raise InputError(f"{arguments.pools}: no pool has an id to tell the cluster by; add --resource-id")
        return _checked(arguments.resource_id, "--resource-id"), pools
    if not arguments.resource_id:
        raise InputError("give --pools with a pool list, or --resource-id to read the cluster itself")
    access = Access(_checked(arguments.resource_id, "--resource-id"), os.environ)
    try:
        return arguments.resource_id, {pool["name"]: pool["properties"] for pool in access.aks.list_pools()}
    except AksError as error:
        raise InputError(f"the cluster could not be read: {described(error)}") from None


def _checked(resource_id: str, origin: str) -> str:
    try:
        split_resource_id(resource_id)
    except ValueError as error:
        raise InputError(f"{origin}: {error}") from None
    return resource_id
