"""What the choice of a cluster is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.model.fleet import Assignment, Terms
from scaling.model.jobs import Job
from scaling.model.quotes import Appraisal, Verdict


@dataclass(frozen=True, slots=True)
class Candidate:
    """A job that is sure not to have started, and so could be given to any cluster that its terms allow."""

    key: str
    parts: Sequence[Job]
    terms: Terms
    # If it has been given to a cluster before.
    assignment: Assignment | None = None


@dataclass(frozen=True, slots=True)
class Choice:
    # `None` if no cluster can take the job for now.
    cluster: str | None
    reason: str
    appraisal: Appraisal | None = None
    # Whether the cluster is the best only because it has room.
    is_for_room: bool = False
    # Whether a spare node in the cluster that has the job's data would have kept it there.
    wanted_a_spare: bool = False


@dataclass(frozen=True, slots=True)
class Leaving:
    """Why a cluster returns a job, and what the next to price it must know."""

    reason: str
    verdict: Verdict
    appraisal: Appraisal | None = None
