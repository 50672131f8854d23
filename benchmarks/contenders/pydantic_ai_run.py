from harness import INSTRUCTIONS, MODEL, QUESTION, measure, openai_client


def chat(url):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=openai_client(url)))


def runner(model, streamed=False):
    from pydantic_ai import Agent

    agent = Agent(model, instructions=INSTRUCTIONS)

    async def whole():
        return (await agent.run(QUESTION)).output

    async def in_pieces():
        async with agent.run_stream(QUESTION) as run:
            return "".join([piece async for piece in run.stream_text(delta=True, debounce_by=None)])

    return in_pieces if streamed else whole


def guarded(primary, backup):
    from pydantic_ai.models.fallback import FallbackModel

    return runner(FallbackModel(chat(primary), chat(backup)))


measure(lambda url, streamed: runner(chat(url), streamed), guarded)
