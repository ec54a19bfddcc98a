from datetime import UTC, datetime

import pytest

from scaling.model.constraints import INSTANCE_TYPE_LABEL, NOT_ON_SPOT, Constraints, Requirement, Toleration
from scaling.model.placement import INFLEXIBLE, Destination, Flexibility
from scaling.model.pools import Priority
from scaling.workloads.kubernetes.destinations import SPOT_LABEL, ContradictionError, Narrowing, narrowing_to
from scaling.workloads.kubernetes.flexibility import DEADLINE, MAX_WAIT, MOVABLE, read_flexibility

GOOD = {MAX_WAIT: "3600", DEADLINE: "2027-03-01T09:00:00+01:00", MOVABLE: "true"}
SPOT, REGULAR = Destination(priority=Priority.SPOT), Destination(priority=Priority.REGULAR, pools=("a", "b"))
ANYWHERE = Constraints(tolerations=(Toleration(SPOT_LABEL),))


def test_the_three_annotations_are_read() -> None:
    due = datetime(2027, 3, 1, 8, tzinfo=UTC)
    assert read_flexibility(GOOD) == (Flexibility(max_wait_s=3600, deadline=due, movable=True), None)
    assert read_flexibility({MAX_WAIT: "0"}) == (Flexibility(max_wait_s=0), None)
    assert read_flexibility({"other": "1"}) == (INFLEXIBLE, None)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((MAX_WAIT, value) for value in ("", "2h", "-1", "1e3", "nan", "1_000", "\u0663", "999999999", "9" * 5000)),
        *((DEADLINE, value) for value in ("2027-03-01", "2027-03-01T09:00:00", "2027-13-01T09:00:00Z", "1800000000")),
        *((MOVABLE, value) for value in ("yes", "", "\x1b[2J")),
    ],
    ids=lambda value: ascii(value[:25]),
)
def test_a_bad_value_is_named_and_the_job_starts_at_once(key: str, value: str) -> None:
    flexibility, problem = read_flexibility(GOOD | {key: value})
    assert flexibility == Flexibility(max_wait_s=0)
    assert problem is not None
    assert key in problem
    assert problem.isprintable()
    assert len(problem) < 250


def test_a_destination_adds_only_what_it_must() -> None:
    assert narrowing_to(None, ANYWHERE) == Narrowing()
    assert narrowing_to(SPOT, ANYWHERE) == Narrowing({SPOT_LABEL: "spot"})
    assert narrowing_to(REGULAR, ANYWHERE) == Narrowing({}, (NOT_ON_SPOT,))
    sized = Destination(priority=Priority.REGULAR, vm_size="Standard_D4s_v5")
    assert narrowing_to(sized, Constraints(tolerations=())) == Narrowing({INSTANCE_TYPE_LABEL: "Standard_D4s_v5"})


def test_without_an_affinity_regular_is_said_by_a_pool_that_the_job_allows() -> None:
    own = ANYWHERE.requiring(Requirement("agentpool", "NotIn", ("a",)))
    assert narrowing_to(REGULAR, own, equalities_only=True) == Narrowing({"kubernetes.azure.com/agentpool": "b"})


@pytest.mark.parametrize(
    ("destination", "own"),
    [
        (SPOT, Constraints(tolerations=())),
        (SPOT, ANYWHERE.requiring(NOT_ON_SPOT)),
        (REGULAR, ANYWHERE.requiring(Requirement(SPOT_LABEL, "In", ("spot",)))),
        (REGULAR, ANYWHERE.within_pools(("c",))),
        (
            Destination(priority=Priority.SPOT, vm_size="Standard_D4s_v5"),
            ANYWHERE.requiring(Requirement(INSTANCE_TYPE_LABEL, "In", ("Standard_D8s_v5",))),
        ),
    ],
)
def test_a_destination_never_contradicts_the_job(destination: Destination, own: Constraints) -> None:
    with pytest.raises(ContradictionError):
        narrowing_to(destination, own, equalities_only=True)


def test_a_deadlines_offset_may_lack_its_colon_as_it_does_from_the_date_command():
    written = ("2027-03-01T10:30:00+0130", "2027-03-01T09:00:00Z")
    assert read_flexibility({"poolcast/deadline": written[0]}) == read_flexibility({"poolcast/deadline": written[1]})
