import asyncio
import re

import pytest
from support.servers import Call, Fail, Say
from support.teams import office, side_by_side, team

from pointsman import Agent, InputError, Orchestrator, Task
from pointsman.testing import ScriptedModel


def task(name, *depends_on, **fields):
    return Task(title=name, assignee="writer", depends_on=depends_on, **fields)


def title(seen):
    return re.search("Your task: (.*)", seen.user)[1]


async def test_a_task_starts_when_its_own_dependencies_end(server):
    reached = asyncio.Event()

    async def script(seen):
        if title(seen) == "slow":
            await reached.wait()
        if title(seen) == "third":
            reached.set()
        return "Done."

    server.script = script
    tasks = [task("slow"), task("first"), task("second", "first"), task("third", "second")]
    assert (await office(server).run_tasks(team(), tasks, timeout=30)).ok


async def test_priority_goes_first_and_then_the_longest_chain(server):
    tasks = [
        task("low", priority="low"),
        task("short"),
        task("long"),
        task("urgent", "long", priority="critical"),
        task("high", priority="high"),
    ]
    await office(server).run_tasks(team(), tasks, max_concurrency=1)
    assert [title(seen) for seen in server.requests] == ["high", "long", "urgent", "short", "low"]


async def test_one_agent_works_on_several_tasks_up_to_the_limit(server):
    full = asyncio.Event()

    async def script(seen):
        if server.in_flight == 3:
            full.set()
        await full.wait()
        return Say("Done.", delay=0.01)

    server.script = script
    result = await office(server).run_tasks(team(), side_by_side(12), max_concurrency=3, timeout=30)
    assert (result.status, server.peak) == ("ok", 3)


async def test_a_task_that_waits_for_a_tool_holds_no_slot(server):
    other_ran = asyncio.Event()

    async def wait() -> str:
        """Waits."""
        await other_ran.wait()
        return "over"

    def on_event(event):
        if event.type == "task_finished":
            other_ran.set()

    server.script = lambda seen: Call("wait") if seen.tools and not seen.tool_results else "Done."
    tasks = [Task(title="waits", assignee="researcher"), task("other")]
    assert (
        await office(server).run_tasks(team(tools=[wait]), tasks, max_concurrency=1, on_event=on_event, timeout=30)
    ).ok


async def test_a_failure_skips_only_its_dependents(server):
    server.script = lambda seen: Fail(400) if title(seen) == "bad" else f"{title(seen)} done"
    tasks = [
        task("bad"),
        task("good"),
        task("child", "bad", "good"),
        task("grandchild", "child"),
        task("aside", "good"),
    ]
    result = await office(server).run_tasks(team(), tasks)
    assert [each.status for each in result.tasks] == ["failed", "completed", "skipped", "skipped", "completed"]
    assert (result.status, result.output) == ("failed", "## aside\n\naside done")


async def test_a_given_graph_answers_with_its_leaves(server):
    server.script = lambda seen: f"{title(seen)} done"
    one = await office(server).run_tasks(team(), [task("a"), task("b", "a")])
    two = await office(server).run_tasks(team(), [task("a"), task("b", "a"), task("c", "a")])
    assert (one.output, two.output) == ("b done", "## b\n\nb done\n\n## c\n\nc done")
    assert {call.phase for call in two.calls} == {"worker"}


async def test_only_a_title_is_required(server):
    tasks = [
        {"title": "Write a poem"},
        {"title": "Check the facts", "dependsOn": "write a poem"},
        {"title": "x"},
        {"title": "x"},
    ]
    result = await office(server).run_tasks(team(), tasks)
    assert [each.assignee for each in result.tasks[:2]] == ["writer", "researcher"]
    assert len({each.id for each in result.tasks}) == len(result.calls) == 4


@pytest.mark.parametrize(
    ("tasks", "words"),
    [
        ([task("a", "a")], "a -> a"),
        ([task("ok"), task("tail", "b"), task("b", "c"), task("c", "b")], "b -> c -> b"),
        ([task("collect"), task("b", "colect")], 'did you mean "collect"'),
        ([task("x"), task("x"), task("b", "x")], "several tasks"),
        ([task("a", id="1"), task("b", id=1)], "duplicate"),
        ([{"title": "a", "assignee": "writter"}], 'did you mean "writer"'),
        ([{"title": "a", "priority": "urgent"}], r"tasks\[0\].priority"),
        ([], "no tasks"),
    ],
)
async def test_a_bad_graph_is_refused(server, tasks, words):
    with pytest.raises(InputError, match=words):
        await office(server).run_tasks(team(), tasks)
    assert not server.requests


@pytest.mark.parametrize("reply", ["Done.", ""])
async def test_a_long_chain_needs_no_recursion(reply):
    chain = [{"title": str(number), "depends_on": [str(number - 1)] if number else []} for number in range(3000)]
    result = await Orchestrator(model=ScriptedModel(lambda _: reply)).run_tasks([Agent(name="a")], chain[::-1])
    assert result.tasks[0].status == ("completed" if reply else "skipped")
