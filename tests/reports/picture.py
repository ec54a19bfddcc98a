"""Draws the README's picture, the top of a savings page: `python -m tests.reports.picture [KEPT_PAGE]`.

The jobs are three weeks of ThetaGPU's, from the Argonne Leadership Computing Facility. Which of them may wait or move
is made up. Everything else is `poolcast replay`'s default.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from scaling.cli.main import main
from tests.components import ROOT, shared_data
from tests.reports.browser import chromium

# As far as the end of the table of where the saving comes from.
WINDOW = "1100,890"


def draw(folder, page):
    trace = shared_data("traces/thetagpu-flexible.csv")
    status = main(["replay", str(trace), "--spot", "--checkpoint", "30m", "--compare", str(page)])
    if status:
        sys.exit(status)
    options = f"--window-size={WINDOW}", "--disable-lcd-text", "--hide-scrollbars"
    chromium(page.read_text(encoding="utf-8"), folder, *options, f"--screenshot={ROOT / 'docs' / 'report.png'}")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        draw(Path(name), Path(sys.argv[1]) if sys.argv[1:] else Path(name) / "savings.html")
