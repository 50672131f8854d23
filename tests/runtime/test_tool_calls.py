"""The order of a reply's calls, and calls that are interrupted, repeated or left as text."""

import asyncio
import json
import logging
from itertools import count

import pytest
from pydantic import BaseModel
from support.teams import SIMPLE, counting_tool

from pointsman import Agent, Orchestrator, Task, ToolContext, events, tool
from pointsman.core.messages import ToolCall
from pointsman.testing import ScriptedModel, tool_call


def results(model, request=-1):
    return [message.content for message in model.requests[request].messages if message.role == "tool"]


async def run(script, tools, **options):
    model = ScriptedModel(script)
    options.setdefault("on_approval", lambda _: True)
    return await Orchestrator(model=model).run_agent(Agent(name="x", tools=tools), SIMPLE, **options), model


class TestOrder:
    async def test_a_change_runs_after_the_calls_before_it_and_before_those_after_it(self, tmp_path):
        (tmp_path / "f").write_text("old")
        calls = [
            tool_call("bash", command="sleep 0.05; cp f f.bak"),
            tool_call("file_read", path="f"),
            tool_call("file_write", path="f", content="new"),
            tool_call("file_read", path="f"),
        ]
        _, model = await run([calls, "Done."], ["bash", "file_read", "file_write"], workspace=tmp_path)
        assert ((tmp_path / "f.bak").read_text(), results(model)[1::2]) == ("old", ["old", "new"])

    async def test_so_does_a_plain_function_that_is_named_as_one(self):
        notes = []

        async def save_note() -> None:
            """Saves."""
            await asyncio.sleep(0.02)
            notes.append("new")

        count_notes = tool(name="count_notes")(lambda: len(notes))
        _, model = await run([[tool_call("save_note"), tool_call("count_notes")], "Done."], [save_note, count_notes])
        assert results(model)[1] == "1"

    async def test_calls_behind_one_that_waits_are_asked_about_but_do_not_run(self):
        charge, done = counting_tool()
        model = ScriptedModel([[tool_call("charge", customer=name) for name in "ab"], "Done."])
        orchestrator, team = Orchestrator(model=model), [Agent(name="x", tools=[charge])]
        waiting = await orchestrator.run_team(team, SIMPLE)
        first, second = waiting.pending_approvals
        still = await orchestrator.resume(waiting.state, team, approve=second.id)
        assert (still.status, done) == ("awaiting_approval", [])
        assert ((await orchestrator.resume(still.state, team, approve=first.id)).ok, done) == (True, ["a", "b"])

    @pytest.mark.parametrize(("consequential", "order"), [(True, ["slow", "fast"]), (False, ["fast", "slow"])])
    async def test_delegates_take_turns_only_if_they_can_change_something(self, consequential, order):
        done = []

        @tool(consequential=consequential)
        async def work(speed: str) -> str:
            """Works."""
            await asyncio.sleep(0.05 if speed == "slow" else 0)
            return done.append(speed) or "ok"

        def script(request):
            if request.messages[-1].role == "tool":
                return "Done."
            if request.system == "helper":
                return tool_call("work", speed=request.messages[0].content)
            return [tool_call("delegate_to_agent", agent="helper", task=speed) for speed in ("slow", "fast")]

        team = [
            Agent(name="x", tools=["delegate_to_agent"]),
            Agent(name="helper", system_prompt="helper", tools=[work]),
        ]
        orchestrator = Orchestrator(model=ScriptedModel(script), on_approval=lambda _: True)
        assert (await orchestrator.run_tasks(team, [Task(title="t", assignee="x")])).ok
        assert done == order


class TestInterruption:
    @staticmethod
    async def interrupted(**marks):
        ids = []

        @tool(**marks)
        async def email(context: ToolContext) -> str:
            """Sends an email."""
            ids.append(context.call_id)
            return "sent" if len(ids) > 1 else await asyncio.Event().wait()

        model, team = ScriptedModel([tool_call("email"), "Done."]), [Agent(name="x", tools=[email])]
        orchestrator = Orchestrator(model=model, on_approval=lambda _: True)
        async with orchestrator.stream_team(team, SIMPLE) as stream:
            async for event in stream:
                if isinstance(event, events.ToolStarted):
                    break
        return await orchestrator.resume(stream.result.state, team), model, ids

    async def test_a_plain_function_is_not_run_again(self):
        result, model, ids = await self.interrupted()
        assert (result.ok, len(ids)) == (True, 1)
        assert "interrupted and may have taken effect" in results(model)[0]

    @pytest.mark.parametrize("consequential", [False, True])
    async def test_an_idempotent_one_is_with_the_same_call_id(self, consequential):
        result, model, ids = await self.interrupted(idempotent=True, consequential=consequential)
        assert (result.ok, results(model), len(ids), len(set(ids))) == (True, ["sent"], 2, 1)

    async def test_a_consequential_one_waits_for_a_person(self):
        result, _, ids = await self.interrupted(consequential=True)
        assert (result.pending_approvals[0].interrupted, len(ids)) == (True, 1)


