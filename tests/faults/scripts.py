"""A history's script: its settings, and its steps with their arguments. It follows from the history's number alone.

Hypothesis is not used here: it draws on the constants in the source, so any edit would change which histories run.
"""

from itertools import product

EITHER = (False, True)


class Steps(dict):
    """By a step's name, the values that each of its arguments can take."""

    def step(self, **choices):
        def register(method):
            self[method.__name__] = choices
            return method

        return register


def some(values):
    """Sequences of one to three, each length as likely as the others."""
    return [each[:length] for length in (1, 2, 3) for each in product(values, repeat=3)]


def one_of(items, pick):
    return [items[pick % len(items)]] if items else []


def draw_from(random, choices):
    return {name: random.choice(choices[name]) for name in sorted(choices)}


def play(title, faults_class, settings, steps):
    """Returns the history. A failure is given a note of the steps that led to it."""
    done = [f"{title}: {settings}"]
    try:
        faults = faults_class(**settings)
        for name, arguments in steps:
            done.append(f"  {name} {arguments}")
            getattr(faults, name)(**arguments)
        done.append("  the faults stop")
        faults.history.wind_down()
    except Exception as error:
        error.add_note("\n".join(done))
        raise
    return faults.history
