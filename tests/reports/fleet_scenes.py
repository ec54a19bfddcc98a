"""Fleets to look at, sound and in each kind of trouble."""

from scaling.workloads.source import SourceError
from tests.builders import A100
from tests.fleet_rig import FLEET, FleetRig
from tests.workloads.queue.submitters import request


def two_regions(**options):
    rig = FleetRig({"gpu": {"pools": ["gpu"], "make_pools": False}}, **options)
    rig.add_pool("gpu", A100, zones=["1"])
    rig.run(seconds=10)
    return rig


def start(rig, job_id, cluster, **fields):
    ticket, before = request(rig, job_id, gpus=1, fleet=FLEET, **fields), rig.at(cluster).usable()
    rig.run(minutes=20, until=lambda: ticket.poll() and len(rig.at(cluster).usable()) > len(before))
    nodes = [node for node in rig.at(cluster).usable() if node not in before]
    rig.send({"event": "started", "job_id": job_id, "fleet": FLEET, "node_names": nodes})
    rig.run(seconds=20)


def a_move_under_way():
    """`train` runs on a regular node in the east, and the west, which has only spot, has just ended its dry run."""
    fleet = {"checkpoints_follow": True}
    rig = FleetRig({"gpu": {"pools": ["gpu"], "make_pools": False}}, fleet=fleet, each={"west": {"dry_run": True}})
    for name, priority in (("east", "regular"), ("west", "spot")):
        rig.clouds[name].add_pool(name, "gpu", A100, zones=["1"], priority=priority)
    rig.run(seconds=10)
    start(rig, "train", "east", movable=True, expected_runtime_s=36_000, checkpoint_s=600)
    rig.configure(fleet=fleet)
    rig.run(minutes=30, until=lambda: rig.assignment("train").moving_to(rig.now))
    return rig


class Unreadable:
    name = "multikueue"

    def read(self, now):
        raise SourceError("403")


def a_stopped_step(rig):
    rig.skip(minutes=4)
    for name in rig.regions:
        rig.at(name).cycle()


def a_silent_cluster(rig):
    start(rig, "train", "east")
    rig.skip(minutes=4)
    rig.at("west").cycle()
    rig.step()


def an_unreadable_inbox(rig):
    rig.use_inboxes(Unreadable())
    rig.step()


def a_job_with_no_cluster(rig):
    request(rig, "wide", gpus=8, fleet=FLEET)
    rig.run(seconds=20)
    rig.skip(minutes=31)
    rig.run(seconds=20)
