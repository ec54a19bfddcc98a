import pytest

from benchmarks.generated import generate
from catalog.errors import InputError
from scaling.simulation.traces import TraceJob, read_trace
from scaling.simulation.traces.table import format_table
from tests.components import ROOT

HEADER = "job_id,submit_s,runtime_s,nodes,cpus,memory_mib,gpus,name,user,time_limit_s\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "trace").write_bytes(text.encode(encoding))
        return read_trace(tmp_path / "trace")

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + 'a,5,60,2,1.5,1024,0,"é, b",ann,600\n', "utf-8"),
        (
            "Jobs of May\r\n\r\n" + HEADER.replace(",", ";").upper() + "a;5;60;2;1,5;1024;0;é, b;ann;600\r\n;;;\r\n",
            "utf-8-sig",
        ),
        (HEADER.replace(",", "\t") + "a\t5.0\t6e1\t2\t1.5\t1024\t\té, b\tann\t600", "utf-16"),
    ],
)
def test_csv_reads_the_same_however_it_was_saved(read, text, encoding):
    needs = {"nodes": 2, "cpus": 1.5, "memory_mib": 1024}
    expected = TraceJob(job_id="a", submit_s=5, runtime_s=60, name="é, b", user="ann", time_limit_s=600, **needs)
    assert read(text, encoding) == [expected]


def test_jobs_come_in_order_of_submission_and_ties_keep_the_files_order(read):
    jobs = read("job_id,submit_s,runtime_s,cpus\nlate,9,1,1\nb,0,1,1\na,0,1,1\n")
    assert [job.job_id for job in jobs] == ["b", "a", "late"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a,0,-5,1,1,1,0,,,", "line 2: runtime_s: '-5' should be"),
        (HEADER + "a,nan,5,1,1,1,0,,,", "line 2: submit_s"),
        (HEADER + 'a,0,"1,234",1,1,1,0,,,', "line 2: runtime_s: '1,234'"),
        (HEADER + "a,0,5,0,1,1,0,,,", "line 2: nodes: should be at least 1"),
        (HEADER + "a,0,5,1,1,1,0.5,,,", "line 2: gpus: '0.5' should be a plain whole number"),
        (HEADER + "a,0,5,1,1,1,0,,,\na,0,5,1,1,1,0,,,", "line 3: job_id: 'a' is given twice"),
        (HEADER + "a,0,5,1,1", "line 2: has 5 fields"),
        ("job_id,submit_s,cpus\n", "line 1: the header lacks runtime_s"),
        (HEADER, "holds no job"),
        ("hello", "not a trace"),
        ("1 0 0 9 1 -1 -1 1 -1 -1 1 1 1 1 1 1 -1 -1\n2 0 0\n", "line 2: a job in an SWF log is 18 numbers"),
    ],
)
def test_a_bad_trace_is_refused_with_the_place_and_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_an_swf_job_wider_than_a_node_is_a_gang_and_one_that_never_ran_is_left_out(read):
    jobs = read(
        "; MaxNodes: 4\n; MaxProcs: 32\n"
        "1 100 5 60 20 -1 -1 20 600 2048 1 7 1 3 1 1 -1 -1\n"
        "2 130 -1 -1 -1 -1 -1 4 600 -1 5 7 1 3 1 1 -1 -1\n"
        "3 160 0 9 2 -1 512 -1 -1 -1 1 -1 -1 -1 -1 -1 -1 -1\n"
    )
    known = {"name": "program3", "user": "user7", "time_limit_s": 600}
    assert jobs == [
        TraceJob(job_id="1", submit_s=0, runtime_s=60, nodes=3, cpus=7, memory_mib=14, **known),
        TraceJob(job_id="3", submit_s=60, runtime_s=9, cpus=2, memory_mib=1),
    ]


def test_sacct_output_is_a_trace_that_starts_at_its_first_submission(read):
    jobs = read(
        "JobID|JobName|User|State|Submit|Start|End|NNodes|AllocTRES\n"
        "8|b|ann|COMPLETED|2026-01-05T10:01:00|2026-01-05T10:30:00|2026-01-05T10:32:00|1|cpu=4,mem=8G,gres/gpu=1\n"
        "7|a|ann|FAILED|2026-01-05T10:00:00|2026-01-05T10:00:10|2026-01-05T10:00:40|1|cpu=2,mem=1G\n"
    )
    assert [(j.job_id, j.submit_s, j.runtime_s, j.cpus, j.gpus) for j in jobs] == [
        ("7", 0, 30, 2, 0),
        ("8", 60, 120, 4, 1),
    ]


