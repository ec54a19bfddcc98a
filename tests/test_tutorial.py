"""The tutorial, followed line by line on a real sandbox."""

import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest

from scaling.cli.main import main
from scaling.sandbox.azurite import VERSION
from tests.components import CACHE, ROOT

# A block of commands, or words that the reader is told to wait for.
STEP = re.compile(r"^```sh\n(.*?)^```|prints\s+`(.*?)`", re.MULTILINE | re.DOTALL)


@contextmanager
def first_terminal(words):
    program = "import sys; from scaling.cli.main import main; sys.exit(main())"
    with subprocess.Popen([sys.executable, "-c", program, *words], stdout=subprocess.PIPE, text=True) as sandbox:

        def wait_for(text):
            # Its output ends with it, so a line that never comes fails the test.
            watchdog, lines = threading.Timer(180, sandbox.terminate), []
            watchdog.start()
            while not lines or text not in lines[-1]:
                lines.append(sandbox.stdout.readline())
                assert lines[-1], f"no `{text}` in:\n{''.join(lines)}"
            watchdog.cancel()
            return lines[-1]

        try:
            yield wait_for
        finally:
            sandbox.send_signal(signal.SIGINT)
        assert sandbox.wait(60) == 0


@pytest.mark.usefixtures("connection_string")
def test_the_tutorial_does_what_it_says(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / f"azurite-{VERSION}").symlink_to(CACHE / f"azurite-{VERSION}")
    monkeypatch.setenv("POOLCAST_CACHE_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    pauses_s = []

    def pause_unless_too_long(seconds):
        pauses_s.append(seconds)
        assert sum(pauses_s) < 300, "`submit --wait` is never told to start"
        time.sleep(seconds)

    monkeypatch.setattr("scaling.client.tickets.sleep", pause_unless_too_long)
    said, wait_for, node = {}, None, "NODE"
    with ExitStack() as stack:
        for block, awaited in STEP.findall((ROOT / "docs/tutorial.md").read_text()):
            if awaited:
                line = wait_for(awaited)
                node = line.split()[2] if awaited == "is ready" else node
            for program, *words in map(shlex.split, block.replace("NODE", node).splitlines()):
                if program != "poolcast":
                    subprocess.run([program, *words], check=True)
                elif words[:2] in (["sandbox", "--pools"], ["sandbox", "--fleet"]):
                    stack.close()  # the reader has stopped the one before
                    wait_for = stack.enter_context(first_terminal(words))
                else:
                    # `check` finds what the later steps see to.
                    assert main(words) in ((0, 1) if words[0] == "check" else (0,)), capsys.readouterr()
                    output = " ".join(capsys.readouterr().out.split())
                    said[words[0]] = said[" ".join(words[:2])] = output
    assert "aks-default" in said["replay"]
    assert "dry_run" in said["history"]
    assert "cluster autoscaler off" in said["adopt"]
    assert "zone 2" in said["explain train"]
    assert "gpu: cluster autoscaler on, with 0 to 8 nodes" in said["release"]
    assert "cluster: south" in said["submit tune"]
    assert "south" in said["explain tune"]
