"""`--region`, for the commands that work from files."""

import argparse

from scaling.config.configuration import Configuration
from scaling.config.fetched_prices import region_named
from scaling.simulation.pool_list import read_location


def add_region_argument(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--region", help=f"the cluster's Azure region, for its prices; see `poolcast prices` (default: {default})"
    )


def given_region(arguments: argparse.Namespace) -> str | None:
    """That of `--region`, or else of a `--pools` file from `az aks show`. A list of pools names no region."""
    if arguments.region is not None:
        return region_named(arguments.region, "--region")
    # A pipe can be read only once, and that is for its pools.
    location = read_location(arguments.pools) if arguments.pools and arguments.pools.is_file() else None
    return region_named(location, f"{arguments.pools}: location") if location else None


def replay_region(arguments: argparse.Namespace, configuration: Configuration) -> str | None:
    return given_region(arguments) or configuration.reserved_region
