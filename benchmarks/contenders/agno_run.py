from harness import INSTRUCTIONS, MODEL, QUESTION, measure, openai_client


def ask(url, streamed):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    agent = Agent(
        model=OpenAIChat(id=MODEL, async_client=openai_client(url)), instructions=INSTRUCTIONS, telemetry=False
    )

    async def whole():
        return (await agent.arun(QUESTION)).content

    async def in_pieces():
        return "".join([piece.content or "" async for piece in agent.arun(QUESTION, stream=True)])

    return in_pieces if streamed else whole


measure(ask)