class TestAfterACorrection:
    @staticmethod
    async def corrected(before, after, tools, **options):
        script = [*before, "wrong", *after, "right"]
        result, model = await run(script, tools, validator=lambda text: text == "right", **options)
        assert result.ok
        return model

    @staticmethod
    def recording(*names):
        done = []

        def make(name):
            return tool(consequential=True, name=name)(lambda what="": done.append(f"{name} {what}") or f"#{len(done)}")

        return [make(name) for name in names], done

    async def test_a_file_is_written_back(self, tmp_path):
        good, trial = (tool_call("file_write", path="f", content=text) for text in ("good", "experiment"))
        await self.corrected([good, trial], [good], ["file_write"], workspace=tmp_path)
        assert (tmp_path / "f").read_text() == "good"

    async def test_a_command_shows_the_state_after_a_fix(self, tmp_path):
        (tmp_path / "f").write_text("broken")
        look, fix = tool_call("bash", command="cat f"), tool_call("file_write", path="f", content="fixed")
        model = await self.corrected([look], [fix, look], ["bash", "file_write"], workspace=tmp_path)
        assert "fixed" in results(model)[-1]

    @pytest.mark.parametrize(
        ("calls", "runs_again"),
        [
            (["pay a"], False),
            (["pay a", "pay b"], False),
            (["pay a", "notify a"], False),
            (["update_balance 5", "update_balance 6"], False),
            (["setMode a"], False),
            (["setMode a", "setMode b"], True),
            (["run_tests all", "patch bug"], True),
        ],
    )
    async def test_a_function_runs_again_only_to_look_or_to_put_something_back(self, calls, runs_again):
        tools, done = self.recording(*{call.split()[0] for call in calls})
        made = [tool_call(call.split()[0], what=call.split()[1]) for call in calls]
        model = await self.corrected(made, made[:1], tools)
        assert done == calls + calls[:1] * runs_again
        assert ("#1" in results(model)[-1]) == (len(calls) == 1)

    async def test_the_model_can_insist_on_a_call_that_was_undone(self):
        tools, done = self.recording("lock", "unlock")
        lock = tool_call("lock")
        model = await self.corrected([lock, tool_call("unlock")], [[lock, lock], lock], tools)
        assert done == ["lock ", "unlock ", "lock "]
        assert ["did NOT run" in each for each in results(model)[2:]] == [True, True, False]

    async def test_what_a_delegate_did_is_still_known_after_a_resume(self):
        charge, done = counting_tool()
        ask, pay = tool_call("delegate_to_agent", agent="helper", task="Charge."), tool_call("charge", customer="a")
        script = [ask, pay, "Charged.", "wrong", RuntimeError("down"), ask, pay, "Charged.", "right"]
        team = [Agent(name="x", tools=["delegate_to_agent"]), Agent(name="helper", tools=[charge])]
        tasks = [Task(title="t", assignee="x", validator=lambda text: text == "right")]
        orchestrator = Orchestrator(model=ScriptedModel(script), on_approval=lambda _: True)
        failed = await orchestrator.run_tasks(team, tasks)
        assert ((await orchestrator.resume(failed.state, team, tasks=tasks)).output, done) == ("right", ["a"])


class TestLoops:
    @pytest.mark.parametrize("cycle", [1, 2])
    async def test_the_same_result_brings_a_warning_and_then_a_stop(self, cycle):
        look, done = counting_tool(consequential=False)
        turns = count()
        result, model = await run(lambda _: tool_call("charge", customer=str(next(turns) % cycle)), [look])
        assert (result.error.code, done.count("0")) == ("REPEATED_CALL", 5 + cycle)
        assert ["repeated" in each for each in results(model, 4 * cycle)[:: 3 * cycle]] == [False, True]

    async def test_polling_whose_answer_changes_goes_on(self):
        answers = iter([f"{step // 3}0%" for step in range(15)])
        poll = tool(name="poll")(lambda: next(answers))
        result, _ = await run([*[tool_call("poll")] * 15, "Done."], [poll])
        assert result.ok

    async def test_the_same_check_between_different_changes_goes_on(self):
        tools = [tool(name="check")(lambda: "failing"), counting_tool(consequential=False)[0]]
        turns = [[tool_call("charge", customer=str(number)), tool_call("check")] for number in range(12)]
        result, model = await run([*turns, "Done."], tools)
        assert result.ok
        assert not any("repeated" in each for each in results(model))

    async def test_agents_that_hand_work_back_and_forth_stop_soon_however_they_word_it(self):
        turns = count()
        model = ScriptedModel(
            lambda asked: tool_call("delegate_to_agent", agent=asked.system, task=f"Try {next(turns)}")
        )
        team = [Agent(name=name, system_prompt=other, tools=["delegate_to_agent"]) for name, other in ("ab", "ba")]
        result = await Orchestrator(model=model).run_team(team, SIMPLE)
        assert (result.error.code, len(model.requests)) == ("REPEATED_CALL", 16)


def stock(item: str, limit: int = 0) -> str:
    """Counts an item."""
    return f"{item!r} {limit!r}"


