from datetime import UTC, datetime

import pytest

from catalog.errors import InputError
from scaling.model.jobs import Ending
from scaling.model.resources import GIB, Resources
from scaling.simulation.traces.nextflow import is_nextflow, parse_nextflow

HEADER = "task_id\thash\tnative_id\tname\tstatus\texit\tsubmit\tduration\trealtime\t%cpu\tpeak_rss"
ALIGN = "1\tab/123456\t77\tALIGN (liver, 2)\tCOMPLETED\t0\t2026-01-05 10:00:00.000\t1h 2m\t2m 30s\t380.5%\t1.5 GB"


def parsed(*lines, header=HEADER):
    return parse_nextflow("\n".join([header, *lines]), "trace.txt")


def test_run_time_leaves_out_the_wait_in_the_queue():
    (run,) = parsed(ALIGN)
    assert (run.name, run.runtime_s, run.ended_at) == ("ALIGN (liver, 2)", 150, datetime(2026, 1, 5, 11, 2, tzinfo=UTC))
    assert run.resources == Resources(4000, 3 * GIB // 2)


def test_raw_trace_reads_the_same():
    raw = "1\tab/123456\t77\tALIGN (liver, 2)\tCOMPLETED\t0\t1767607200000\t3720000\t150000\t380.5\t1610612736"
    assert parsed(raw) == parsed(ALIGN)


def test_commas_as_delimiter_read_the_same():
    assert parsed(ALIGN.replace("\t", ","), header=HEADER.replace("\t", ",")) == parsed(ALIGN)


def test_requests_are_preferred_to_usage():
    (run,) = parsed(ALIGN + "\t8\t16 GB\t4h", header=HEADER + "\tcpus\tmemory\ttime")
    assert (run.resources, run.time_limit_s) == (Resources(8000, 16 * GIB), 14400)


def test_cached_task_is_the_run_that_made_it():
    assert parsed(ALIGN, "9" + ALIGN[1:].replace("COMPLETED", "CACHED")) == parsed(ALIGN)


def test_failed_and_unfinished_tasks():
    aborted = "2\tcd/654321\t-\tMERGE\tABORTED\t-\t2026-01-05 10:00:00.000\t-\t-\t-\t-"
    assert [run.ending for run in parsed(ALIGN.replace("COMPLETED", "FAILED"), aborted)] == [Ending.FAILED]


def test_bad_value_is_named():
    with pytest.raises(InputError, match=r"trace\.txt, line 2: realtime: '2 weeks' should be a duration"):
        parsed(ALIGN.replace("2m 30s", "2 weeks"))


def test_trace_without_times_says_which_fields_it_needs():
    with pytest.raises(InputError, match=r"trace\.fields must have"):
        parsed("1\tA\tCOMPLETED", header="task_id\tname\tstatus")


def test_header_tells_the_format():
    assert is_nextflow(HEADER)
    assert not is_nextflow("job_id,submit_s,runtime_s,name")


@pytest.mark.parametrize(
    ("fields", "lacking"), [("%cpu\tpeak_rss", "cpus and memory"), ("cpus\tpeak_rss", "memory"), ("cpus\tmemory", None)]
)
def test_a_trace_without_requests_says_that_tasks_are_sized_by_usage(fields, lacking):
    warnings = []
    parse_nextflow(f"task_id\tname\tstatus\tstart\tcomplete\t{fields}\n", "trace.txt", warn=warnings.append)
    said = [warning.partition(", not")[0] for warning in warnings]
    assert said == ([f"trace.txt: lacks {lacking}, so tasks are sized by what they used"] if lacking else [])
