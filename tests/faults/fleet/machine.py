"""Random histories of a fleet. A failure can be run again by its number."""

from functools import partial
from random import Random

from tests.faults.fleet.scene import repeatable_and_quick
from tests.faults.fleet.steps import STEPS, FleetFaults
from tests.faults.machine import QUIRKS
from tests.faults.scripts import EITHER, draw_from, play

_STEPS_A_HISTORY = 3
_SETTINGS = {
    "layout": ["pair", "pair", "pair", "pair", "twins", "twins", "twins and one", "three"],
    "mode": [None, "auto"],
    "spot": ["everywhere", "everywhere", "away from home", "nowhere"],
    "checkpoints_follow": EITHER,
    "limits": [{}, {}, {}, {}, {"max_nodes": 2}, {"max_gpus": 3}, {"monthly_budget": 0.05}],
    "is_new": [False, False, False, True],
}
# How a history about moves begins, by where there is spot.
_OF_MOVES = {
    "away from home": ("a_long_job_starts_while_only_home_is_open", "the_others_open"),
    "everywhere": ("a_long_job_starts_while_spot_is_out", "spot_comes_back"),
}
_MOVING, _LAST = "the_move_goes_on", "only_one_cluster_stays_out"
# These take no time, and so cost nothing: they strike in the steps that follow. Each has its chance before any step.
_TROUBLE = {
    "a_call_will_go_wrong": 0.8,
    "aks_will_be_slow_to_show_a_purchase": 0.08,
    "messages_will_repeat_and_overtake": 0.1,
    "quota_shrinks": 0.04,
    "wake_ups_will_go_astray": 0.1,
}


def script(number):
    """The settings of a history, and its steps with their arguments."""
    random = Random(f"fleet {number}")
    draw = partial(draw_from, random)
    # Quirks mostly make a failed pool take longer to mend, so only one history in four has them.
    settings = draw(_SETTINGS) | {"quirks": draw(QUIRKS) if number % 4 == 3 else {}, "seed": number}
    possible = sorted(set(STEPS).difference(*_OF_MOVES.values(), _TROUBLE, (_MOVING, _LAST)))
    names = [random.choice(["jobs_come", "jobs_come", "a_region_fills_and_a_job_comes"])]
    # One in five is about moves, and one in five ends with a cluster out. Neither is drawn.
    if number % 5 == 0:
        settings |= {"mode": "auto", "spot": "away from home" if number % 40 else "everywhere", "is_new": False}
        if "monthly_budget" in settings["limits"]:
            settings["limits"] = {}
        names = [*_OF_MOVES[settings["spot"]], *[_MOVING] * (number % 10 == 5)]
    # An eviction is what gives a job a second attempt, so it comes twice as often as the rest.
    names += random.choices([*possible, "spot_nodes_are_evicted"], k=_STEPS_A_HISTORY - len(names))
    if number % 5 == 1:
        # A cluster that is out keeps its share of a cap, so a job may have to wait for it.
        settings["limits"], names[-1] = {}, _LAST
    steps = []
    for name in names:
        # A fault that kept a long job from starting would leave nothing to move.
        for trouble, chance in () if name.startswith("a_long_job") else _TROUBLE.items():
            if random.random() < chance:
                steps.append((trouble, draw(STEPS[trouble])))
        steps.append((name, draw(STEPS[name])))
    return settings, steps


def run_history(number):
    with repeatable_and_quick():
        return play(f"fleet history {number}", FleetFaults, *script(number))
