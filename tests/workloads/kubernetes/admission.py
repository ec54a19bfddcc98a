"""Policies against Poolcast's writes. The API server is slow to apply one and to drop it, so both are waited for."""

from contextlib import contextmanager

from tests.workloads.kubernetes.control_plane import wait_for
from tests.workloads.kubernetes.objects import node, pod

ADMISSION = "/apis/admissionregistration.k8s.io/v1"


def denying_taints(plane):
    """As Deployment Safeguards do, though by the API server's own admission policies and not Gatekeeper."""
    expression = "!has(object.spec.taints) || object.spec.taints.all(t, t.key != 'poolcast/closed')"
    taint = {"spec": {"taints": [{"key": "poolcast/closed", "effect": "NoSchedule"}]}}
    plane.create(node("probe", "other", "1", "1Gi"))
    return _denying(plane, "nodes", expression, "Tainting is not allowed", "/api/v1/nodes/probe", taint)


def denying_changes_to_pods(plane):
    """A pod's affinity and annotations must stay as they are, and one that is called "frozen" may not change at all."""
    expression = "object.metadata.name != 'frozen' && !has(object.spec.affinity) && !has(object.metadata.annotations)"
    plane.create(pod("probe", schedulingGates=[{"name": "example.com/never"}]))
    change = {"metadata": {"annotations": {"a": "b"}}}
    return _denying(plane, "pods", expression, "Not allowed", "/api/v1/namespaces/default/pods/probe", change)


@contextmanager
def _denying(plane, resource, expression, message, probe_path, probe_change):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": [resource]}
    specs = {
        "validatingadmissionpolicies": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": expression, "message": message, "reason": "Forbidden"}],
        },
        "validatingadmissionpolicybindings": {"policyName": "safeguards", "validationActions": ["Deny"]},
    }

    def is_denied():
        return not plane.call("PATCH", probe_path, probe_change, dryRun="All").ok

    for kind, spec in specs.items():
        plane.call("POST", f"{ADMISSION}/{kind}", {"metadata": {"name": "safeguards"}, "spec": spec}).raise_for_status()
    try:
        wait_for(is_denied, "the policy to apply")
        yield
    finally:
        for kind in specs:
            plane.call("DELETE", f"{ADMISSION}/{kind}/safeguards")
        wait_for(lambda: not is_denied(), "the policy to end")
