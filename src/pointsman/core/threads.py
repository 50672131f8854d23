"""Runs users' blocking code without holding up the event loop, a cancellation or the process's exit."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """The result of `function(*args)`, run with the caller's context variables on a daemon thread of its own.

    Cancelling returns at once and abandons the thread. `asyncio.to_thread` would queue calls behind a few
    workers, and the interpreter would wait for them before it exits.
    """
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def settle(setter: Callable[[Any], None], outcome: Any) -> None:
        if not future.done():
            setter(outcome)

    def report(setter: Callable[[Any], None], outcome: Any) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(settle, setter, outcome)

    def work() -> None:
        try:
            report(future.set_result, function(*args))
        except (StopIteration, SystemExit) as error:
            # A future cannot carry the first, and the second would stop the loop with every run on it.
            failure = RuntimeError(f"the function raised {error!r}")
            failure.__cause__ = error
            report(future.set_exception, failure)
        except BaseException as error:
            report(future.set_exception, error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="pointsman-call", daemon=True).start()
    return await future


async def invoke(function: Callable[..., Any], *args: Any) -> Any:
    """The result of a callable of any kind: async, blocking, or blocking and returning an awaitable."""
    try:
        if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
            return await function(*args)
        result = await in_thread(function, *args)
        return await result if inspect.isawaitable(result) else result
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        # Nobody cancelled the run, and letting this pass would end the task with no failure on record.
        raise RuntimeError("something that it awaited was cancelled") from error
