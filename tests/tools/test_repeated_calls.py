"""Calls that a corrected model makes again: none takes effect twice, and none gets an outdated result."""

import asyncio

import pytest

from pointsman import Agent, Orchestrator, tool
from pointsman.testing import ScriptedModel, tool_call


async def corrected(before, after, tools, workspace=None):
    """What the model was told about its last call."""
    model = ScriptedModel([*before, "wrong", *after, "right"])
    result = await Orchestrator(model=model, on_approval=lambda _: True).run_agent(
        Agent(name="x", tools=tools), "Do it.", validator=lambda text: text == "right", workspace=workspace
    )
    assert result.ok
    return model.requests[-1].messages[-1].content


def bash(command, **more):
    return tool_call("bash", command=command, **more)


def write(content, path="f"):
    return tool_call("file_write", path=path, content=content)


@pytest.mark.parametrize(
    "command",
    ["sh bill.sh", "sh bill.sh --test", "cat f && sh bill.sh", "echo $(sh bill.sh)", "ls\nsh bill.sh", "echo x >>log"],
)
async def test_an_unknown_command_is_not_repeated(command, tmp_path):
    (tmp_path / "bill.sh").write_text("echo x >> log")
    before = [write("a"), bash(command), write("b")]
    told = await corrected(before, [bash(command, timeout=9)], ["bash", "file_write"], tmp_path)
    assert ((tmp_path / "log").read_text(), "did NOT run" in told) == ("x\n", True)


@pytest.mark.parametrize("command", ["sh ./run_tests.sh 2>&1 | tail -3", "cd . && cat f", "sh app.sh; exit 1"])
async def test_a_check_or_a_failed_command_sees_the_fix(command, tmp_path):
    for name in ("run_tests.sh", "app.sh"):
        (tmp_path / name).write_text("cat f")
    before, after = [write("broken"), bash(command)], [write("fixed"), bash(command)]
    assert (await corrected(before, after, ["bash", "file_write"], tmp_path)).startswith("fixed")


async def test_a_command_puts_a_file_back(tmp_path):
    await corrected([good := bash("echo good > f"), bash("echo trial > f")], [good], ["bash"], tmp_path)
    assert (tmp_path / "f").read_text() == "good\n"


async def test_an_edit_that_inserts_is_not_made_twice(tmp_path):
    insert = tool_call("file_edit", path="f", old_text="a", new_text="ab")
    await corrected([write("a"), insert, write("", "g")], [insert], ["file_write", "file_edit"], tmp_path)
    assert (tmp_path / "f").read_text() == "ab"


@pytest.mark.parametrize(
    "name", ["store_credit", "issue_check", "check_out", "post_status", "put_message", "update_stock", "set_reminder"]
)
async def test_a_function_that_only_sounds_harmless_is_not_repeated(name):
    done = []
    calls = [tool_call(name, what=what) for what in "ab"]
    await corrected(calls, calls, [tool(consequential=True, name=name)(lambda what: done.append(what))])
    assert done == ["a", "b"]


@pytest.mark.parametrize("again", [{"amount": 90.0}, {"amount": "90"}, {"amount": 90, "currency": "EUR", "note": None}])
async def test_a_payment_is_the_same_however_it_is_spelled(again):
    done = []

    @tool(consequential=True)
    def pay(amount: float, currency: str = "EUR", note: str | None = None) -> str:
        """Pays."""
        return done.append(amount) or "receipt 1"

    tools = [pay, tool(name="get_balance")(lambda: 0)]
    told = await corrected([tool_call("pay", amount=90), tool_call("get_balance")], [tool_call("pay", **again)], tools)
    assert (done, told.endswith("receipt 1")) == ([90], True)


async def test_any_plain_function_may_outdate_a_result():
    tools = [tool(consequential=True, name="probe")(lambda: "FAILED"), tool(name="mend")(lambda: "ok")]
    assert "FAILED" not in await corrected([tool_call("probe")], [tool_call("mend"), tool_call("probe")], tools)


async def test_a_read_waits_for_a_plain_function_before_it(tmp_path):
    async def jot() -> None:
        """Stores a note."""
        await asyncio.sleep(0.02)
        (tmp_path / "f").write_text("note")

    async def render() -> None:
        """Draws the page."""
        await asyncio.sleep(0.02)
        (tmp_path / "f").write_text("page")

    recall = tool(name="recall")(lambda: (tmp_path / "f").read_text())
    calls = [tool_call("jot"), tool_call("recall"), tool_call("render"), tool_call("file_read", path="f")]
    result = await Orchestrator(model=ScriptedModel([calls, "Done."])).run_agent(
        Agent(name="x", tools=[jot, recall, render, "file_read"]), "Do it.", workspace=tmp_path
    )
    assert [call.output for call in result.tool_calls[1::2]] == ["note", "page"]
