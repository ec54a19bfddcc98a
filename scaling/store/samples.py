"""Demand, capacity and cost over time."""

from collections.abc import Iterator
from datetime import datetime

from scaling.model.usage import Sample
from scaling.store.formats import from_json, newest_first, row, to_json
from scaling.store.names import SAMPLES_TABLE
from scaling.store.ports import Tables
from scaling.store.timeline import Timeline


class Samples(Timeline):
    def __init__(self, tables: Tables, cluster: str) -> None:
        super().__init__(tables, SAMPLES_TABLE, cluster)

    def put(self, sample: Sample, begun_at: datetime) -> None:
        """Keyed by the start of what it covers, so that one taken again after a crash replaces the first."""
        self.tables.merge(self.table, [row(self.partition, newest_first(begun_at), sample=to_json(sample))])

    def read(self, since: datetime | None = None, begun_by: datetime | None = None) -> Iterator[Sample]:
        """Newest first."""
        return (from_json(Sample, stored["sample"]) for stored in self.rows(since, begun_by))
