"""The charts of the savings page. Each takes outcomes, and their colours, by the name that the reader sees."""

from collections.abc import Collection, Mapping, Sequence

from markupsafe import Markup

from scaling.reports.page import GREEN, GREY, PURPLE, RED, SKY, axis, chart, dollar_bars, series
from scaling.reports.phrases import dollars, minutes
from scaling.simulation.replay import ReplayOutcome, ReplaySample

_MOST_POINTS = 1500


def is_idle_policy(name: str) -> bool:
    return name.startswith("idle-") and name[5:].isdigit()


def trade_off(outcomes: Mapping[str, ReplayOutcome], colours: Mapping[str, str]) -> Markup:
    def point(name: str) -> dict[str, object]:
        wait_s, cost = outcomes[name].mean_wait_s, outcomes[name].cost
        return {"x": wait_s / 60, "y": cost, "caption": name, "text": f"{name}: {dollars(cost)}, {minutes(wait_s)}"}

    idle = sorted(filter(is_idle_policy, outcomes), key=lambda name: int(name[5:]))
    floor = next(iter(outcomes.values())).floor
    right = max(each.mean_wait_s for each in outcomes.values()) / 60 * 1.15 or 1
    floor_ends = [{"x": x, "y": floor, "text": f"the jobs' own resources: {dollars(floor)}"} for x in (0, right)]
    datasets = [
        *(
            series("scatter", "", colours[name], [point(name)], pointRadius=6, captionSide="left")
            for name in outcomes
            if name not in idle
        ),
        series("line", "", GREY, list(map(point, idle)), pointRadius=3, borderDash=[2, 3]),
        series("line", "", GREY, [floor_ends[0], floor_ends[1] | {"caption": "own resources"}], captionSide="left"),
    ]
    scales = {"x": axis("mean wait, min", min=0, max=right), "y": axis("bill", unit="dollars", grace="5%")}
    return chart(datasets, scales, height=340)


def overhead(outcomes: Mapping[str, ReplayOutcome]) -> Markup:
    parts = {
        "transit": ("booting and deleting", SKY),
        "idle": ("idle", PURPLE),
        "stranded": ("unused room, or a higher price", GREY),
    }
    if any(outcome.lost for outcome in outcomes.values()):
        parts["lost"] = ("work lost to evictions", RED)
    if any(outcome.transfer for outcome in outcomes.values()):
        parts["transfer"] = ("transfers to other clusters", GREEN)
    bars = [(*look, [getattr(outcome, part) for outcome in outcomes.values()]) for part, look in parts.items()]
    return dollar_bars(list(outcomes), bars, height=max(120 + 36 * len(outcomes), 340))


def over_time(
    outcomes: Mapping[str, ReplayOutcome],
    colours: Mapping[str, str],
    field: str,
    title: str,
    *,
    hidden: Collection[str],
    origin_s: float | None = None,
) -> Markup:
    """With `origin_s`, the time at which the replay began, the axis has dates."""
    # The first line, which is the page's own policy, is drawn on top.
    lines = [
        series(
            "line",
            name,
            colours[name],
            [
                {
                    "x": round(each.at_s / 3600, 3) if origin_s is None else round(origin_s + each.at_s),
                    "y": getattr(each, field),
                }
                for each in _thinned(outcome.timeline, field)
            ],
            stepped=True,
            hidden=name in hidden,
        )
        for name, outcome in outcomes.items()
    ]
    end = max((point["x"] for line in lines for point in line["data"]), default=0)
    x = (
        axis("hours", min=0, max=end or 1)
        if origin_s is None
        else axis(unit="time", min=origin_s, max=max(end, origin_s + 1))
    )
    return chart(lines, {"x": x, "y": axis(title, beginAtZero=True, ticks={"precision": 0})})


def _thinned(samples: Sequence[ReplaySample], field: str) -> Sequence[ReplaySample]:
    """The peak and the last of each stretch of time, so that no burst is lost or drawn longer than it was."""
    if len(samples) <= 2 * _MOST_POINTS:
        return samples
    stretches: dict[int, list[ReplaySample]] = {}
    for sample in samples:
        stretches.setdefault(int(sample.at_s / samples[-1].at_s * _MOST_POINTS), []).append(sample)
    peaks = {max(stretch, key=lambda sample: getattr(sample, field)) for stretch in stretches.values()}
    return sorted(peaks.union(stretch[-1] for stretch in stretches.values()))
