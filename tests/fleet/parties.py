"""The real step and members on one board, with clusters that are snapshots and an inbox that is a dictionary."""

from dataclasses import replace

from scaling.fleet.member import Member
from scaling.fleet.ports import FleetPorts
from scaling.fleet.step import run_step
from scaling.model.fleet import FleetJob
from scaling.model.forecasts import Forecasts
from scaling.planner import plan
from scaling.simulation.board import MemoryBoard
from tests.builders import NOW
from tests.fleet.clusters import Clusters


class DictInbox:
    name = "test"

    def __init__(self):
        self.jobs, self.unplaced, self.lets_go = {}, {}, True

    def add(self, waiting, **fields):
        self.jobs[waiting.fleet_key] = FleetJob(key=waiting.fleet_key, id=waiting.id, parts=(waiting,), **fields)
        return waiting

    def change(self, key, **fields):
        self.jobs[key] = replace(self.jobs[key], **fields)

    def read(self, now):
        return list(self.jobs.values())

    def send(self, job, assignment, now, still_ours):
        self.change(job.key, sent_to=assignment.cluster)

    def withdraw(self, job, now, still_ours):
        if self.lets_go:
            self.change(job.key, sent_to=None)
        return self.lets_go

    def tell(self, unplaced, now, still_ours):
        self.unplaced = dict(unplaced)


class Parties:
    def __init__(self, settings=None, **clusters):
        made = Clusters(settings, **clusters)
        self.config, self.snapshots = made.config, made.snapshots
        self.board, self.inbox, self.now = MemoryBoard(), DictInbox(), NOW
        for name in clusters:
            self.cycle(name)

    def submit(self, waiting, **fields):
        return self.inbox.add(waiting, **fields)

    def step(self):
        ports = FleetPorts(
            board=self.board,
            inboxes=[self.inbox],
            forecasts=lambda _: Forecasts(),
            now=lambda: self.now,
            confirm_lease=lambda: None,
        )
        return run_step(self.config, ports)

    def member(self, name):
        return Member(self.config, name, self.board)

    def cycle(self, name, *jobs, member=None, **changes):
        """As `run_cycle` calls a member. `member` is one that read the board earlier."""
        member = member or self.member(name)
        snapshot = member.screen(replace(self.snapshots[name], now=self.now, jobs=jobs, **changes))
        decision = plan(snapshot, self.config.policies[name])
        while fewer := member.review(snapshot, decision):
            snapshot, decision = fewer, plan(fewer, self.config.policies[name])
        return member.publish(snapshot, decision)

    def row(self, job):
        return self.board.assignments().get(job.fleet_key)

    def custody(self, job):
        return self.row(job).cluster, self.row(job).custody
