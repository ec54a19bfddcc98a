"""`python -m tests.store.sample_account` writes those samples of the current stored format that are missing.

A sample that has been released is never written again: it is what later releases must open.
"""

import base64
import gzip
import json
from datetime import datetime, timedelta
from pathlib import Path

from scaling.controller.ledger import Report, Shares
from scaling.model.controls import Command, Verb
from scaling.model.fleet import Assignment
from scaling.model.quotes import Quotes
from scaling.runtime import daily
from scaling.runtime.wakeups import request_cycle
from scaling.sandbox.submitter import SimulatedJob, Submitter
from scaling.store import names
from scaling.store.assignments import ClosedAssignment
from scaling.store.commands import Commands
from scaling.store.fleet_steps import StepRecord
from scaling.store.formats import FORMAT
from tests.builders import A100, NOW
from tests.fleet_rig import FLEET, FleetRig
from tests.rig import CLUSTER, Rig

SAMPLES = Path(__file__).with_name("samples")
FLEET_SAMPLES = SAMPLES / "fleet"
# By column, what a fleet keeps packed in it. A sample has these unpacked, so that people can read them.
PACKED = {
    "assignment": Assignment,
    "closed": ClosedAssignment,
    "quotes": Quotes,
    "step": StepRecord,
    "report": Report,
    "shares": Shares,
}


def load(path, memory):
    sample = json.loads(path.read_text())
    for table, rows in sample["tables"].items():
        memory.merge(table, [{name: _revived(name, value) for name, value in row.items()} for row in rows])
    for blob, content in sample["blobs"].items():
        data = content.encode() if isinstance(content, str) else gzip.compress(json.dumps(content).encode())
        memory.write(*blob.split("/", 1), data)
    return sample


def _revived(column, value):
    if column in PACKED:
        return base64.b64encode(gzip.compress(json.dumps(value).encode())).decode()
    return datetime.fromisoformat(value) if column in ("at", "until") or column.endswith("_at") else value


def _in_mid_flight():
    """History, a failure, a running job, an open operation, an ignored node, a waiting command and a bad message."""
    schedule = [{"min_nodes": 1, "time_zone": "Europe/Berlin", "start": "03:00", "end": "04:00"}]
    rig = Rig({"gpu": {"pools": ["gpu"], "idle_time": "1m", "monthly_budget": 500, "schedule": schedule}})
    rig.add_pool("gpu", A100, zones=["1"])
    rig.aks.set_capacity(A100, "1", 0)
    jobs = [
        SimulatedJob(
            id=name, name="train", submit_at=NOW + timedelta(minutes=at), runtime=timedelta(minutes=lasts), gpus=1
        )
        for name, at, lasts in (("short", 0, 1), ("long", 0, 60), ("late", 9, 1))
    ]
    submitter = Submitter(jobs, rig.send)
    rig.each_step.append(lambda: submitter.step(rig.now, rig.machines()))
    daily.do_daily_upkeep(rig.app)
    rig.submit("too-wide", gpus=8)
    rig.send("not a message")
    commands = Commands(rig.storage.tables, CLUSTER)
    rig.run(minutes=8)
    commands.add(Command(verb=Verb.IGNORE, subject=rig.usable()[0], at=rig.now))
    rig.run(minutes=2)
    commands.add(Command(verb=Verb.SCALE, subject="gpu", nodes=1, at=rig.now, until=rig.now))
    request_cycle(rig.app, CLUSTER)
    return rig.memory


def new_fleet_rig():
    rig = FleetRig({"gpu": {"pools": ["gpu"], "make_pools": False}}, fleet={"max_nodes": 10})
    rig.add_pool("gpu", A100, zones=["1"])
    return rig


def _fleet_in_mid_flight():
    """Two jobs that have left a full region, of which one has ended and one runs, and one that no cluster can run."""
    rig = new_fleet_rig()
    rig.fill("east", A100)
    rig.run(seconds=90)
    jobs = [
        SimulatedJob(id=name, submit_at=rig.now, runtime=timedelta(minutes=lasts), gpus=gpus, fleet=FLEET)
        for name, lasts, gpus in (("short", 1, 1), ("long", 60, 1), ("too-wide", 1, 8))
    ]
    submitter = rig.play(*jobs)
    rig.run(minutes=20, until=lambda: submitter.finished)
    rig.run(minutes=1)
    # The other sample has such blobs.
    del rig.memory.contents[names.SNAPSHOTS_CONTAINER]
    return rig.memory


def _readable(row):
    packed = {column: gzip.decompress(base64.b64decode(row[column])) for column in PACKED.keys() & row.keys()}
    return row | {column: json.loads(data) for column, data in packed.items()}


def _dump(memory):
    tables = {table: [] for table in names.TABLES}
    for (table, _), rows in memory.rows.items():
        tables[table] += map(_readable, rows.values())
    blobs = {
        f"{container}/{name}": json.loads(gzip.decompress(data)) if name.endswith(".gz") else data.decode()
        for container, contents in memory.contents.items()
        for name, (data, _) in contents.items()
    }
    for name in memory.contents[names.CATALOG_CONTAINER]:
        catalog = blobs[f"{names.CATALOG_CONTAINER}/{name}"]["value"]
        catalog["sizes"] = [size for size in catalog["sizes"] if size["name"] == A100]
    return json.dumps({"tables": tables, "blobs": blobs}, indent=1, default=datetime.isoformat) + "\n"


if __name__ == "__main__":
    for folder, play in ((SAMPLES, _in_mid_flight), (FLEET_SAMPLES, _fleet_in_mid_flight)):
        path = folder / f"format-{FORMAT}.json"
        if not path.exists():
            folder.mkdir(exist_ok=True)
            path.write_text(_dump(play()))
