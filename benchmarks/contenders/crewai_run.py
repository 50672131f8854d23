from harness import INSTRUCTIONS, MODEL, QUESTION, measure


def ask(url, streamed):
    from crewai import LLM, Agent, Crew, Task

    llm = LLM(model=f"openai/{MODEL}", base_url=url, stream=streamed)

    async def whole():
        # An agent keeps the state of its run, so runs at once cannot share one.
        agent = Agent(role="assistant", goal="Answer.", backstory=INSTRUCTIONS, llm=llm)
        task = Task(description=QUESTION, expected_output="An answer.", agent=agent)
        return (await Crew(agents=[agent], tasks=[task], tracing=False).akickoff()).raw

    return whole


measure(ask)
