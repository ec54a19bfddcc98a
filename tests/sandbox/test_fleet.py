"""The sandbox's two regions, through the real functions, SDKs and Azurite."""

import json
from datetime import timedelta
from functools import partial

from scaling.sandbox.aks import SimulatedAks
from scaling.sandbox.clock import SkippingClock
from scaling.sandbox.controls import Controls
from scaling.sandbox.kubernetes import SimulatedKubernetes
from scaling.sandbox.sandbox import open_sandbox
from scaling.sandbox.scenery import BRISK_TIMINGS, CLUSTER, FLEET, SECOND_CLUSTER, set_the_scene
from scaling.sandbox.submitter import SimulatedJob, Submitter
from scaling.store.assignments import ClosedAssignments
from scaling.store.names import ANSWERS_CONTAINER, JOBS_QUEUE
from scaling.store.rejected import Rejected
from scaling.store.runs import Runs
from tests.builders import NOW


def test_a_message_job_leaves_a_full_region_and_runs_in_the_other(connection_string):
    clock = SkippingClock(NOW)
    aks = SimulatedAks(clock.now, timings=BRISK_TIMINGS)
    configuration = set_the_scene(aks, idle_time="30s", as_fleet=True)
    Controls(aks, [SimulatedKubernetes(aks, CLUSTER, "eastus2")], print).fill_region("eastus2")
    lasts = timedelta(seconds=20)
    job = SimulatedJob(id="train", submit_at=NOW + lasts, runtime=lasts, gpus=1, fleet=FLEET)
    with open_sandbox(connection_string, aks, configuration, clock) as sandbox:
        storage = sandbox.app.storage
        submitter = Submitter(
            [job],
            lambda message: storage.queues.send(JOBS_QUEUE, json.dumps(message)),
            partial(storage.blobs.read, ANSWERS_CONTAINER),
        )
        closed = ClosedAssignments(storage.tables, FLEET)
        while not (submitter.is_done and list(closed.read())):
            assert clock.now() < NOW + timedelta(minutes=6), "the job has not ended"
            submitter.step_clusters(clock.now(), {name: aks.machines(name) for name in (CLUSTER, SECOND_CLUSTER)})
            sandbox.host.step()
            clock.skip_to(clock.now() + timedelta(seconds=5))
        assert [(job.id, job.cluster) for job in submitter.finished] == [("train", SECOND_CLUSTER)]
        trail = next(closed.read()).assignment.trail
        assert [step.cluster for step in trail] == [CLUSTER, CLUSTER, SECOND_CLUSTER]
        assert [run.id for run in Runs(storage.tables, SECOND_CLUSTER).read()] == ["train"]
        assert (sandbox.host.failures, list(Rejected(storage.tables).read())) == ({}, [])
