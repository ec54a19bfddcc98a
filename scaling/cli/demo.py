"""`poolcast demo`."""

import argparse
import json
import logging
import sys
import textwrap
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from catalog.errors import InputError
from scaling.cli.arguments import add_json_argument
from scaling.cli.decisions import decision_fields
from scaling.cli.story import Storyteller, ending, job_lines
from scaling.cli.tables import printable
from scaling.sandbox.azurite import Azurite
from scaling.sandbox.demo import Demo, open_demo
from scaling.sandbox.scenery import CLUSTER, built_in_story, story_of_trace

_WIDTH = 79
_OPENING = """\
Poolcast's real functions, on Azurite and a simulated AKS, in simulated time.
Zone 1 has no GPUs left, which Poolcast does not know yet.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trace",
        type=Path,
        metavar="FILE",
        help="play the jobs of this trace, in any format that `poolcast replay` reads (default: a few built-in jobs)",
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="with --trace: play only its first N jobs (default: 200)")
    add_json_argument(parser, "`jobs_submitted`, `jobs_finished`, `jobs_killed`, `nodes_left` and `decisions`")


def run(arguments: argparse.Namespace) -> int:
    if arguments.jobs is not None and (arguments.jobs < 1 or not arguments.trace):
        raise InputError("--jobs: should be at least 1, and goes with --trace")
    logging.getLogger("scaling.runtime").addHandler(logging.NullHandler())  # the narration says the same
    start = datetime.now(UTC).replace(microsecond=0)
    story = story_of_trace(arguments.trace, arguments.jobs or 200, start) if arguments.trace else built_in_story(start)

    def show(text: str) -> None:
        print(text, file=sys.stderr if arguments.json else sys.stdout, flush=True)

    def say(at: datetime, text: str) -> None:
        margin = f"{int((at - start).total_seconds() // 60):4d} min  "
        for line in text.split("\n"):
            blank = " " * len(margin)
            show(
                textwrap.fill(
                    printable(line), _WIDTH, initial_indent=margin, subsequent_indent=blank, break_on_hyphens=False
                )
            )
            margin = blank

    with Azurite(progress=show) as azurite, open_demo(azurite.connection_string, story, start) as demo:
        show(_OPENING)
        narrator = Storyteller(demo.tables, CLUSTER, say)
        for now in demo.play():
            if demo.spot_has_just_returned:
                say(now, "Azure has spot GPUs again. Poolcast finds that out only by asking.")
            for line in job_lines(demo.submitter.events):
                say(now, line)
            narrator.catch_up(now)
        show("\n".join(["", *ending(demo)]))
        summary = _summary(demo)
    if arguments.json:
        print(json.dumps(summary, indent=2))
    return 0 if summary["jobs_finished"] == summary["jobs_submitted"] and not summary["nodes_left"] else 1


def _summary(demo: Demo) -> dict[str, Any]:
    return {
        "simulated": True,
        "jobs_submitted": demo.jobs_submitted,
        "jobs_finished": len(demo.submitter.finished),
        "jobs_killed": len(demo.submitter.killed),
        "jobs_evicted": len(demo.submitter.evicted),
        "jobs_moved": demo.submitter.moves,
        "cost": round(sum(demo.costs().values()), 2),
        "nodes_left": len(demo.machines()),
        "decisions": [decision_fields(record) for record in demo.decisions()],
    }
