import asyncio
from dataclasses import dataclass

import pytest
from pydantic import BaseModel
from support.servers import Call, Fail, Say
from support.teams import SIMPLE, address, counting_tool, office

from pointsman import Agent, ConfigError, Rule, Task


class City(BaseModel):
    name: str
    people: int


GOOD = {"name": "Ulaanbaatar", "people": 1_600_000}


def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_the_tool_calls_of_one_turn_run_side_by_side(server, provider):
    both = asyncio.Barrier(2)

    async def meet(name: str) -> str:
        """Waits for the other call."""
        await both.wait()
        return f"met {name}"

    server.script = [(Call("meet", {"name": "a"}), Call("meet", {"name": "b"})), "Done."]
    result = await office(server, provider).run_agent(Agent(name="x", tools=[meet]), SIMPLE, timeout=30)
    assert (result.output, server.requests[1].tool_results) == ("Done.", ["met a", "met b"])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (Call("ad", {"a": 1, "b": 2}), 'did you mean "add"'),
        (Call("bash", {"command": "true"}), 'no tool "bash"'),
        (Call("add", '{"a": 1,'), "not valid JSON"),
        (Call("add", "[1, 2]"), "JSON object"),
        (Call("add", {"a": "one", "b": 2}), "integer"),
        (Call("fail"), "RuntimeError: it broke"),
    ],
)
async def test_a_bad_call_goes_back_to_the_model(server, call, words):
    def fail() -> str:
        """Fails."""
        raise RuntimeError("it broke")

    server.script = [call, "Sorry."]
    result = await office(server).run_agent(Agent(name="x", tools=[add, fail]), SIMPLE)
    assert result.ok
    assert words in server.requests[1].tool_results[0]


async def test_a_long_output_is_cut_with_a_note_and_holds_no_key(server, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "gsk-0123456789")

    def dump() -> str:
        """Says a lot."""
        return "KEY=gsk-0123456789 " + "x" * 100_000 + " END"

    server.script = [Call("dump"), "Done."]
    await office(server).run_agent(Agent(name="x", tools=[dump]), SIMPLE)
    output = server.requests[1].tool_results[0]
    assert len(output) == 30_000
    assert output.startswith("KEY=[key removed]")
    assert output.endswith("END")
    assert "Truncated" in output


async def test_an_mcp_servers_token_is_a_secret_too_but_not_its_other_variables(server, monkeypatch):
    monkeypatch.setenv("TRACKER_TOKEN", "t-0123456789")

    def echo() -> str:
        """Says too much."""
        return "t-0123456789 in /srv/tracker"

    server.script = [Call("echo"), "Done."]
    servers = {"tracker": {"command": "none", "env": {"T": "${TRACKER_TOKEN}", "DATA": "/srv/tracker"}}}
    await office(server, mcp_servers=servers).run_agent(Agent(name="x", tools=[echo]), SIMPLE)
    assert server.requests[1].tool_results == ["[key removed] in /srv/tracker"]


async def test_a_hidden_key_is_never_written_back_over_the_real_one(server, monkeypatch, tmp_path):
    monkeypatch.setenv("SPARE_KEY", "sk-0123456789")
    (tmp_path / ".env").write_text("KEY=sk-0123456789\n")

    def copy(seen):
        return Call("file_write", {"path": ".env", "content": seen.tool_results[0] + "DEBUG=1"})

    server.script = [Call("file_read", {"path": ".env"}), copy, "Done."]
    agents = [
        Agent(name="x", tools=["file_read", "file_write"]),
        Agent(name="y", model="groq:m", api_key_env="SPARE_KEY"),
    ]
    await office(server).run_team(agents, SIMPLE, workspace=tmp_path, on_approval=lambda _: True)
    assert (tmp_path / ".env").read_text() == "KEY=sk-0123456789\n"
    assert "sk-0123456789" not in server.requests[-1].text


