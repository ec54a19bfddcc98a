"""`poolcast modes`: each mode's effective settings."""

import argparse
import json
from datetime import timedelta
from pathlib import Path
from typing import Any

from catalog.sizes import builtin_catalog
from scaling.adoption.schema import descriptions_of
from scaling.cli.arguments import ANY_CONFIG_FILE, add_json_argument
from scaling.cli.tables import format_table, wrapped
from scaling.config.configuration import Configuration, read_configuration
from scaling.config.modes import AUTO_KEYS, Mode
from scaling.config.modes_builtin import AUTO, BASIC
from scaling.config.modes_warnings import mode_warnings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        nargs="?",
        metavar="MODE",
        help="show every setting of this mode, and its effect (default: all modes, by how they differ from `basic`)",
    )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help=f"apply the mode settings in this file: {ANY_CONFIG_FILE} (default: the built-in settings)",
    )
    add_json_argument(parser, "`active_mode`, `modes` and `warnings`")


def run(arguments: argparse.Namespace) -> int:
    configuration = read_configuration(arguments.config) if arguments.config else Configuration()
    scaling = configuration.scaling
    names = [arguments.name] if arguments.name else scaling.mode_names
    modes = {name: _settings(configuration, name) for name in names}
    warnings = [text for name in names for text in mode_warnings(name, scaling.effective(name), builtin_catalog())]
    active = scaling.active_mode or AUTO
    if arguments.json:
        print(json.dumps({"active_mode": active, "modes": modes, "warnings": warnings}, indent=2))
        return 0
    basic = _settings(configuration, BASIC)
    for name, settings in modes.items():
        title = f"{name} (active)" if name == active else name
        print(wrapped(f"{title}: {settings['info']}", rest="    "))
        in_full = arguments.name or name in (AUTO, BASIC)
        shown = [key for key, value in settings.items() if key != "info" and (in_full or value != basic[key])]
        if arguments.name:
            effects = dict(descriptions_of(Mode))
            rows = [(key, json.dumps(settings[key]), effects.get(key, "See docs/auto.md.")) for key in shown]
            table = format_table(("setting", "value", "effect"), rows)
        else:
            heading = "setting" if in_full else "differs from basic in"
            table = format_table((heading, "value"), [(key, json.dumps(settings[key])) for key in shown])
        print("".join(f"  {line}\n" for line in table.splitlines()))
    for text in warnings:
        print(wrapped(text, "warning: ", "  "))
    return 0


def _settings(configuration: Configuration, name: str) -> dict[str, Any]:
    mode = configuration.scaling.effective(name)
    if name != AUTO:
        settings = mode.model_dump(mode="json")
    else:
        own = {
            key: value.total_seconds() if isinstance(value, timedelta) else value for key, value in configuration.auto
        }
        settings = own | mode.model_dump(mode="json", include=set(AUTO_KEYS))
    return {
        key: int(value) if isinstance(value, float) and value.is_integer() else value for key, value in settings.items()
    }
