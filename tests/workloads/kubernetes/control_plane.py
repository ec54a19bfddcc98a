"""A real etcd, API server, scheduler and controller manager on loopback, from conda-forge. There is no kubelet.

Poolcast has only the shipped role in these tests, and they use each of its rights.
"""

import base64
import json
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from fcntl import LOCK_EX, flock
from pathlib import Path

import requests
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from scaling.config.kubernetes import KubernetesSettings
from scaling.workloads.kubernetes import KubernetesSource
from tests.components import CACHE, ROOT, missing
from tests.workloads.kubernetes.objects import pod

PREFIX = CACHE / "kubernetes"
# Namespaced kinds, owners before what they own, and then the others.
_NAMESPACED = {
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "DaemonSet": "apps/v1",
    "Job": "batch/v1",
    "Pod": "v1",
    "PodTemplate": "v1",
    "Event": "v1",
    "PersistentVolumeClaim": "v1",
    "ResourceClaim": "resource.k8s.io/v1",
    "ResourceClaimTemplate": "resource.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
    "ProvisioningRequest": "autoscaling.x-k8s.io/v1",
    "Workload": "kueue.x-k8s.io/v1beta2",
    "LocalQueue": "kueue.x-k8s.io/v1beta2",
    "PodGroup": "scheduling.volcano.sh/v1beta1",
}
_GLOBAL = {
    "ValidatingAdmissionPolicyBinding": "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicy": "admissionregistration.k8s.io/v1",
    "Node": "v1",
    "PersistentVolume": "v1",
    "StorageClass": "storage.k8s.io/v1",
    "CSINode": "storage.k8s.io/v1",
    "DeviceClass": "resource.k8s.io/v1",
    "ResourceSlice": "resource.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
    "ClusterQueue": "kueue.x-k8s.io/v1beta2",
    "AdmissionCheck": "kueue.x-k8s.io/v1beta2",
    "ResourceFlavor": "kueue.x-k8s.io/v1beta2",
    "MultiKueueConfig": "kueue.x-k8s.io/v1beta2",
    "MultiKueueCluster": "kueue.x-k8s.io/v1beta2",
}
_LASTING = {
    "Namespace": "v1",
    "ClusterRole": "rbac.authorization.k8s.io/v1",
    "ClusterRoleBinding": "rbac.authorization.k8s.io/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
}
_SCHEDULER = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "clientConnection": {"kubeconfig": "admin.json", "qps": 500, "burst": 500},
    "leaderElection": {"leaderElect": False},
    "podMaxBackoffSeconds": 1,
}


