from harness import INSTRUCTIONS, MODEL, QUESTION, measure, transport


def chat(url):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=MODEL, base_url=url, http_async_client=transport())


def ask(url, streamed):
    from langchain.agents import create_agent

    graph, state = create_agent(chat(url), system_prompt=INSTRUCTIONS), {"messages": [("user", QUESTION)]}

    async def whole():
        return (await graph.ainvoke(state))["messages"][-1].content

    async def in_pieces():
        return "".join([piece.content async for piece, _ in graph.astream(state, stream_mode="messages")])

    return in_pieces if streamed else whole


def guarded(primary, backup):
    model = chat(primary).with_fallbacks([chat(backup)])

    async def whole():
        return (await model.ainvoke(QUESTION)).content

    return whole


measure(ask, guarded)
