"""The deployment package, with only requirements.txt, indexed and invoked by Microsoft's own worker library."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from scaling.runtime.catalogs import stored_catalog
from scaling.runtime.clock import SystemClock
from scaling.runtime.stored_state import read_state
from scaling.sandbox.aks import SimulatedAks
from scaling.sandbox.sandbox import open_sandbox
from scaling.sandbox.scenery import CLUSTER, set_the_scene
from scaling.store import names
from scaling.store.rejected import Rejected
from tests.components import CACHE, ROOT, missing
from tests.workloads.kubernetes.control_plane import wait_for

NOT_DEPLOYED = (
    "scaling.cli",
    "scaling.sandbox",
    "scaling.provisioning_bench",
    "scaling.adoption",
)
# `pip install .` adds these for the command line and the sandbox.
LOCAL_LIBRARIES = ("croniter", "kubernetes", "rich", "urllib3")
LOADED_ON_DEMAND = (
    "lightkube",
    "httpx2",
    "chartkick",
    "jinja2",
    "azure.identity",
    "azure.mgmt.containerservice",
    "scaling.reports",
)


def test_requirements_are_the_projects_dependencies_less_the_command_lines():
    listed = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert dependencies[: len(listed)] == listed
    assert tuple(line.partition(">")[0] for line in dependencies[len(listed) :]) == LOCAL_LIBRARIES


def test_the_app_imports_none_of_the_command_lines_libraries():
    code = "import json, sys, function_app, scaling.reports.page, scaling.workloads.kubernetes.kubeconfig; "
    code += "print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, capture_output=True).stdout)
    # The Azure SDKs bring urllib3 with them.
    assert set(LOCAL_LIBRARIES).intersection(loaded) <= {"urllib3"}


def test_every_requirement_has_an_upper_bound():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    lists = [settings["build-system"]["requires"], project["dependencies"], *project["optional-dependencies"].values()]
    assert [line for lines in lists for line in lines if "<" not in line.partition(";")[0]] == []


@pytest.fixture
def python():
    """The worker library needs Python 3.13."""
    home = CACHE / f"worker-{hashlib.sha256((ROOT / 'requirements.txt').read_bytes()).hexdigest()[:12]}"
    if not (home / "ready").exists():
        shutil.rmtree(home, ignore_errors=True)
        interpreter = shutil.which("python3.13")
        if interpreter and subprocess.run([interpreter, "-V"], capture_output=True).returncode == 0:
            subprocess.run([interpreter, "-m", "venv", home], check=True)
        elif shutil.which("micromamba"):
            subprocess.run(
                ["micromamba", "create", "-qy", "-p", home, "-c", "conda-forge", "python=3.13", "pip"], check=True
            )
        else:
            missing("Python 3.13, or micromamba to install it")
        install = ["install", "--quiet", "--no-compile", "-r", ROOT / "requirements.txt", "azure-functions-runtime"]
        subprocess.run([home / "bin/python", "-m", "pip", *install], check=True)
        (home / "ready").touch()
    return home / "bin/python"


@pytest.fixture
def package(tmp_path):
    """The files that azd zips: all that .funcignore, which it reads as a .gitignore, does not exclude."""
    ignored = [line for line in (ROOT / ".funcignore").read_text().splitlines() if line and not line.startswith("#")]
    return shutil.copytree(ROOT, tmp_path / "package", ignore=shutil.ignore_patterns(*ignored))


def test_the_worker_indexes_the_app_and_invokes_each_function(python, package, connection_string):
    clock = SystemClock()
    aks = SimulatedAks(clock.now)
    with open_sandbox(connection_string, aks, set_the_scene(aks, "5m"), clock) as sandbox:
        storage, cycles = sandbox.app.storage, sandbox.account.queues.get_queue_client(names.CYCLES_QUEUE)
        # -I keeps this checkout, and whatever the environment names, off the path.
        command = [python, "-I", Path(__file__).with_name("worker_driver.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=package, env=os.environ | sandbox.environ, **pipes) as worker:
            indexed, invoked = json.loads(worker.stdout.readline()), set()
            assert indexed["error"] is None
            assert [name for name in indexed["modules"] if name.startswith(LOADED_ON_DEMAND)] == []

            def invoke(name, body=""):
                invoked.add(name)
                print(json.dumps([name, body]), file=worker.stdin, flush=True)
                result = json.loads(worker.stdout.readline())
                assert result["error"] is None, result["error"]
                assert [name for name in result["modules"] if name.startswith(NOT_DEPLOYED)] == []
                assert "scaling.simulation" not in result["modules"]
                return result

            invoke("tick")
            assert read_state(storage.blobs, CLUSTER).pools.inventory.region == "eastus2"
            invoke("job_message", '{"job_id": "first", "gpus": 1}')
            request = wait_for(cycles.receive_message, "the request, which is delayed by a second").content
            invoke("poisoned_job_message", '{"job_id": "second", "gpus": 1}')
            invoke("cycle", request)
            assert aks.pool_properties(CLUSTER)["gpu"]["count"] == 2
            invoke("poisoned_cycle", request)
            assert [each.message for each in Rejected(storage.tables).read()] == [request]
            invoke("daily_upkeep")
            assert stored_catalog(storage.blobs, CLUSTER).region == "eastus2"
            assert invoke("report")["status"] == invoke("metrics")["status"] == "200"
            assert sorted(invoked) == indexed["functions"]