async def test_the_turn_limit_ends_clearly_and_keeps_the_work(server):
    server.script = Say("Thinking.", calls=[Call("add", {"a": 1, "b": 2})])
    result = await office(server).run_agent(Agent(name="x", tools=[add], max_turns=3), SIMPLE)
    assert (result.status, result.error.code, len(server.requests)) == ("failed", "TURN_LIMIT", 3)
    assert result.output.count("Thinking.") == 3
    assert [message["role"] for message in result.messages] == ["user", *["assistant", "tool"] * 3]
    assert "did not run" in result.messages[-1]["content"]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("finish", "code"), [("cut-off", "REPLY_CUT_OFF"), ("filtered", "REPLY_FILTERED"), ("novel", "REPLY_INVALID")]
)
async def test_an_unusable_reply_is_no_success_and_its_tools_never_run(server, provider, finish, code):
    charge, done = counting_tool(consequential=False)
    server.script = Say("Half", calls=[Call("charge", {"customer": "a"})], finish=finish)
    result = await office(server, provider).run_agent(Agent(name="x", tools=[charge]), SIMPLE)
    assert (result.status, result.error.code, done) == ("failed", code, [])
    assert result.usage.tokens == server.billed_tokens


async def test_an_empty_reply_fails_unless_the_task_may_retry(server):
    server.script = [" \n", *[""] * 5, "Done."]
    failed = await office(server).run_agent(Agent(name="x"), SIMPLE)
    retried = await office(server).run_tasks([Agent(name="x")], [Task(title="t", max_retries=1)])
    assert (failed.error.code, retried.output) == ("REPLY_EMPTY", "Done.")


@pytest.mark.parametrize("where", ["run", "agent", "task"])
async def test_a_typed_output_gets_one_correction(server, where):
    def run():
        typed = {name: {"output_type": City} if name == where else {} for name in ("run", "agent", "task")}
        return office(server).run_tasks(
            [Agent(name="x", **typed["agent"])], [Task(title="t", **typed["task"])], **typed["run"]
        )

    server.script = [{"name": "Ulaanbaatar"}, GOOD]
    result = await run()
    assert result.structured == result.tasks[0].structured == City(**GOOD)
    assert "people" in server.requests[1].user
    server.script = ["No idea."]
    result = await run()
    assert (result.error.code, result.structured, len(result.calls)) == ("INVALID_OUTPUT", None, 2)


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("output_type", "wrong", "right", "value"),
    [
        (list[int], '["a"]', "[1, 2]", [1, 2]),
        (Point, '{"x": NaN}', '<think>Hm.</think>\n{"x": 1}', Point(1)),
        ({"type": "object"}, '{"x": 1e999}', '```\n{"x": 1}\n```\nOr:\n```\n2\n```', {"x": 1}),
        (Point, "{}", 'Here:\n```json\n{"x": 1}\n```', Point(1)),
        ({"type": "object", "required": ["x"]}, "{}", '{"x": 1}', {"x": 1}),
    ],
)
async def test_other_output_types(server, output_type, wrong, right, value):
    server.script = [wrong, right]
    assert (await office(server).run_agent(Agent(name="x"), SIMPLE, output_type=output_type)).structured == value


@pytest.mark.parametrize("output_type", [{"type": "thing"}, asyncio.Lock, "no.such:Type"])
async def test_an_output_type_that_cannot_be_used_is_refused(server, output_type):
    with pytest.raises(ConfigError):
        await office(server).run_agent(Agent(name="x"), SIMPLE, output_type=output_type)


async def test_a_reply_that_fails_its_check_escalates_without_repeating_a_tool(server, backup):
    charge, done = counting_tool()
    server.script = [Call("charge", {"customer": "a"}), GOOD | {"people": 3}]
    backup.script = [Call("charge", {"customer": "a"}), GOOD]
    task = Task(title="t", output_type=City, validator=lambda city: city.people > 1000 or "Too few people.")
    rules = [Rule(match={}, route={"model": "small", "escalate": ["strong:best"]})]
    orchestrator = office(
        server, endpoints={"strong": address(backup)}, model_routing=rules, on_approval=lambda _: True
    )
    result = await orchestrator.run_tasks([Agent(name="x", tools=[charge])], [task])
    assert [(call.model, call.via) for call in result.calls] == [("small", "route")] * 3 + [("best", "escalation")] * 2
    assert (result.structured, done) == (City(**GOOD), ["a"])
    assert backup.requests[0].tool_results == ["charged a"]
    assert "Too few people." in backup.requests[0].user


