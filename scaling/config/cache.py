"""The folder in which commands keep what they download."""

import os
import sys
from pathlib import Path


def cache_directory() -> Path:
    """POOLCAST_CACHE_DIR, or else the platform's place for caches."""
    if chosen := os.environ.get("POOLCAST_CACHE_DIR"):
        return Path(chosen).expanduser()
    usual = {"darwin": "~/Library/Caches", "win32": "~/AppData/Local"}.get(sys.platform, "~/.cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual).expanduser() / "poolcast"
