import asyncio
import dataclasses
import threading

import pytest
from support.teams import SIMPLE, STAGED, office, planning, team

from pointsman import (
    DeterministicRouter,
    InputError,
    RoutingDecision,
    RoutingError,
    RoutingTimeoutError,
    Store,
)


class Fixed:
    def __init__(self, mode="team", version="app-v1", **answer):
        self.version, self.seen = version, []
        self.answer = {"mode": mode, "reasons": ["The application says so."], "router_version": version} | answer

    def decide(self, context):
        self.seen.append(context)
        return RoutingDecision(**self.answer)


class Async(Fixed):
    async def decide(self, context):
        return super().decide(context)


class Raises(Fixed):
    def decide(self, context):
        raise RuntimeError("password=hunter2")


class Rejects(Fixed):
    async def decide(self, context):
        raise asyncio.CancelledError


class Stalls(Fixed):
    async def decide(self, context):
        threading.Event().wait(0.1)
        return super().decide(context)


class Hangs(Fixed):
    async def decide(self, context):
        await asyncio.Event().wait()


class Blocks(Fixed):
    def decide(self, context):
        threading.Event().wait(20)


@pytest.fixture
def orchestrator(server):
    server.script = planning()
    return office(server)


PRICES = {name: {"input": 1, "output": 1} for name in ("office:big", "office:own")}
ROLES = {"governance": "preferred", "roles": ["researcher", "writer"]}


@pytest.mark.parametrize(
    ("options", "mode", "source"),
    [
        ({"mode": "single", **ROLES}, "single", "override"),
        ({"mode": "team"}, "team", "override"),
        (ROLES, "team", "declared"),
        ({**ROLES, "preferred_under_budget": "degrade", "max_tokens": 9999}, "single", "policy"),
        ({**ROLES, "preferred_under_budget": "degrade"}, "team", "declared"),
        ({"plan_only": True}, "team", "policy"),
    ],
)
async def test_what_the_caller_declares_comes_before_any_router(orchestrator, options, mode, source):
    router = Fixed()
    decision = (await orchestrator.run_team(team(), SIMPLE, execution_router=router, **options)).routing_decision
    assert (decision.mode, decision.source, decision.router_version) == (mode, source, None)
    assert decision.reasons
    assert not router.seen


async def test_the_runs_router_comes_before_the_orchestrators_and_that_before_the_built_in(server):
    server.script = planning()
    orchestrator = office(server, execution_router=Fixed("single", "shared"))
    results = [
        await orchestrator.run_team(team(), STAGED, execution_router=Async("team", "own", confidence=0.5)),
        await orchestrator.run_team(team(), STAGED, governance="none"),
        await office(server).run_team(team(), STAGED),
    ]
    decisions = [result.routing_decision for result in results]
    assert [(each.mode, each.router_version) for each in decisions] == [
        ("team", "own"),
        ("single", "shared"),
        ("team", "deterministic-v2"),
    ]
    assert {(each.source, each.status) for each in decisions} == {("router", "selected")}
    assert decisions[0].confidence == 0.5


async def test_a_router_sees_the_goal_the_roster_and_the_budget_and_nothing_else(orchestrator):
    router = Fixed("single")
    agents = team(system_prompt="Top secret.", tools=["grep"], model="own", api_key="sk-secret")
    await orchestrator.run_team(agents, SIMPLE, execution_router=router, max_tokens=5000, max_cost=2, prices=PRICES)
    assert dataclasses.asdict(router.seen[0]) == {
        "goal": SIMPLE,
        "roster": (
            {"name": "researcher", "model": "own", "tool_count": 1},
            {"name": "writer", "model": "big", "tool_count": 0},
        ),
        "remaining_tokens": 5000,
        "remaining_cost": 2,
    }


FAULTY = [
    (Raises(), "router-error"),
    (Hangs(), "router-timeout"),
    (Blocks(), "router-timeout"),
    (Fixed("both"), "invalid-decision"),
    (Rejects(), "router-error"),
    (Stalls(), "router-timeout"),
    (Fixed(reasons="because"), "invalid-decision"),
    (Fixed(reasons=[1]), "invalid-decision"),
    (Fixed(confidence=1.5), "invalid-decision"),
    (Fixed(confidence=float("nan")), "invalid-decision"),
    (Fixed(router_version="another"), "invalid-decision"),
    (Fixed(version=""), "invalid-router-version"),
]


