"""Reservations and savings plans, as the user lists them. All the clusters share them."""

import re
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from catalog.sizes import Catalog, VmSize, normalise_region
from scaling.config.fields import Amount, PositiveCount, Section
from scaling.config.sizes import SizeName
from scaling.model.commitments import Commitment

MAX_COMMITMENTS = 100
# The sizes of one size group have about the same memory for each CPU. DS3_v2 and DS11_v2 are of two.
_SAME_MEMORY_WITHIN = 1.25


def _written_as_a_date(value: Any) -> Any:
    """pydantic would take a number for seconds since 1970, and its errors do not give the form."""
    if value is None or isinstance(value, date) or re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)):
        return value
    raise ValueError("should be a date such as 2027-03-01")


def _not_a_share(percent: float) -> float:
    if 0 < percent < 1:
        raise ValueError(f"is in per cent; for {percent:.1%}, write {percent * 100:g}")
    return percent


_Day = Annotated[date, BeforeValidator(_written_as_a_date)]
_Percent = Annotated[Amount, Field(lt=100), AfterValidator(_not_a_share)]
_Region = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9 ]{1,39}$"), AfterValidator(normalise_region)]


class _Term(Section):
    # The first day that it covers, and the first that it no longer does, in UTC.
    starts: _Day | None = None
    ends: _Day | None = None

    @model_validator(mode="after")
    def _starts_before_it_ends(self) -> Self:
        if self.starts and self.ends and self.ends <= self.starts:
            raise ValueError(f"ends ({self.ends}) should be after starts ({self.starts})")
        return self


class ReservedVms(_Term):
    vm_size: SizeName
    region: _Region
    nodes: PositiveCount
    # Instance size flexibility: it also covers the other sizes of the series, in proportion to their prices.
    flexible: bool = False
    # What each reserved VM costs an hour. With it, `poolcast cost` gives the reservation's use in dollars.
    price_per_hour: Amount | None = None

    def named(self, name: str, catalog: Catalog) -> Commitment:
        size = catalog.require(self.vm_size)
        ratios = {size.name.lower(): 1.0}
        if self.flexible:
            alike = (other for other in catalog.sizes if _in_one_size_group(size, other))
            ratios |= {other.name.lower(): _ratio(other, size) for other in alike}
        return Commitment(
            name=name,
            amount=self.nodes,
            dollars_per_hour=None if self.price_per_hour is None else self.price_per_hour * self.nodes,
            region=self.region,
            ratios=ratios,
            starts_at=_midnight(self.starts),
            ends_at=_midnight(self.ends),
        )


class SavingsPlan(_Term):
    dollars_per_hour: Annotated[Amount, Field(gt=0)]
    # Off the regular price, for any size that `discount_percent_by_size` does not name.
    discount_percent: _Percent
    discount_percent_by_size: dict[SizeName, _Percent] = Field(default_factory=dict)

    def named(self, name: str) -> Commitment:
        return Commitment(
            name=name,
            amount=self.dollars_per_hour,
            is_savings_plan=True,
            dollars_per_hour=self.dollars_per_hour,
            discount=self.discount_percent / 100,
            discounts={size.lower(): percent / 100 for size, percent in self.discount_percent_by_size.items()},
            starts_at=_midnight(self.starts),
            ends_at=_midnight(self.ends),
        )


def _midnight(day: date | None) -> datetime | None:
    return datetime.combine(day, time(), UTC) if day else None


def _in_one_size_group(one: VmSize, other: VmSize) -> bool:
    if _series(one) != _series(other) or not (one.price_per_hour and other.price_per_hour):
        return False
    least, most = sorted(size.memory_mib / size.full_cpus for size in (one, other))
    return most <= least * _SAME_MEMORY_WITHIN


def _series(size: VmSize) -> str:
    """The name without its count of CPUs: "standard_ncads_a100_v4"."""
    return re.sub(r"\d+(-\d+)?", "", size.name.lower(), count=1)


def _ratio(size: VmSize, reserved: VmSize) -> float:
    """Prices are rounded, so one that is within a hundredth of the ratio of the CPUs stands for that."""
    by_price, by_cpus = size.price_per_hour / reserved.price_per_hour, size.full_cpus / reserved.full_cpus
    return by_cpus if abs(by_price / by_cpus - 1) < 0.01 else by_price
