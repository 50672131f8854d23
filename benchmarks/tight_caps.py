"""What a cap near a job's cost does to it: the tasks that finish, and the spend and time against no cap.

The model is scripted and the clock is simulated, so the figures are the same on every machine.
"""

import asyncio
import random
import re
import selectors
from statistics import mean

from pointsman import Agent, Orchestrator, Task
from pointsman.core.messages import Message, Reply, ToolCall, Usage

CAPS = (0.5, 0.9, 1.05, 1.15, 1.5, 3, 12)
SIZES = (2, 4, 8, 16)


class SkippingSelector(selectors.DefaultSelector):
    """Moves the clock on in place of waiting."""

    now = 0.0

    def select(self, timeout=None):
        self.now += timeout or 0
        return super().select(0)


class Writer:
    """Makes `turns` tool calls for each task, and then answers at the task's length."""

    def __init__(self, turns):
        self.turns = turns

    async def prepare(self, model):
        pass

    async def aclose(self):
        pass

    async def complete(self, request, listener):
        turn = sum(message.role == "tool" for message in request.messages)
        length = 25 if turn < self.turns else int(re.search(r"Length (\d+)", request.messages[0].content)[1])
        written = min(length, request.max_output_tokens or length)
        await asyncio.sleep(0.5 + written / 1000)
        usage = Usage(75 + 15 * turn if self.turns else 15, written)
        if written < length:
            return Reply(Message("assistant", "Text"), "cut-off", usage)
        calls = (ToolCall(f"call{turn}", "look", f'{{"page": {turn}}}'),) if turn < self.turns else ()
        return Reply(Message("assistant", "" if calls else "Text.", tool_calls=calls), "complete", usage)


async def look(page: int) -> str:
    """Look at a page."""
    return f"Page {page}."


def jobs(rng):
    def varied(median, count):
        return [max(5, min(7000, int(rng.lognormvariate(0, 0.8) * median))) for _ in range(count)]

    for count in SIZES:
        yield from (([length] * count, 0) for length in (30, 400, 1500, 6000))
        yield from ((varied(median, count), turns) for median in (40, 300, 800, 1500) for turns in (0, 2))
        yield from ((rng.sample([5000] + [100] * (count - 1), count), 0) for _ in range(2))


async def run(lengths, turns, cap=None):
    """The tasks finished, the tokens used and the seconds taken."""
    clock, team = asyncio.get_running_loop().time, [Agent(name="writer", tools=[look] if turns else [])]
    tasks, began = [Task(id=f"t{at}", title=f"Length {length} #{at}") for at, length in enumerate(lengths)], clock()
    async with Orchestrator(model=Writer(turns)) as orchestrator:
        result = await orchestrator.run_tasks(team, tasks, max_tokens=cap)
    return sum(task.status == "completed" for task in result.tasks), result.usage.tokens, clock() - began


async def main():
    free = [(job, *await run(*job)) for job in jobs(random.Random(7))]
    print(f"{len(free)} jobs of {sum(row[1] for row in free)} tasks\ncap   finished  spend  time  caps passed")
    for times in CAPS:
        rows = []
        for job, _, tokens, seconds in free:
            finished, used, took = await run(*job, cap := int(times * tokens))
            rows.append((finished, used / tokens, took / seconds, used > cap))
        finished, spend, time, passed = zip(*rows, strict=True)
        print(f"{times:<5} {sum(finished):8}  {mean(spend):5.2f}  {mean(time):4.1f}  {sum(passed):11}")


if __name__ == "__main__":
    loop = asyncio.SelectorEventLoop(selector := SkippingSelector())
    loop.time = lambda: selector.now
    loop.run_until_complete(main())
