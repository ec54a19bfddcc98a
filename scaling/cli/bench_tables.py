"""What `poolcast bench` shows: the cost beforehand, and the results."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

from catalog.prices import price_caveat
from catalog.sizes import builtin_catalog
from scaling.cli.tables import format_table, printable
from scaling.config.fetched_prices import local_catalog
from scaling.planner.wording import counted
from scaling.provisioning_bench.comparison import FEWEST_RUNS, Comparison
from scaling.provisioning_bench.cost import USUAL_STEP, cost_of
from scaling.provisioning_bench.matrix import Case
from scaling.provisioning_bench.measurements import PERCENTAGES, Measurement
from scaling.provisioning_bench.target import BENCH_TAINT


@dataclass(frozen=True, slots=True)
class CaseResult:
    case: Case
    measurements: Sequence[Measurement]
    comparisons: Sequence[Comparison]

    @property
    def failed(self) -> bool:
        return any(each.error_code for each in self.measurements)

    @property
    def regressed(self) -> bool:
        return any(each.regressed for each in self.comparisons)

    def verdict(self, measurement: Measurement) -> str:
        about = [each for each in self.comparisons if each.is_about(measurement)]
        if measurement.error_code:
            return "failed"
        if any(each.regressed for each in about):
            return "regression"
        return "ok" if any(each.limit_s is not None for each in about) else "no baseline"

    def documents(self) -> list[dict[str, Any]]:
        return [
            measurement.model_dump(mode="json")
            | {
                "verdict": self.verdict(measurement),
                "comparisons": [
                    asdict(each) | {"regressed": each.regressed}
                    for each in self.comparisons
                    if each.is_about(measurement)
                ],
            }
            for measurement in self.measurements
        ]


def cost_text(cases: Sequence[Case], timeout: timedelta) -> str:
    catalog, costs = builtin_catalog(), [cost_of(case, timeout) for case in cases]
    headers = ("case", "$ an hour at peak", "$ likely", "$ if all time out")
    rows = [
        (str(case), f"{cost.peak_per_hour:,.2f}", f"{cost.likely:,.2f}", f"{cost.if_all_time_out:,.2f}")
        for case, cost in zip(cases, costs, strict=True)
    ]
    likely, most = sum(cost.likely for cost in costs), sum(cost.if_all_time_out for cost in costs)
    priced_on = min(local_catalog(case.region).priced_on for case in cases)
    lines = [
        format_table(headers, [*rows, ("total", "", f"{likely:,.2f}", f"{most:,.2f}")], right=headers[1:]),
        f"VMs only, at each region's list prices of {priced_on:%B %Y} or later. "
        f'"Likely" takes a step to last {USUAL_STEP.total_seconds() / 60:.0f} minutes.',
    ]
    for region in dict.fromkeys(case.region for case in cases):
        priced = zip(cases, costs, strict=True)
        sources = [(case.vm_size, cost.price_source) for case, cost in priced if case.region == region]
        lines += filter(None, [price_caveat(region, sources)])
    if any(catalog.require(case.vm_size).gpus for case in cases):
        lines.append(f"The GPU device plugin must tolerate the taint {BENCH_TAINT}, or no GPU node will be ready.")
    return "\n".join(lines)


def result_text(result: CaseResult) -> str:
    headers = ("operation", "nodes", "duration", *(f"{percent}%" for percent in PERCENTAGES), "waited", "verdict")
    rows = [
        (
            each.operation,
            f"{each.from_count} to {each.to_count}" if each.from_count != each.to_count else None,
            *map(_seconds, (each.duration_s, *map(each.ready_s.get, PERCENTAGES), round(each.waited_s) or None)),
            result.verdict(each),
        )
        for each in result.measurements
    ]
    simulated = any(each.simulated for each in result.measurements)
    lines = [f"{result.case} ({'simulated ' if simulated else ''}seconds)"]
    lines.append(format_table(headers, rows, right=headers[2:-1]))
    lines += [
        printable(f"failed: {each.operation}: {each.error_code}: {each.error}")
        for each in result.measurements
        if each.error_code
    ]
    lines += [
        f"regression: {each.operation}{f' of {each.nodes_moved}' if each.nodes_moved else ''}, {each.figure}: "
        f"{each.seconds:.0f} s; usually {each.usual_s:.0f} s over {each.earlier_runs} runs, limit {each.limit_s:.0f} s"
        for each in result.comparisons
        if each.regressed
    ]
    return "\n".join(lines)


def summary_text(results: Sequence[CaseResult], cases: int) -> str:
    failed, regressed = sum(result.failed for result in results), sum(result.regressed for result in results)
    text = f"{len(results)} of {counted(cases, 'case')} run: {failed} failed, {regressed} regressed."
    if any(each.limit_s is None for result in results for each in result.comparisons):
        text += f" A baseline needs {FEWEST_RUNS} earlier runs."
    return text


def _seconds(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds:.0f}"
