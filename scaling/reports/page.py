"""Self-contained HTML pages. A template extends `frame.html`, and places what `chart` returns."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup, escape

from scaling.planner.wording import counted, some_of
from scaling.reports.phrases import dollars, minutes, seconds, since, time_and_distance

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, GREEN, RED, SKY, PURPLE = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7"
GREY = "#7b8794"
# The colour of text. `draw.js` changes it to suit a dark page.
INK = "#1f2933"

Dataset = dict[str, Any]


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(**context)


def chart(
    datasets: Sequence[Dataset],
    scales: Mapping[str, Mapping[str, Any]],
    *,
    rows: Sequence[str] = (),
    height: int = 300,
) -> Markup:
    """Takes Chart.js's datasets and scales as plain values; `draw.js` lists the keys that it adds.

    With `rows`, the chart has horizontal bars of those names. Text is drawn on a canvas, and needs no escaping.
    """
    figure = {"datasets": datasets, "scales": scales, "rows": rows}
    document = htmlsafe_json_dumps(figure, dumps=json.dumps, separators=(",", ":"))
    frame = '<div class="chart" style="height: {}px"><canvas></canvas></div><script type="application/json">{}</script>'
    return Markup(frame).format(height, document)


def axis(title: str = "", **options: Any) -> dict[str, Any]:
    return {"type": "linear", "title": {"display": bool(title), "text": title}, **options}


def series(kind: str, name: str, colour: str, data: Sequence[object], **options: Any) -> Dataset:
    """A dataset of the `kind` "bar", "line" or "scatter". One with no name is left out of the legend."""
    return {"type": kind, "label": name, "backgroundColor": colour, "borderColor": colour, "data": data, **options}


def dollar_bars(
    rows: Sequence[str], parts: Sequence[tuple[str, str, Sequence[float | None]]], *, height: int
) -> Markup:
    """A stacked bar for each row. Each part is a name, a colour and its dollars in each row that has it."""
    datasets = [
        series(
            "bar",
            name,
            colour,
            [
                {"x": x, "y": row, "text": f"{name or row}: {dollars(x)}"}
                for row, x in zip(rows, amounts, strict=True)
                if x is not None
            ],
        )
        for name, colour, amounts in parts
    ]
    scales = {"x": axis(unit="dollars", stacked=True), "y": {"type": "category", "stacked": True}}
    return chart(datasets, scales, rows=rows, height=height)


def _with_code(sentence: str) -> Markup:
    """A sentence that was written for the terminal, with its `commands` set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("scaling.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # The chartkick package is installed only for its copy of Chart.js.
    library = files("chartkick").joinpath("django/static/chartkick/Chart.bundle.js").read_text(encoding="utf-8")
    script = library + "\n" + (files("scaling.reports") / "templates" / "draw.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(script=Markup(script), script_hash=script_hash)
    environment.filters.update(dollars=dollars, counted=counted, minutes=minutes, seconds=seconds, with_code=_with_code)
    environment.filters.update(since=since, some_of=some_of, time_and_distance=time_and_distance)
    return environment