@pytest.mark.parametrize(("router", "code"), FAULTY)
async def test_a_faulty_router_falls_back(orchestrator, router, code):
    timeout = 0.05 if code == "router-timeout" else 30
    result = await orchestrator.run_team(team(), SIMPLE, execution_routing={"router": router, "timeout": timeout})
    decision = result.routing_decision
    assert result.ok
    assert (decision.mode, decision.router_version, decision.status) == ("single", "deterministic-v2", "fallback")
    assert (decision.fallback_code, decision.requested_router_version) == (code, router.version or None)
    assert "hunter2" not in str(result.to_dict())


@pytest.mark.parametrize(("router", "code"), FAULTY[:4])
async def test_under_the_fail_policy_the_record_is_closed_before_the_error(
    orchestrator, server, tmp_path, router, code
):
    settings = {"router": router, "timeout": 0.05 if code == "router-timeout" else 30, "failurePolicy": "fail"}
    with Store(tmp_path) as store:
        with pytest.raises(RoutingError) as raised:
            await orchestrator.run_team(team(), SIMPLE, execution_routing=settings, store=store)
        recorded = store.result(raised.value.result.run_id)
    assert isinstance(raised.value, RoutingTimeoutError) == (code == "router-timeout")
    assert (recorded.status, recorded.error.code) == ("failed", raised.value.code)
    assert not server.requests


async def test_a_router_cannot_claim_another_source(orchestrator):
    result = await orchestrator.run_team(team(), SIMPLE, execution_router=Fixed("single", source="declared"))
    assert result.routing_decision.source == "router"


async def test_the_single_path_takes_one_call_by_the_agent_that_fits(orchestrator):
    result = await orchestrator.run_team(team(), "Write a poem about frost.", execution_router=DeterministicRouter())
    assert [(call.phase, call.agent) for call in result.calls] == [("short-circuit", "writer")]
    assert result.routing_decision.agent == "writer"
    assert "poem" in result.routing_decision.agent_reason


@pytest.mark.parametrize("goal", [SIMPLE, STAGED])
async def test_explain_agrees_with_run_and_calls_nothing(orchestrator, server, goal):
    rules = [{"match": {"leaf": True}, "route": {"model": "small"}}]
    explained = orchestrator.explain(team(), goal, model_routing=rules).to_dict()
    assert not server.requests
    ran = (await orchestrator.run_team(team(), goal, model_routing=rules)).to_dict()
    assert explained["routing_decision"] == ran["routing_decision"]
    keys = ("phase", "agent", "rule", "endpoint", "model")
    assert {tuple(map(call.get, keys)) for call in ran["calls"]} <= {
        tuple(map(call.get, keys)) for call in explained["calls"]
    }


@pytest.mark.parametrize(
    ("agents", "goal", "words"),
    [
        ([], SIMPLE, "team is empty"),
        (team(), " \n", "goal is empty"),
        (team() * 2, SIMPLE, "two agents"),
        (team(), 5, "text"),
    ],
)
async def test_bad_input_is_refused(orchestrator, server, agents, goal, words):
    with pytest.raises(InputError, match=words):
        await orchestrator.run_team(agents, goal)
    assert not server.requests


async def test_what_a_run_declares_displaces_the_orchestrators_defaults(server):
    declared = await office(server, mode="single").run_team(team(), SIMPLE, **ROLES)
    orchestrator = office(server, **ROLES)
    waived = await orchestrator.run_team(team(), SIMPLE, governance="none")
    narrowed = await orchestrator.run_team(team(), SIMPLE, required_roles=["writer"])
    assert [len(result.tasks) for result in (declared, waived, narrowed)] == [2, 1, 1]
    assert [result.routing_decision.source for result in (declared, waived)] == ["declared", "router"]


async def test_a_routers_decision_declares_no_governance(orchestrator):
    result = await orchestrator.run_team(team(tools=["bash"]), SIMPLE, execution_router=Fixed("team"))
    assert (result.flags, result.governance.conclusion) == (["consequential-no-independence"], "not-applicable")


async def test_a_custom_single_is_final_under_hybrid(orchestrator):
    settings = {"strategy": "hybrid", "router": Fixed("single")}
    result = await orchestrator.run_team(team(), SIMPLE, execution_routing=settings)
    assert [call.phase for call in result.calls] == ["short-circuit"]
