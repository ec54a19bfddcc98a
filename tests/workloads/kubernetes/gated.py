"""Pods and Jobs that have our scheduling gate."""

from scaling.model.decision import Action, ActionKind
from scaling.model.placement import Destination, Placement
from scaling.model.pools import Offering, Priority
from tests.workloads.kubernetes.bridge import SPOT
from tests.workloads.kubernetes.objects import batch_job, pod

GATE = {"name": "poolcast/placement"}
ON_SPOT_TOO = [{"key": SPOT, "value": "spot", "effect": "NoSchedule"}]
MOVABLE = {"poolcast/movable": "true"}
IGNORE_EVICTIONS = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
TO_SPOT, TO_REGULAR = Destination(priority=Priority.SPOT), Destination(priority=Priority.REGULAR)


def gated_pod(name, *size, **fields):
    return pod(name, *size, **{"schedulingGates": [GATE], "tolerations": ON_SPOT_TOO, **fields})


def gated_job(name, *size, rules=(IGNORE_EVICTIONS,), job_spec=None, **fields):
    job = batch_job(name, *size, **{"schedulingGates": [GATE], "tolerations": ON_SPOT_TOO, **fields})
    job["spec"] |= {"backoffLimit": 0, **({"podFailurePolicy": {"rules": list(rules)}} if rules else {})}
    job["spec"] |= job_spec or {}
    return job | {"apiVersion": "batch/v1"}


def action(kind: ActionKind, *jobs, to=None):
    placement = Placement(source="kubernetes", jobs=jobs, destination=to)
    return Action(kind=kind, group="", pool="", offering=Offering(""), reason="it is cheaper", placement=placement)
