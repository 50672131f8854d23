import asyncio
import base64
import random

import pytest
from support.servers import Call, Fail, Say
from support.teams import SIMPLE, STAGED, office, outcomes, planning, side_by_side, team

from pointsman import Agent, ConfigError, Orchestrator
from pointsman.core.messages import Message, Reply, Usage
from pointsman.testing import ScriptedModel

AGENT = Agent(name="x")
PRICES = {"office:big": {"input": 10, "output": 50, "cache_read": 1}}
HUNDRED_TOKENS = "word" * 100


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_token_cap_holds_and_keeps_finished_outputs(server, provider):
    server.script = HUNDRED_TOKENS
    result = await office(server, provider).run_tasks(team(), side_by_side(50), max_tokens=1500)
    assert (result.status, result.error.code) == ("budget_exhausted", "BUDGET_EXHAUSTED")
    assert 1300 < result.usage.tokens == server.billed_tokens <= 1500
    assert {task.status for task in result.tasks} == {"completed", "pending"}
    assert all(task.output == HUNDRED_TOKENS for task in result.tasks if task.status == "completed")


async def test_a_cost_cap_holds_and_a_raised_one_finishes_the_run(server):
    server.script = HUNDRED_TOKENS
    orchestrator = office(server, prices=PRICES, max_cost=0.02)
    stopped = await orchestrator.run_tasks(team(), side_by_side(10))
    assert stopped.status == "budget_exhausted"
    assert stopped.usage.cost == pytest.approx((server.input_tokens * 10 + server.output_tokens * 50) / 1e6)
    assert stopped.usage.cost <= 0.02
    uncapped = office(server, prices=PRICES)
    assert (await uncapped.resume(stopped.state, team())).usage.cost <= 0.02
    assert (await orchestrator.resume(stopped.state, team(), max_cost=1)).usage.cost <= 0.02
    for result in (
        await uncapped.resume(stopped.state, team(), max_cost=1),
        await office(server, prices=PRICES, max_cost=1).resume(stopped.state, team()),
    ):
        assert (result.status, [call.outcome for call in result.calls].count("ok")) == ("ok", 10)


@pytest.mark.parametrize(("shared", "own"), [(300, 5000), (5000, 300)])
async def test_the_lower_cap_wins(server, shared, own):
    await office(server, max_tokens=shared).run_agent(AGENT, SIMPLE, max_tokens=own)
    assert 150 < server.requests[0].max_output_tokens < 300


@pytest.mark.parametrize("cap", ["max_tokens", "max_cost"])
@pytest.mark.parametrize("reply", ["Ok.", HUNDRED_TOKENS * 5])
@pytest.mark.parametrize("goal", [SIMPLE, STAGED])
async def test_twice_the_real_spend_suffices(server, cap, reply, goal):
    server.script = planning(reply)
    orchestrator, agents = office(server, prices=PRICES), team(tools=["grep", "file_read"])
    usage = (await orchestrator.run_team(agents, goal)).usage
    assert (
        await orchestrator.run_team(agents, goal, **{cap: 2 * (usage.tokens if cap == "max_tokens" else usage.cost)})
    ).ok


async def test_twice_the_spend_suffices_for_the_smallest_call(server):
    server.script = Say("Hi.", usage=(12, 1))
    spent = (await office(server).run_agent(AGENT, "Say hello to me.")).usage.tokens
    assert (await office(server).run_agent(AGENT, "Say hello to me.", max_tokens=2 * spent)).ok


@pytest.mark.parametrize("cap", [{"max_tokens": 10_000}, {"max_cost": 0.10}])
async def test_cheap_tasks_run_side_by_side_under_a_small_cap(server, cap):
    eight = asyncio.Event()

    async def script(seen):
        if server.in_flight == 8:
            eight.set()
        if len(server.requests) > 1:  # The first shows how short the replies are.
            await eight.wait()
        return "Done."

    server.script = script
    orchestrator = office(server, prices={"office:big": {"input": 3, "output": 15}})
    result = await orchestrator.run_tasks(team(), side_by_side(16), timeout=30, **cap)
    assert outcomes(result) == [("office", "ok")] * 16


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("model", ["big", "claude-haiku-4-5", "gpt-4o-mini"])
async def test_an_ample_cap_changes_no_request(server, provider, model):
    server.script = "word" * 9000
    orchestrator = office(server, provider, model=f"office:{model}")
    free, capped = [await orchestrator.run_agent(AGENT, SIMPLE, max_tokens=cap) for cap in (None, 1_000_000)]
    assert (capped.status, capped.usage.tokens) == (free.status, free.usage.tokens)
    assert [seen.body for seen in server.requests] == [server.requests[0].body] * 2