@pytest.mark.parametrize("name", ["pipeline", "research-team"])
def test_an_example_is_what_its_generator_makes(name):
    assert (ROOT / f"examples/traces/generated-{name}.csv").read_text() == format_table(generate(name))


def read_with_warnings(tmp_path, columns, cells):
    (tmp_path / "trace").write_text(f"job_id,submit_s,runtime_s,cpus,{columns}\na,0,60,8,{cells}\n")
    warnings = []
    (job,) = read_trace(tmp_path / "trace", warnings.append)
    return job, [warning.partition(": ")[2] for warning in warnings]


@pytest.mark.parametrize(
    ("column", "cell", "field", "value"),
    [
        ("gpu", "4", "gpus", 4),
        ("Num GPUs", "4", "gpus", 4),
        ("memory_mb", "200000", "memory_mib", 200000),
        ("Mem (GiB)", "1.5", "memory_mib", 1536),
        ("node_count", "2", "nodes", 2),
        ("timelimit_min", "2", "time_limit_s", 120),
        ("Account", "vision", "team", "vision"),
        ("vmSize", "Standard_D8ds_v5", "vm_size", "Standard_D8ds_v5"),
    ],
)
def test_a_column_that_can_mean_only_one_thing_is_read_as_that(tmp_path, column, cell, field, value):
    job, (warning,) = read_with_warnings(tmp_path, column, cell)
    assert getattr(job, field) == value
    assert warning.endswith(f"is read as {field}")


@pytest.mark.parametrize("column", ["memory", "total_gpus", "gpu_type", "gups", "node", "walltime", "memory_kb"])
def test_a_column_that_only_resembles_a_missing_one_is_refused_by_name(tmp_path, column):
    with pytest.raises(InputError, match=f"line 1: the header lacks \\w+, and {column} looks like it"):
        read_with_warnings(tmp_path, column, "4")


@pytest.mark.parametrize("column", ["meta", "mean"])
def test_a_word_that_only_shares_its_letters_with_a_column_is_merely_unused(tmp_path, column):
    assert read_with_warnings(tmp_path, column, "4")[1][0].endswith(f"the column {column} is not used")


def test_two_columns_for_one_field_are_refused(tmp_path):
    with pytest.raises(InputError, match="mem_mb and mem_gb could both be memory_mib"):
        read_with_warnings(tmp_path, "mem_mb,mem_gb", "1,1")


def test_columns_that_are_not_used_are_named(tmp_path):
    job, warnings = read_with_warnings(tmp_path, "gpus,gpu_type,project", "1,a100,x")
    assert (job.gpus, warnings) == (1, ["the columns gpu_type, project are not used"])


FLEXIBLE = "job_id,submit_s,runtime_s,cpus,max_wait_s,movable\n"


@pytest.mark.parametrize(
    ("cells", "allowed"),
    [
        ("14400,true", (14400, True)),
        (",TRUE", (None, True)),
        ("0,Yes", (0, True)),
        ("60.5,1", (60.5, True)),
        ("60,FALSE", (60, False)),
        (",0", (None, False)),
        (",", (None, False)),
    ],
)
def test_a_job_says_what_it_allows_and_keeps_it_when_written(read, cells, allowed):
    jobs = read(f"{FLEXIBLE}a,0,1,1,{cells}\n")
    assert (jobs[0].max_wait_s, jobs[0].movable) == allowed
    assert read(format_table(jobs)) == jobs


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        ("-5,", "max_wait_s: '-5' should be a plain number"),
        ("4h,", "max_wait_s: '4h' should be a plain number"),
        ("inf,", "max_wait_s: 'inf' should be a plain number"),
        (",maybe", "movable: 'maybe' should be true, false or empty"),
    ],
)
def test_an_allowance_that_cannot_be_read_is_refused(read, cells, problem):
    with pytest.raises(InputError, match=f"line 2: {problem}"):
        read(f"{FLEXIBLE}a,0,1,1,{cells}\n")


def test_a_wait_may_be_given_in_another_unit(read):
    (job,) = read("job_id,submit_s,runtime_s,cpus,Max wait (hours),moveable\na,0,1,1,4,true\n")
    assert (job.max_wait_s, job.movable) == (14400, True)
