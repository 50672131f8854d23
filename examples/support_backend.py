"""A support backend: streamed answers, a tool that sees only its own customer, cost caps, and refunds that wait.

    pip install fastapi uvicorn
    uvicorn examples.support_backend:app --workers 4    # in a folder whose pointsman.toml names a priced model

    POST /messages  {"text": "..."}                  answers as server-sent events
    POST /approvals {"id": "...", "approved": true}  decides a refund, and streams the rest of the answer

Each request has a cap, and so has each customer's day. The daily cap holds across the workers of one machine, and
across machines with [shared_state] in pointsman.toml. `pointsman spend --by customer` shows who has used what.

X-Customer stands for your own sign-in, and support.sqlite for your database. Any worker can take any request.
"""

import json
import sqlite3
import time
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from pointsman import Agent, InputError, Orchestrator, RunStream, ToolContext, tool
from pointsman.events import TextDelta, TextWithdrawn

MAX_COST = 0.25
TIMEOUT = 120
DAILY_CAP = {"per": "customer", "period": "day", "max_cost": 1.00}


@dataclass
class Customer:
    name: str
    history: list = field(default_factory=list)
    refunded: list = field(default_factory=list)
    # A run that waits for approval. It is plain JSON, so any worker can go on with it.
    waiting: dict | None = None
    busy_until: float = 0

    @property
    def busy(self) -> bool:
        return self.busy_until > time.time()


class Customers:
    """A request claims its customer, changes it and puts it back. A dead worker's claim expires."""

    def open(self, path: str) -> sqlite3.Connection:
        self._db = sqlite3.connect(path, isolation_level=None, timeout=30)
        self._db.execute("PRAGMA synchronous = OFF")  # Waiting for the disk would block the event loop.
        self._db.execute("CREATE TABLE IF NOT EXISTS customers (name PRIMARY KEY, data, busy_until)")
        return self._db

    def __getitem__(self, name: str) -> Customer:
        [(data, busy_until)] = self._db.execute("SELECT data, busy_until FROM customers WHERE name = ?", (name,))
        customer = Customer(name, *json.loads(data))
        customer.busy_until = busy_until
        return customer

    def claim(self, name: str) -> Customer | None:
        query = """INSERT INTO customers VALUES (:name, '[]', :until)
            ON CONFLICT DO UPDATE SET busy_until = :until WHERE busy_until < :now"""
        values = {"name": name, "now": time.time(), "until": time.time() + 2 * TIMEOUT}
        return self[name] if self._db.execute(query, values).rowcount else None

    def put_back(self, customer: Customer) -> None:
        """Does nothing once the claim has ended."""
        data = json.dumps([customer.history, customer.refunded, customer.waiting])
        query = "UPDATE customers SET data = ?, busy_until = 0 WHERE name = ? AND busy_until = ?"
        self._db.execute(query, (data, customer.name, customer.busy_until))


def latest_order(context: ToolContext) -> str:
    """Look up the customer's latest order."""
    return f"order-of-{context.context.name}"


@tool(consequential=True)
def refund(order: str, context: ToolContext) -> str:
    """Refund one of the customer's orders."""
    if order != latest_order(context):
        return "That is not this customer's order."
    context.context.refunded.append(order)
    return f"Refunded {order}."


SUPPORT = Agent(name="support", system_prompt="You help customers with orders.", tools=[latest_order, refund])
customers = Customers()


@asynccontextmanager
async def lifespan(app):
    app.state.orchestrator = Orchestrator.from_file(max_cost=MAX_COST, quotas=[DAILY_CAP], timeout=TIMEOUT, store=True)
    async with app.state.orchestrator:
        with closing(customers.open("support.sqlite")):
            yield


app = FastAPI(lifespan=lifespan)


async def signed_in(x_customer: Annotated[str, Header()]):
    """One request at a time for each customer, so that a waiting refund cannot be resumed twice."""
    if (customer := customers.claim(x_customer)) is None:
        raise HTTPException(409, "An answer is still being written.")
    try:
        yield customer
    finally:
        customers.put_back(customer)


Caller = Annotated[Customer, Depends(signed_in)]


# Each run is a dependency, so FastAPI leaves its block, and so cancels it, as soon as the client goes away.
async def new_run(request: Request, customer: Caller, text: Annotated[str, Body(embed=True)]):
    async with request.app.state.orchestrator.stream_agent(
        SUPPORT, text, history=customer.history, context=customer, labels={"customer": customer.name}
    ) as run:
        yield run


async def resumed_run(
    request: Request, customer: Caller, id: Annotated[str, Body()], approved: Annotated[bool, Body()]
):
    decision = {"approve" if approved else "deny": id}
    async with request.app.state.orchestrator.stream_resume(
        customer.waiting, [SUPPORT], context=customer, **decision
    ) as run:
        customer.waiting = None
        yield run


async def relay(run: RunStream, customer: Customer):
    async for event in run:
        if isinstance(event, TextDelta) and event.final:
            yield ServerSentEvent(event="text", data=event.text)
        elif isinstance(event, TextWithdrawn) and event.final:
            yield ServerSentEvent(event="clear", data=event.reason)
    result = run.result
    customer.history = result.messages if result.ok else customer.history
    customer.waiting = result.state if result.status == "awaiting_approval" else None
    # Before the client hears of the end, since its next request may reach another worker at once.
    customers.put_back(customer)
    for request in result.pending_approvals:
        yield ServerSentEvent(event="approval", data=request.to_dict())
    if result.error and result.status == "budget_exhausted":
        yield ServerSentEvent(event="limit", data=result.error.message)
    yield ServerSentEvent(event="done", data={"status": result.status, "cost": result.usage.cost})


@app.post("/messages", response_class=EventSourceResponse)
async def messages(run: Annotated[RunStream, Depends(new_run)], customer: Caller):
    async for event in relay(run, customer):
        yield event


@app.post("/approvals", response_class=EventSourceResponse)
async def approvals(run: Annotated[RunStream, Depends(resumed_run)], customer: Caller):
    async for event in relay(run, customer):
        yield event


@app.exception_handler(InputError)
async def bad_input(request, error):
    return JSONResponse({"detail": str(error)}, 400)
