"""Jobs that have ended."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from scaling.model.jobs import JobRun
from scaling.model.text import cut
from scaling.store.formats import digest, from_json, newest_first, row, to_json
from scaling.store.names import RUNS_TABLE
from scaling.store.ports import Tables
from scaling.store.timeline import Timeline

_MAX_TEXT_CHARACTERS = 1024
_BY_MESSAGE = "queue"
_TEXT_FIELDS = ("id", "name", "identity", "user", "team")


class Runs(Timeline):
    def __init__(self, tables: Tables, cluster: str) -> None:
        super().__init__(tables, RUNS_TABLE, cluster)

    def add(self, runs: Iterable[JobRun]) -> None:
        """A run that is stored already is left as it is."""
        rows = [
            row(
                self.partition, key_of(run), job_id=run.id, ending=run.ending, runtime_s=run.runtime_s, run=to_json(run)
            )
            for run in runs
        ]
        self.tables.merge(self.table, rows)

    def read(self, since: datetime | None = None, until: datetime | None = None) -> Iterator[JobRun]:
        """Newest first."""
        return (from_json(JobRun, stored["run"]) for stored in self.rows(since, until))


def brief_run(run: JobRun) -> JobRun:
    """With its text at a length that is stored."""
    texts = {name: getattr(run, name) for name in _TEXT_FIELDS}
    if all(len(text) <= _MAX_TEXT_CHARACTERS for text in texts.values()):
        return run
    shorter: dict[str, Any] = {name: cut(text, _MAX_TEXT_CHARACTERS) for name, text in texts.items()}
    return replace(run, **shorter)


def key_of(run: JobRun) -> str:
    name = f"{run.source}/{run.id}"
    if run.source == _BY_MESSAGE and run.ended_at.microsecond:
        # Two attempts under one id can end in one second, as when a job that has stopped for a move is cancelled.
        name += f"@{run.ended_at.microsecond}"
    return f"{newest_first(run.ended_at)}|{digest(name)}"