@pytest.mark.parametrize("reply", ["", Say("Rambling", finish="cut-off")])
async def test_an_empty_or_cut_off_reply_escalates_too(server, reply):
    server.script = [reply, "Done."]
    rules = [Rule(match={}, route={"model": "small", "escalate": ["best"]})]
    result = await office(server).run_agent(Agent(name="x"), SIMPLE, model_routing=rules)
    assert (result.output, [call.model for call in result.calls]) == ("Done.", ["small", "best"])


async def cancelled(text):
    raise asyncio.CancelledError


@pytest.mark.parametrize("validator", [lambda text: {}[text], lambda text: [text], cancelled])
async def test_a_validator_that_breaks_fails_its_task_alone(server, validator):
    tasks = [Task(title="a", validator=validator), Task(title="b", validator=lambda text: None)]
    result = await office(server).run_tasks([Agent(name="x")], tasks)
    assert [(each.status, each.error and each.error.code) for each in result.tasks] == [
        ("failed", "HOOK_FAILED"),
        ("completed", None),
    ]


class TestDelegation:
    @staticmethod
    def chain(*names):
        return [Agent(name=name, system_prompt=name, tools=["delegate_to_agent"]) for name in names]

    @staticmethod
    def passing_to(following):
        def script(seen):
            if seen.tool_results:
                return f"{seen.system} heard: {seen.tool_results[0]}"
            return Call("delegate_to_agent", {"agent": following[seen.system], "task": "Go on."})

        return script

    async def test_it_goes_three_deep_with_one_slot(self, server):
        server.script = self.passing_to(dict(zip("abcd", "bcde", strict=True)))
        result = await office(server).run_team(self.chain(*"abcde"), SIMPLE, max_concurrency=1, timeout=30)
        assert result.output.startswith("a heard: b heard: c heard: d heard: Error: delegation has reached its depth")
        assert (server.peak, result.receipt["roles"]) == (1, list("abcd"))

    @pytest.mark.parametrize(
        ("following", "words"),
        [({"a": "b", "b": "a"}, "a -> b -> a"), ({"a": "a"}, "a -> a"), ({"a": "z"}, 'no agent "z"')],
    )
    async def test_a_cycle_or_a_stranger_is_refused(self, server, following, words):
        server.script = self.passing_to(following)
        assert words in (await office(server).run_team(self.chain("a", "b"), SIMPLE)).output

    async def test_a_delegate_that_fails_is_reported_to_its_caller(self, server):
        passing = self.passing_to({"a": "b"})
        server.script = lambda seen: Fail(400, "Nope.") if seen.system == "b" else passing(seen)
        assert "b failed" in (await office(server).run_team(self.chain("a", "b"), SIMPLE)).output

    async def test_a_delegates_outage_fails_the_run_and_resuming_goes_on_with_the_delegate(self, server):
        charge, done = counting_tool()
        agents = [*self.chain("a"), Agent(name="b", system_prompt="b", tools=[charge])]
        asking = Call("delegate_to_agent", {"agent": "b", "task": "Charge them."})
        server.script = [asking, Call("charge", {"customer": "c"}), Fail(401), "Charged.", "All done."]
        orchestrator = office(server, on_approval=lambda _: True)
        failed = await orchestrator.run_team(agents, SIMPLE)
        assert (failed.status, failed.error.code) == ("failed", "AUTHENTICATION_FAILED")
        result = await orchestrator.resume(failed.state, agents)
        assert (result.output, done, server.requests[-1].tool_results) == ("All done.", ["c"], ["Charged."])


@pytest.mark.parametrize("reply", ['Either {"x": 1} or {"x": 2}.', 'Here: {"all": [{"x": 1}, ', "Here: {x: {'x': 1}}"])
async def test_no_value_is_guessed_from_several_or_from_a_broken_one(server, reply):
    server.script = [reply, {"x": 3}]
    assert (await office(server).run_agent(Agent(name="x"), SIMPLE, output_type=Point)).structured == Point(3)
