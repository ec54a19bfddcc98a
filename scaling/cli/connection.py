"""Finding a deployed app's storage account and a cluster, or their stand-ins in a running sandbox."""

import argparse
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from azure.core.exceptions import AzureError

from catalog.errors import InputError
from scaling.adoption.access import Access
from scaling.cli.arguments import CLUSTER_NAME
from scaling.cli.tables import warn
from scaling.config.configuration import Configuration
from scaling.reports.phrases import listed
from scaling.runtime import settings
from scaling.runtime.app import App
from scaling.runtime.clock import SystemClock
from scaling.runtime.published import NoConfigurationError
from scaling.sandbox.address import CLUSTER_ID, find_sandbox, running_sandbox
from scaling.store.azure import Account
from scaling.store.ports import StorageError

STORAGE_VARIABLE = "POOLCAST_STORAGE"


def add_sandbox_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sandbox", action="store_true", help="use the running `poolcast sandbox`, and never Azure")


def add_storage_argument(
    parser: argparse.ArgumentParser, default: str = f"${STORAGE_VARIABLE}, else the running sandbox"
) -> None:
    parser.add_argument(
        "--storage",
        metavar="ACCOUNT",
        help="the name of the app's storage account, reached with your `az login`, or a connection string "
        f"(default: {default})",
    )


def add_connection_arguments(parser: argparse.ArgumentParser) -> None:
    add_storage_argument(parser)
    add_sandbox_argument(parser)
    parser.add_argument("--cluster", metavar="NAME", help=CLUSTER_NAME)


def add_scope_arguments(parser: argparse.ArgumentParser, default: str) -> None:
    """For a command that covers a fleet as well as a cluster. The two share no name, so one option serves both."""
    add_storage_argument(parser)
    add_sandbox_argument(parser)
    parser.add_argument(
        "--cluster", "--fleet", metavar="NAME", help=f"a cluster or a fleet of the configuration (default: {default})"
    )


def cluster_meant(configuration: Configuration, name: str | None) -> str:
    """Somebody who names no cluster may have meant another, or all of them."""
    cluster = configuration.cluster_named(name)
    others = [each for each in configuration.clusters if each != cluster]
    if name is None and others:
        warn(f"this is for {cluster}, the default_cluster, and not for {listed(others)}; --cluster names another")
    return cluster


def find_account(arguments: argparse.Namespace) -> tuple[Account, dict[str, str]]:
    """The account, and the app settings that go with it."""
    environ = dict(os.environ)
    chosen = arguments.storage or environ.get(STORAGE_VARIABLE)
    is_forced = getattr(arguments, "sandbox", False)
    if is_forced and arguments.storage:
        raise InputError("--sandbox has a storage account of its own; leave --storage out")
    if is_forced or not chosen:
        sandbox = running_sandbox() if is_forced else find_sandbox()
        if sandbox is None:
            raise InputError("no storage account: give --storage, set POOLCAST_STORAGE, or start `poolcast sandbox`")
        environ |= sandbox
        chosen = environ[settings.CONNECTION_STRING]
    if "=" in chosen:
        try:
            return Account.from_connection_string(chosen), environ
        except ValueError:
            raise InputError("--storage: the connection string is malformed") from None
    if not re.fullmatch(r"[a-z0-9]{3,24}", chosen):
        raise InputError("--storage: should be a storage account's name, or a connection string")
    endpoints = {service: f"https://{chosen}.{service}.core.windows.net" for service in ("blob", "queue", "table")}
    return Account.from_endpoints(**endpoints, credential=settings.Identity()), environ


def cluster_access(resource_id: str, arguments: argparse.Namespace) -> Access:
    """A copy in the sandbox has its cluster's id, so while one runs, a forgotten flag must not reach the real one."""
    if arguments.sandbox:
        return Access(resource_id, {**os.environ, **running_sandbox()})
    copied = "" if os.environ.get(settings.ARM_ENDPOINT) else (find_sandbox() or {}).get(CLUSTER_ID, "")
    if copied.lower() == resource_id.lower():
        raise InputError("a sandbox is simulating this cluster; add --sandbox, or stop it to reach the real one")
    return Access(resource_id, os.environ)


@contextmanager
def reporting_failures() -> Iterator[None]:
    """A service that cannot be reached is for the user to mend, so it gets a message and no traceback."""
    try:
        yield
    except (StorageError, AzureError, NoConfigurationError) as error:
        raise InputError(str(error).partition("\n")[0]) from None


@contextmanager
def connected(arguments: argparse.Namespace) -> Iterator[App]:
    """The app's own view of its storage, under the identity of whoever is signed in."""
    account, environ = find_account(arguments)
    with reporting_failures():
        yield App(
            account.storage(), clock=SystemClock(), credential=settings.Identity(), environ=environ, keeps_copy=False
        )
