"""Arguments that several commands take, and the words that their help shares."""

import argparse

from scaling.store.names import CONFIG_BLOB

CONFIG_FILE = f"the configuration file (default: {CONFIG_BLOB})"
ANY_CONFIG_FILE = f"a {CONFIG_BLOB}, or the autoscaling_config.yaml of de.NBI's Slurm autoscaler"
CLUSTER_NAME = "the cluster's name in the configuration; needed if it has several and no default_cluster"
POOL_LIST = "the saved output of `az aks nodepool list -o json`"
KUBECONFIG = "reach Kubernetes through this file's current context (default: sign in with your Entra identity)"
WHEN = "a duration back from now, such as 7d, or a UTC date or time, such as 2026-01-05T12:00"


def add_json_argument(parser: argparse._ActionsContainer, content: str) -> None:
    parser.add_argument("--json", action="store_true", help=f"print one JSON document instead, with {content}")
