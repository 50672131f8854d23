import copy
import random

import pytest
from support.servers import Call
from support.teams import PLAN, SIMPLE, STAGED, address, office, planning, routes, team

from pointsman import Agent, ConfigError, Orchestrator, Rule


def rule(model, **match):
    return Rule(match=match, route={"model": model})


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_one_policy_covers_all_five_phases(server, provider):
    def work(seen):
        first_turn = "delegate_to_agent" in seen.tools and not seen.tool_results and "Collect" in seen.user
        return Call("delegate_to_agent", {"agent": "writer", "task": "Help."}) if first_turn else "Done."

    server.script = planning(work)
    phases = ["coordinator", "synthesis", "short-circuit", "worker", "delegated"]
    orchestrator = office(server, provider, model_routing=[rule(f"m-{phase}", phase=phase) for phase in phases])
    staged = await orchestrator.run_team(team(tools=["delegate_to_agent"]), STAGED)
    simple = await orchestrator.run_team(team(), SIMPLE)
    called = ["coordinator", "worker", "delegated", "worker", "worker", "synthesis", "short-circuit"]
    assert routes(staged) + routes(simple) == [(phase, phases.index(phase), f"m-{phase}") for phase in called]
    assert [seen.model for seen in server.requests] == [f"m-{phase}" for phase in called]


@pytest.mark.parametrize(
    ("match", "matched"),
    [
        ({}, "abc"),
        ({"agent": "writer"}, "bc"),
        ({"taskRole": "research"}, "a"),
        ({"task_priority": "critical"}, "c"),
        ({"task_priority": "normal"}, "ab"),
        ({"leaf": True}, "bc"),
        ({"leaf": False}, "a"),
        ({"hasDependencies": True}, "b"),
        ({"has_dependencies": False, "agent": "writer", "phase": "worker"}, "c"),
        ({"phase": "synthesis"}, ""),
    ],
)
async def test_every_field_that_is_set_must_agree(server, match, matched):
    tasks = [*PLAN["tasks"], {"id": "c", "title": "Check", "assignee": "writer", "priority": "critical"}]
    result = await office(server).run_tasks(team(), tasks, model_routing=[rule("small", **match)])
    assert {call.task for call in result.calls if call.model == "small"} == set(matched)
    assert {call.task for call in result.calls if call.rule is None} == set("abc") - set(matched)


@pytest.mark.parametrize(
    "match", [{"leaf": True}, {"leaf": False}, {"has_dependencies": False}, {"task_priority": "normal"}]
)
async def test_task_fields_never_match_a_phase_with_no_task(server, match):
    server.script = planning()
    orchestrator = office(server, model_routing=[rule("small", **match)])
    results = [await orchestrator.run_team(team(), goal) for goal in (SIMPLE, STAGED)]
    results.append(await orchestrator.run_agent(team()[0], STAGED))
    taskless = [call for result in results for call in result.calls if call.phase != "worker"]
    assert [call.phase for call in taskless] == ["short-circuit", "coordinator", "synthesis", "short-circuit"]
    assert {call.rule for call in taskless} == {None}


async def test_a_delegate_matches_through_the_task_that_delegated(server):
    server.script = [Call("delegate_to_agent", {"agent": "writer", "task": "Help."}), "Done."]
    rules = [rule("small", phase="delegated", agent="writer", task_role="research", leaf=False)]
    result = await office(server).run_tasks(team(tools=["delegate_to_agent"]), PLAN, model_routing=rules)
    assert [(call.agent, call.task, call.rule) for call in result.calls[:2]] == [
        ("researcher", "a", None),
        ("writer", "a", 0),
    ]


def test_the_first_match_wins_among_random_rules():
    chance = random.Random(7)
    values = {"phase": ["worker", "synthesis"], "agent": ["researcher", "writer"], "task_role": ["research", "other"]}
    values |= {"task_priority": ["normal", "high"], "leaf": [True, False], "has_dependencies": [True, False]}
    facts = [
        dict(zip(values, ("worker", "researcher", "research", "normal", False, False), strict=True)),
        dict(zip(values, ("worker", "writer", None, "normal", True, True), strict=True)),
    ]
    for _ in range(200):
        matches = [
            {name: chance.choice(values[name]) for name in chance.sample(list(values), chance.randint(1, 3))}
            for _ in range(8)
        ]
        orchestrator = Orchestrator(model="openai:big", model_routing=[rule("small", **match) for match in matches])
        expected = [next((at for at, m in enumerate(matches) if m.items() <= each.items()), None) for each in facts]
        assert [call.route.rule for call in orchestrator.explain(team(), tasks=PLAN).calls] == expected


async def test_route_then_agent_then_defaults_and_nothing_is_mutated(server, backup):
    agents = team(model="spare:own", settings={"temperature": 0.2, "seed": 1})
    rules = [Rule(match={"agent": "researcher"}, route={"model": "routed", "settings": {"seed": 2}})]
    orchestrator = office(server, endpoints={"spare": address(backup)})
    before = copy.deepcopy((agents, rules, orchestrator.config))
    await orchestrator.run_tasks(agents, PLAN, model_routing=rules)
    await orchestrator.run_tasks(agents, PLAN)
    assert [(seen.model, seen.body["temperature"], seen.body["seed"]) for seen in backup.requests] == [
        ("routed", 0.2, 2),
        ("own", 0.2, 1),
    ]
    assert [seen.model for seen in server.requests] == ["big", "big"]
    assert not {"temperature", "top_p", "max_tokens", "max_completion_tokens"} & server.requests[0].body.keys()
    assert (agents, rules, orchestrator.config) == before


