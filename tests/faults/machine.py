"""Random histories of one cluster. A failure can be run again by its number."""

from functools import partial
from random import Random

from scaling.sandbox.aks import ERROR_SHAPES, Quirks
from scaling.simulation.traces.jobs import Means
from tests.faults.scripts import EITHER, draw_from, play
from tests.faults.steps import STEPS, Faults

_STEPS_A_HISTORY = 16
# Without these rights some histories cannot end well, whatever Poolcast does.
_GRANTED = ("abort_forbidden", "subnet_join_forbidden", "deployment_safeguards")
QUIRKS = {
    **{name: EITHER for name, kind in Quirks.__annotations__.items() if kind is bool and name not in _GRANTED},
    "if_match": ["bare", "quoted", "either"],
    "error_shape": ERROR_SHAPES,
    "busy_code": ["OperationNotAllowed", "EtagMismatch"],
    "quota_code": ["ErrCode_InsufficientVCPUQuota", "QuotaExceeded", "OperationNotAllowed"],
}
_SETTINGS = {
    "with_scheduler": EITHER,
    "minimum": [0, 0, 1],
    "step_size": [None, None, 1, 2],
    "spot": EITHER,
    "mode": [None, None, None, "auto", "auto", "auto", "adaptive", "min"],
    "jobs": range(4),
}
# The steps that need a group whose nodes are shared. Those with services need a scheduler too.
_OF_SMALL_JOBS = ("small_jobs_come",)
# The steps of the histories in which nodes are replaced. Only a scheduler can say that a node is broken.
_OF_TEMPLATES = ("the_templates_change",)
_OF_BROKEN_NODES = ("a_node_breaks", "a_node_is_mended", "a_condition_flaps", "the_driver_changes")
_OF_LARGE_NODES = ("a_service_is_left_alone_on_a_large_node",)
_OF_SERVICES = ("services_come", "a_service_is_deleted", "a_service_lands_between_plan_and_deletion")
# The steps of the histories in which jobs are held and moved, and what each of their jobs may be like.
_OF_STEERING = (
    "long_jobs_come_while_spot_is_out",
    "spot_comes_back",
    "a_placement_goes_wrong",
    "every_spot_node_is_evicted",
)
_ALLOWANCES = {
    "means": [Means.CHECK, Means.CHECK, Means.GATE, Means.GATE, None],
    "max_wait_s": [None, None, 0, 900, 5400],
    "movable": [True, True, False],
}


def _kinds_of_step(settings):
    """Those that a history always has, which bring its work, and those that it may have."""
    always = ["jobs_come"]
    possible = set(STEPS) - {*_OF_SMALL_JOBS, *_OF_SERVICES, *_OF_TEMPLATES, *_OF_BROKEN_NODES, *_OF_LARGE_NODES}
    possible.difference_update(_OF_STEERING)
    if settings["shared"]:
        always.append("small_jobs_come")
        possible.update(_OF_SMALL_JOBS)
    if settings["shared"] and settings["with_scheduler"]:
        always.append("services_come")
        possible.update(_OF_SERVICES)
    return always, possible


def _kinds_of_replacing(settings):
    if not settings["with_scheduler"]:
        return _OF_TEMPLATES
    return (*_OF_TEMPLATES, *_OF_BROKEN_NODES, *(_OF_LARGE_NODES if settings["shared"] else ()))


def script(number):
    """The settings of a history, and its steps with their arguments."""
    random = Random(number)
    draw = partial(draw_from, random)
    settings = draw(_SETTINGS) | {"quirks": draw(QUIRKS)}
    # Two histories in five. This is not drawn, so that it has no bearing on the steps of the other three.
    settings["shared"] = number % 5 < 2
    # One in ten, half of them with shared nodes. Most have a scheduler, which most of their steps need.
    settings["replaces"] = number % 20 in (1, 9)
    if settings["replaces"]:
        settings["with_scheduler"] |= random.choice(EITHER)
    # One in nine, since each takes four times as long. Some of them have shared nodes, and some have nodes replaced.
    steers = number % 40 in (0, 8, 14, 28) or number % 100 == 49
    if steers:
        settings["allowances"] = [draw(_ALLOWANCES) for _ in range(3)]
        # In a quarter of them, submitters wait for answers. Such a job can be held again until it starts.
        settings["with_scheduler"] = number % 40 != 14
        for allowance in () if settings["with_scheduler"] else settings["allowances"]:
            allowance["means"] = allowance["means"] and Means.CHECK
        settings["spot"] |= random.random() < 0.8
    # One in ten has a reservation for one or two of the nodes of `solo`. This is not drawn either.
    settings["reserved"] = {3: 1, 16: 2}.get(number % 20, 0)
    always, possible = _kinds_of_step(settings)
    # Swarm testing: a history that has only some kinds of step goes deeper into each of them.
    kinds = [*always, *random.sample(sorted(possible), random.randint(2, len(possible)))]
    if settings["replaces"]:
        kinds += random.choices(_kinds_of_replacing(settings), k=len(kinds) // 2)
    if steers:
        kinds += random.choices(_OF_STEERING, k=len(kinds))
    steps = [(name, draw(STEPS[name])) for name in random.choices(kinds, k=_STEPS_A_HISTORY)]
    settings["hourly"] = settings["mode"] == "auto" and settings["jobs"] < 2
    if settings["hourly"]:
        # The fault strikes as the spare nodes are bought, and the next cycles could buy them again.
        fault = random.choice(["a_write_goes_wrong", "aks_misanswers"])
        steps[:2] = [(fault, draw(STEPS[fault]) | {"wait": 2}), ("time_passes", {"waits": (2, 15, 15)})]
    if settings["shared"]:
        # The shared nodes have work early on, so that the faults which follow find it there.
        first = 2 if settings["hourly"] else 0
        steps[first] = (always[-1], draw(STEPS[always[-1]]))
    settings["renames"] = "the_groups_are_renamed" in dict(steps)
    settings["dated"] = not settings["with_scheduler"] and random.choice(EITHER)
    return settings, steps


def run_history(number):
    return play(f"history {number}", Faults, *script(number))
