"""Validators on agents and runs, and gates that send work back."""

import asyncio
import json

import pytest
from support.teams import SIMPLE, STAGED, counting_tool, office, planning, team

from pointsman import Agent, InputError, Orchestrator, Task
from pointsman.testing import ScriptedModel, failure, tool_call

CHEAP_FIRST = [{"match": {}, "route": {"model": "openai:small", "escalate": ["openai:best"]}}]


def only_best(text):
    return text == "best" or "Not good enough."


@pytest.mark.parametrize("where", ["agent", "run", "complete"])
async def test_a_validator_escalates_with_no_graph(where):
    orchestrator = Orchestrator(stand_in=ScriptedModel(lambda asked: asked.target.model), model_routing=CHEAP_FIRST)
    agent = Agent(name="x", validator=only_best if where == "agent" else None)
    options = {} if where == "agent" else {"validator": only_best}
    result = await (
        orchestrator.complete(SIMPLE, **options)
        if where == "complete"
        else orchestrator.run_agent(agent, SIMPLE, **options)
    )
    assert (result.output, [call.model for call in result.calls]) == ("best", ["small", "small", "best"])


async def test_a_runs_validator_judges_the_synthesis_and_an_agents_its_own_work(server):
    server.script, judged = planning(lambda seen: seen.system[:7]), []
    agents = team(validator=lambda text: judged.append(("agent", text)))
    await office(server).run_team(agents, STAGED, validator=lambda text: judged.append(("run", text)))
    assert judged == [("agent", "You are"), ("run", "You wri")]


AGENTS = [Agent(name=name, system_prompt=name) for name in ("author", "critic", "lawyer", "printer")]
DRAFT = Task(id="draft", title="Draft", assignee="author")


def gate(name, *depends_on, **fields):
    return Task(id=name, title=name, assignee=name, depends_on=depends_on or ["draft"], gate=True, **fields)


def drafts_until(**wanted):
    """The author numbers its drafts, and each gate approves from its number on."""

    def script(asked):
        if asked.system == "author":
            return f"draft{sum(message.role == 'user' for message in asked.messages)}"
        number = int(asked.messages[0].content.split("\ndraft")[1][0])
        if asked.system == "printer":
            return f"printed draft{number}"
        return {"reason": f"{asked.system} wants more", "approved": number >= wanted[asked.system]}

    return script


@pytest.mark.parametrize(
    ("revisions", "output", "models"),
    [(0, None, ["small"]), (1, None, ["small", "best"]), (2, "draft3", ["small", "small", "best"])],
)
async def test_a_gate_sends_work_back_and_the_last_try_escalates(revisions, output, models):
    model = ScriptedModel(drafts_until(critic=3))
    result = await Orchestrator(stand_in=model, model_routing=CHEAP_FIRST).run_tasks(
        AGENTS, [DRAFT, gate("critic", max_revisions=revisions)]
    )
    assert (result.output, result.error and result.error.code) == (output, None if output else "GATE_REJECTED")
    assert [call.model for call in result.calls if call.agent == "author"] == models
    assert result.tasks[1].revisions == revisions
    assert ("critic wants more" in model.requests[-2].messages[-1].content) == bool(revisions)


@pytest.mark.parametrize("lawyer_after", ["draft", "critic"])
async def test_all_that_built_on_the_old_version_is_done_again(lawyer_after):
    script = drafts_until(critic=1, lawyer=2)

    async def slow_printer(asked):
        await asyncio.sleep(0.02 * (asked.system == "printer"))
        return script(asked)

    model = ScriptedModel(slow_printer)
    printing = Task(id="print", title="Print", assignee="printer", depends_on=["draft"])
    tasks = [DRAFT, gate("critic"), gate("lawyer", lawyer_after, max_revisions=1), printing]
    result = await Orchestrator(model=model).run_tasks(AGENTS, tasks)
    assert (result.ok, result.tasks[3].output) == (True, "printed draft2")
    assert ["\ndraft2" in asked.messages[0].content for asked in model.requests if asked.system == "critic"] == [
        False,
        True,
    ]


async def test_a_revision_does_not_pay_twice():
    charge, done = counting_tool()
    pay, verdicts = tool_call("charge", customer="a"), [{"reason": "No.", "approved": each} for each in (False, True)]
    model = ScriptedModel([pay, "Paid.", verdicts[0], pay, "Paid, politely.", verdicts[1]])
    result = await Orchestrator(model=model, on_approval=lambda _: True).run_tasks(
        [Agent(name="author", tools=[charge]), AGENTS[1]], [DRAFT, gate("critic", max_revisions=1)]
    )
    assert (result.output, done) == ("Paid, politely.", ["a"])


async def test_a_revision_sees_what_the_gate_changed(tmp_path):
    (tmp_path / "f").write_text("old")
    look, verdicts = tool_call("bash", command="cat f"), [{"reason": "No.", "approved": each} for each in (False, True)]
    edit = tool_call("file_write", path="f", content="new")
    model = ScriptedModel([look, "Seen.", edit, verdicts[0], look, "Seen again.", verdicts[1]])
    agents = [Agent(name="author", tools=["bash"]), Agent(name="critic", tools=["file_write"])]
    result = await Orchestrator(model=model, on_approval=lambda _: True).run_tasks(
        agents, [DRAFT, gate("critic")], max_revisions=1, workspace=tmp_path
    )
    assert (result.ok, result.tool_calls[-1].output.startswith("new")) == (True, True)


async def test_only_a_gate_takes_max_revisions():
    with pytest.raises(InputError, match="is no gate"):
        await Orchestrator(model=ScriptedModel([])).run_tasks(AGENTS, [Task(title="Draft", max_revisions=1)])


async def test_a_run_with_revisions_resumes_from_any_event_and_buys_no_reply_twice():
    script = drafts_until(critic=2, lawyer=3)
    tasks = [DRAFT, gate("critic", max_revisions=1), gate("lawyer", "critic", max_revisions=1)]
    tasks.append(Task(title="Print", assignee="printer", depends_on=["lawyer"]))
    stopping = ScriptedModel(lambda asked: failure("auth") if asked.system == "printer" else script(asked))
    state = json.loads(
        json.dumps((await Orchestrator(stand_in=stopping, model="openai:m").run_tasks(AGENTS, tasks)).state)
    )
    for length in range(1, len(state["events"])):
        orchestrator = Orchestrator(stand_in=ScriptedModel(script), model="openai:m")
        result = await orchestrator.resume(state | {"events": state["events"][:length]}, AGENTS)
        assert (result.output, sum(call.outcome == "ok" for call in result.calls)) == ("printed draft3", 9), length
