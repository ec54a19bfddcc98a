"""Random histories of a fleet. A failure can be run again by its number."""

from functools import partial
from random import Random

from tests.faults.fleet.scene import repeatable_and_quick
from tests.faults.fleet.steps import STEPS, FleetFaults
from tests.faults.machine import QUIRKS
from tests.faults.scripts import EITHER, draw_from, play

_STEPS_A_HISTORY = 5
_SETTINGS = {
    "layout": ["pair", "pair", "pair", "twins", "twins and one", "three"],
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
_TROUBLE, _LAST = "a_call_will_go_wrong", "only_one_cluster_stays_out"


def script(number):
    """The settings of a history, and its steps with their arguments."""
    random = Random(f"fleet {number}")
    draw = partial(draw_from, random)
    # Quirks mostly make a failed pool take longer to mend, so only one history in four has them.
    settings = draw(_SETTINGS) | {"quirks": draw(QUIRKS) if number % 4 == 3 else {}, "seed": number}
    possible = sorted(set(STEPS).difference(*_OF_MOVES.values(), (_TROUBLE, _LAST)))
    # Swarm testing: a history that has only some kinds of step goes deeper into each of them.
    kinds = ["jobs_come", *random.sample(possible, random.randint(2, 8))]
    names = [random.choice(["jobs_come", "jobs_come", "a_region_fills_and_a_job_comes"])]
    # One in five is about moves, and one in five ends with a cluster out. Neither is drawn.
    if number % 5 == 0:
        settings |= {"mode": "auto", "spot": "away from home" if number % 20 else "everywhere", "is_new": False}
        if "monthly_budget" in settings["limits"]:
            settings["limits"] = {}
        names = list(_OF_MOVES[settings["spot"]])
    names += random.choices(kinds, k=_STEPS_A_HISTORY - len(names))
    if number % 5 == 1:
        # A cluster that is out keeps its share of a cap, so a job may have to wait for it.
        settings["limits"], names[-1] = {}, _LAST
    steps = []
    for name in names:
        # A fault that kept a long job from starting would leave nothing to move.
        if random.random() < 0.7 and not name.startswith("a_long_job"):
            steps.append((_TROUBLE, draw(STEPS[_TROUBLE])))
        steps.append((name, draw(STEPS[name])))
    return settings, steps


def run_history(number):
    with repeatable_and_quick():
        return play(f"fleet history {number}", FleetFaults, *script(number))
