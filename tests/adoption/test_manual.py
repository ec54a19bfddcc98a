"""docs/configuration.md and docs/adopting.md, held against the code."""

import json
import re
import shlex

import pytest

from scaling.adoption.schema import configuration_schema
from scaling.cli.main import main
from scaling.config.configuration import parse_configuration, read_configuration
from tests.components import ROOT

REFERENCE = (ROOT / "docs/configuration.md").read_text()
GUIDE = (ROOT / "docs/adopting.md").read_text()
# The sections that hold each block's keys.
SECTIONS = {
    "Configuration": ["The top level"],
    "Cluster": ["A cluster", "Limits"],
    "Group": ["A group", "Limits"],
    "ScheduledMinimum": ["Scheduled minimums"],
    "QueueSettings": ["Queue"],
    "Team": ["Limits", "A group"],
    "Fleet": ["A fleet", "Limits"],
    "FleetTeam": ["A fleet", "Limits", "A group"],
    "Timing": ["Timing"],
    "Price": ["Prices"],
    "ReservedVms": ["Commitments"],
    "SavingsPlan": ["Commitments"],
    "Size": ["Sizes"],
    **{block: ["The first zone"] for block in ("Cloud", "Provider", "Region")},
}
ON_OTHER_PAGES = {
    "AutoSettings",
    "KubernetesSettings",
    "Mode",
    "MultiKueueSettings",
    "NodeNames",
    "Scaling",
    "SlurmSettings",
}


def rows(heading):
    """Each key in a section's tables, with its default."""
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", REFERENCE, re.MULTILINE | re.DOTALL)[1]
    cells = (line.split("|") for line in section.splitlines() if line.startswith("| `"))
    return {key: cell[2].strip() for cell in cells for key in re.findall(r"`(\w+)`", cell[1])}


def blocks():
    schema = json.loads(configuration_schema())
    found = {name: each.get("properties") for name, each in (schema["$defs"] | {"Configuration": schema}).items()}
    return {name: keys for name, keys in found.items() if keys and name not in ON_OTHER_PAGES}


def test_every_key_is_documented_in_its_section_and_no_other_key_is():
    documented = {(heading, key) for headings in SECTIONS.values() for heading in headings for key in rows(heading)}
    real = {(heading, key) for name, keys in blocks().items() for key in keys for heading in SECTIONS[name]}
    assert documented - real == set()
    for name, keys in blocks().items():
        assert set(keys) - {key for heading in SECTIONS[name] for key in rows(heading)} == set()


def test_the_defaults_given_are_the_real_ones():
    for name, keys in blocks().items():
        given = {key: default for heading in SECTIONS[name] for key, default in rows(heading).items()}
        for key, described in keys.items():
            if described.get("default") not in (None, [], "") and key != "days":
                assert given[key].replace("24h", "1d") == f"`{described['default']}`".lower(), key


@pytest.mark.parametrize("text", re.findall(r"```yaml\n(.*?)```", REFERENCE, re.DOTALL), ids=lambda text: text[:5])
def test_the_references_samples_can_be_read(text):
    assert parse_configuration(text, "sample").model_fields_set == {text.partition(":")[0]}


def test_every_code_that_check_gives_is_in_the_guide():
    source = "".join(path.read_text() for path in ROOT.glob("scaling/adoption/checks/*.py"))
    codes = set(re.findall(r'Finding\(\s*[^,()]+,\s*"([a-z-]+)"', source))
    assert len(codes) > 20
    assert {code for code in codes if f"`{code}`" not in GUIDE} == set()


def test_the_guides_commands_on_the_example_succeed_and_it_starts_as_a_dry_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    commands = re.findall(r"^poolcast (?!sandbox)(.*examples/.*)$", GUIDE, re.MULTILINE)
    assert [main(shlex.split(command)) for command in commands] == [0, 0]
    assert read_configuration(ROOT / "examples/poolcast.yaml").clusters["research"].dry_run
