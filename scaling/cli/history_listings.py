"""What `poolcast history` can list: each kind of record with its fields, columns and filters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from scaling.cli.decisions import decision_fields
from scaling.model.decision import ActionKind
from scaling.model.jobs import Ending
from scaling.model.records import Status
from scaling.model.resources import MIB
from scaling.planner.wording import some_of
from scaling.reports.explanations.past_jobs import is_about
from scaling.store.attempts import Attempts
from scaling.store.decisions import Decisions
from scaling.store.names import JOBS_POISON_QUEUE, JOBS_QUEUE
from scaling.store.ports import Tables
from scaling.store.rejected import Rejected
from scaling.store.runs import Runs
from scaling.workloads.queue.messages import without_foreign_values

Fields = dict[str, Any]
Wanted = Mapping[str, str]
Found = Iterator[tuple[datetime, Fields]]

FILTERS = {
    "job": "a job's id or a pod's NAMESPACE/NAME, or a run's name",
    "user": "whose job it was",
    "team": "the team that paid for the job",
    "node": "a node's name",
    "group": "a group's name in the configuration",
    "pool": "a node pool's name",
    "vm_size": "a VM size, such as Standard_D8ds_v5",
    "zone": "an availability zone, such as 2",
    "kind": "the kind of action",
    "status": "the outcome",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Listing:
    # Newest first, each entry with its time.
    read: Callable[[Tables, str, datetime | None, Wanted], Found]
    # Each with its possible values, where there are few.
    filters: Mapping[str, Sequence[str]]
    # Of the CSV, and of the table on a screen.
    columns: Sequence[str]
    shown: Sequence[str]
    rows: Callable[[Fields], list[Fields]] = lambda entry: [entry]
    is_by_cluster: bool = True


def _matches(wanted: Wanted, fields: Fields, **several: Sequence[str]) -> bool:
    """A filter is met by the field of its name, or by any of the values given for it, in any letter case."""
    return all(
        value.lower() in (str(each).lower() for each in (several[name] if name in several else [fields[name]]))
        for name, value in wanted.items()
    )


def _decisions(tables: Tables, cluster: str, since: datetime | None, wanted: Wanted) -> Found:
    of_actions = {name: value for name, value in wanted.items() if name != "job"}
    of_jobs = {name: value for name, value in wanted.items() if name == "job"}
    for record in Decisions(tables, cluster).read(since):
        fields = decision_fields(record)
        for each, (action, _) in zip(fields["actions"], record.actions, strict=True):
            each.update({"jobs": record.bought_for(action)} if action.kind is ActionKind.SCALE_UP else {})
        fields["actions"] = [
            each
            for each in fields["actions"]
            if _matches(of_actions, each, node=[*each["nodes"], *each.get("delivered", ())])
        ]
        jobs = [*(job for result in record.results for job in result.jobs), *(note.subject for note in record.notes)]
        jobs += [job for action, _ in record.actions for job in action.jobs]
        if (fields["actions"] or not of_actions) and _matches(of_jobs, fields, job=jobs):
            yield record.at, fields


def _decision_rows(decision: Fields) -> list[Fields]:
    """One for each action. A decision with none was stored for what it said."""
    said = [f"{note['subject']} {note['text']}" for note in decision["notes"]]
    said += [f"{some_of(each['jobs'])}: {each['reason']}" for each in decision["jobs"]]
    actions = decision["actions"] or [{"reason": some_of(said, 2, "; ")}]
    return [{"id": decision["id"], "at": decision["at"], **action} for action in map(_with_its_jobs, actions)]


def _with_its_jobs(action: Fields) -> Fields:
    return action | {"reason": f"{action['reason']} [{some_of(action['jobs'])}]"} if action.get("jobs") else action


def _runs(tables: Tables, cluster: str, since: datetime | None, wanted: Wanted) -> Found:
    for run in Runs(tables, cluster).read(since):
        waited = run.started_at - run.submitted_at if run.started_at and run.submitted_at else None
        fields = {
            "job": run.id,
            "name": run.name,
            "user": run.user,
            "team": run.team,
            "source": run.source,
            "status": run.ending,
            "submitted_at": run.submitted_at and run.submitted_at.isoformat(),
            "started_at": run.started_at and run.started_at.isoformat(),
            "ended_at": run.ended_at.isoformat(),
            "wait_s": None if waited is None else max(waited.total_seconds(), 0.0),
            "runtime_s": run.runtime_s,
            "gpus": run.resources.gpus,
            "cpus": run.resources.millicpus / 1000,
            "memory_mib": run.resources.memory_bytes // MIB,
            "nodes": run.nodes,
            "node_names": list(run.node_names),
            "vm_size": run.vm_size,
            "priority": run.priority,
            "cost": None if run.cost is None else round(run.cost, 4),
        }
        if _matches(wanted, fields, job=(run.id, run.name, run.id.rpartition("/")[0] or run.id), node=run.node_names):
            yield run.ended_at, fields


def _attempts(tables: Tables, cluster: str, since: datetime | None, wanted: Wanted) -> Found:
    for attempt in Attempts(tables, cluster).read(since):
        fields = {
            "requested_at": attempt.requested_at.isoformat(),
            "decision": attempt.decision_id,
            "pool": attempt.pool,
            "vm_size": attempt.offering.vm_size,
            "zone": attempt.offering.zone,
            "priority": attempt.offering.priority,
            "nodes": attempt.nodes,
            "delivered": attempt.delivered,
            "step_size": attempt.step_size,
            "status": attempt.outcome.status,
            "error_code": attempt.outcome.error_code,
            "operation_s": attempt.operation_s,
            "usable_s": attempt.usable_s,
            "wasted": attempt.wasted,
            "wasted_cost": attempt.wasted_cost,
            "simulated": attempt.simulated,
        }
        if _matches(wanted, fields):
            yield attempt.requested_at, fields


def _rejected(tables: Tables, cluster: str, since: datetime | None, wanted: Wanted) -> Found:
    for each in Rejected(tables).read(since):
        if "job" not in wanted or is_about(each, wanted["job"]):
            fields = {"at": each.at.isoformat(), "queue": each.queue, "reason": each.reason, "message": each.message}
            yield each.at, fields


def safe_to_show(rejection: Fields) -> Fields:
    """A submitter's text may hold a token. What cannot be parsed cannot be cleared of one, so it is left out."""
    if rejection["queue"] not in (JOBS_QUEUE, JOBS_POISON_QUEUE):
        return rejection
    cleared = without_foreign_values(rejection["message"].encode(errors="backslashreplace"))
    return rejection | {"message": cleared or "(not a JSON object; --raw shows it)"}


