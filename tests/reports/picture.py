"""Draws the README's picture, the top of a savings page: `python -m tests.reports.picture [KEPT_PAGE]`.

The jobs are the made-up research team's. Each is supposed to checkpoint, and to allow a wait and a move.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from scaling.cli.main import main
from tests.components import ROOT
from tests.reports.browser import chromium

TRACE = ROOT / "examples" / "traces" / "generated-research-team.csv"
OPTIONS = ("--region", "eastus2", "--spot", "--checkpoint", "30m", "--suppose-max-wait", "4h", "--suppose-movable")
# As far as the end of the table of where the saving comes from.
WINDOW = "1100,982"


def photograph(page, folder):
    options = f"--window-size={WINDOW}", "--disable-lcd-text", "--hide-scrollbars"
    chromium(page.read_text(encoding="utf-8"), folder, *options, f"--screenshot={ROOT / 'docs' / 'report.png'}")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        page = Path(sys.argv[1]) if sys.argv[1:] else Path(name) / "savings.html"
        if status := main(["replay", str(TRACE), *OPTIONS, "--compare", str(page)]):
            sys.exit(status)
        photograph(page, Path(name))
