"""Poolcast as a user installs it, away from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.components import ROOT

pytestmark = pytest.mark.usefixtures("connection_string")


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_a_wheel_built_from_a_git_url_has_the_whole_command(tmp_path):
    source, home = tmp_path / "source", tmp_path / "venv"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    for step in ("init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -qm test"):
        run("git", *step.split(), cwd=source)
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, f"git+file://{source}")
    run(sys.executable, "-m", "venv", home)
    run(home / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps", next(tmp_path.glob("*.whl")))
    # The dependencies are borrowed. The editable install's own path file is not read that way.
    next(home.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    examples = shutil.move(source / "examples", tmp_path)
    shutil.rmtree(source)

    def poolcast(*words):
        return json.loads(run(home / "bin/poolcast", *words, "--json", cwd=examples))

    assert run(home / "bin/python", "-c", "import scaling; print(scaling.__file__)", cwd=tmp_path).startswith(str(home))
    assert poolcast("demo")["jobs_finished"] == 9
    assert poolcast("plan", "what-if.json")["start"]
    assert poolcast("replay", next((ROOT / "examples/traces").glob("*.csv")).relative_to(ROOT / "examples"))["cost"] > 0
