"""The runs that a worker has loaded, with their tools and MCP servers."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from temporalio.service import RPCError

from pointsman.calls.client import ModelClient
from pointsman.calls.concurrency import ConcurrencyLimiter
from pointsman.core.errors import ConfigError, InputError, PointsmanError
from pointsman.core.secrets import Redactor
from pointsman.core.tasks import ErrorInfo
from pointsman.core.threads import in_thread
from pointsman.runtime.loading import LoadedRun, load_run
from pointsman.temporal.connection import Packed, TemporalConnection, TemporalError
from pointsman.temporal.messages import FORMAT, RunRef, RunSubmission, decode
from pointsman.temporal.worker_config import WorkerConfig

# A run's tools and MCP servers stay loaded this long after its last task here, in case another follows.
_LINGER_SECONDS = 10
_log = logging.getLogger("pointsman")


@dataclass(slots=True)
class CachedRun:
    loaded: LoadedRun
    submission: RunSubmission
    backlog: Packed
    # Shared by the run's tasks on this worker.
    limiter: ConcurrencyLimiter
    # Where this worker's agents differ from those of the client that resumed the run.
    team_changes: tuple[str, ...]


@dataclass(slots=True)
class _CacheEntry:
    loading: asyncio.Task[CachedRun]
    stack: AsyncExitStack
    users: int = 0
    eviction: asyncio.TimerHandle | None = None


class RunCache:
    def __init__(self, connection: TemporalConnection, config: WorkerConfig) -> None:
        self.connection = connection
        self.client = ModelClient()
        self.redactor = Redactor(())
        self._config = config
        self._entries: dict[str, _CacheEntry] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def use(self, run: RunRef) -> AsyncIterator[CachedRun]:
        key = run.first
        if (entry := self._entries.get(key)) is None:
            stack = AsyncExitStack()
            entry = self._entries[key] = _CacheEntry(asyncio.create_task(self._load(run, stack)), stack)
        if entry.eviction:
            entry.eviction.cancel()
        entry.users += 1
        linger = 0
        try:
            cached = await asyncio.shield(entry.loading)
            linger = _LINGER_SECONDS
            yield cached
        finally:
            entry.users -= 1
            if not entry.users:
                entry.eviction = asyncio.get_running_loop().call_later(linger, self._evict, key)

    def refusal(self, error: Exception) -> ErrorInfo:
        """Why this worker cannot have a part in a run, in words that may go into a history."""
        if isinstance(error, RPCError):
            return ErrorInfo(TemporalError.code, "a part of the run's history is gone; raise the namespace's retention")
        if not isinstance(error, PointsmanError):
            _log.error("A run cannot be served.", exc_info=error)
            error = PointsmanError(f"it met a {type(error).__name__}; its log has the details")
        return ErrorInfo(error.code, self.redactor.redact(f"a worker refused the run: {error}"))

    async def aclose(self) -> None:
        for key in list(self._entries):
            self._evict(key)
        await asyncio.gather(*self._closing)
        await self.client.aclose()

    async def _load(self, run: RunRef, stack: AsyncExitStack) -> CachedRun:
        try:
            given = await self.connection.input_of(run.id, run.first)
            data, backlog = await self.connection.unpack(given["order"]), given["past"]
            if data.get("format") not in range(1, FORMAT + 1):
                raise ConfigError("it and the client are different versions of Pointsman; upgrade the older")
            # A large graph takes a while to check, and the heartbeats must go on.
            spec = await in_thread(self._config.spec_for, sent := decode(RunSubmission, data))
            team_changes = self._config.team_changes(sent.config) if sent.resumed else ()
        except (LookupError, TypeError, ValueError, AttributeError):
            raise InputError("the submission is damaged; send runs with Pointsman's own client") from None
        loaded = await load_run(spec, stack)
        loaded.reads_attachments = False
        await in_thread(loaded.preflight)
        most = min(config.defaults.max_concurrency for config in (spec.config, self._config.models.config))
        return CachedRun(loaded, sent, backlog, ConcurrencyLimiter(most), team_changes)

    def _evict(self, key: str) -> None:
        async def close() -> None:
            entry.loading.cancel()
            await asyncio.gather(entry.loading, return_exceptions=True)
            await entry.stack.aclose()

        entry = self._entries.pop(key)
        if entry.eviction:
            entry.eviction.cancel()
        self._closing.add(closing := asyncio.create_task(close()))
        closing.add_done_callback(self._closing.discard)
