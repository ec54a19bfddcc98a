"""Reading what the meter counted in a period. Every row is read, and none is kept."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime

from scaling.controller.state.commitments import HOURS_KEPT
from scaling.model.commitments import HOUR
from scaling.model.usage import Correction, Sample
from scaling.reports.view import ClusterView
from scaling.runtime.daily import RETENTION
from scaling.store.samples import Samples


def samples_since(view: ClusterView, since: datetime, until: datetime | None = None) -> Iterator[Sample]:
    """Newest first, ending with the usage as it stood at `since`.

    A sample that spans an end of the period keeps its share of the dollars. A correction counts in the period that it
    is for, whenever it was made.
    """
    corrections: list[Correction] = []
    later: Sample | None = None
    for sample in _newest_first(view, until):
        until = until or sample.at
        if later:
            corrections += (each.within(since, until) for each in later.corrections)
            if sample.at < until:
                yield replace(_part(later, sample.at, since, until), corrections=tuple(corrections))
                corrections = []
        if sample.at <= since:
            yield Sample(at=since, usage=sample.usage, dollars={}, idle_dollars={})
            return
        later = sample
    if later and until:
        corrections += (each.within(since, until) for each in later.corrections)
        began_at = _start_of_oldest(view, later)
        if began_at < until or later.at <= until:
            yield replace(_part(later, began_at, since, until), corrections=tuple(corrections))


def _start_of_oldest(view: ClusterView, oldest: Sample) -> datetime:
    """That of the meter, unless older samples may have been pruned. Then all of it is taken to be at its end."""
    started_at = view.state.spend.meter.started_at if view.state.spend.meter else None
    return min(started_at, oldest.at) if started_at and view.now - started_at < RETENTION else oldest.at


def _part(sample: Sample, began_at: datetime, since: datetime, until: datetime) -> Sample:
    if since <= began_at and sample.at <= until:
        return sample
    end = min(sample.at, until)
    return replace(sample.scaled((end - max(began_at, since)) / (sample.at - began_at)), at=end)


def _newest_first(view: ClusterView, until: datetime | None) -> Iterator[Sample]:
    """Begins with what the meter has counted and storage does not have yet."""
    meter = view.state.spend.meter
    # No later sample can have a correction for the period.
    latest = until + HOURS_KEPT + HOUR if until else view.now
    stored = Samples(view.storage.tables, view.name).read(begun_by=latest if latest < view.now else None)
    if meter is None:
        yield from stored
        return
    waiting = [each.sample for each in reversed(view.state.backlog.samples)]
    yield from (meter.uncounted(view.now), meter.unsampled(), *waiting)
    # A cycle may have stored more since the state was read, and those dollars are in the above.
    yield from _up_to(view.state.backlog.samples[0].since if waiting else meter.sampled_at, stored)


def _up_to(at: datetime, samples: Iterable[Sample]) -> Iterator[Sample]:
    return (sample for sample in samples if sample.at <= at)
