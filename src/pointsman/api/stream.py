"""A run that is read as it happens."""

import asyncio
from collections.abc import AsyncIterator
from typing import Generic, Self

from pointsman.api.run_handle import RunHandle
from pointsman.core.errors import InputError, PointsmanError
from pointsman.core.events import Event
from pointsman.core.results import Output, Result
from pointsman.runtime.event_bus import EventQueue


class RunStream(Generic[Output]):
    """Entering starts the run, iterating gives its events, and leaving cancels whatever is left of it."""

    _task: asyncio.Task[Result]

    def __init__(self, handle: RunHandle) -> None:
        self._handle = handle
        self._queue = EventQueue()

    @property
    def result(self) -> Result[Output]:
        """The result, once the events have ended or the block has been left."""
        if self._handle.result is None:
            raise PointsmanError("the run has no result yet; read its events to the end, or leave the block")
        return self._handle.result

    @property
    def outlives_process(self) -> bool:
        """Whether the run would go on if this process ended, as one on Temporal does."""
        return self._handle.engine.remote

    @property
    def warnings(self) -> list[str]:
        """What `explain` would say of the rules, once the stream has been entered."""
        from pointsman.routing.lint import rule_warnings

        return rule_warnings(self._handle.spec) if self._handle.spec else []

    def cancel(self) -> None:
        self._handle.cancel()

    def detach(self) -> None:
        """Ends the events here, and leaves a run on Temporal going. Resuming it by its id follows it again."""
        self._handle.engine.detach()

    async def wait(self) -> Result[Output]:
        """Lets the run finish, skipping the events that have not been read."""
        async for _ in self:
            pass
        return self.result

    async def __aenter__(self) -> Self:
        if hasattr(self, "_task"):
            raise InputError("a stream can be entered only once; ask the orchestrator for a new one")
        self._task = asyncio.create_task(self._handle.run(self._queue))
        self._task.add_done_callback(self._ended)
        try:
            await self._handle.began.wait()
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        if self._task.done() and self._handle.result is None:
            self._task.result()
        return self

    async def __aiter__(self) -> AsyncIterator[Event]:
        if not hasattr(self, "_task"):
            raise InputError("a stream starts when it is entered; read it inside: async with ... as run")
        async for event in self._queue:
            yield event
        self._task.result()

    async def __aexit__(self, *_: object) -> None:
        self._handle.cancel()
        # A web framework's cancel scope cancels every await again, and the run must still be seen to its end.
        interrupted = None
        while not self._task.done():
            try:
                await asyncio.wait([self._task])
            except asyncio.CancelledError as error:
                interrupted = error
        if interrupted:
            raise interrupted

    def _ended(self, task: asyncio.Task[Result]) -> None:
        if not task.cancelled():
            task.exception()  # It is raised to the reader, if one is left.
        self._queue.close()
        self._handle.began.set()
