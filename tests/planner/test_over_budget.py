from datetime import timedelta

from scaling.model.decision import ActionKind
from scaling.model.jobs import RunningJob
from scaling.model.nodes import CordonState, Occupancy
from scaling.model.reasons import ALARM_CODES, ReasonCode
from tests.builders import A100, NOW, ago, decide, gpu_job, named, node, pool, shape

SPENT = {"ml": "the monthly_budget of team ml, $50.00, is spent"}


def busy(name, team, **fields):
    running = RunningJob(id=f"on-{name}", shape=shape(gpus=1), started_at=NOW, team=team)
    return node(name, "gpu", occupancy=Occupancy(running=(running,)), **fields)


def plan_for(nodes, **fields):
    groups, pools = {"gpu": {"pools": ["gpu"], "make_pools": False}}, [pool("gpu", A100, count=len(nodes))]
    return decide(groups, pools, nodes=nodes, jobs=[gpu_job(team="ml")], daemons=(), **{"spent_teams": SPENT, **fields})


def test_only_the_spent_teams_nodes_are_closed_and_they_go_once_empty():
    assert named(plan_for([busy("a", "ml"), busy("b", "speech")]), ActionKind.CLOSE) == ["a"]
    emptied = node("a", "gpu", cordon=CordonState.CLOSED, closed_at=ago(hours=1))
    assert named(plan_for([emptied]), ActionKind.REMOVE) == ["a"]


def test_they_are_reopened_when_the_budget_is_raised():
    closed = busy("a", "ml", cordon=CordonState.CLOSED)
    assert not named(plan_for([closed]), ActionKind.REOPEN)
    assert named(plan_for([closed], spent_teams={}), ActionKind.REOPEN) == ["a"]


def test_taking_a_node_that_was_bought_since_is_an_alarm():
    old = busy("a", "ml", requested_at=ago(hours=1))
    first = plan_for([old])
    new = busy("b", "ml", requested_at=NOW + timedelta(minutes=1))
    later = plan_for([old, new], memory=first.memory, now=NOW + timedelta(minutes=10))
    assert not [note for note in first.notes if note.code in ALARM_CODES]
    (alarm,) = (note for note in later.notes if note.code in ALARM_CODES)
    assert (alarm.subject, alarm.code) == ("team ml", ReasonCode.BUDGET_OVERRUN)
    assert "1 node bought since for others (b, $3.67 an hour)" in alarm.text
