"""A loopback server in front of the control plane, which notes Poolcast's requests and can spoil them."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


class Relay(ThreadingHTTPServer):
    def __init__(self, plane, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.plane, self.requests, self.closing = plane, [], threading.Event()
        self.session = requests.Session()
        self.session.trust_env = False
        # A pattern for the path and query, and a status, a body, "silence", "cut" or "no list".
        self.fault = None
        self.faults_played = 0
        self.kubeconfig = folder / "kubeconfig"
        config = json.loads(plane.kubeconfig({"token": plane.poolcast_token}))
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self.server_address[1]}"}
        self.kubeconfig.write_text(json.dumps(config))

    def rights_used(self):
        used = set()
        for method, path in self.requests:
            pattern = r"/apis?/(?:([^/]+)/)??v\d\w*/(?:namespaces/\w+/)?(\w+)(/[\w-]+)?(/\w+)?(?:\?.*)?"
            group, resource, name, part = re.fullmatch(pattern, path).groups("")
            verb = {"GET": "get" if name else "list", "POST": "create", "PATCH": "patch", "DELETE": "delete"}[method]
            used.add((group, resource + part, "watch" if "watch=1" in path else verb))
        return used


def rights_in(role):
    return {(rule["apiGroups"][0], r, v) for rule in role["rules"] for r in rule["resources"] for v in rule["verbs"]}


@contextmanager
def relaying(plane, folder):
    with Relay(plane, folder) as relay:
        thread = threading.Thread(target=relay.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield relay
        finally:
            relay.closing.set()
            relay.shutdown()
            thread.join()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _relay(self):
        relay = self.server
        relay.requests.append((self.command, self.path))
        fault = relay.fault[1] if relay.fault and re.search(relay.fault[0], self.path) else None
        relay.faults_played += fault is not None
        if fault == "silence":
            relay.closing.wait()
            return
        if isinstance(fault, int | bytes) and "watch=1" in self.path:
            # The real reply would take seconds, only to be thrown away.
            self.path = "/readyz"
        reply = relay.session.request(
            self.command,
            relay.plane.url + self.path,
            data=self.rfile.read(int(self.headers.get("Content-Length", 0))),
            headers={name: self.headers[name] for name in ("Authorization", "Content-Type")},
            verify=relay.plane.certificate,
            timeout=30,
        )
        is_status = isinstance(fault, int)
        body = b'{"kind": "Status", "metadata": {}}' if is_status or fault == "no list" else reply.content
        body = fault if isinstance(fault, bytes) else body
        self.send_response(fault if is_status else reply.status_code)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_GET = do_POST = do_PATCH = do_DELETE = _relay  # noqa: N815
