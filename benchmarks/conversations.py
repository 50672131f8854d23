"""Long conversations: a chat that is killed on the way, CPU over many turns, and a real model past its window.

python benchmarks/conversations.py [chat] [turns] [MODEL]      # MODEL such as local:HuggingFaceTB/SmolLM2-1.7B-Instruct
"""

import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.long_chats import FILLER, is_summary, limited, summaries
from support.servers import ModelServer

from pointsman import Agent, Orchestrator
from pointsman.testing import ScriptedModel, tool_call

TURNS, WINDOW, CAP = 300, 16_000, 60_000
TRIP = (
    "Next spring we are going to {country} for two weeks. We have booked a small hotel near the railway station, and "
    "we plan to walk a great deal, visit the museums when it rains, and try the local food in the evenings. A friend "
    "who went last year told us to bring warm clothes and to buy our train tickets early, since they sell out quickly."
)
CHATTER = Agent(name="assistant", system_prompt="You are a helpful assistant. Answer in one short sentence.")


def chat_client(url, store):
    """Each turn has an id, so a client that starts again gets the finished turns from the store."""
    endpoints, messages = {"office": {"base_url": f"{url}/v1"}}, []
    defaults = {"model": "office:small", "context_window": WINDOW}
    with Orchestrator(defaults=defaults, endpoints=endpoints, store=store, max_tokens=CAP) as orchestrator:
        for turn in range(TURNS):
            result = orchestrator.run_agent_sync(CHATTER, f"fact{turn} {FILLER}", history=messages, run_id=f"t{turn}")
            assert result.ok, result.error
            messages = result.messages
    assert len(messages) == 2 * TURNS


def chat():
    """Kills the client during a summary, just after a summary, and during an ordinary turn."""
    answer, kills = limited("Noted.", WINDOW), []

    def script(seen):
        bought, turn = len(summaries(server)), seen.user.rpartition("fact")[2].split()[0]
        moments = [is_summary(seen) and bought == 2, not is_summary(seen) and bought == 5, turn == "250"]
        if len(kills) < len(moments) and moments[len(kills)]:
            kills.append(client.kill())
        return answer(seen)

    with ModelServer(script) as server, tempfile.TemporaryDirectory() as store:
        for _ in range(4):
            client = subprocess.Popen([sys.executable, __file__, "client", server.url, store])
            status = client.wait()
    last, refused = server.requests[-1], sum(not seen.input_tokens for seen in server.requests)
    print(f"{TURNS} turns, {len(kills)} kills, exit {status}: {len(server.requests)} requests, {refused} refused")
    print(f"{len(summaries(server))} summaries; largest prompt {max(seen.input_tokens for seen in server.requests):,}")
    print(f"The last request names {sum(f'fact{turn}' in last.text.split() for turn in range(TURNS))} turns' facts")


def turns():
    async def look(page: int) -> str:
        """Reads a page."""
        return f"Page {page}. {FILLER[:100]}"

    def seconds(most, **options):
        def script(_):
            model.requests.clear()
            return tool_call("look", page=page) if (page := next(pages)) < most else "Done."

        model, pages, began = ScriptedModel(script), count(1), time.process_time()
        agent = Agent(name="reader", tools=[look], max_turns=most)
        assert Orchestrator(model=model, **options).run_agent_sync(agent, "Read it all.").ok
        return time.process_time() - began

    seconds(20)
    for name, options in (("no cap", {}), ("a cap", {"max_tokens": 10**10})):
        few, many = (min(seconds(most, **options) for _ in range(3)) for most in (200, 2_000))
        print(f"CPU with {name}: 200 turns {few:.3f} s, 2,000 turns {many:.2f} s, {many / few:.1f} times")


def real_model(model):
    goals = ["My name is Ingrid and my dog is called Biscuit. Say hello to us."]
    countries = ("France", "Japan", "Peru", "Kenya", "Norway", "Canada", "Egypt", "Chile", "Spain", "India")
    goals += [f"{TRIP.format(country=country)} What is the capital of {country}?" for country in countries]
    messages = []
    with Orchestrator(defaults={"model": model, "context_window": 1_024}) as orchestrator:
        for goal in (*goals, "What is my dog called?"):
            result = orchestrator.run_agent_sync(CHATTER, goal, history=messages)
            calls, messages = [(call.phase, call.input_tokens) for call in result.calls], result.messages
            print(result.status, result.flags, calls, repr(result.output), flush=True)
    print("Summaries:", [message["summary"] for message in messages if "summary" in message])


if __name__ == "__main__":
    if sys.argv[1:2] == ["client"]:
        chat_client(*sys.argv[2:])
    else:
        for name in sys.argv[1:] or ("chat", "turns"):
            {"chat": chat, "turns": turns}.get(name, lambda name=name: real_model(name))()
