"""A support backend: streamed answers, a tool that sees only its own customer, cost caps, and refunds that wait.

    pip install fastapi uvicorn
    uvicorn examples.support_backend:app --workers 4    # in a folder whose pointsman.toml names a priced model

    POST /messages  {"text": "..."}                  answers as server-sent events
    POST /approvals {"id": "...", "approved": true}  decides a refund, and streams the rest of the answer

Each request has a cap, and so has each customer's day. The daily cap holds across the workers of one machine, and
across machines with [shared_state] in pointsman.toml. `pointsman spend --by customer` shows who has used what.

X-Customer stands for your own sign-in. A dictionary stands for your database, so here each worker has its own histories
and waiting refunds.
"""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from pointsman import Agent, InputError, Orchestrator, RunStream, ToolContext, tool
from pointsman.events import TextDelta, TextWithdrawn

MAX_COST = 0.25
DAILY_CAP = {"per": "customer", "period": "day", "max_cost": 1.00}


@dataclass
class Customer:
    name: str
    history: list = field(default_factory=list)
    refunded: list = field(default_factory=list)
    busy: bool = False
    # A run that waits for approval. It is plain JSON, so any server could go on with it.
    waiting: dict | None = None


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
customers: dict[str, Customer] = {}


@asynccontextmanager
async def lifespan(app):
    async with Orchestrator.from_file(max_cost=MAX_COST, quotas=[DAILY_CAP], timeout=120) as app.state.orchestrator:
        yield


app = FastAPI(lifespan=lifespan)


async def signed_in(x_customer: Annotated[str, Header()]):
    """One request at a time for each customer, so that a waiting refund cannot be resumed twice."""
    customer = customers.setdefault(x_customer, Customer(x_customer))
    if customer.busy:
        raise HTTPException(409, "An answer is still being written.")
    customer.busy = True
    try:
        yield customer
    finally:
        customer.busy = False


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
    for request in result.pending_approvals:
        yield ServerSentEvent(event="approval", data=request.to_dict())
    if result.status == "budget_exhausted":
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
