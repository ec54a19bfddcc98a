"""Markdown tables, as docs/benchmarks.md has them."""

from collections.abc import Iterable
from statistics import geometric_mean


def change(ratios: Iterable[float]) -> str:
    percent = round(100 * (geometric_mean(ratios) - 1))
    return f"{percent:+}%" if percent else "0%"


def dollars(amount: float) -> str:
    return f"{amount:,.{0 if amount >= 100 else 1}f}"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print("|---|" + "--:|" * (len(cells) - 1))
