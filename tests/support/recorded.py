"""Builds the events of a run, for tests of what reads them."""

from dataclasses import replace

from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
from pointsman.core.decisions import RoutingDecision
from pointsman.core.messages import Message, Reply
from pointsman.core.snapshot import RunSnapshot
from pointsman.core.tasks import TaskNode


def started(run_id="20270102-111341-3fa2c1d9", *, goal="Say hello", workspace="/project", kind="team", **rest):
    return ev.RunStarted(run_id=run_id, kind=kind, goal=goal, workspace=str(workspace), grants={}, **rest)


def call(key="a/0", **changes):
    record = CallRecord(key, "worker", "writer", "a", 0, "rule 0 matched", "office", "openai", "small")
    return replace(record, **{"input_tokens": 100, "output_tokens": 20, "cost": 0.25, **changes})


def answered(key="a/0", text="Hello", **changes):
    """A call's two events. Its reservation is larger than what it used."""
    reserved = call(key, **{**changes, "output_tokens": 900, "cost": 2.0})
    reply = Reply(Message("assistant", text))
    return [ev.CallStarted(call=reserved), ev.CallFinished(call=call(key, outcome="ok", **changes), reply=reply)]


def whole_run(run_id="20270102-111341-3fa2c1d9", *, text="Hello", **start):
    """A finished run of one task and one call, in which `text` is everything that a user or model wrote."""
    return [
        started(run_id, **{"goal": text, **start}),
        ev.Routed(decision=RoutingDecision("team", [text], "deterministic-v1", 0.9)),
        ev.Planned(tasks=(TaskNode("a", text, "writer", text),)),
        ev.TaskStarted(task="a"),
        *answered(text=text),
        ev.ToolStarted(key="a/0/0", agent="writer", task="a", tool="note", arguments={text: text}, consequential=True),
        ev.ToolFinished(key="a/0/0", agent="writer", task="a", tool="note", output=text),
        ev.TaskFinished(task="a", status="completed", output=text, structured={text: [text]}),
        ev.RunFinished(status="ok", output=text),
    ]


def record(store, events):
    writer = store.begin(events[0])
    for event in events[1:]:
        writer.append(event)
    writer.close()
    return events[0].run_id


PRICES = {
    "office:small": {"input": 1.0, "output": 2.0},
    "office:large": {"input": 10.0, "output": 20.0},
    "backup:medium": {"input": 3.0, "output": 6.0},
}


def large_run(count, run_id="large", **start):
    """A graph that fans out and in again, eight calls at a time, with a failure and a fallback now and then."""
    groups = [range(first, min(first + 50, count - 1)) for first in range(0, count - 1, 50)]
    nodes = [
        TaskNode(
            f"t{n}", f"Summarise ticket {n}", "writer", depends_on=tuple(f"t{m}" for m in group if n == group[-1] > m)
        )
        for group in groups
        for n in group
    ]
    nodes.append(TaskNode("end", "Merge", "editor", depends_on=tuple(f"t{group[-1]}" for group in groups)))
    events = [started(run_id, at=1e9, setup=RunSnapshot({"prices": PRICES}), **start), ev.Planned(tasks=tuple(nodes))]
    for n, node in enumerate(nodes):
        facts = {"task": node.id, "started_at": 1e9 + n // 8, "seconds": 0.5 + n % 5 / 10, "cost": 0.00014}
        events.append(ev.TaskStarted(task=node.id))
        if node.depends_on:
            facts |= {"model": "large", "cost": 0.0014, "rule": None}
        elif n % 97 == 3:
            failed = {"outcome": "transient", "input_tokens": 0, "output_tokens": 0, "cost": 0.0, "seconds": 0.1}
            events.append(ev.CallFinished(call=call(node.id, **facts | failed)))
            facts |= {"endpoint": "backup", "model": "medium", "via": "fallback", "cost": 0.00042}
            facts["started_at"] += 0.1
        events += [*answered(node.id, **facts), ev.TaskFinished(task=node.id, status="completed", output=f"Result {n}")]
    return [*events, ev.RunFinished(status="ok", output="Merged", at=1e9 + count // 8 + 1)]


def session(run_id, calls, *, at=None, **start):
    """A gateway's session. Each call is the fields in which it differs from a direct one with no rule."""
    when = {} if at is None else {"at": at}
    usual = {"phase": "direct", "agent": "claude-code", "task": None, "rule": None, "outcome": "ok"}
    finished = [ev.CallFinished(call=call(f"call{n}", **usual | each), **when) for n, each in enumerate(calls)]
    first = started(run_id, kind="gateway", **{"setup": RunSnapshot({"prices": PRICES})} | when | start)
    return [first, *finished, ev.RunFinished(status="ok", **when)]
