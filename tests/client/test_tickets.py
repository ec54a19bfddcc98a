"""Waiting for an answer, from the client and the command line, on Azurite."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from azure.core.exceptions import HttpResponseError, ServiceRequestError
from azure.storage.blob import generate_container_sas
from azure.storage.queue import generate_queue_sas

from catalog.sizes import builtin_catalog
from scaling.cli.main import main
from scaling.client import InputError, JobClient, Ticket
from scaling.config.clusters import QueueSettings
from scaling.model.decision import Action, ActionKind
from scaling.model.placement import Destination, Placement
from scaling.model.pools import Offering, Priority
from scaling.runtime.answers import StoredAnswers
from scaling.store.job_log import JobLog
from scaling.store.names import ANSWERS_CONTAINER, CONFIG_BLOB, CONFIG_CONTAINER, JOBS_QUEUE
from scaling.workloads.queue.messages import parse_message
from scaling.workloads.queue.source import QueueSource
from tests.client.test_jobs import received

SPOT = Destination(priority=Priority.SPOT, pools=("spot",))
NODE = "aks-gpu-12345678-vmss000000"


def answer(account, kind, reason="why"):
    """Stores the queue's messages, and says this to the job `a`, as a cycle would."""
    storage, now = account.storage(), datetime.now(UTC)
    log = JobLog(storage.tables, "main")
    for each in account.queues.get_queue_client(JOBS_QUEUE).receive_messages():
        message = parse_message(each.content.encode())
        log.add(message.job_id, message.text(), essence=message.identity(), now=now)
    board = StoredAnswers(storage.blobs, "main", {})
    source = QueueSource(QueueSettings(), builtin_catalog(), log.read, lambda: 0, board=board)
    source.read({}, now)
    placement = Placement(source=source.name, jobs=("a",), destination=None if kind is ActionKind.HOLD else SPOT)
    action = Action(kind=kind, group="", pool="", offering=Offering(""), reason=reason, placement=placement)
    assert not source.steer(action, now, lambda: None)


def in_its_pauses(monkeypatch, *happenings):
    coming = iter(happenings)
    monkeypatch.setattr("scaling.client.tickets.sleep", lambda _: next(coming)())


def test_a_submitter_needs_only_to_send_to_the_queue_and_to_read_a_blob_by_name(account):
    """Azurite has no roles, so a signature with the same two rights stands in for them."""
    name, key = account.blobs.account_name, account.blobs.credential.account_key
    expiry = datetime.now(UTC) + timedelta(hours=1)
    may_send = generate_queue_sas(name, JOBS_QUEUE, key, permission="a", expiry=expiry)
    may_read = generate_container_sas(name, ANSWERS_CONTAINER, key, permission="r", expiry=expiry)
    queue, answers = account.queues.get_queue_client(JOBS_QUEUE), account.blobs.get_container_client(ANSWERS_CONTAINER)
    client = JobClient(
        queue.from_queue_url(queue.url, may_send), answers=lambda: answers.from_container_url(answers.url, may_read)
    )
    ticket = client.request("a", gpus=1, max_wait_s=3600)
    answer(account, ActionKind.HOLD)
    with pytest.raises(TimeoutError, match="still held"):
        ticket.wait(timeout_s=0)
    answer(account, ActionKind.ADMIT)
    assert ticket.wait(timeout_s=0).destination == SPOT


def test_the_command_waits_for_a_start_and_then_for_a_move(account, connection_string, capsys, monkeypatch):
    submit = ["submit", "a", "--storage", connection_string]
    in_its_pauses(
        monkeypatch,
        lambda: answer(account, ActionKind.HOLD, "held for spot\x1b[2J"),
        lambda: None,
        lambda: answer(account, ActionKind.ADMIT),
        lambda: answer(account, ActionKind.MOVE, "spot is back"),
    )
    assert main([*submit, "--max-wait-s", "3600", "--movable", "true", "--wait", "--json"]) == 0
    printed = capsys.readouterr()
    start = json.loads(printed.out)
    assert (start["verdict"], start["cluster"], start["priority"]) == ("start", "main", "spot")
    assert printed.err.count("held for spot") == 1
    assert "\x1b" not in printed.err

    assert main([*submit, "--event", "started", "--node", NODE]) == 0
    assert main([*submit, "--wait-for-move", "--reply-key", start["reply_key"]]) == 0
    assert "a: move: spot is back\n  cluster: main\n  priority: spot\n  pools: spot\n" in capsys.readouterr().out


def test_an_interrupt_cancels_the_job(account, connection_string, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    in_its_pauses(monkeypatch, interrupt)
    assert main(["submit", "a", "--wait", "--storage", connection_string]) == 130
    assert [message.get("event") for message in received(account)] == [None, "cancelled"]


@pytest.mark.parametrize("has_the_configuration", [True, False])
def test_release_ends_every_wait_without_the_app(
    account, connection_string, tmp_path, capsys, monkeypatch, has_the_configuration
):
    resource_id = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerService/managedClusters/c"
    cluster = {"resource_id": resource_id, "groups": {"gpu": {"pools": ["gpu"], "max_nodes": 1}}}
    config = tmp_path / CONFIG_BLOB
    config.write_text(json.dumps({"clusters": {"main": cluster}}))
    account.storage().blobs.write(CONFIG_CONTAINER, CONFIG_BLOB, config.read_bytes())
    monkeypatch.setattr("scaling.cli.release.cluster_access", lambda *_: SimpleNamespace(schedulers=lambda *_: []))
    client = JobClient.from_connection_string(connection_string)
    answered = client.request("a", max_wait_s=3600)
    answer(account, ActionKind.HOLD)
    tickets = [answered, client.request("b", max_wait_s=3600)]
    release = ["release", "--held-jobs"]
    release += ["--config", str(config)] if has_the_configuration else ["--resource-id", resource_id]

    assert main(release) == 0
    assert "run this again with --storage" in capsys.readouterr().out
    assert main([*release, "--storage", connection_string, "--dry-run"]) == 0
    assert [ticket.poll() for ticket in tickets] == [None, None]
    assert main([*release, "--storage", connection_string]) == 0
    assert "let 1 held job go (a)" in capsys.readouterr().out
    assert all("poolcast release" in ticket.poll().reason for ticket in tickets)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (["--wait", "--event", "finished"], "nothing to wait for"),
        (["--wait-for-move"], "needs the --reply-key"),
        (["--json"], "needs --wait"),
        (["--wait", "--count", "2"], "submit each copy by itself"),
    ],
)
def test_a_wait_that_could_not_end_is_refused(account, connection_string, capsys, options, problem):
    assert main(["submit", "a", *options, "--storage", connection_string]) == 2
    assert problem in capsys.readouterr().err
    assert received(account) == []


def test_nothing_is_submitted_where_no_answer_could_be_read(account, connection_string):
    client = JobClient.from_connection_string(connection_string)
    with pytest.raises(InputError, match="did you mean max_wait_s"):
        client.request("a", wait_s=60)
    account.blobs.delete_container(ANSWERS_CONTAINER)
    with pytest.raises(InputError, match="deploy the template again"):
        client.request("a")
    assert received(account) == []


def test_a_wait_outlasts_an_outage_but_not_a_missing_right():
    forbidden = HttpResponseError("no role")
    forbidden.status_code = 403
    errors = [ServiceRequestError("no route"), ServiceRequestError("no route"), forbidden]

    def read(name):
        raise errors.pop(0)

    ticket = Ticket({"job_id": "a"}, lambda fields: None, read)
    assert ticket.poll() is None
    with pytest.raises(HttpResponseError, match="no role"):
        ticket.poll()
