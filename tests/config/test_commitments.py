"""The configured commitments in the ledger, against Azure's rules."""

import random

import pytest

from catalog.errors import InputError
from scaling.config.configuration import parse_configuration
from scaling.model.commitments import Rental, in_force, match
from tests.builders import A100, A100_X2, A100_X4, D8, NOW

H100 = "Standard_NC40ads_H100_v5"
PLAN = "savings_plans: {{p: {{dollars_per_hour: 1, discount_percent: {}}}}}"


def commitments(text):
    return in_force(parse_configuration(text, "poolcast.yaml").commitments(), NOW)


def covered(text, *rentals):
    return [each.covered_vms for each in match(commitments(text), [Rental("eastus2", *each) for each in rentals])]


def test_a_savings_plan_takes_what_reservations_leave_and_the_largest_discount_first():
    text = f"""
    savings_plans: {{plan: {{dollars_per_hour: 9, discount_percent: 20, discount_percent_by_size: {{{D8}: 50}}}}}}
    reservations: {{a100: {{vm_size: {A100}, region: eastus2, nodes: 2}}}}
    """
    # The ten small VMs take $5, and the $4 that is left pays for one A100 at $4.
    assert covered(text, (A100, 5, 4), (D8, 1, 10)) == pytest.approx([3, 10])


def test_a_reservation_of_one_size_goes_before_a_flexible_one():
    text = f"""reservations:
      a-flexible: {{vm_size: {A100_X2}, region: eastus2, nodes: 1, flexible: true}}
      exact: {{vm_size: {A100}, region: eastus2, nodes: 2}}
    """
    assert covered(text, (A100, 3.67, 2), (A100_X4, 14.69, 1), (H100, 6.98, 1)) == pytest.approx([2, 0.5, 0])


@pytest.mark.parametrize(
    ("size", "inside", "outside"),
    [(D8, "Standard_D64ds_v5", "Standard_D8s_v5"), ("Standard_DS3_v2", "Standard_DS4_v2", "Standard_DS11_v2")],
)
def test_a_size_group_is_one_series(size, inside, outside):
    text = f"reservations: {{r: {{vm_size: {size}, region: eastus2, nodes: 9, flexible: true}}}}"
    assert covered(text, (inside, 1, 1), (outside, 1, 1)) == pytest.approx([1, 0])


def test_nothing_is_used_twice_or_left_while_it_is_wanted_in_any_order():
    rng = random.Random(1)
    for _ in range(30):
        listed = commitments(f"""
        savings_plans: {{plan: {{dollars_per_hour: {rng.randint(1, 30)}, discount_percent: 20}}}}
        reservations: {{r: {{vm_size: {A100}, region: eastus2, nodes: {rng.randint(1, 9)}, flexible: true}}}}
        """)
        kinds = [(region, *size) for region in ("eastus2", "westus3") for size in ((A100, 4), (A100_X2, 8), (D8, 1))]
        rentals = [Rental(*kind, rng.uniform(0, 3)) for kind in kinds]
        matches = match(listed, rentals)
        for commitment in listed:
            used = sum(each.used.get(commitment.name, 0) for each in matches)
            is_wanted = any(each.share < 1 and commitment.taken_by(each.rental) for each in matches)
            assert used == pytest.approx(commitment.amount) if is_wanted else used <= commitment.amount + 1e-9
        assert [each.share for each in match(listed, rentals[::-1])][::-1] == pytest.approx([m.share for m in matches])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"reservations: {{r: {{vm_size: {A100[:-1]}, region: eastus2, nodes: 1}}}}", f"r.vm_size: .* mean {A100}"),
        (f"reservations: {{r: {{vm_size: {A100}, nodes: 1}}}}", "r.region: Field required"),
        (PLAN.format("9, ends: 2027"), "should be a date"),
        (PLAN.format("9, ends: 01/02/2027"), "should be a date such as"),
        (PLAN.format(0.168), "write 16.8"),
        (PLAN.format(100), "less than 100"),
        (PLAN.format("9, discount_percent_by_size: {x: 9}"), "unknown VM size"),
        (PLAN.format("9, starts: 2027-01-02, ends: 2027-01-01"), "should be after"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        parse_configuration(text, "poolcast.yaml")


def test_a_reservation_that_has_ended_says_nothing_of_the_region():
    text = f"""reservations:
      old: {{vm_size: {A100}, region: westus3, nodes: 1, ends: 2020-01-01}}
      new: {{vm_size: {A100}, region: swedencentral, nodes: 1}}
    """
    assert parse_configuration(text, "poolcast.yaml").likely_region == "swedencentral"
