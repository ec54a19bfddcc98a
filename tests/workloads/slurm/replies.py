"""Builders of slurmrestd's records, and a stand-in server for what a real one cannot be made to say.

It stands in for slurmdbd too, and was checked once against a real one for each REST version but v0.0.39.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

from scaling.config.slurm import SlurmSettings
from scaling.model.resources import MIB
from scaling.workloads.slurm import SlurmSource, read_dump
from tests.builders import NOW

T0 = int(NOW.timestamp())
TOKEN = "aGVhZGVy.Y2xhaW1z.c2VjcmV0"
MACHINE, OTHER_MACHINE = "aks-gpu-12345678-vmss000000", "aks-gpu-12345678-vmss000001"
_ids = count(1000)


def job(state="PENDING", **fields):
    usual = {"job_id": next(_ids), "job_state": state.split("+"), "state_reason": "Resources", "partition": "gpu"}
    request = {"cpus": 1, "tasks": 1, "node_count": 1, "memory_per_cpu": 100}
    return {**usual, "priority": 100, "submit_time": T0, **request, **fields}


def node(state="IDLE", name=MACHINE, **fields):
    return {"name": name, "state": state.split("+"), "cpus": 8, "real_memory": 16000, "gres": "gpu:a100:4", **fields}


def settings(**fields):
    return SlurmSettings.model_validate({"url": "https://slurm.example.org", **fields})


def read(*jobs, **fields):
    return read_dump({"jobs": list(jobs)}, "queue.json", NOW, settings(**fields))


def layout(shape):
    """Nodes, and for each its CPUs, MiB and GPUs."""
    need = shape.resources
    return shape.nodes, need.millicpus // 1000, need.memory_bytes // MIB, need.gpus


class StandIn:
    def __init__(self):
        self.version, self.jobs, self.nodes = "v0.0.41", [], []
        # By the end of a path: the status, the body and any headers to answer with in place of the usual.
        self.answers = {}
        self.requests = []
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
                status, reply, *headers = stand_in.answer(self.command, self.path, body)
                self.send_response(status)
                for header in headers:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

            do_GET = do_POST = do_DELETE = answer  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, method, path, body):
        self.requests.append((method, path, body))
        path = path.partition("?")[0]
        if special := next((answer for end, answer in self.answers.items() if path.endswith(end)), None):
            return special
        if not path.startswith(f"/slurm/{self.version}/"):
            return 404, "Unable to find requested URL"
        *_, kind, name = path.split("/")
        if kind != "node":
            return 200, {"errors": [], name: {"jobs": self.jobs, "nodes": self.nodes, "ping": []}[name]}
        record = next((each for each in self.nodes if each["name"] == name), None)
        if record is None:
            return 500, {"errors": [{"description": f"Failure to query node {name}"}]}
        if method == "DELETE":
            self.nodes.remove(record)
        elif method == "POST" and body["state"] == ["DRAIN"]:
            record |= {"state": [*record["state"], "DRAIN"], "reason": body["reason"], "reason_changed_at": T0}
        elif method == "POST":
            record |= {"state": ["IDLE"], "reason": ""}
        return 200, {"nodes": [record]}

    def source(self, *, token=TOKEN, identity_field="", history_recall=None, **fields):
        options = {"history_recall": history_recall} if history_recall else {}
        rules = settings(url=self.url, **fields)
        return SlurmSource(rules, environ={"SLURM_JWT": token}, identity_field=identity_field, **options)

    @property
    def writes(self):
        return [request for request in self.requests if request[0] != "GET"]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
