"""The replays that the tables rest on: their traces and worlds, the published scores, and the referee's verdict."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.generated import GENERATORS, generate
from scaling.config.configuration import Configuration
from scaling.model.tuning import USUAL_TUNING, Part, Tuning
from scaling.simulation.cluster import Event
from scaling.simulation.outages import shifted
from scaling.simulation.replay import ReplayOutcome, simulate
from scaling.simulation.setting import AKS_DEFAULT, AKS_SPOT, as_configured, in_world
from scaling.simulation.traces import TraceJob, read_trace
from scaling.simulation.world import World, read_world

# Third-party data and the independent referee, which are kept beside the checkout.
SHARED = Path(__file__).parents[2] / "shared"
RECORDED = ("philly", "itp08", "thetagpu", "surf", "rnaseq", "mag", "itp05", "julia-ci", "mira")
# Recorded traces whose jobs say how long they may wait, and whether they may be moved.
FLEXIBLE = ("thetagpu-flexible", "itp05-flexible", "itp08-flexible")
# Recorded traces that nothing is ever tuned on. Only the table `untuned` reads them.
UNTUNED = ("itp01", "itp06", "itp09", "eager", "methylseq")
TRACES = (*RECORDED, *FLEXIBLE, *UNTUNED, *GENERATORS)
_IDLE_TIMES = (0, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600)
_GPU_TRACES, _CPU_TRACES = ("thetagpu", "itp05", "itp08"), ("mag", "julia-ci", "mira")
OUTAGE_WORLDS = {"gpu-scarce": _GPU_TRACES, "gpu-spot": _GPU_TRACES, "cpu-spot": _CPU_TRACES}
PLACEMENT_WORLDS = ("one-region", "three-regions", "three-regions-scarce")
# A shift moves the submit times against the 10 s cycle, and the outages against the jobs.
_SUBMIT_SHIFT_S, _OUTAGE_SHIFT_S = 3, 11 * 86400


class Run(NamedTuple):
    trace: str
    # One of `OUTAGE_WORLDS`, or of `PLACEMENT_WORLDS`; left out, nothing runs out.
    world: str = ""
    # How many of the trace's jobs, from the first.
    jobs: int | None = None
    shift: int = 0

    def __str__(self) -> str:
        text = self.trace
        if self.jobs:
            text += f" ({self.jobs} jobs)"
        if self.world:
            text += f" in {self.world}"
        return text


class Variant(NamedTuple):
    """A policy to replay."""

    policy: str = "auto"
    wait_worth: float | None = None
    without: Part | None = None


class Reference(NamedTuple):
    cost: float
    overspend: float
    mean_wait_s: float


@dataclass(frozen=True, slots=True)
class Score:
    run: Run
    outcome: ReplayOutcome
    # The model of the cluster autoscaler, with AKS's default settings.
    default: Reference
    # The same, with spot first where there is spot.
    peer: Reference
    # The overspend of the best reference policy at the same mean wait.
    hindsight: float
    seconds: float
    verdict: str

    @property
    def trace(self) -> str:
        return self.run.trace


def recorded_traces() -> list[Path]:
    """The files of `RECORDED` that are at hand."""
    paths = (SHARED / "data" / "traces" / f"{name}.csv" for name in sorted(RECORDED))
    return [path for path in paths if path.exists()]


def world_file(jobs: Sequence[TraceJob], world: str = "") -> Path:
    return SHARED / "data" / f"world-{world or ('gpu' if jobs[0].gpus else 'cpu')}.json"


def load(name: str, world: str = "") -> tuple[list[TraceJob], World]:
    jobs = generate(name) if name in GENERATORS else read_trace(SHARED / "data" / "traces" / f"{name}.csv")
    if world_file(jobs, world).exists():
        return jobs, read_world(world_file(jobs, world))
    sizes = [size for size in as_configured(Configuration(), None).world.sizes if bool(size.gpus) == bool(jobs[0].gpus)]
    return jobs, World(sizes=tuple(sizes), max_pools=32)


def published(file: str) -> list[tuple[dict[str, str], Reference]]:
    rows = csv.DictReader((SHARED / "data" / file).read_text().splitlines())
    return [(row, Reference(*(float(row[field]) for field in Reference._fields))) for row in rows]


@cache
def reference_scores(name: str, in_outages: str = "") -> dict[str, Reference]:
    """Scores by policy: as published for a recorded trace, as replayed here for a generated one."""
    if name not in GENERATORS:
        rows, worlds = published("references.csv"), (in_outages,) if in_outages else ("gpu", "cpu")
        return {row["policy"]: each for row, each in rows if row["trace"] == name and row["world"] in worlds}
    jobs, world = load(name)
    policies = (AKS_DEFAULT, *(f"idle-{seconds}" for seconds in _IDLE_TIMES))
    outcomes = {each: simulate(jobs, world, in_world(world, Configuration()).scaler(each, jobs)) for each in policies}
    return {policy: Reference(each.cost, each.overspend, each.mean_wait_s) for policy, each in outcomes.items()}


def _best_overspend(references: Iterable[Reference], wait_s: float) -> float:
    """Interpolates between the policies that no other beats on both wait and overspend."""
    front: list[tuple[float, float]] = []
    for point in sorted((each.mean_wait_s, each.overspend) for each in references):
        if not front or point[1] < front[-1][1]:
            front.append(point)
    return float(np.interp(wait_s, [point[0] for point in front], [point[1] for point in front]))


def refereed(name: str, world: Path, events: Iterable[Event], outcome: ReplayOutcome, *flags: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "events.jsonl"
        log.write_text("".join(json.dumps(event) + "\n" for event in events))
        command = [sys.executable, SHARED / "referee.py", SHARED / "data" / "traces" / f"{name}.csv", world, log]
        result = subprocess.run([*map(str, command), *flags], capture_output=True, text=True, check=False)
    if result.returncode:
        return result.stderr.strip()
    scores = json.loads(result.stdout)
    agrees = abs(scores["cost"] - outcome.cost) < 0.02 and abs(scores["mean_wait_s"] - outcome.mean_wait_s) < 0.02
    agrees = agrees and abs(scores.get("late_share", 0) - (outcome.late_share or 0)) < 1e-4
    return "accepted" if agrees else f"scored differently: {scores}"


def replay(run: Run, variant: Variant, log: Callable[[Event], None] = lambda _: None) -> ReplayOutcome:
    jobs, world = load(run.trace, run.world)
    jobs = [replace(job, submit_s=job.submit_s + run.shift * _SUBMIT_SHIFT_S) for job in jobs[: run.jobs]]
    if run.shift:
        world = shifted(world, run.shift * _OUTAGE_SHIFT_S)
    settings = {} if variant.wait_worth is None else {"wait_worth": variant.wait_worth}
    tuning = Tuning(turned_off=frozenset({variant.without})) if variant.without else USUAL_TUNING
    setting = replace(in_world(world, Configuration.model_validate({"auto": settings})), tuning=tuning)
    return simulate(jobs, world, setting.scaler(variant.policy, jobs), log=log)


def score(run: Run) -> Score:
    events: list[Event] = []
    began = time.process_time()
    outcome = replay(run, Variant(), events.append)
    seconds = time.process_time() - began
    references, verdict = reference_scores(run.trace, run.world), ""
    if run.trace not in GENERATORS:
        verdict = refereed(run.trace, world_file(load(run.trace)[0], run.world), events, outcome)
    default, hindsight = references[AKS_DEFAULT], _best_overspend(references.values(), outcome.mean_wait_s)
    return Score(run, outcome, default, references.get(AKS_SPOT, default), hindsight, seconds, verdict)


def scores_of(runs: Iterable[Run]) -> list[Score]:
    with ProcessPoolExecutor() as workers:
        return list(workers.map(score, runs))


def chosen(names: Iterable[str], traces: Sequence[str]) -> list[str]:
    """Those of a table's traces that were asked for and are at hand."""
    asked = [name for name in names if name in traces]
    if absent := [n for n in asked if n not in GENERATORS and not (SHARED / "data" / "traces" / f"{n}.csv").exists()]:
        print(f"Skipped, as they are not in ../shared/data/traces: {', '.join(absent)}.")
    elif not asked:
        print("Skipped: none of the chosen traces belongs to this table.")
    return [name for name in asked if name not in absent]


def print_verdicts(scores: Sequence[Score]) -> None:
    print("\nReferee:", ", ".join(f"{each.run} {each.verdict}" for each in scores))
    print(f"Processor time under auto: {sum(each.seconds for each in scores):.0f} s in all", end=" ")
    print(f"({', '.join(f'{each.run} {each.seconds:.0f}' for each in scores)})")
    if any(each.verdict != "accepted" for each in scores):
        raise SystemExit("the referee did not accept every log")
