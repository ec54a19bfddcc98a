"""How the other commands find a running sandbox."""

import json
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from catalog.errors import InputError
from scaling.config.cache import cache_directory
from scaling.config.output_files import whole_file
from scaling.runtime.settings import ARM_ENDPOINT

# Announced beside the app settings: where its controls are, and the id of the cluster that it simulates.
CONTROLS = "POOLCAST_SANDBOX_CONTROLS"
CLUSTER_ID = "POOLCAST_SANDBOX_CLUSTER_ID"


def _address_file() -> Path:
    return cache_directory() / "sandbox.json"


@contextmanager
def announce_sandbox(app_settings: Mapping[str, str]) -> Iterator[None]:
    path, text = _address_file(), json.dumps(dict(app_settings))
    with whole_file(path, private=True) as file:
        file.write(text)
    try:
        yield
    finally:
        # A sandbox that was started later has taken the file over.
        if path.exists() and path.read_text() == text:
            path.unlink()


def find_sandbox() -> dict[str, str] | None:
    """Its app settings, if one is running."""
    try:
        app_settings: dict[str, str] = json.loads(_address_file().read_text())
        socket.create_connection(("127.0.0.1", urlsplit(app_settings[ARM_ENDPOINT]).port), timeout=2).close()
    except (OSError, ValueError):
        return None
    return app_settings


def running_sandbox() -> dict[str, str]:
    if (app_settings := find_sandbox()) is None:
        raise InputError("no sandbox is running; start `poolcast sandbox` in another terminal")
    return app_settings
