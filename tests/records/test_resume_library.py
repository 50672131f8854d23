import sqlite3
from contextlib import closing

import pytest
from support.servers import Call, ModelServer

from pointsman import Agent, InputError, Orchestrator, tool
from pointsman.testing import ScriptedModel, tool_call


@pytest.fixture
def paid():
    return []


@pytest.fixture
def clerk(paid):
    @tool(consequential=True)
    def pay(amount: int) -> str:
        """Pay an amount."""
        paid.append(amount)
        return "paid"

    return Agent(name="clerk", tools=[pay])


async def test_another_orchestrator_resumes_with_the_same_team_and_key_only(store, command, clerk, paid):
    key = "sk-given-in-python-93b1"
    with ModelServer([Call("pay", {"amount": 5}), "Paid."]) as server:
        options = {"model": "openai:small", "base_url": f"{server.url}/v1", "api_key": key, "store": store}
        async with Orchestrator(**options) as first:
            waiting = await first.run_agent(clerk, "Pay five")
        assert "from Python" in command("approve", "last", status=2).err
        async with Orchestrator(**options) as second:
            with pytest.raises(InputError, match="no longer has the tool"):
                await second.resume("last", [Agent(name="clerk")], approve=True)
            assert paid == []
            result = await second.resume(waiting.run_id, [clerk], approve=waiting.pending_approvals[0].id)
    assert (result.output, paid, [seen.key for seen in server.requests]) == ("Paid.", [5], [key, key])
    assert store.result(result.run_id).to_dict() == result.to_dict()
    assert not any(key.encode() in path.read_bytes() for path in (store.path / "runs").iterdir())


async def test_a_tool_does_not_run_if_its_start_cannot_be_recorded(store, clerk, paid):
    def alter(statement):
        with closing(sqlite3.connect(store.path / "runs" / "runs.db", isolation_level=None)) as connection:
            connection.execute(statement)

    async def approve(_):
        alter(
            "CREATE TRIGGER refuse BEFORE INSERT ON events WHEN CAST(new.body AS TEXT) LIKE '%tool_started%' "
            "BEGIN SELECT RAISE(FAIL, 'refused'); END"
        )
        return True

    model = ScriptedModel([tool_call("pay", amount=5), "Paid."])
    async with Orchestrator(model=model, store=store) as orchestrator:
        stopped = await orchestrator.run_agent(clerk, "Pay five", on_approval=approve)
        assert (stopped.status, stopped.error.code, paid) == ("failed", "STORE_FAILED", [])
        alter("DROP TRIGGER refuse")
        assert (await orchestrator.resume(stopped.run_id, [clerk])).output == "Paid."
    assert paid == [5]
    model.assert_finished()
