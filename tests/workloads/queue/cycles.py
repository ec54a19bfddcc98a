"""The queue source's part in a cycle, with actions made by hand in place of the planner's."""

from scaling.controller.state.nodes import Nodes
from scaling.model.decision import Action, ActionKind, Decision
from scaling.model.placement import Destination, Placement
from scaling.model.pools import Offering, Priority
from scaling.runtime.announced import AnnouncedJobs
from scaling.workloads.merge import KUBERNETES, QUEUE, Workloads
from tests.rig import CLUSTER
from tests.workloads.queue.submitters import request

A100 = "Standard_NC24ads_A100_v4"
NODE = "aks-gpu-12345678-vmss000000"
SPOT = Destination(priority=Priority.SPOT, vm_size=A100, pools=("spot",))
HOUR_S = 3600


class Cycle:
    def __init__(self, rig, cluster=CLUSTER):
        rig._take_in_job_messages()
        self._rig, self.announced = rig, AnnouncedJobs(rig.app.cluster(cluster), Nodes())
        fleet = rig.app.configuration().fleet_of(cluster)
        if fleet:
            self.announced.join(fleet, rig.app.fleet(fleet).settings, rig.app.region_of)
        self.source = self.announced.source
        self.report = self.source.read({}, rig.now)
        self.jobs = {job.id: job for job in self.report.jobs}
        self.running = {job.id: job for node in self.report.nodes.values() for job in node.occupancy.running}

    def say(self, kind, job="a", destination=None, until=None, still_ours=lambda: None):
        placement = Placement(source=QUEUE, jobs=(job,), destination=destination, until=until)
        action = Action(kind=kind, group="gpu", pool="gpu", offering=Offering(A100), reason="why", placement=placement)
        return self.source.steer(action, self._rig.now, still_ours)

    def end(self, pods=None):
        """`pods` is what Kubernetes reports."""
        reports = {QUEUE: self.report, KUBERNETES: pods} if pods else {QUEUE: self.report}
        self.announced.close_ended(Workloads(reports), self._rig.now)
        self.source.tell(Decision(at=self._rig.now), self.report, lambda: None)
        return self

    def state_of(self, job="a"):
        return self.jobs[job].steering, self.jobs[job].location


def running_and_movable(rig):
    ticket = request(rig, "a", gpus=1, movable=True, grace_s=120, max_wait_s=HOUR_S)
    Cycle(rig).say(ActionKind.ADMIT, destination=Destination(priority=Priority.REGULAR))
    rig.skip(seconds=5)
    rig.start("a", NODE)
    rig.skip(hours=2)
    return ticket