def _words(text: str) -> list[str]:
    return text.split()


LISTINGS = {
    "decisions": Listing(
        read=_decisions,
        rows=_decision_rows,
        filters=dict.fromkeys(_words("job node group pool vm_size zone"), ())
        | {"kind": tuple(ActionKind), "status": tuple(Status)},
        columns=_words("id at kind group pool vm_size zone priority count nodes status error_code reason"),
        shown=_words("id kind pool vm_size zone count status error_code reason"),
    ),
    "runs": Listing(
        read=_runs,
        filters={"job": (), "user": (), "team": (), "node": (), "status": tuple(Ending)},
        columns=_words(
            "job name user source status submitted_at started_at ended_at wait_s runtime_s gpus cpus memory_mib "
            "nodes node_names team vm_size priority cost"
        ),
        shown=_words("ended_at job name user status wait_s runtime_s gpus cpus nodes cost"),
    ),
    "attempts": Listing(
        read=_attempts,
        filters={"pool": (), "vm_size": (), "zone": (), "status": tuple(Status)},
        columns=_words(
            "requested_at decision pool vm_size zone priority nodes delivered step_size status error_code "
            "operation_s usable_s simulated wasted wasted_cost"
        ),
        shown=_words("requested_at pool vm_size zone nodes delivered status error_code usable_s wasted_cost simulated"),
    ),
    "rejected": Listing(
        read=_rejected,
        filters={"job": ()},
        columns=_words("at queue reason message"),
        shown=_words("at queue reason message"),
        is_by_cluster=False,
    ),
}
