"""Every command, by the task that it serves."""

from collections.abc import Mapping
from typing import NamedTuple


class Subcommand(NamedTuple):
    # Its module in this package.
    module: str
    summary: str
    # What follows the command's name.
    example: str


TASKS: Mapping[str, Mapping[str, Subcommand]] = {
    "Try it, with nothing deployed": {
        "demo": Subcommand("demo", "watch a few jobs get their nodes on a simulated AKS", ""),
        "plan": Subcommand(
            "plan", "show what Poolcast would do now, from saved files", "--pools pools.json --kubernetes cluster.json"
        ),
        "replay": Subcommand(
            "replay",
            "work out what Poolcast would have cost on past jobs",
            "--prometheus http://localhost:9090 --since 30d --pools pools.json",
        ),
        "sandbox": Subcommand(
            "sandbox",
            "run the app against a simulated AKS, to practise on",
            "--pools pools.json --config poolcast.yaml",
        ),
    },
    "Set it up": {
        "init": Subcommand("init", "write a configuration for a cluster's pools, or add to one", "--pools pools.json"),
        "check": Subcommand("check", "find what is wrong with a configuration or a cluster", "poolcast.yaml --live"),
        "config push": Subcommand("config_push", "give the app a configuration", "poolcast.yaml --storage ACCOUNT"),
        "config schema": Subcommand(
            "config_schema", "print the configuration's JSON Schema, for editors", "> poolcast.schema.json"
        ),
        "rehearse": Subcommand("rehearse", "have the app try its writes on one cheap node", "--storage ACCOUNT"),
        "adopt": Subcommand("adopt", "take pools over from the cluster autoscaler", "gpu --dry-run"),
        "release": Subcommand("release", "give pools back to the cluster autoscaler", "gpu"),
        "history import": Subcommand(
            "history_import", "load past jobs, so that forecasts start warm", "sacct.txt --storage ACCOUNT"
        ),
    },
    "See what it is doing": {
        "status": Subcommand("status", "show pools, waiting jobs, spend and what needs attention", "--storage ACCOUNT"),
        "explain": Subcommand(
            "explain", "say why a job waits, a node stays or a decision was made", "research/train-7"
        ),
        "history": Subcommand(
            "history", "list decisions, job runs, scale-ups or rejected messages", "--status failed --since 24h"
        ),
        "cost": Subcommand("cost", "show spend by team, group or job name", "--by team --since 7d"),
        "report": Subcommand("report", "write a page on demand, cost and waits", "--since 7d --output report.html"),
        "forecast": Subcommand("forecast", "show a job's expected run time, and what it rests on", "finetune --gpus 1"),
    },
    "Steer it": {
        "pause": Subcommand("control", "stop changing a cluster or a group", "gpu"),
        "resume": Subcommand("control", "end a pause", "gpu"),
        "scale": Subcommand("control", "keep at least so many nodes in a group for a while", "gpu 4 --for 2h"),
        "drain": Subcommand("control", "let a node's jobs finish, then remove it", "aks-gpu-12345678-vmss000001"),
        "ignore": Subcommand("control", "leave a node alone", "aks-gpu-12345678-vmss000001"),
        "clear-hold": Subcommand("control", "try again now what Azure has refused", "Standard_NC24ads_A100_v4"),
        "submit": Subcommand("submit", "announce a job, or its start or end", "run-41 --gpus 1"),
    },
    "Look things up": {
        "sizes": Subcommand("sizes", "list VM sizes, with their prices", "A100 --gpus 2"),
        "prices": Subcommand("prices", "fetch a region's current prices, for the other commands", "westeurope"),
        "resources": Subcommand(
            "resources", "print the requests that give a pod its share of a node", "Standard_NC96ads_A100_v4 --gpus 1"
        ),
        "modes": Subcommand("modes", "show each scaling mode's settings", "auto"),
        "bench": Subcommand("bench", "measure how long pools take to scale", "examples/bench/d2ds-v5.yaml"),
    },
}
COMMANDS = {name: command for commands in TASKS.values() for name, command in commands.items()}


def example_of(name: str) -> str:
    return f"poolcast {name} {COMMANDS[name].example}".rstrip()


def overview(prefix: str = "") -> str:
    """The commands whose names start with `prefix`, under their tasks."""
    width, sections = max(map(len, COMMANDS)), []
    for task, commands in TASKS.items():
        lines = [f"  {name:{width}}  {each.summary}" for name, each in commands.items() if name.startswith(prefix)]
        if lines:
            sections.append("\n".join([f"{task}:", *lines]))
    return "\n\n".join([*sections, "`poolcast COMMAND --help` gives a command's options and an example."])
