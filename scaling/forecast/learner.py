"""Keeps the summaries up to date, a run at a time, at a cost that does not depend on how many there are."""

from collections.abc import Callable, Iterable, Sequence

from scaling.forecast import averages, histograms
from scaling.forecast.averages import Averaging
from scaling.forecast.keys import ESTIMATES, histogram_keys, names_table, sizes_table
from scaling.forecast.names import cleaner
from scaling.model.forecasts import Forecasts, Histogram
from scaling.model.jobs import Ending, JobRun
from scaling.model.resources import Resources

# A mode that forecasts, and how it finds the cheapest size for a job.
ModeHistory = tuple[Averaging, Callable[[Resources], str | None]]

_EMPTY = Histogram()


class Learner:
    """Changes `forecasts` in place. Give it each run once, in the order in which they ended."""

    def __init__(self, forecasts: Forecasts | None = None, modes: Sequence[ModeHistory] = ()) -> None:
        self.forecasts = Forecasts() if forecasts is None else forecasts
        self._modes = modes
        self._clean = cleaner(self.forecasts.name_rule)

    def record_all(self, runs: Iterable[JobRun]) -> Forecasts:
        """Runs that ended at the same moment are taken in the order given."""
        for run in sorted(runs, key=lambda run: run.ended_at):
            self.record(run)
        return self.forecasts

    def record(self, run: JobRun) -> None:
        seconds = run.work_s
        if seconds is None or run.ending is Ending.EXPIRED:
            return
        finished, day, name = run.ending is Ending.FINISHED, run.ended_at.toordinal(), run.identity or run.name
        for table, key in histogram_keys(self._clean(name), run.user, run.resources, run.nodes, run.time_limit_s):
            self._add(table, key, seconds, finished, day)
        if run.expected_runtime_s:
            self._add(ESTIMATES, run.user, seconds / run.expected_runtime_s, finished, day)
        for averaging, size_for in self._modes if finished else ():
            if name:
                self._average(names_table(averaging.mode), cleaner(averaging.name_rule)(name), seconds, day, averaging)
            if size := size_for(run.resources):
                self._average(sizes_table(averaging.mode), size, seconds, day, averaging)

    def _add(self, table: str, key: str, value: float, finished: bool, day: int) -> None:
        summaries = self.forecasts.histograms.setdefault(table, {})
        summaries[key] = histograms.with_run(summaries.get(key, _EMPTY), value, finished=finished, day=day)

    def _average(self, table: str, key: str, seconds: float, day: int, averaging: Averaging) -> None:
        summaries = self.forecasts.averages.setdefault(table, {})
        summaries[key] = averages.with_run(summaries.get(key), seconds, day, averaging)
