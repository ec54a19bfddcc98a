"""Practising on a copy of one's own cluster, as from a second terminal."""

import json
import signal
import subprocess
import sys
import threading

import pytest

from scaling.cli.main import main
from scaling.sandbox.azurite import VERSION
from tests.components import CACHE, ROOT

POOLS = str(ROOT / "examples/kubernetes/autoscaled-pools.json")
CONFIGURATION = (ROOT / "examples/poolcast.yaml").read_text().replace("dry_run: true", "dry_run: false")


@pytest.fixture(autouse=True)
def configuration(tmp_path, monkeypatch):
    monkeypatch.setenv("POOLCAST_CACHE_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    # A kubeconfig that is not there shows that the sandbox reads its own Kubernetes instead.
    path = tmp_path / "poolcast.yaml"
    path.write_text(CONFIGURATION.replace("kubernetes:\n", "kubernetes: {kubeconfig: absent}\n"))
    return path


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sandbox", "--pools", POOLS], "give both --pools and --config"),
        (["sandbox", "--fleet", "--pools", POOLS], "--fleet is for the made-up clusters"),
        (["sandbox", "evict"], "no sandbox is running"),
        (["adopt", "--sandbox", "gpu"], "no sandbox is running"),
        (["status", "--sandbox", "--storage", "mine"], "leave --storage out"),
    ],
)
def test_a_mistake_is_named(words, message, capsys):
    assert main(words) == 2
    assert message in capsys.readouterr().err


@pytest.mark.usefixtures("connection_string")
def test_a_pool_is_adopted_used_and_given_back(configuration, tmp_path, monkeypatch, capsys):
    (tmp_path / f"azurite-{VERSION}").symlink_to(CACHE / f"azurite-{VERSION}")
    monkeypatch.setenv("POOLCAST_STORAGE", "not a name, so only --sandbox gets past it")
    monkeypatch.setattr("scaling.runtime.settings.Identity.get_token", lambda *_, **__: pytest.fail("signed in"))

    def command(*words, status=0):
        assert main(words) == status
        return "".join(capsys.readouterr())

    program = "import sys; from scaling.cli.main import main; sys.exit(main())"
    start = [sys.executable, "-c", program, "sandbox", "--pools", POOLS, "--config", str(configuration)]
    with subprocess.Popen(start, stdout=subprocess.PIPE, text=True) as sandbox:
        # Its output ends with it, so a line that never comes fails the test.
        watchdog = threading.Timer(150, sandbox.terminate)
        watchdog.start()

        def told(text):
            return next(line for line in sandbox.stdout if text in line)

        try:
            told("Ctrl-C")
            findings = json.loads(command("check", "--sandbox", "--json", status=1))["findings"]
            assert [each["problem"][:34] for each in findings if each["code"] == "not-checked"] == [
                "not checked: the app's permissions"
            ]
            assert "add --sandbox" in command("adopt", "gpu", status=2)
            assert "published already" in command("config", "push", "--sandbox")
            command("sandbox", "exhaust-quota", "spot")
            assert "cluster autoscaler off" in command("adopt", "gpu", "--sandbox")
            command("submit", "train", "--gpus", "1", "--sandbox")
            assert "(regular, " in told(" for 1 node of ")
            node = told("is ready").split()[2]
            command("submit", "train", "--event", "started", "--node", node, "--sandbox")
            command("drain", node, "--sandbox")
            told(f"cordon {node}")
            released = command("release", "--sandbox")
            assert "gpu: cluster autoscaler on, with 0 to 8 nodes" in released
            assert f"{node}: uncordoned in kubernetes" in released
        finally:
            watchdog.cancel()
            sandbox.send_signal(signal.SIGINT)
        assert sandbox.wait(60) == 0