async def test_a_rule_that_matches_nothing_changes_no_request(server):
    await office(server).run_tasks(team(), PLAN)
    await office(server).run_tasks(team(), PLAN, model_routing=[rule("small", phase="synthesis")])
    assert [seen.body for seen in server.requests[:2]] == [seen.body for seen in server.requests[2:]]


@pytest.mark.parametrize(
    ("defaults", "route", "expected"),
    [
        ({"model": "ollama:llama3:8b"}, {"model": "qwen3:4b"}, ("ollama", "qwen3:4b")),
        ({"model": "claude", "provider": "anthropic"}, {"model": "haiku"}, ("anthropic", "haiku")),
        ({"model": "llama", "base_url": "http://127.0.0.1:9"}, {"model": "openai:gpt-5"}, ("openai", "gpt-5")),
        ({"model": "openai:big", "base_url": "http://127.0.0.1:9"}, {"model": "openai:m"}, ("127.0.0.1:9", "m")),
        ({"model": "anthropic:claude"}, {"model": "gpt-5", "provider": "OpenAI"}, ("openai", "gpt-5")),
        ({"model": "openai:gpt-5"}, {"model": "m", "baseURL": "http://127.0.0.1:9/v1/"}, ("127.0.0.1:9/v1", "m")),
    ],
)
def test_model_names(defaults, route, expected):
    orchestrator = Orchestrator(**defaults, model_routing={"rules": [{"match": {}, "route": route}]})
    call = orchestrator.explain(team(), SIMPLE).to_dict()["calls"][0]
    assert (call["endpoint"], call["model"]) == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": "gpt-5"}, "NAME:MODEL"),
        ({"model": "opnai:gpt-5"}, 'did you mean "openai"'),
        ({"model": "m", "provider": "antropic"}, 'did you mean "anthropic"'),
        ({"model": "openai:gpt-5", "provider": "anthropic"}, "another provider"),
        ({"api_key": "sk-whose-is-it"}, "whose"),
        ({}, "has no model"),
    ],
)
async def test_a_model_that_cannot_be_placed_is_refused(options, words):
    with pytest.raises(ConfigError, match=words):
        await Orchestrator(**options).run_agent(Agent(name="a"), SIMPLE)


class TestKeysStayHome:
    @pytest.fixture(autouse=True)
    def secrets(self, monkeypatch):
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OFFICE_KEY"):
            monkeypatch.setenv(name, f"secret-{name}")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: secret-header")

    @pytest.mark.parametrize("provider", [None, "openai", "anthropic"])
    @pytest.mark.parametrize("home", ["endpoint", "inline", "built-in"])
    async def test_a_route_that_moves_inherits_nothing(self, server, backup, home, provider):
        options = {
            "endpoint": {
                "model": "office:big",
                "endpoints": {"office": address(server, api_key_env="OFFICE_KEY", headers={"X-Token": "secret-own"})},
            },
            "inline": {"model": "big", "base_url": f"{server.url}/v1", "api_key": "secret-literal"},
            "built-in": {"model": "openai:big"},
        }[home]
        route = {"model": "m", **address(backup, provider or "openai"), "provider": provider}
        result = await Orchestrator(**options).run_agent(
            Agent(name="a"), SIMPLE, model_routing=[Rule(match={}, route=route)]
        )
        assert result.ok
        assert "secret" not in str(backup.requests[0].headers)

    async def test_another_provider_gets_only_its_own_key(self, server, backup, monkeypatch):
        monkeypatch.setenv("ANTHROPIC_BASE_URL", backup.url)
        orchestrator = Orchestrator(model="big", base_url=f"{server.url}/v1", api_key="secret-literal")
        await orchestrator.run_agent(Agent(name="a", model="anthropic:claude"), SIMPLE)
        await orchestrator.run_agent(Agent(name="a"), SIMPLE, model="anthropic:claude")
        await orchestrator.run_agent(Agent(name="a"), SIMPLE, model="small")
        assert [seen.key for seen in backup.requests] == ["secret-ANTHROPIC_API_KEY"] * 2
        assert [(seen.model, seen.key) for seen in server.requests] == [("small", "secret-literal")]

    async def test_a_key_with_no_address_beside_it_never_reaches_a_second_one(self, server, backup):
        orchestrator = office(server, endpoints={"spare": address(backup)})
        rules = [Rule(match={}, route={"model": "cheap", "api_key_env": "OFFICE_KEY"})]
        await orchestrator.run_tasks(team(), PLAN, model_routing=rules)
        assert {seen.key for seen in server.requests} == {"secret-OFFICE_KEY"}
        with pytest.raises(ConfigError, match="second endpoint"):
            await orchestrator.run_tasks(team(model="spare:m"), PLAN, model_routing=rules)
        with pytest.raises(ConfigError, match="second endpoint"):
            await orchestrator.run_tasks(team(api_key_env="OFFICE_KEY"), PLAN, model="spare:m")
        assert not backup.requests
