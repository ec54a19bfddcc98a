"""The report's charts. Each is `None` where there is nothing to draw."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import cycle
from statistics import quantiles
from typing import Any, TypeVar

from markupsafe import Markup

from scaling.model.decision import ActionKind
from scaling.model.jobs import JobRun
from scaling.model.records import Status
from scaling.model.usage import Sample
from scaling.reports.costs import GroupCost
from scaling.reports.operations.figures import Provisioning, Wait
from scaling.reports.operations.hindsight import Prediction
from scaling.reports.operations.records import TakenAction
from scaling.reports.page import BLUE, GREEN, INK, ORANGE, PURPLE, RED, SKY, Dataset, axis, chart, dollar_bars, series
from scaling.reports.phrases import seconds

# More marks than this make a browser slow, and show nothing new. The tables count every record.
MOST_POINTS = 3000
# The page lists the newest actions with their reasons. An older one's mark names it, for `poolcast history`.
MOST_ACTIONS_LISTED = 1000
_LONGEST_NAME = 80
_LONGEST_STORY = 400
# Each row of the strip under the demand chart, with its colour and symbol.
_EVENTS: dict[str, tuple[str, dict[str, Any]]] = {
    "removed": (BLUE, {"pointStyle": "triangle", "rotation": 180}),
    "added": (GREEN, {"pointStyle": "triangle"}),
    "held": (ORANGE, {"pointStyle": "rect"}),
    "admitted": (SKY, {"pointStyle": "circle"}),
    "moved": (INK, {"pointStyle": "rectRot"}),
    "failed": (RED, {"pointStyle": "crossRot", "borderWidth": 2.5}),
    "dry run": (PURPLE, {"backgroundColor": "transparent", "borderWidth": 1.5}),
}
_ROWS = {
    ActionKind.SCALE_UP: "added",
    ActionKind.REMOVE: "removed",
    ActionKind.HOLD: "held",
    ActionKind.ADMIT: "admitted",
    ActionKind.MOVE: "moved",
}
_DOT_COLOURS = (BLUE, ORANGE, GREEN, RED, SKY, PURPLE)
_DURATION_TICKS = {
    1: "1 s",
    10: "10 s",
    60: "1 min",
    300: "5 min",
    900: "15 min",
    3600: "1 h",
    14400: "4 h",
    86400: "1 d",
}

Point = TypeVar("Point")


def demand(samples: Sequence[Sample], actions: Sequence[TakenAction], now: datetime) -> Markup | None:
    if not samples:
        return None
    samples = [*_peaks(samples[:-1], _demand_at), samples[-1]]
    has_gpus = any(each.usage.waiting_gpus or any(g.gpus for g in each.usage.groups.values()) for each in samples)
    datasets, rows = _events(actions)
    # Scales of one stack share the height, from the bottom up.
    strip: dict[str, Any] = {
        "min": -0.7,
        "max": len(rows) - 0.1,
        "marks": list(enumerate(rows)),
        "stackWeight": 0.14 * len(rows),
    }
    # A decision can come before the first sample, and its mark needs room on both sides.
    first = min(samples[0].at, *(each.at for each in actions), now)
    scales = {"x": axis(unit="time", min=_time(first - (now - first) / 200), max=_time(now))}
    if rows:
        scales["events"] = axis(axis="y", stack="panels", **strip)
    for resource in ("cpus", "gpus") if has_gpus else ("cpus",):
        datasets += _panel(samples, resource)
        title, ticks = f"{resource[:3].upper()}s", {"maxTicksLimit": 5, "precision": 0}
        scales[resource] = axis(title, axis="y", stack="panels", stacked=True, min=0, ticks=ticks, headroom=True)
    return chart(datasets, scales, height=375 + 15 * len(rows))


def cost(costs: Sequence[GroupCost]) -> Markup | None:
    if not costs:
        return None
    parts = [
        ("jobs and services", BLUE, [each.charged_dollars for each in costs]),
        ("unused room", SKY, [each.unused_dollars for each in costs]),
        ("idle", ORANGE, [each.idle_dollars for each in costs]),
    ]
    if any(unknown := [each.unattributed_dollars for each in costs]):
        parts.append(("not attributed", PURPLE, unknown))
    return dollar_bars([each.group for each in costs], parts, height=max(210, 90 + 26 * len(costs)))


def waits(waited: Sequence[Wait]) -> Markup | None:
    if not waited:
        return None
    shown = _peaks(waited, lambda wait: wait.seconds)
    datasets = [
        _dots(
            kind,
            colour,
            [
                (_time(each.submitted_at), each.seconds / 60, f"{_name(each.run)}: {seconds(each.seconds)}")
                for each in alike
            ],
        )
        for kind, colour in (("GPU jobs", BLUE), ("CPU jobs", ORANGE))
        if (alike := [wait for wait in shown if wait.kind == kind])
    ]
    times = [_time(each.submitted_at) for each in shown]
    margin = max((max(times) - min(times)) / 30, 60)
    x = axis(unit="time", min=min(times) - margin, max=max(times) + margin)
    return chart(datasets, {"x": x, "y": axis("minutes", beginAtZero=True)}, height=210)


def provisioning(rows: Sequence[Provisioning]) -> Markup | None:
    """A box plot: the quartiles, whiskers to the last time within 1.5 boxes of them, and a dot for any beyond."""
    by_name = {str(row.offering): row.usable_s[-MOST_POINTS:] for row in rows if row.usable_s}
    if not by_name:
        return None
    boxes, whiskers, medians, outliers = [], [], [], []
    for name, times in by_name.items():
        low, median, high = quantiles(times, method="inclusive") if len(times) > 1 else [times[0]] * 3
        reach = 1.5 * (high - low)
        near = [each for each in times if low - reach <= each <= high + reach]
        text = f"median {seconds(median)}\nquartiles {seconds(low)} and {seconds(high)}"
        row = {"y": name, "text": f"{text}\nfrom {seconds(min(times))} to {seconds(max(times))}"}
        boxes.append(row | {"x": [low / 60, high / 60]})
        whiskers.append(row | {"x": [min(near) / 60, max(near) / 60]})
        medians.append(row | {"x": median / 60})
        outliers += [{"y": name, "x": each / 60, "text": seconds(each)} for each in sorted(set(times) - set(near))]
    # A single time, or equal ones, would make a box of no width.
    box = {"backgroundColor": SKY, "borderWidth": 1, "borderSkipped": False, "minBarLength": 4}
    datasets = [
        series("scatter", "", INK, medians, pointStyle="line", rotation=90, pointRadius=9, borderWidth=1.5),
        series("scatter", "", BLUE, outliers, pointRadius=2),
        series("bar", "", BLUE, boxes, grouped=False, barThickness=18, **box),
        series("bar", "", BLUE, whiskers, grouped=False, barThickness=2),
    ]
    x = axis("minutes until usable", min=0, grace="5%", offset=False)
    scales = {"x": x, "y": {"type": "category", "offset": True}}
    return chart(datasets, scales, rows=list(by_name), height=70 + 48 * len(by_name))


def forecasts(made: Sequence[Prediction]) -> Markup | None:
    if not made:
        return None
    by_level: dict[str, list[tuple[float, float, str]]] = defaultdict(list)
    for each in made[:: math.ceil(len(made) / MOST_POINTS)]:
        said = f"{_name(each.run)}\nforecast {seconds(each.median_s)}, ran {seconds(each.actual_s)}"
        by_level[f"by {each.level}"].append((max(each.median_s, 1), max(each.actual_s, 1), said))
    times = [max(time, 1) for each in made for time in (each.median_s, each.actual_s)]
    low, high = min(times) / 1.5, max(times) * 1.5
    datasets = [_dots(level, colour, by_level[level]) for level, colour in zip(by_level, cycle(_DOT_COLOURS))]
    diagonal = [{"x": end, "y": end, "text": "exact"} for end in (low, high)]
    datasets.append(series("line", "exact", INK, diagonal, borderWidth=1, borderDash=[2, 3]))
    scale = {"type": "logarithmic", "min": low, "max": high, "marks": list(_DURATION_TICKS.items())}
    return chart(datasets, {"x": axis("forecast (median)") | scale, "y": axis("actual") | scale}, height=340)


def _panel(samples: Sequence[Sample], resource: str) -> list[Dataset]:
    def steps(name: str, colour: str, values: list[float], **style: Any) -> Dataset:
        points = [{"x": _time(each.at), "y": round(value, 2)} for each, value in zip(samples, values, strict=True)]
        return series("line", name, colour, points, yAxisID=resource, stepped=True, **style)

    def total(field: str) -> list[float]:
        return [sum(getattr(group, field) for group in each.usage.groups.values()) for each in samples]

    area = {"stack": "demand", "fill": "origin", "borderWidth": 0}
    return [
        steps("rented", INK, total(resource), stack="rented"),
        steps("in use", SKY, total(f"{resource}_in_use"), **area),
        steps("waiting", ORANGE, [getattr(each.usage, f"waiting_{resource}") for each in samples], **area),
    ]


def _events(actions: Sequence[TakenAction]) -> tuple[list[Dataset], list[str]]:
    """The marks of the strip under the demand chart, and the names of its rows."""
    by_row: dict[str | None, list[TakenAction]] = defaultdict(list)
    for each in actions:
        by_row[_row_of(each)].append(each)
    listed = {id(each) for each in actions[-MOST_ACTIONS_LISTED:]}

    def text(taken: TakenAction) -> str:
        return textwrap.shorten(taken.story if id(taken) in listed else taken.summary, _LONGEST_STORY)

    datasets, rows = [], [row for row in _EVENTS if by_row[row]]
    for height, row in enumerate(rows):
        colour, symbol = _EVENTS[row]
        points = [(_time(each.at), height, text(each)) for each in _peaks(by_row[row], lambda it: it.action.count)]
        datasets.append(_dots("", colour, points) | {"yAxisID": "events", "pointRadius": 5} | symbol)
    return datasets, rows


def _row_of(taken: TakenAction) -> str | None:
    status = taken.outcome.status
    if status in (Status.FAILED, Status.LOST):
        return "failed"
    if status is Status.SKIPPED or not (taken.action.count or taken.action.kind.is_placement):
        return None
    if status is Status.DRY_RUN:
        return "dry run"
    return _ROWS.get(taken.action.kind)


def _dots(name: str, colour: str, points: Sequence[tuple[float, float, str]]) -> Dataset:
    data = [{"x": x, "y": y, "text": text} for x, y, text in points]
    # The suffix makes the colour see-through, so that overlapping dots show.
    return series("scatter", name, colour, data, backgroundColor=f"{colour}b0", borderWidth=0)


def _peaks(points: Sequence[Point], height: Callable[[Point], Any]) -> list[Point]:
    """Thins a long series to the highest point of each stretch."""
    stretch = math.ceil(len(points) / MOST_POINTS) or 1
    return [max(points[start : start + stretch], key=height) for start in range(0, len(points), stretch)]


def _demand_at(sample: Sample) -> tuple[float, float]:
    usage, groups = sample.usage, sample.usage.groups.values()
    return (
        usage.waiting_gpus + sum(group.gpus_in_use for group in groups),
        usage.waiting_cpus + sum(group.cpus_in_use for group in groups),
    )


def _name(run: JobRun) -> str:
    return f"{run.id} {run.name}"[:_LONGEST_NAME].strip()


def _time(at: datetime) -> int:
    return int(at.timestamp())
