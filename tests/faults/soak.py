"""Many more histories than the test suite runs. A failure names its history's number, by which it can be run again.

A history drives the real cycle, and checks the promises, the spend meter and what is learnt. Its faults are duplicates,
late timers, 429s, 5xx, 412s, lost and late writes, stale lists, storage outages, lost leases, crashes, tables that take
no writes, evictions, outside edits and cordons, failed upgrades, damaged blobs, renamed groups and wrong clocks. They
come under every combination of what is unconfirmed about AKS, which the sandbox's `Quirks` lists.

The histories have jobs, gangs, services, broken nodes, changed templates, and jobs that are held and moved. Storage is
in memory, and contract tests hold it to Azurite. Submitters keep the rules for reporting nodes. Services have no
replicas, disruption budgets or affinities.

`--fleet` runs the histories of two or three clusters, in `fleet/`. They add clusters that are out or leave, waits that
run out, and cycles in the middle of one another. Their jobs come by message, never through MultiKueue.

`python -m tests.faults.soak 1 NUMBER` repeats one history. `test_mutants.py` breaks Poolcast on purpose, and expects a
history to fail.
"""

import argparse
import gc
import logging
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.faults import machine
from tests.faults.fleet import machine as fleet_machine

_REPORT_EVERY = 250


def _prepare():
    logging.disable(logging.CRITICAL)
    # A history makes many short-lived objects, and each full collection would also go through all that was imported.
    gc.freeze()
    gc.set_threshold(50_000)


def _run(is_fleet, number):
    """Its failure if any, what happened in it, and its CPU-seconds."""
    began, failure, seen = time.process_time(), None, Counter()
    try:
        if is_fleet:
            seen = fleet_machine.run_history(number).seen
        else:
            machine.run_history(number)
    except Exception:  # noqa: BLE001
        failure = traceback.format_exc(limit=-2)
    return failure, seen, time.process_time() - began


def main(total, first, processes, is_fleet):
    """Goes on after a failure, whose steps it prints, so that one run shows every kind."""
    began, failed, cpu_s = time.monotonic(), [], 0
    times, histories = Counter(), Counter()
    with ProcessPoolExecutor(processes, initializer=_prepare) as workers:
        results = workers.map(partial(_run, is_fleet), range(first, first + total), chunksize=10)
        for done, (failure, seen, took_s) in enumerate(results, 1):
            cpu_s += took_s
            times += seen
            histories.update((+seen).keys())
            if failure:
                failed.append(first + done - 1)
                print(failure, flush=True)
            if done % _REPORT_EVERY == 0 or done == total:
                took = f"{time.monotonic() - began:.0f} s, at {cpu_s / done:.2f} CPU-seconds each"
                print(f"{done - len(failed)} histories clean and {len(failed)} failed after {took}", flush=True)
    for what in sorted(times):
        print(f"{what}: {times[what]} in {histories[what]} histories")
    if failed:
        print("failed:", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.faults.soak", description=__doc__)
    parser.add_argument("total", type=int, help="how many histories")
    parser.add_argument("first", type=int, nargs="?", default=0, help="the number of the first")
    parser.add_argument("processes", type=int, nargs="?", help="one for each core, if left out")
    parser.add_argument("--fleet", dest="is_fleet", action="store_true", help="of a fleet, rather than of one cluster")
    sys.exit(main(**vars(parser.parse_args())))
