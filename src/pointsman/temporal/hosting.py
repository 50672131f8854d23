"""What a worker holds for the runs that it has a part in."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace

from temporalio.service import RPCError

from pointsman.api.launch import Order, reach_of
from pointsman.api.preparation import prepare
from pointsman.api.shared import Shared
from pointsman.api.wiring import Reach
from pointsman.calls.call import FAILURE_CODES, CallContext, CallFailed, ModelCall
from pointsman.calls.concurrency import ConcurrencyLimiter, Permit
from pointsman.core import events as ev
from pointsman.core.errors import InputError, PointsmanError
from pointsman.core.messages import Reply
from pointsman.core.secrets import Redactor
from pointsman.core.tasks import ErrorInfo
from pointsman.core.threads import in_thread
from pointsman.runtime.context import RunContext
from pointsman.runtime.effects import LocalEffects
from pointsman.runtime.event_bus import EventBus
from pointsman.temporal.admission import Offer
from pointsman.temporal.connection import Packed, Record, TemporalConnection, TemporalError
from pointsman.temporal.outbox import Outbox

# A run's tools and MCP servers stay loaded this long after its last task here, in case another follows.
_LINGER_SECONDS = 10
_log = logging.getLogger("pointsman")


@dataclass(slots=True)
class Hosted:
    order: Order
    setup: RunContext
    started: ev.RunStarted
    past: Packed
    # Whether the client answers requests for approval.
    asks: bool
    timeout: float | None
    shared: Shared
    reach: Reach
    slots: ConcurrencyLimiter
    hidden_tokens: dict[str, int] = field(default_factory=dict)

    def wiring(self, recorder: EventBus, outbox: Outbox) -> CallContext:
        wiring = self.shared.wiring(self.reach, recorder)
        wiring.budget.hidden_tokens = self.hidden_tokens
        return replace(wiring, commit=outbox.commit, streams_text=True)


class WorkerEffects(LocalEffects):
    async def call(self, call: ModelCall, permit: Permit) -> Reply:
        if any(each.path is not None for message in call.messages for each in message.attachments):
            problem = "an attachment names a file, which a worker will not read; send its data"
            raise CallFailed(ErrorInfo(FAILURE_CODES["bad-request"], problem))
        return await super().call(call, permit)


@dataclass(slots=True)
class _Stay:
    loading: asyncio.Task[Hosted]
    stack: AsyncExitStack
    users: int = 0
    leaving: asyncio.TimerHandle | None = None


class Host:
    def __init__(self, connection: TemporalConnection, offer: Offer) -> None:
        self.connection = connection
        self.shared = Shared(None)
        self.secrets = Redactor(())
        self._offer = offer
        self._stays: dict[str, _Stay] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def hosting(self, run: Record) -> AsyncIterator[Hosted]:
        """`run` has the `id` of the run's workflow, and its `first` execution, whose input is the order."""
        key = run["first"]
        if (stay := self._stays.get(key)) is None:
            stack = AsyncExitStack()
            stay = self._stays[key] = _Stay(asyncio.create_task(self._load(run, stack)), stack)
        if stay.leaving:
            stay.leaving.cancel()
        stay.users += 1
        linger = 0
        try:
            hosted = await asyncio.shield(stay.loading)
            linger = _LINGER_SECONDS
            yield hosted
        finally:
            stay.users -= 1
            if not stay.users:
                stay.leaving = asyncio.get_running_loop().call_later(linger, self._drop, key)

    def refusal(self, error: Exception) -> ErrorInfo:
        """Why this worker cannot have a part in a run, in words that may go into a history."""
        if isinstance(error, RPCError):
            return ErrorInfo(TemporalError.code, "a part of the run's history is gone; raise the namespace's retention")
        if not isinstance(error, PointsmanError):
            _log.error("A run cannot be served.", exc_info=error)
            error = PointsmanError(f"it met a {type(error).__name__}; its log has the details")
        return ErrorInfo(error.code, self.secrets.redact(f"a worker refused the run: {error}"))

    async def aclose(self) -> None:
        for key in list(self._stays):
            self._drop(key)
        await asyncio.gather(*self._closing)
        await self.shared.aclose()

    async def _load(self, run: Record, stack: AsyncExitStack) -> Hosted:
        try:
            given = await self.connection.input_of(run["id"], run["first"])
            sent = await self.connection.unpack(given["order"])
            # A large graph takes a while to check, and the heartbeats must go on.
            order = await in_thread(self._offer.admit, sent)
            past, asks = given["past"], sent["asks"]
        except (LookupError, TypeError, ValueError, AttributeError, AssertionError):
            raise InputError("the order is damaged; send runs with Pointsman's own client") from None
        setup = await prepare(order.spec, order.options, order.folder, stack)
        assert order.past
        started = order.past.events[0]
        assert isinstance(started, ev.RunStarted)
        setup.run_id, setup.history, setup.attachments = started.run_id, started.history, started.attachments
        setup.route_only = order.route_only
        most = min(config.defaults.max_concurrency for config in (order.spec.config, self._offer.models.config))
        reach = await in_thread(reach_of, order, setup)
        return Hosted(
            order, setup, started, past, asks, order.spec.topology.timeout, self.shared, reach, ConcurrencyLimiter(most)
        )

    def _drop(self, key: str) -> None:
        async def close() -> None:
            stay.loading.cancel()
            await asyncio.gather(stay.loading, return_exceptions=True)
            await stay.stack.aclose()

        stay = self._stays.pop(key)
        if stay.leaving:
            stay.leaving.cancel()
        self._closing.add(closing := asyncio.create_task(close()))
        closing.add_done_callback(self._closing.discard)
