"""A run that is read as it happens."""

import asyncio
from collections.abc import AsyncIterator
from typing import Self

from pointsman.api.launch import Launch
from pointsman.core.errors import InputError, PointsmanError
from pointsman.core.events import Event
from pointsman.core.results import Result
from pointsman.runtime.event_bus import EventQueue


class RunStream:
    """Entering starts the run, iterating gives its events, and leaving cancels whatever is left of it."""

    _task: asyncio.Task[Result]

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._feed = EventQueue()

    @property
    def result(self) -> Result:
        """The result, once the events have ended or the block has been left."""
        if self._launch.result is None:
            raise PointsmanError("the run has no result yet; read its events to the end, or leave the block")
        return self._launch.result

    @property
    def outlives_process(self) -> bool:
        """Whether the run would go on if this process ended, as one on Temporal does."""
        return self._launch.outlives_process

    def cancel(self) -> None:
        self._launch.cancel()

    def detach(self) -> None:
        """Ends the events here, and leaves a run on Temporal going. Resuming it by its id follows it again."""
        self._launch.detach()

    async def wait(self) -> Result:
        """Lets the run finish, skipping the events that have not been read."""
        async for _ in self:
            pass
        return self.result

    async def __aenter__(self) -> Self:
        if hasattr(self, "_task"):
            raise InputError("a stream can be entered only once; ask the orchestrator for a new one")
        self._task = asyncio.create_task(self._launch.run(self._feed))
        self._task.add_done_callback(self._ended)
        try:
            await self._launch.began.wait()
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        if self._task.done() and self._launch.result is None:
            self._task.result()
        return self

    async def __aiter__(self) -> AsyncIterator[Event]:
        if not hasattr(self, "_task"):
            raise InputError("a stream starts when it is entered; read it inside: async with ... as run")
        async for event in self._feed:
            yield event
        self._task.result()

    async def __aexit__(self, *_: object) -> None:
        self._launch.cancel()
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
        self._feed.close()
        self._launch.began.set()
