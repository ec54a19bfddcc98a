"""Plain text tables and CSV that are safe to print, whatever their cells hold."""

import csv
import io
import re
import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")
# The width of output that goes to a file or a pipe, unless $COLUMNS gives one.
_USUAL_COLUMNS = 100
_NARROWEST_PROSE = 40
# rich cuts cells to fit its console, so it is given one that any row fits.
_UNLIMITED_COLUMNS = 2**31
# A command to copy, or a figure and the space before its unit.
_UNBROKEN = re.compile(r"`[^`]*`|(?<![^ (])[\d.,]*\d ")
_NO_BREAK_SPACE = "\xa0"
# Where a spreadsheet would begin a formula. One that is set to semicolons begins a cell after each of those too.
_FORMULA_START = re.compile(r"""(?:^|(?<=;))(?=[\s"]*[=+\-@])""")


def printable(text: str) -> str:
    """The text on one line, with nothing that could steer a terminal or reorder what it shows."""
    if text.isprintable():
        return text
    spaced = re.sub(r"\s", " ", _ESCAPE_SEQUENCE.sub("", text))
    return "".join(character for character in spaced if character.isprintable())


def wrapped(text: str, first: str = "", rest: str = "") -> str:
    """The text in lines that fit the terminal, after those indents. Names and commands stay whole."""
    glued = _UNBROKEN.sub(lambda found: found[0].replace(" ", _NO_BREAK_SPACE), printable(text))
    lines = textwrap.fill(
        glued,
        _columns(),
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return lines.replace(_NO_BREAK_SPACE, " ")


def warn(text: str) -> None:
    print(wrapped(text, "warning: ", "  "), file=sys.stderr)


def format_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = ()) -> str:
    """Aligned columns with no final newline. None shows as "-"; the headers named in `right` align right.

    A sentence in the last column is wrapped to fit the terminal, beneath its row if little room is left beside it.
    """
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in (headers, *rows)]
    lines = _aligned(cells, [header in right for header in headers])
    if headers[-1] in right:
        return "\n".join(lines)
    return "\n".join(_folded(line, row[-1].rstrip()) for line, row in zip(lines, cells, strict=True))


def write_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)


def _inert(value: object) -> object:
    """Text that neither a spreadsheet nor a terminal will run. JSON has it exactly as it was given."""
    text = " ".join(value) if isinstance(value, list) else value
    return _FORMULA_START.sub("'", printable(text)) if isinstance(text, str) else text


def _aligned(rows: Sequence[Sequence[str]], aligns_right: Sequence[bool]) -> list[str]:
    """One line for each row, with no colour and no border."""
    # rich is slow to load, and many commands print no table.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for is_right in aligns_right:
        table.add_column(justify="right" if is_right else "left", no_wrap=True)
    # Each column is one cell of many lines, which rich lays out several times faster than as many rows.
    # It is a `Text`, since in a plain string rich would read `[red]` as markup and `:fire:` as an emoji.
    table.add_row(*(Text("\n".join(column)) for column in zip(*rows, strict=True)))
    output = io.StringIO()
    Console(file=output, width=_UNLIMITED_COLUMNS, height=1, color_system=None, force_jupyter=False).print(table)
    return [line.rstrip() for line in output.getvalue().splitlines()]


def _folded(line: str, last_cell: str) -> str:
    """rich's own wrapping would split a name or a command, so a sentence at the end of a line is wrapped here."""
    from rich.cells import cell_len

    if cell_len(line) <= _columns() or " " not in last_cell:
        return line
    front = line.removesuffix(last_cell)
    indent = " " * cell_len(front)
    if _columns() - len(indent) >= _NARROWEST_PROSE:
        return front + wrapped(last_cell, indent, indent).removeprefix(indent)
    return f"{front.rstrip()}\n{wrapped(last_cell, '    ', '    ')}"


def _columns() -> int:
    return shutil.get_terminal_size((_USUAL_COLUMNS, 0)).columns