CALL = '{"name": "stock", "arguments": {"item": "12", "limit": 3}}'
ARGUMENTS = '{"item": "12", "limit": 3}'


class TestCallsAsText:
    @pytest.mark.parametrize(
        "text",
        [
            CALL,
            f"[{CALL}]",
            CALL.replace("arguments", "parameters"),
            json.dumps({"type": "function", "function": {"name": "stock", "arguments": ARGUMENTS}}),
            f'{{"tool_calls": [{CALL}]}}',
            f"```json\n{CALL}\n```",
            f"<tool_call>\n{CALL}\n</tool_call>",
            f"<tool_call>{CALL}",
            CALL.replace("}}", '}, "id": None}'),
            f"### Tools\n\n{json.loads(CALL)!r}",
            f"**Tool call:**\n```python\n[{json.loads(CALL)!r}]\n```",
            f"<|python_tag|>{CALL}<|eom_id|>",
            f"[TOOL_CALLS][{CALL}]",
            f"[TOOL_CALLS]stock[ARGS]{ARGUMENTS}",
            f"<function=stock>{ARGUMENTS}</function>",
            "<tool_call>\n<function=stock>\n<parameter=item>\n12\n</parameter>\n<parameter=limit>\n3\n</parameter>\n"
            "</function>\n</tool_call>",
            '<function_calls><invoke name="stock"><parameter name="item">12</parameter>'
            '<parameter name="limit">3</parameter></invoke></function_calls>',
            "<tool_call>stock\n<arg_key>item</arg_key><arg_value>12</arg_value>\n"
            "<arg_key>limit</arg_key><arg_value>3</arg_value></tool_call>",
            f"<tool_call><name>stock</name><arguments>{ARGUMENTS}</arguments></tool_call>",
            "```xml\n<stock><item>12</item><limit>3</limit></stock>\n```",
            "<|tool_calls_section_begin|><|tool_call_begin|>functions.stock:0<|tool_call_argument_begin|>"
            f"{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>",
            f"<\uff5ctool▁call▁begin\uff5c>function<\uff5ctool▁sep\uff5c>stock\n```json\n{ARGUMENTS}\n```",
            f"<|channel|>commentary to=functions.stock <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
            '[stock(item="12", limit=3)]',
            '```tool_code\nstock(item="12", limit=3)\n```',
            ToolCall("", "stock", json.dumps(ARGUMENTS)),
        ],
    )
    async def test_a_whole_reply_that_is_a_call_runs(self, text):
        result, model = await run([text, "Twelve."], [stock])
        assert (result.output, results(model)) == ("Twelve.", ["'12' 3"])
        assert [message["role"] for message in result.messages] == ["user", "assistant", "tool", "assistant"]

    @pytest.mark.parametrize(
        "text",
        [
            f"Send this: {CALL}",
            f"{CALL} is how a call looks.",
            f"Tools are called with {json.loads(CALL)!r}",
            "{'name': 'stock', 'description': 'Counts }.'}",
            f"Write <tool_call>{CALL}</tool_call>",
            CALL.replace("stock", "other"),
            '{"name": "stock"}',
            '{"name": "stock", "description": "Counts.", "parameters": {}}',
            '```python\nstock(item="12")\n```',
            "<stock>Twelve pens.</stock>",
            "stock",
            "[" * 100_000,
        ],
        ids=lambda text: text[:30],
    )
    async def test_any_other_reply_is_an_answer(self, text):
        result, _ = await run([text], [stock])
        assert (result.output, result.tool_calls) == (text, [])

    async def test_a_broken_one_is_corrected_and_never_streamed_as_the_answer(self):
        seen = []
        result, model = await run([f"<tool_call>{CALL[:-3]}", "Sorry."], [stock], on_event=seen.append)
        assert (result.output, "not valid JSON" in results(model)[0]) == ("Sorry.", True)
        assert [event.reason for event in seen if isinstance(event, events.TextWithdrawn)] == ["tool-call"]

    async def test_an_output_type_with_the_shape_of_a_call_is_the_answer(self):
        class Step(BaseModel):
            name: str
            arguments: dict

        result, _ = await run([CALL], [stock], output_type=Step)
        assert (result.structured.name, result.tool_calls) == ("stock", [])


async def test_a_tool_that_raises_is_logged_and_is_in_the_result_without_its_secret(caplog):
    def connect() -> str:
        """Connects."""
        raise OSError("no route to postgres://app:hunter2secret@db/main")

    with caplog.at_level(logging.DEBUG, "pointsman"):
        result, _ = await run([[tool_call("connect"), tool_call("stock", item="a")], "Done."], [connect, stock])
    failed, worked = result.to_dict()["tool_calls"]
    assert (failed["tool"], failed["output"], worked["arguments"], worked["error"]) == (
        "connect",
        None,
        {"item": "a"},
        None,
    )
    assert failed["error"].startswith("OSError: no route")
    assert failed["seconds"] > 0
    assert "The tool connect of x raised" in caplog.text
    assert "Traceback" in caplog.text
    assert "hunter2secret" not in failed["error"] + "".join(
        line for line in caplog.text.splitlines() if "raise" not in line
    )
