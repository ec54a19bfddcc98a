"""A job for a fleet, from the client and the command line, through the real intake, step and cycles on Azurite."""

import json
from datetime import UTC, datetime

import pytest

from scaling.cli.main import main
from scaling.client import InputError, JobClient
from scaling.runtime.intake import receive_job_message
from scaling.store.job_log import JobLog
from scaling.store.names import JOBS_QUEUE
from tests.client.test_jobs import received
from tests.fleet_rig import FLEET, FleetRig
from tests.workloads.queue.cycles import A100
from tests.workloads.queue.fleets import GROUPS


def test_a_bound_job_is_told_its_cluster_and_its_run_is_stored_there(account, connection_string, capsys, monkeypatch):
    rig = FleetRig(GROUPS, start=datetime.now(UTC))
    rig.storage = account.storage()
    rig.configure()
    rig.add_pool("gpu", A100, zones=["1"], count=1)
    queue, west = account.queues.get_queue_client(JOBS_QUEUE), rig.at("west")

    def run_the_app():
        rig.clock.skip_to(datetime.now(UTC))
        for message in queue.receive_messages():
            receive_job_message(rig.app, message.content.encode(), message.inserted_on)
            queue.delete_message(message)
        rig.step()
        for name in rig.regions:
            rig.at(name).cycle()

    run_the_app()
    pauses = iter(range(4))
    monkeypatch.setattr("scaling.client.tickets.sleep", lambda _: (next(pauses), run_the_app()))
    submit = ["submit", "a", "--fleet", FLEET, "--regions", "westus3,westeurope", "--gpus", "1", "--wait", "--json"]
    assert main([*submit, "--storage", connection_string]) == 0
    start = json.loads(capsys.readouterr().out)
    assert (start["verdict"], start["cluster"]) == ("start", "west")

    JobClient.from_connection_string(connection_string, cluster="west").started("a", west.usable())
    JobClient.from_connection_string(connection_string, fleet=FLEET).finished("a")
    run_the_app()
    assert ([run.node_names for run in west.runs()], rig.at("east").runs()) == ([tuple(west.usable())], [])
    assert (rig.assignment("a"), JobLog(rig.storage.tables, FLEET).closure("a").cluster) == (None, "west")


def test_a_job_that_could_not_be_told_its_cluster_is_not_sent(account, connection_string, capsys):
    submit = ["submit", "a", "--fleet", FLEET, "--storage", connection_string]
    for options, problem in (([], "--fleet needs --wait"), (["--wait", "--cluster", "east"], "not both")):
        assert main([*submit, *options]) == 2
        assert problem in capsys.readouterr().err
    with pytest.raises(InputError, match="needs a `reply_key`"):
        JobClient.from_connection_string(connection_string, fleet=FLEET).submit("a")
    assert received(account) == []
