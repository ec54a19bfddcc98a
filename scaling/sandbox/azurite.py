"""Azurite, Microsoft's emulator of Blob, Queue and Table Storage, as a child process that keeps nothing on disk."""

import base64
import os
import re
import secrets
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from catalog.errors import InputError
from scaling.config.cache import cache_directory

VERSION = "3.35.0"
DEFAULT_ACCOUNT = "poolcast"

_SERVICES = ("Blob", "Queue", "Table")
_SCRIPT = Path("node_modules/azurite/dist/src/azurite.js")
_START_TIMEOUT_S = 60
_INSTALL_TIMEOUT_S = 600
# We hold the other end of its standard input, so Azurite ends with us even if we are killed.
_LAUNCHER = "process.stdin.on('end', () => process.exit()).resume(); require(process.argv[1])"


class AzuriteUnavailableError(InputError):
    """Azurite cannot be installed or started on this machine."""


class Azurite:
    """Runs while entered, on free loopback ports. It is installed on first use, which `progress` is told of."""

    def __init__(
        self,
        accounts: Iterable[str] = (),
        *,
        cache: Path | None = None,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._accounts = dict.fromkeys((DEFAULT_ACCOUNT, *accounts))
        for account in self._accounts:
            if not re.fullmatch(r"[a-z0-9]{3,24}", account):
                raise ValueError(f"a storage account's name is 3 to 24 lower-case letters and digits, not {account!r}")
        self._home = (cache or cache_directory()).resolve() / f"azurite-{VERSION}"
        self._progress = progress
        self._key = base64.b64encode(secrets.token_bytes(32)).decode()
        self._urls: dict[str, str] = {}
        self._cleanup = ExitStack()

    @property
    def connection_string(self) -> str:
        return self.connection_string_for(DEFAULT_ACCOUNT)

    def connection_string_for(self, account: str) -> str:
        """Accounts share nothing, so one process can give every test an empty one."""
        if account not in self._accounts:
            raise ValueError(f"Azurite was not started with an account named {account!r}")
        if not self._urls:
            raise RuntimeError("Azurite is not running")
        endpoints = "".join(f"{service}Endpoint={url}/{account};" for service, url in self._urls.items())
        return f"DefaultEndpointsProtocol=http;AccountName={account};AccountKey={self._key};{endpoints}"

    def __enter__(self) -> Self:
        node = _find_program("node")
        if not (self._home / _SCRIPT).exists():
            self._install()
        with ExitStack() as cleanup:
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="poolcast-azurite-")))
            log = scratch / "output.log"
            process = cleanup.enter_context(self._start(node, log))
            cleanup.callback(process.kill)  # there is nothing for it to save
            self._urls = _await_urls(process, log)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._urls = {}
        self._cleanup.close()

    def _start(self, node: str, log: Path) -> "subprocess.Popen[bytes]":
        command = [node, "-e", _LAUNCHER, "--", str(self._home / _SCRIPT)]
        # Current SDKs speak a newer API version than Azurite admits to knowing.
        command += ["--silent", "--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]
        for service in map(str.lower, _SERVICES):
            command += [f"--{service}Host", "127.0.0.1", f"--{service}Port", "0"]
        accounts = ";".join(f"{account}:{self._key}" for account in self._accounts)
        with log.open("wb") as output:
            return subprocess.Popen(
                command,
                cwd=log.parent,
                env=os.environ | {"AZURITE_ACCOUNTS": accounts},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C must leave storage up while the functions wind down
            )

    def _install(self) -> None:
        """Install beside the final place and rename, so that nobody ever sees half an installation."""
        npm = _find_program("npm")
        self._progress(f"Installing Azurite {VERSION} into {self._home} (first run only)")
        try:
            self._home.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix="installing-", dir=self._home.parent) as scratch:
                staged = Path(scratch, "azurite")
                staged.mkdir()
                options = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
                subprocess.run(
                    [npm, "install", "--prefix", str(staged), *options, f"azurite@{VERSION}"],
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    check=True,
                    timeout=_INSTALL_TIMEOUT_S,
                )
                staged.rename(self._home)
        except subprocess.CalledProcessError as error:
            raise AzuriteUnavailableError(f"npm could not install Azurite {VERSION}:\n{_tail(error.stderr)}") from error
        except (OSError, subprocess.TimeoutExpired) as error:
            if not (self._home / _SCRIPT).exists():  # otherwise another process got there first
                raise AzuriteUnavailableError(
                    f"cannot install Azurite into {self._home}: {error}. "
                    "Remove that folder if it exists, or set POOLCAST_CACHE_DIR to another."
                ) from error


def _find_program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise AzuriteUnavailableError(
            f"`{name}` is not on the PATH. The sandbox's storage is Azurite, which needs Node.js 20 or later "
            "with npm: install it from https://nodejs.org and try again."
        )
    return path


def _await_urls(process: "subprocess.Popen[bytes]", log: Path) -> dict[str, str]:
    deadline = time.monotonic() + _START_TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        text = log.read_text(encoding="utf-8", errors="replace")
        urls = dict(re.findall(r"Azurite (\w+) service is successfully listening at (\S+)\n", text))
        if len(urls) == len(_SERVICES):
            return urls
        time.sleep(0.02)
    raise AzuriteUnavailableError(f"Azurite did not start (it needs Node.js 20 or later):\n{_tail(log.read_bytes())}")


def _tail(output: bytes) -> str:
    return "\n".join(output.decode(errors="replace").strip().splitlines()[-15:])
