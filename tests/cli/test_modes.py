import json

import pytest
import yaml

from scaling.adoption.schema import descriptions_of
from scaling.cli.main import main
from scaling.config.modes import Mode
from tests.components import shared_data


def answer(capsys, *words):
    assert main([*map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_every_mode_is_shown_with_what_it_inherits(capsys, tmp_path):
    path = tmp_path / "autoscaling_config.yaml"
    path.write_text("scaling: {active_mode: mine, mode: {basic: {limit_workers: 4}, mine: {scale_force: 1}}}")
    shown = answer(capsys, "modes", "--config", path)
    assert (shown["active_mode"], len(shown["modes"])) == ("mine", 12)
    assert {"limit_workers": 4, "scale_force": 1, "scale_delay": 60}.items() <= shown["modes"]["mine"].items()
    assert "scale_force" not in shown["modes"]["auto"]


def test_text_gives_differences_from_basic_and_one_mode_in_full(capsys):
    main(["modes"])
    assert capsys.readouterr().out.count("job_match_value") == 2
    main(["modes", "min"])
    assert {"job_match_value", "worker_weight"} <= set(capsys.readouterr().out.split())


def test_unknown_mode_is_bad_input(capsys):
    assert main(["modes", "adaptve"]) == 2
    assert "did you mean adaptive?" in capsys.readouterr().err


@pytest.mark.parametrize("settings", ["their file", "built in"])
def test_plan_makes_the_recorded_decisions_of_de_nbi_s_autoscaler(capsys, tmp_path, settings):
    recorded = json.loads(shared_data("mode-cases.json").read_text())
    theirs = yaml.safe_load(shared_data("autoscaling_config.yaml").read_text())
    configuration = theirs if settings == "their file" else {"scaling": {"mode": {"max": {}}}}
    # That program ignores a fractional flavor_restriction, against its own manual.
    configuration["scaling"]["mode"]["max"]["flavor_restriction"] = 0
    config, what_if = tmp_path / "config.yaml", tmp_path / "what-if.json"
    config.write_text(yaml.safe_dump(configuration))
    assert len(recorded["cases"]) == 120
    for case in recorded["cases"]:
        what_if.write_text(
            json.dumps({"sizes": recorded["sizes"], "pending": case["pending"], "finished": case["finished"]})
        )
        started = answer(capsys, "plan", what_if, "--config", config, "--mode", case["mode"])["start"]
        assert sorted((each["vm_size"], each["count"]) for each in started) == sorted(case["start"].items()), case


def test_a_named_mode_says_what_each_of_its_keys_does(capsys):
    assert set(dict(descriptions_of(Mode))) == set(Mode.model_fields) - {"info"}
    assert main(["modes", "basic"]) == 0
    assert "scale_force 0.6 Slots for each job." in " ".join(capsys.readouterr().out.split())
