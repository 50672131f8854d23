import asyncio
import json
import re
import runpy
import socket
from contextlib import asynccontextmanager

import aiohttp
import pytest
import uvicorn
from support.servers import Call, Say

from pointsman import Store

CUSTOMERS = 200


@pytest.fixture
async def backend(examples):
    async with worker(examples) as running:
        yield running


@asynccontextmanager
async def worker(examples):
    example = runpy.run_path(examples / "support_backend.py")
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    web = uvicorn.Server(uvicorn.Config(example["app"], log_level="warning"))
    serving = asyncio.create_task(web.serve([listener]))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as client:
        yield client, example["customers"]
    web.should_exit = True
    await serving


async def post(client, path, customer, **body):
    """The events of one answer, as lists of their data by name."""
    async with client.post(path, json=body, headers={"X-Customer": customer}) as response:
        events = {"status": response.status}
        for name, data in re.findall(r"event: (\w+)\ndata: (.*)", await response.text()):
            events.setdefault(name, []).append(json.loads(data))
        return events


def helpful(seen):
    if seen.messages[-1].role == "tool":
        return f"About {seen.tool_results[-1]}"
    return Call("refund", {"order": seen.tool_results[0]}) if "refund" in seen.user else Call("latest_order")


async def test_many_conversations_at_once_and_nothing_crosses(backend, server):
    client, customers = backend
    everyone = asyncio.Event()

    async def script(seen):
        if server.in_flight == CUSTOMERS:
            everyone.set()
        await everyone.wait()
        return helpful(seen)

    async def converse(name, approved):
        order = f"order-of-{name}"
        assert "".join((await post(client, "/messages", name, text=f"I am {name}."))["text"]) == f"About {order}"
        (request,) = (await post(client, "/messages", name, text="A refund, please."))["approval"]
        assert (request["arguments"], customers[name].refunded) == ({"order": order}, [])
        assert (await post(client, "/approvals", f"not-{name}", id=request["id"], approved=True))["status"] == 400
        assert (await post(client, "/approvals", name, id=request["id"], approved=approved))["done"][0][
            "status"
        ] == "ok"
        assert (await post(client, "/approvals", name, id=request["id"], approved=True))["status"] == 400
        assert customers[name].refunded == [order] * approved

    server.script = script
    await asyncio.gather(*(converse(f"c{number}x", number % 2 == 0) for number in range(CUSTOMERS)))
    assert all(len(set(re.findall(r"c\d+x", seen.text))) == 1 for seen in server.requests)


async def test_a_client_that_leaves_stops_the_spending(backend, server):
    client, customers = backend
    server.script = Say("word " * 2000, calls=[Call("latest_order")], gap=0.05)
    async with client.post("/messages", json={"text": "Hello"}, headers={"X-Customer": "ana"}) as response:
        await response.content.readline()
        response.close()
    async with asyncio.timeout(20):
        while server.in_flight or customers["ana"].busy:
            await asyncio.sleep(0.01)
    assert [seen.abandoned for seen in server.requests] == [True]


async def test_each_request_has_a_cost_cap(backend, server):
    server.script = Say("x" * 30_000, calls=[Call("latest_order")])
    (done,) = (await post(backend[0], "/messages", "ana", text="Go on for ever."))["done"]
    assert done["status"] == "budget_exhausted"
    assert done["cost"] <= 0.25


async def test_a_customers_daily_cap_spans_workers(examples, server):
    server.script = Say("Done.", reasoning="x" * 8000)
    async with worker(examples) as (first, _), worker(examples) as (second, _):
        answers = []
        while not any("limit" in answer for answer in answers):
            answers += [await post(each, "/messages", "ana", text="More.") for each in (first, second)]
        assert 0.75 < sum(answer["done"][0]["cost"] for answer in answers) <= 1
        with Store() as store:
            assert 0.75 < store.spend(labels={"customer": "ana"}).total.cost <= 1
        assert any('daily quota of $1 for customer "ana"' in answer.get("limit", [""])[0] for answer in answers)
        assert (await post(first, "/messages", "ben", text="Hello."))["done"][0]["status"] == "ok"


async def test_any_worker_goes_on_with_a_conversation_and_refunds_once(examples, server):
    server.script = helpful
    async with worker(examples) as (first, customers), worker(examples) as (second, _):
        await post(first, "/messages", "ana", text="I am Ana.")
        (request,) = (await post(second, "/messages", "ana", text="A refund, please."))["approval"]
        decisions = (post(each, "/approvals", "ana", id=request["id"], approved=True) for each in (first, second))
        assert [answer["status"] for answer in await asyncio.gather(*decisions)].count(200) == 1
        assert customers["ana"].refunded == ["order-of-ana"]