async def test_long_replies_side_by_side_are_bought_once_under_an_ample_cap(server):
    server.script = "word" * 9000
    result = await office(server).run_tasks(team(), side_by_side(10), max_tokens=1_000_000)
    assert outcomes(result) == [("office", "ok")] * 10


async def test_a_reply_that_outgrows_its_share_is_asked_for_again(server):
    server.script = lambda seen: "word" * 5000 if "6" in seen.user else "Done."
    result = await office(server).run_tasks(team(), side_by_side(8), max_tokens=12_000)
    assert (result.status, [call.outcome for call in result.calls].count("cut-off")) == ("ok", 1)
    assert result.usage.tokens == server.billed_tokens <= 12_000


@pytest.mark.parametrize("cap", ["max_tokens", "max_cost"])
@pytest.mark.parametrize("uses_tool", [False, True])
@pytest.mark.parametrize(
    "lengths", [[1500] * 8, [6000] * 4, [100, 5000, 100, 100], [200, 2400, 900, 300, 1800, 2100, 600, 1300]]
)
async def test_a_cap_that_covers_the_job_finishes_it(server, cap, uses_tool, lengths):
    def script(seen):
        if uses_tool and not seen.tool_results:
            return Call("glob_nothing", {})
        return "word" * lengths[int(seen.user.partition("Length ")[2][0])]

    def glob_nothing() -> str:
        return "Nothing."

    server.script = script
    agents = [Agent(name="x", tools=[glob_nothing])]
    tasks = [{"title": f"Length {number}"} for number in range(len(lengths))]
    usage = (await office(server, prices=PRICES).run_tasks(agents, tasks)).usage
    limit = int(1.15 * usage.tokens) if cap == "max_tokens" else 1.15 * usage.cost
    result = await office(server, prices=PRICES).run_tasks(agents, tasks, **{cap: limit})
    assert (result.status, result.flags) == ("ok", [])


async def test_a_cap_too_low_for_all_is_spent_on_whole_replies(server):
    server.script = "word" * 600
    result = await office(server).run_tasks(team(), side_by_side(20), max_tokens=4000)
    assert [task.status for task in result.tasks].count("completed") == 6
    assert server.billed_tokens <= 4000


async def test_calls_that_are_lost_together_leave_room_to_finish(server):
    started = []
    server.script = Say("word" * 400, delay=0.05)
    orchestrator = office(server, prices={"office:big": {"input": 5, "output": 25}}, max_cost=0.5)
    await orchestrator.run_tasks(team(), side_by_side(8), on_event=started.append)
    forfeits = [event.call for event in started if event.type == "call_started"]
    assert server.billed_tokens <= sum(call.input_tokens + call.output_tokens for call in forfeits)
    assert sum(call.cost for call in forfeits) < 0.2


# Each text with the tokens a byte that the server bills for it.
@pytest.mark.parametrize(
    ("text", "density"),
    [
        ("Երևանը Հայաստանի մայրաքաղաքն է և ամենամեծ քաղաքը։ ", 1.0),
        ("ဤစာသည် စမ်းသပ်ရန်အတွက် ဖြစ်သည်။ ", 1.0),
        ("Järjestelmänvalvoja hyväksyi käyttöoikeuspyynnön eilen illalla. ", 0.5),
        (base64.b64encode(random.Random(1).randbytes(60)).decode(), 0.85),
        ("".join(random.Random(1).choices("abcdefghijklmnopqrstuvwxyz", k=80)), 0.65),
    ],
    ids=["armenian", "burmese", "finnish", "base64", "letters"],
)
@pytest.mark.parametrize("cap", [4_000, 12_000])
async def test_a_cap_holds_for_any_script(server, text, density, cap):
    server.script = lambda seen: Say("Done.", usage=(int(len(seen.user.encode()) * density), seen.max_output_tokens))
    tasks = [{"title": f"Part {number}", "description": text * 25, "assignee": "x"} for number in range(8)]
    result = await office(server).run_tasks([Agent(name="x", max_output_tokens=50)], tasks, max_tokens=cap)
    assert (result.flags, server.billed_tokens <= cap) == ([], True)
    assert server.requests or len(text.encode()) * 25 > cap - 200


