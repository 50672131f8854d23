from __future__ import annotations

import functools
import gc
import json
import re
import weakref
from datetime import date
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from pointsman.core.errors import ConfigError
from pointsman.tools.contract import ToolContext, ToolError
from pointsman.tools.function import as_tool, tool

if TYPE_CHECKING:
    from decimal import Decimal

CONTEXT = ToolContext(context="customer-7")


class Line(BaseModel):
    item: str
    due: date


class Parcel(BaseModel):
    grams: int


class Connection:
    pass


async def call(value, **arguments):
    found = as_tool(value)
    return await found.run(found.parse(arguments, CONTEXT), CONTEXT)


def refund(order: int, reason: Literal["late", "broken"] = "late", *, lines: list[Line] | None = None) -> Decimal:
    """Refund an order.

    The money goes back to the card.

    Args:
        order: The order's number.
    """
    return {"order": order, "reason": reason, "lines": lines}


def test_the_schema_comes_from_the_signature_and_docstring():
    spec = as_tool(refund).spec
    assert (spec.name, spec.description) == ("refund", "Refund an order.\n\nThe money goes back to the card.")
    assert spec.parameters["required"] == ["order"]
    assert spec.parameters["properties"]["order"] == {"type": "integer", "description": "The order's number."}
    assert spec.parameters["properties"]["reason"]["enum"] == ["late", "broken"]


async def test_arguments_are_converted_and_results_become_json():
    lines = [{"item": "thé", "due": "2026-01-02"}]
    assert json.loads(await call(refund, order="7", lines=lines)) == {"order": 7, "reason": "late", "lines": lines}
    assert as_tool(refund).parse({"order": 7, "lines": lines}, CONTEXT) == {"order": 7, "lines": lines}


async def test_a_result_with_no_json_form_is_not_an_error():
    assert "Connection" in await call(lambda: Connection())
    assert await call(lambda: ["\udc80"]) == r"['\udc80']"


def test_bad_arguments_say_what_to_change():
    with pytest.raises(ToolError) as raised:
        as_tool(refund).parse({"ordr": 1, "lines": [{"item": "tea"}]}, CONTEXT)
    for part in ("order: Field required", "ordr: no such argument", "lines.0.due", "takes: order, reason, lines"):
        assert part in str(raised.value)


@pytest.mark.parametrize("hint", ["ToolContext", "ToolContext | None", "Annotated[ToolContext, 'x']"])
async def test_the_context_is_hidden_and_cannot_be_set(hint):
    async def whoami(ctx, /, greeting: str, **rest):
        return f"{greeting} {ctx.context}"

    whoami.__annotations__["ctx"] = hint
    assert list(as_tool(whoami).spec.parameters["properties"]) == ["greeting"]
    assert await call(whoami, greeting="hi") == "hi customer-7"
    with pytest.raises(ToolError, match="ctx: no such argument"):
        await call(whoami, greeting="hi", ctx={"context": "customer-8"})


async def test_names_that_pydantic_reserves_and_field_defaults():
    def odd(schema: str, _id: int, model_config: Annotated[int, Field(gt=0)] = 1, copy: int = Field(3, le=5)):
        return [schema, _id, model_config, copy]

    assert await call(odd, schema="s", _id=2) == '["s",2,1,3]'
    with pytest.raises(ToolError, match=r"model_config.*copy"):
        await call(odd, schema="s", _id=2, model_config=0, copy=9)


async def test_a_default_is_passed_as_the_same_object():
    seen = []

    def note(text: str, into: list[str] = seen):
        into.append(text)

    await call(note, text="kept")
    assert seen == ["kept"]


async def test_a_decorated_function_stays_callable():
    @tool(consequential=True, name="post", description="Post it.")
    def send(parcel: Parcel) -> int:
        return parcel.grams

    assert send(Parcel(grams=3)) == 3
    assert (send.spec.name, send.spec.description, send.consequential) == ("post", "Post it.", True)
    assert await call(send, parcel={"grams": 4}) == "4"


def test_a_postponed_annotation_that_names_a_local_type_says_where_to_put_it():
    class Letter(BaseModel):
        grams: int

    @tool
    def send(letter: Letter): ...

    with pytest.raises(ConfigError, match=r'"letter" in the tool .*send cannot be resolved .*Letter.*top level'):
        as_tool(send)


async def test_methods_and_callable_objects_keep_their_instance():
    class Account:
        def __init__(self, owner):
            self.owner = owner

        def balance(self, currency: str):
            return f"{self.owner} {currency}"

        @tool(consequential=True)
        async def close(self):
            return self.owner

        def __call__(self, word: str):
            return self.owner + word

    for owner in ("ann", "bo"):
        account = Account(owner)
        assert await call(account.balance, currency="EUR") == f"{owner} EUR"
        assert await call(account.close) == await account.close() == owner
        assert await call(account, word="!") == f"{owner}!"
    assert as_tool(account.close).consequential
    assert as_tool(account).spec.name == "Account"

    gone = weakref.ref(account)
    del account
    gc.collect()
    assert gone() is None


async def test_what_a_partial_binds_is_out_of_the_models_reach():
    @tool(consequential=True)
    def pay(connection: Connection, customer: str, amount: int):
        return f"{customer} {amount}"

    bound = functools.partial(pay, Connection(), customer="ann")
    assert await call(bound, amount=5) == "ann 5"
    with pytest.raises(ToolError, match="customer: no such argument"):
        await call(bound, amount=5, customer="bo")
    assert (as_tool(bound).spec.name, as_tool(bound).consequential) == ("pay", True)


async def test_a_wrapper_of_a_consequential_tool_is_consequential():
    @tool(consequential=True)
    def pay(amount: int):
        return amount

    @functools.wraps(pay)
    def logged(*args, **kwargs):
        return pay(*args, **kwargs)

    assert as_tool(logged).consequential
    assert await call(logged, amount=2) == "2"


def test_names_are_valid_for_providers_and_stay_apart():
    def 查询(): ...
    def 退款(): ...

    names = {as_tool(each).spec.name for each in (查询, 退款, lambda: 0)}
    assert len(names) == 3
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in names)


def takes_a_connection(connection: Connection): ...
def takes_an_unknown(amount: Decimal): ...
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: as_tool(3), "not int"),
        (lambda: tool("refund"), "name="),
        (lambda: tool(name="a b")(refund), 'use "a_b"'),
        (lambda: as_tool(takes_a_connection), "cannot write as JSON.*Connection"),
        (lambda: as_tool(takes_an_unknown), '"amount".*Decimal'),
        (lambda: tool(timeout=0)(takes_an_unknown), "above 0"),
    ],
)
def test_what_cannot_be_a_tool_is_explained(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


async def test_null_is_taken_where_the_default_is_none():
    def search(limit: int = None, page: int = 1):  # noqa: RUF013
        return [limit, page]

    assert await as_tool(search).run({"limit": None}, CONTEXT) == "[null,1]"
    with pytest.raises(ToolError, match="page"):
        await as_tool(search).run({"page": None}, CONTEXT)
