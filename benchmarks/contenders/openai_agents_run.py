from harness import INSTRUCTIONS, MODEL, QUESTION, measure, openai_client


def ask(url, streamed):
    import agents

    agents.set_tracing_disabled(True)
    model = agents.OpenAIChatCompletionsModel(MODEL, openai_client(url))
    agent = agents.Agent(name="assistant", instructions=INSTRUCTIONS, model=model)

    async def whole():
        return (await agents.Runner.run(agent, QUESTION)).final_output

    async def in_pieces():
        events = agents.Runner.run_streamed(agent, QUESTION).stream_events()
        return "".join([getattr(getattr(event, "data", None), "delta", "") async for event in events])

    return in_pieces if streamed else whole


measure(ask)