async def test_usage_of_nothing_is_missing_usage():
    model = ScriptedModel(lambda request: Reply(Message("assistant", "word " * 80), usage=Usage(0, 0)))
    result = await Orchestrator(model=model).run_tasks(team(), side_by_side(50), max_tokens=2000)
    assert (result.status, result.usage.estimated) == ("budget_exhausted", True)


@pytest.mark.parametrize("cap", [6_000, 200_000])
@pytest.mark.parametrize(
    "refusal",
    [
        "max_tokens is too large.",
        "The maximum context length is 4200 tokens, and you asked for more in the completion.",
    ],
)
async def test_a_server_that_refuses_the_default_cap_gets_a_smaller_one(server, backup, refusal, cap):
    server.script = lambda seen: Fail(400, refusal) if seen.max_output_tokens > 4096 else "Done."
    result = await office(server, backup=backup).run_tasks(team(), side_by_side(3), max_tokens=cap, max_concurrency=1)
    assert outcomes(result)[-3:] == [("office", "ok")] * 3
    assert len(result.calls) <= 6


async def test_a_first_call_leaves_room_for_a_prompt_that_the_server_adds(server):
    server.script = lambda seen: Say("word" * 2000, usage=(250, seen.max_output_tokens))
    result = await office(server).run_agent(AGENT, SIMPLE, max_tokens=1000)
    assert (result.status, result.flags) == ("budget_exhausted", [])
    assert server.billed_tokens <= 1000
    server.script = Say("Done.", usage=(5000, 1))
    assert (await office(server).run_agent(AGENT, SIMPLE, max_tokens=1000)).flags == ["budget-exceeded"]


async def test_input_that_was_counted_before_a_cut_is_kept(server, backup):
    server.script = Say("word " * 20, usage=(500, 5), fault="cut")
    call = (await office(server, "anthropic", backup=backup).run_agent(AGENT, SIMPLE)).calls[0]
    assert (call.input_tokens, call.estimated) == (500, True)


async def test_twice_the_spend_suffices_when_the_server_reports_no_usage(server):
    server.script = Say("A plain sentence of ordinary words. " * 20, usage=False)
    await office(server).run_tasks(team(), side_by_side(10))
    assert (await office(server).run_tasks(team(), side_by_side(10), max_tokens=2 * server.billed_tokens)).ok


async def test_a_reply_cut_by_the_users_own_cap_is_not(server):
    server.script = HUNDRED_TOKENS
    result = await office(server).run_agent(Agent(name="x", max_output_tokens=10), SIMPLE, max_tokens=200_000)
    assert (result.error.code, len(server.requests)) == ("REPLY_CUT_OFF", 1)


async def test_delegates_and_endless_tool_loops_draw_on_the_one_budget(server):
    server.script = lambda seen: (
        Call("delegate_to_agent", {"agent": "writer", "task": "Go."}) if seen.tools else HUNDRED_TOKENS
    )
    result = await office(server).run_team(team(tools=["delegate_to_agent"]), SIMPLE, max_tokens=2000)
    assert result.status == "budget_exhausted"
    assert result.usage.tokens == server.billed_tokens <= 2000


async def test_a_server_that_adds_a_prompt_of_its_own_is_learned(server):
    server.script = Say("Done.", usage=(900, 100))
    result = await office(server).run_tasks(team(), side_by_side(10), max_tokens=1500)
    assert (result.status, server.billed_tokens) == ("budget_exhausted", 1000)


async def test_a_long_conversation_does_not_unlearn_the_prompt_that_a_server_adds(server):
    server.script = lambda seen: Say("Done.", usage=(900 + len(seen.user), seen.max_output_tokens or 1))
    orchestrator = office(server)
    for goal in ("Hi", "word " * 400):
        await orchestrator.run_agent(AGENT, goal)
    assert (await orchestrator.run_agent(AGENT, "Hi", max_tokens=1500)).usage.tokens <= 1500


async def test_what_one_run_learned_about_a_server_serves_the_next(server):
    refusal = Fail(400, "max_tokens is too large")
    server.script = lambda seen: refusal if seen.max_output_tokens > 4096 else Say("Done.", usage=(2000, 1))
    orchestrator = office(server)
    await orchestrator.run_agent(AGENT, SIMPLE, max_tokens=50_000)
    assert outcomes(await orchestrator.run_agent(AGENT, SIMPLE, max_tokens=50_000)) == [("office", "ok")]
    stopped = await orchestrator.run_agent(AGENT, SIMPLE, max_tokens=1500)
    assert (stopped.status, stopped.usage.tokens) == ("budget_exhausted", 0)


