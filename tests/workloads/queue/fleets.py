"""The inbox's part in a fleet step, with choices made by hand in place of the step's."""

from scaling.fleet.assignments import handover, terms_of
from scaling.model.decision import ActionKind
from scaling.model.fleet import Assignment, Custody
from scaling.store.job_log import JobLog
from scaling.store.names import ANSWERS_CONTAINER
from tests.fleet_rig import FLEET, FleetRig
from tests.workloads.queue.cycles import A100, NODE, SPOT, Cycle
from tests.workloads.queue.submitters import request

GROUPS = {"gpu": {"pools": ["gpu"]}}


def two_clusters(**options):
    """`east` and `west`, which have been read once."""
    rig = FleetRig(GROUPS, **options)
    rig.add_pool("gpu", A100, zones=["1"])
    for name in rig.regions:
        rig.at(name).cycle()
    return rig


class Step:
    def __init__(self, rig):
        rig._take_in_job_messages()
        self._rig, self._fleet = rig, rig.app.fleet(FLEET)
        self.inbox = self._fleet.message_inbox()
        self.jobs = {job.id: job for job in self.inbox.read(rig.now)}

    def send(self, cluster, job_id="a"):
        job, now = self.jobs[job_id], self._rig.now
        assignment = Assignment(
            key=job.key,
            job=job.id,
            inbox=self.inbox.name,
            cluster=cluster,
            custody=Custody.GIVEN,
            terms=terms_of(job, self._fleet.settings),
            trail=(handover(cluster, Custody.GIVEN, "it is cheapest", now),),
        )
        self.inbox.send(job, assignment, now, lambda: None)

    def withdraw(self):
        return self.inbox.withdraw(self.jobs["a"], self._rig.now, lambda: None)

    def end(self, **unplaced):
        self.inbox.tell({self.jobs[job].key: why for job, why in unplaced.items()}, self._rig.now, lambda: None)
        return self


def held_in(rig, cluster, **fields):
    ticket = request(rig, "a", fleet=FLEET, gpus=1, **fields)
    Step(rig).send(cluster)
    return ticket


def admitted_in(rig, cluster, **fields):
    ticket = held_in(rig, cluster, **fields)
    assert not Cycle(rig, cluster).say(ActionKind.ADMIT, destination=SPOT)
    rig.skip(seconds=5)
    return ticket


def running_in(rig, cluster, **fields):
    ticket = admitted_in(rig, cluster, **fields)
    report(rig, "started", fleet=FLEET, node_names=[NODE])
    rig.skip(minutes=5)
    return ticket


def report(rig, event, **fields):
    rig.send({"event": event, "job_id": "a", "at": rig.now.isoformat(), **fields})


def pass_time(rig, rounds, clusters=("east", "west")):
    """Eleven minutes for each round. Returns the runs that the clusters have reported, each as (cluster, ending)."""
    runs = []
    for _ in range(rounds):
        for cluster in clusters:
            runs += [(cluster, run.ending) for run in Cycle(rig, cluster).end().report.runs]
        Step(rig).end()
        rig.skip(minutes=11)
    return runs


def nothing_is_left(rig):
    logs = [JobLog(rig.storage.tables, owner).read() for owner in (FLEET, *rig.regions)]
    return not any(logs) and not rig.memory.contents[ANSWERS_CONTAINER]