def wait_for(condition, what, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return found


class ControlPlane:
    """The administrator's view, in the namespace `default`. Poolcast gets only the shipped role."""

    def __init__(self, url, certificate):
        self.url, self.certificate = url, certificate
        self.admin_token, self.poolcast_token = secrets.token_hex(), secrets.token_hex()
        self._session = requests.Session()
        self._session.trust_env = False
        self.etcd_url = self.scheduler = self.start_scheduler = None

    def call(self, method, path, body=None, *, stream=False, **query):
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        if "fieldManager" in query:
            content_type = "application/apply-patch+yaml"
        headers = {"Authorization": f"Bearer {self.admin_token}", "Content-Type": content_type}
        options = {"stream": stream, "verify": self.certificate, "timeout": 60}
        return self._session.request(method, self.url + path, json=body, params=query, headers=headers, **options)

    def create(self, *documents):
        for document in documents:
            kind = document["kind"]
            path = _path(kind, document["metadata"].get("namespace", "default"))
            reply = self.call("POST", path, {**document, "apiVersion": _version(kind)})
            assert reply.ok, reply.text

    def all(self, kind, **query):
        reply = self.call("GET", _path(kind), **query)
        return {item["metadata"]["name"]: item for item in reply.json()["items"]} if reply.status_code != 404 else {}

    def get(self, kind, name):
        return self.all(kind, fieldSelector=f"metadata.name={name}").get(name)

    def patch(self, kind, name, change):
        reply = self.call("PATCH", f"{_path(kind)}/{name}{'/status' if 'status' in change else ''}", change)
        assert reply.ok or reply.status_code == 404, reply.text

    def delete(self, kind, name=None, grace_s=0):
        path = f"{_path(kind)}/{name}" if name else _path(kind)
        reply = self.call("DELETE", path, gracePeriodSeconds=grace_s, propagationPolicy="Background")
        assert reply.ok or reply.status_code == 404, reply.text

    def define(self, kind):
        """Installs a custom kind that takes any fields."""
        group, version = _version(kind).split("/")
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
        name, names = f"{_plural(kind)}.{group}", {"kind": kind, "plural": _plural(kind)}
        if not self.get("CustomResourceDefinition", name):
            metadata = {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}}
            scope = "Namespaced" if kind in _NAMESPACED else "Cluster"
            spec = {"group": group, "scope": scope, "names": names, "versions": [served]}
            self.create({"kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})
            wait_for(lambda: self.call("GET", _path(kind)).ok, f"the kind {kind}")

    def let_scheduler_catch_up(self):
        """Sends pods that fit nowhere through its queue. The second passes behind those that were backing off."""
        for _ in range(2):
            name = f"probe-{secrets.token_hex(4)}"
            self.create(pod(name, nodeSelector={"no": "node"}))
            wait_for(lambda name=name: self.get("Pod", name)["status"].get("conditions"), "the scheduler")
            self.delete("Pod", name)

    @contextmanager
    def without_scheduler(self):
        self.scheduler.kill()
        self.scheduler.wait()
        try:
            yield
        finally:
            self.scheduler = self.start_scheduler()

    def clear(self, kinds=(*_NAMESPACED, *_GLOBAL)):
        def is_clear():
            left = [kind for kind in kinds if kind != "Event" and self.all(kind, limit=1)]
            for kind in left:
                self.delete(kind)
            return not left

        wait_for(is_clear, "an empty cluster")
        self.delete("Event")

    def kubeconfig(self, user):
        authority = base64.b64encode(Path(self.certificate).read_bytes()).decode()
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "c", "cluster": {"server": self.url, "certificate-authority-data": authority}}],
                "users": [{"name": "u", "user": user}],
                "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
                "current-context": "c",
            }
        )

    @property
    def aks_kubeconfig(self):
        """As AKS hands it out, with a plugin in place of a credential."""
        return self.kubeconfig({"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "false"}})

    def source(self, *, has_default_waits=False, fleets=(), **settings):
        return KubernetesSource(
            KubernetesSettings(**settings),
            cluster_kubeconfig=self.aks_kubeconfig.encode,
            token=lambda scope: self.poolcast_token,
            has_default_waits=has_default_waits,
            fleets=fleets,
        )


@contextmanager
def running(folder, *, controllers=True, role="kubernetes-role.yaml", poolcast_token=None):
    programs = _installed()
    etcd, peers, port = _free_ports(3)
    plane = ControlPlane(f"https://127.0.0.1:{port}", str(folder / "certs" / "apiserver.crt"))
    plane.poolcast_token = poolcast_token or plane.poolcast_token
    plane.etcd_url = f"http://127.0.0.1:{etcd}"
    (folder / "tokens.csv").write_text(
        f"{plane.admin_token},admin,admin,system:masters\n{plane.poolcast_token},POOLCAST_PRINCIPAL_ID,poolcast\n"
    )
    (folder / "sa.key").write_bytes(
        ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
    with ExitStack() as stack:

        def start(program, flags):
            log = stack.enter_context((folder / f"{program}.log").open("a"))
            process = subprocess.Popen([programs / program, *flags.split()], cwd=folder, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        start(
            "etcd",
            f"""--data-dir=etcd --unsafe-no-fsync --listen-peer-urls=http://127.0.0.1:{peers}
            --listen-client-urls=http://127.0.0.1:{etcd} --advertise-client-urls=http://127.0.0.1:{etcd}""",
        )
        start(
            "kube-apiserver",
            f"""--etcd-servers=http://127.0.0.1:{etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
            --secure-port={port} --endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens.csv
            --authorization-mode=RBAC --service-account-key-file=sa.key --service-account-signing-key-file=sa.key
            --service-account-issuer=https://127.0.0.1 --service-cluster-ip-range=10.0.0.0/24
            --etcd-compaction-interval=0
            --delete-collection-workers=8 --disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection""",
        )
        wait_for(lambda: _is_ready(plane), f"the API server; its log is in {folder}", 120)
        (folder / "admin.json").write_text(plane.kubeconfig({"token": plane.admin_token}))
        (folder / "scheduler.json").write_text(json.dumps(_SCHEDULER))
        plane.start_scheduler = lambda: start("kube-scheduler", "--config=scheduler.json --secure-port=0")
        plane.scheduler = plane.start_scheduler()
        if controllers:
            start(
                "kube-controller-manager",
                """--kubeconfig=admin.json --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=500
                --controllers=resourceclaim-controller,job,disruption,daemonset,replicaset,deployment""",
            )
        plane.create(*yaml.safe_load_all((ROOT / "infra" / role).read_text()))
        plane.let_scheduler_catch_up()
        yield plane


def _installed():
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "kubernetes.lock").open("w") as lock:
        flock(lock, LOCK_EX)
        if not (PREFIX / "complete").exists():
            if not shutil.which("micromamba"):
                missing("micromamba, which installs Kubernetes,")
            command = [
                "micromamba",
                "create",
                "-y",
                "-p",
                PREFIX,
                "-c",
                "conda-forge",
                "kubernetes-server=1.34",
                "etcd",
            ]
            if subprocess.run(command, capture_output=True, timeout=900).returncode:
                missing("Kubernetes 1.34 from conda-forge")
            (PREFIX / "complete").touch()
    return PREFIX / "bin"


def _is_ready(plane):
    try:
        return plane.call("GET", "/readyz").ok and plane.call("GET", "/api/v1/namespaces/default").ok
    except OSError:
        return False


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _version(kind):
    return (_NAMESPACED | _GLOBAL | _LASTING)[kind]


def _plural(kind):
    if kind.endswith("y"):
        return kind.lower()[:-1] + "ies"
    return kind.lower() + ("es" if kind.endswith("s") else "s")


def _path(kind, namespace="default"):
    root = "/api/v1" if _version(kind) == "v1" else f"/apis/{_version(kind)}"
    return f"{root}{f'/namespaces/{namespace}' if kind in _NAMESPACED else ''}/{_plural(kind)}"
