import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest

from pointsman.core.threads import in_thread, invoke


async def test_hundreds_run_at_once_with_their_own_context():
    customer = contextvars.ContextVar("customer")
    barrier = threading.Barrier(200)

    def work():
        barrier.wait(60)
        return customer.get()

    async def one(number):
        customer.set(number)
        return await in_thread(work)

    assert await asyncio.gather(*map(one, range(200))) == list(range(200))


def test_neither_cancelling_nor_exit_waits_for_the_thread():
    script = """
import asyncio, time
from pointsman.core.threads import in_thread
try:
    asyncio.run(asyncio.wait_for(in_thread(time.sleep, 600), 0.05))
except TimeoutError:
    print("left")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("left\n", "")


@pytest.mark.parametrize(
    ("function", "raised"),
    [(lambda: 1 / 0, ZeroDivisionError), (lambda: next(iter([])), RuntimeError), (sys.exit, RuntimeError)],
)
async def test_errors_reach_the_caller(function, raised):
    with pytest.raises(raised):
        await in_thread(function)


async def test_invoke_takes_every_kind_of_callable():
    async def double(number):
        return 2 * number

    class Doubler:
        async def __call__(self, number):
            return 2 * number

    for function in (double, Doubler(), lambda number: 2 * number, lambda number: double(number)):
        assert await invoke(function, 4) == 8
