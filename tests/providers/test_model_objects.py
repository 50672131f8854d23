"""A pydantic-ai model as an endpoint."""

from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.test import TestModel as StockModel
from pydantic_ai.providers.openai import OpenAIProvider
from support.adapters import LOOKUP, Ear, calling
from support.servers import Fail, Say, closed_url

from pointsman.core.endpoints import Endpoint


def using(model):
    return calling(Endpoint("object", "object", model_object=model))


async def test_a_model_that_cannot_stream():
    def answer(messages, info):
        return ModelResponse([TextPart(f"{messages[0].parts[1].content} {info.model_settings['max_tokens']}")])

    ear = Ear()
    async with using(FunctionModel(answer)) as caller:
        reply = await caller.ask("Hello", system="Be brief.", max_output_tokens=7, ear=ear)
    assert (reply.finish, reply.message.content, ear.deltas) == ("complete", "Hello 7", ["Hello 7"])


async def test_a_wrapped_model_calls_tools():
    async with using(FallbackModel(StockModel())) as caller:
        reply = await caller.ask(tools=[LOOKUP])
    assert (reply.finish, [call.name for call in reply.message.tool_calls]) == ("complete", ["lookup"])


async def test_a_network_model_is_classified_not_retried_and_left_open(server):
    provider = OpenAIProvider(base_url=f"{server.url}/v1", api_key="key")
    async with using(OpenAIChatModel("gpt-4o", provider=provider)) as caller:
        assert (await caller.ask()).usage.output_tokens == server.output_tokens
        for script, kind in [
            (Fail(503), "transient"),
            (Fail(429, {"error": {"type": "insufficient_quota"}}), "no-credit"),
            (Say("a b c d", fault="ended"), "transient"),
        ]:
            server.script = script
            assert (await caller.failure()).kind == kind
    assert len(server.requests) == 4
    assert not provider.client.is_closed()
    await provider.client.close()


async def test_a_model_that_cannot_connect_costs_nothing(env):
    provider = OpenAIProvider(base_url=closed_url(), api_key="key")
    async with using(OpenAIChatModel("gpt-4o", provider=provider)) as caller:
        failure = await caller.failure()
    await provider.client.close()
    assert (failure.kind, failure.billable) == ("transient", False)
