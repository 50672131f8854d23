import pytest
from support.servers import Fail
from support.teams import SIMPLE, STAGED, counting_tool, office, planning

from pointsman import Agent, InputError

ROLES = ["author", "reviewer", "publisher"]
REQUIRED = {"governance_intent": "required", "required_roles": ROLES, "required_order": ROLES}


def staff(**author):
    return [Agent(name=name, system_prompt=name, **(author if name == "author" else {})) for name in ROLES]


def conclusion(result):
    return result.governance.conclusion, result.governance.reason


async def test_declared_roles_skip_planning_and_run_in_order(server):
    server.script = lambda seen: f"By the {seen.system}."
    order = ["reviewer", "author", "publisher"]
    result = await office(server).run_team(staff(tools=["grep"]), SIMPLE, **REQUIRED | {"required_order": order})
    assert [seen.system for seen in server.requests] == order
    assert all(SIMPLE in seen.user for seen in server.requests)
    assert "By the reviewer." in server.requests[1].user
    assert (result.output, conclusion(result)) == ("By the publisher.", ("satisfied", None))
    assert result.receipt == {
        "roles": order,
        "order": order,
        "edges": [
            {"from": "reviewer", "to": "author", "from_agent": "reviewer", "to_agent": "author"},
            {"from": "author", "to": "publisher", "from_agent": "author", "to_agent": "publisher"},
        ],
        "tools": {"reviewer": [], "author": ["grep"], "publisher": []},
        "independent_review": True,
    }


async def test_the_receipt_ignores_what_a_model_claims(server):
    server.script = "The reviewer checked this independently."
    unordered = await office(server).run_team(staff(), SIMPLE, governance_intent="preferred", required_roles=ROLES[:2])
    own = [{"title": "Write", "assignee": "author"}, {"title": "Review", "assignee": "author", "depends_on": ["Write"]}]
    alone = await office(server).run_tasks(staff(), own)
    assert (unordered.receipt["independent_review"], alone.receipt["independent_review"]) == (False, False)
    assert conclusion(unordered) == ("not-applicable", None)


async def test_an_explicit_mode_wins_and_is_flagged(server):
    result = await office(server).run_team(staff(), SIMPLE, mode="single", **REQUIRED)
    assert (conclusion(result), result.flags) == (("unsatisfied", "overridden"), ["governance-overridden"])


async def test_required_roles_that_do_not_finish_are_unsatisfied(server):
    server.script = "word " * 100
    poor = await office(server).run_team(staff(), SIMPLE, max_tokens=250, preferred_under_budget="degrade", **REQUIRED)
    server.script = ["Draft.", Fail(401)]
    broken = await office(server).run_team(staff(), SIMPLE, **REQUIRED)
    assert (conclusion(poor), conclusion(broken)) == (("unsatisfied", "budget"), ("unsatisfied", "incomplete"))
    assert broken.receipt["roles"] == ["author"]


async def test_preferred_roles_degrade_under_a_cap(server):
    options = {"governance": "preferred", "roles": ROLES, "preferred_under_budget": "degrade", "max_tokens": 9000}
    result = await office(server).run_team(staff(), STAGED, **options)
    assert (len(result.calls), result.flags) == (1, ["review-skipped-due-to-budget"])


async def test_an_undeclared_consequential_tool_is_flagged(server):
    server.script = planning(plan={"tasks": [{"title": "Do", "assignee": "author"}]})
    charge, _ = counting_tool()
    orchestrator, agents = office(server), staff(tools=[charge])
    flagged = [
        await orchestrator.run_team(agents, SIMPLE),
        await orchestrator.run_team(agents, STAGED),
        await orchestrator.run_agent(agents[0], SIMPLE),
    ]
    clean = [
        await orchestrator.run_team(agents, SIMPLE, governance="none"),
        await orchestrator.run_team(staff(), SIMPLE),
    ]
    assert [result.flags for result in flagged] == [["consequential-no-independence"]] * 3
    assert [result.flags for result in clean] == [[], []]


@pytest.mark.parametrize("approved", [True, False])
async def test_a_gate_lets_the_work_through_or_stops_it(server, approved):
    server.script = ["The draft.", {"approved": approved, "reason": "I checked."}, "Published."]
    result = await office(server).run_team(staff(), SIMPLE, gates=["reviewer"], **REQUIRED)
    assert result.tasks[1].to_dict()["structured"] == {"approved": approved, "reason": "I checked."}
    if approved:
        assert (result.output, conclusion(result)) == ("Published.", ("satisfied", None))
        assert "The draft." in server.requests[2].user
    else:
        assert (result.status, result.error.code, len(server.requests)) == ("failed", "GATE_REJECTED", 2)
        assert (result.tasks[2].status, conclusion(result)) == ("skipped", ("unsatisfied", "rejected"))


async def test_a_last_gate_answers_with_the_work_and_an_unclear_verdict_approves_nothing(server):
    options = {"governance": "required", "roles": ROLES[:2], "gates": ["reviewer"]}
    server.script = ["The draft.", {"approved": True, "reason": "Fine."}]
    assert (await office(server).run_team(staff(), SIMPLE, **options)).output == "The draft."
    server.script = ["The draft.", {"approved": "yes", "reason": "Fine."}]
    assert (await office(server).run_team(staff(), SIMPLE, **options)).status == "failed"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"required_roles": ROLES}, "need a governance intent"),
        ({"governance": "none", "roles": ROLES}, "need a governance intent"),
        ({"governance": "required"}, "needs roles"),
        ({"governance": "required", "roles": ["reveiwer"]}, 'did you mean "reviewer"'),
        ({"governance": "required", "roles": ["author", "author"]}, "twice"),
        (REQUIRED | {"required_order": ROLES[:2]}, "permutation"),
        ({"governance": "required", "roles": ["author"], "gates": ["reviewer"]}, "not one of the roles"),
    ],
)
async def test_a_bad_declaration_is_refused(server, options, words):
    with pytest.raises(InputError, match=words):
        await office(server).run_team(staff(), SIMPLE, **options)
    assert not server.requests


@pytest.mark.parametrize("approved", [True, False])
async def test_work_is_the_answer_only_once_its_gate_has_passed_it(server, approved):
    server.script, events = ["The draft.", {"approved": approved, "reason": "I checked."}], []
    options = {"governance": "required", "roles": ROLES[:2], "gates": ["reviewer"], "on_event": events.append}
    result = await office(server).run_team(staff(), SIMPLE, **options)
    shown = "".join(event.text for event in events if event.type == "text_delta" and event.final)
    assert (shown, result.output) == (("The draft.", "The draft.") if approved else ("", None))
    assert result.tasks[0].output == "The draft."
