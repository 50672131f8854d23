"""A translated request, of which the server refuses a part."""

from support.gateways import endpoint, gateway, recorded_calls, rule
from support.servers import Fail


def refusing(name):
    return lambda seen: Fail(400, f"Unsupported parameter: '{name}'") if name in seen.body else "Done."


async def test_a_refused_stop_passes_the_route_over(server, backup):
    server.script = refusing("stop")
    endpoints = {"up": endpoint(server), "spare": endpoint(backup)}
    async with gateway(endpoints=endpoints, model_routing=[rule("up:m", fallback=["spare:m"])]) as running:
        response = await running.post("messages", stop_sequences=["END"])
    assert response.headers["x-pointsman-model"] == "spare:m"
    assert [seen.body["stop"] for seen in (*server.requests, *backup.requests)] == [["END"], ["END"]]
    assert "stop sequences" in recorded_calls()[0].error


async def test_a_refused_sampling_value_is_recorded_each_time(server):
    server.script = refusing("top_k")
    async with gateway(endpoints={"up": endpoint(server)}) as running:
        for _ in range(2):
            assert (await running.post("messages", top_k=5)).status == 200
    assert [call.changes[-1] for call in recorded_calls()] == ["the server refused top_k"] * 2
