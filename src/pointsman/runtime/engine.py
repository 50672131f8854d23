"""What carries a run out: this process, or Temporal."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Protocol

from pointsman.calls.client import ModelClient
from pointsman.core.errors import InputError
from pointsman.core.events import StoredEvent
from pointsman.runtime.agent_loop import AgentLoop
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.loading import LoadedRun
from pointsman.runtime.run import Run


class Engine(Protocol):
    """Serves one run, through these steps in order. A `remote` run goes on if this process ends."""

    remote: bool

    async def connect(self, stack: AsyncExitStack) -> None:
        """Comes before a resumed run's record is read, so that the engine can bring it up to date."""

    async def accept(self, loaded: LoadedRun, bus: EventBus, opening: Sequence[StoredEvent]) -> Sequence[StoredEvent]:
        """Raises for a run that it cannot carry out. Gives those of the opening events that are yet to be recorded."""

    async def execute(self) -> None:
        """Emits the run's events to its end."""

    def cancel(self) -> None:
        """Makes the run end soon, as cancelled."""

    def detach(self) -> None:
        """Makes `execute` return, and leaves the run going."""


class LocalEngine:
    remote = False

    def __init__(self, client: ModelClient) -> None:
        self._client = client
        self._cancelled = False
        self._run: Run | None = None

    async def connect(self, stack: AsyncExitStack) -> None:
        pass

    async def accept(self, loaded: LoadedRun, bus: EventBus, opening: Sequence[StoredEvent]) -> Sequence[StoredEvent]:
        loaded.preflight()
        self._loaded, self._bus = loaded, bus
        return opening

    async def execute(self) -> None:
        self._run = Run(AgentLoop(self._loaded, self._client, self._bus))
        if self._cancelled:
            self._run.cancel()
        await self._run.execute()

    def cancel(self) -> None:
        self._cancelled = True
        if self._run:
            self._run.cancel()

    def detach(self) -> None:
        raise InputError("only a run on Temporal can go on by itself; pass temporal=")
