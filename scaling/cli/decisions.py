"""Actions and stored decisions, as the commands print them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

from scaling.cli.tables import wrapped
from scaling.model.decision import Action, SchedulingResult
from scaling.model.records import DecisionRecord, Outcome
from scaling.planner.wording import counted, some_of
from scaling.reports.actions import deed
from scaling.reports.result_wording import HEADINGS, heading_of, remedy_of


def action_fields(action: Action, outcome: Outcome | None = None) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "kind": action.kind,
        "group": action.group,
        "pool": action.pool,
        "vm_size": action.offering.vm_size,
        "zone": action.offering.zone,
        "priority": action.offering.priority,
        "count": action.count,
        "nodes": list(action.nodes),
        "reason": action.reason,
    }
    if action.causes:
        fields["causes"] = dict(zip(action.nodes, action.causes, strict=True))
    if action.placement:
        until = action.placement.until
        fields |= {"jobs": list(action.jobs), "until": until.isoformat() if until else None}
    if outcome:
        fields |= {"status": outcome.status, **({"error_code": outcome.error_code} if outcome.error_code else {})}
        fields |= {"delivered": list(outcome.machines)} if outcome.machines else {}
    return fields


def decision_fields(record: DecisionRecord) -> dict[str, Any]:
    return {
        "id": record.id,
        "at": record.at.isoformat(),
        "actions": [action_fields(action, outcome) for action, outcome in record.actions],
        "jobs": [{"jobs": list(each.jobs), "prospect": each.status, "reason": each.reason} for each in record.results],
        "notes": [{"subject": note.subject, "text": note.text} for note in record.notes],
    }


def action_line(action: Action) -> str:
    return f"{deed(action)}: {action.reason}"


def result_lines(
    results: Iterable[SchedulingResult],
    nouns: Mapping[str, str],
    most: int | None = None,
    remedy: Callable[[SchedulingResult], str] = remedy_of,
) -> list[str]:
    """The waiting pods and jobs under a heading for each status, the gravest first. `nouns` is by id."""
    by_heading: dict[str, list[SchedulingResult]] = defaultdict(list)
    for result in sorted(results, key=lambda each: list(HEADINGS).index(each.status)):
        by_heading[heading_of(result)].append(result)
    lines = []
    for heading, alike in by_heading.items():
        by_reason: dict[str, list[str]] = defaultdict(list)
        for result in alike:
            by_reason[result.reason] += result.jobs
        lines += ["", f"{count_of(alike, nouns)} {heading}:"]
        lines += [wrapped(f"{some_of(ids)}: {why}", "  ", "    ") for why, ids in islice(by_reason.items(), most)]
        if most and len(by_reason) > most:
            lines.append(f"  and {counted(len(by_reason) - most, 'more reason')}")
        remedies = filter(None, dict.fromkeys(map(remedy, alike)))
        lines += [wrapped(f"What would help: {text}.", "  ", "    ") for text in remedies]
    return lines


def count_of(results: Iterable[SchedulingResult], nouns: Mapping[str, str]) -> str:
    """As in "3 pods and 1 job". A job of several copies counts once."""
    counts = Counter(nouns.get(job, "job") for job in {job for result in results for job in result.jobs})
    return " and ".join(counted(counts[noun], noun) for noun in sorted(counts, reverse=True))