async def test_one_long_prompt_does_not_hamper_later_runs(server):
    orchestrator = office(server)
    refusal = Fail(400, "max_tokens is too large")
    server.script = lambda seen: refusal if seen.max_output_tokens > 1024 else Say("Done.", usage=(30_000, 1))
    assert (await orchestrator.run_agent(AGENT, "word " * 8000, max_tokens=100_000)).ok
    server.script = "Done."
    assert (await orchestrator.run_agent(AGENT, SIMPLE, max_tokens=1000)).ok
    await orchestrator.run_agent(AGENT, SIMPLE, max_tokens=100_000)
    assert server.requests[-1].max_output_tokens > 1024


@pytest.mark.parametrize("reply", [Say("word " * 80, usage=False), Say("word " * 80, fault="cut")])
async def test_missing_usage_gets_a_marked_upper_estimate(server, backup, reply):
    server.script = reply
    call = (await office(server, backup=backup).run_agent(AGENT, SIMPLE, max_tokens=50_000)).calls[0]
    assert call.estimated
    assert server.input_tokens <= call.input_tokens
    assert server.output_tokens <= call.output_tokens < 1000


async def test_a_refused_request_costs_nothing_and_an_unknown_price_is_not_zero(server, backup):
    server.script = Fail(503)
    result = await office(server, backup=backup, prices=PRICES).run_agent(AGENT, SIMPLE)
    assert [(call.cost, call.estimated) for call in result.calls] == [(0, False), (None, False)]
    assert (result.usage.cost, result.tasks[0].cost) == (None, None)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_cached_and_reasoning_tokens_are_counted_once_at_their_own_price(server, provider):
    server.script = Say("Done.", usage=(1000, 200), cached=800, reasoning="Hmm.")
    usage = (await office(server, provider, prices=PRICES).run_agent(AGENT, SIMPLE)).usage
    assert (usage.input_tokens, usage.output_tokens) == (1000, 200)
    assert usage.cost == pytest.approx((200 * 10 + 800 * 1 + 200 * 50) / 1e6)


async def test_a_well_known_model_needs_no_price_entry(server):
    result = await office(server, model="office:gpt-4o-mini").run_agent(AGENT, SIMPLE, max_cost=1)
    assert outcomes(result) == [("office", "ok")]
    assert 0 < result.usage.cost < 0.001


@pytest.mark.parametrize(
    "options",
    [
        {"fallback": ["office:mystery"]},
        {"model_routing": [{"match": {"phase": "synthesis"}, "route": {"model": "mystery"}}]},
        {
            "model_routing": [
                {"match": {"task_role": "rare", "leaf": True}, "route": {"model": "big", "escalate": ["mystery"]}}
            ]
        },
    ],
)
async def test_a_cost_cap_with_any_reachable_model_unpriced_is_refused(server, options):
    with pytest.raises(ConfigError, match='price of "office:mystery"'):
        await office(server, prices=PRICES, **options).run_team(team(), STAGED, max_cost=1)
    assert not server.requests


async def test_a_multi_turn_agent_asks_anthropic_to_cache(server):
    await office(server, "anthropic").run_agent(Agent(name="x", tools=["grep"]), SIMPLE)
    await office(server, "anthropic").run_agent(AGENT, SIMPLE)
    assert ["cache_control" in str(seen.body) for seen in server.requests] == [True, False]


async def test_a_tight_cap_is_not_split_into_shares_too_small_for_a_model_that_reasons(server):
    server.script = Say("Done.", reasoning="word" * 1000, delay=0.02)
    result = await office(server, model="office:deepseek-reasoner").run_tasks(team(), side_by_side(8), max_tokens=9500)
    assert outcomes(result) == [("office", "ok")] * 8


async def test_a_cost_cap_holds_when_the_input_is_cached_for_an_hour():
    def reply(request):
        written = len(request.messages[0].content.encode())
        return Reply(Message("assistant", "Done."), usage=Usage(written, 1, 0, written, 0, written))

    agent = Agent(name="x", settings={"cache": "1h"})
    model, prices = ScriptedModel(reply), {"input": 10, "output": 50, "cache_write": 12.5}
    name = (await Orchestrator(model=model).run_agent(agent, SIMPLE)).calls[0]
    orchestrator = Orchestrator(model=model, prices={f"{name.endpoint}:{name.model}": prices}, max_cost=0.15)
    result = await orchestrator.run_agent(agent, "Ե" * 5000)
    assert (result.status, result.usage.tokens) == ("budget_exhausted", 0)
