"""Takes one run from its spec to its result, on either engine."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from pointsman.api.results import result_of
from pointsman.core import events as ev
from pointsman.core.errors import InputError, RoutingError, RunBusyError
from pointsman.core.results import Result
from pointsman.records.spans import span_sink
from pointsman.routing.run_spec import ResumeState, RunSpec
from pointsman.runtime.engine import Engine
from pointsman.runtime.event_bus import EventBus, EventQueue, listen
from pointsman.runtime.history import read_attachments
from pointsman.runtime.loading import LoadedRun, load_run

if TYPE_CHECKING:
    from pointsman.records.store import Store

_POLL_SECONDS = 0.1
# Each run under way, with its event loop and a future that is done when it has ended.
ActiveRuns = dict["RunHandle", tuple[asyncio.AbstractEventLoop, Future[None]]]


class RunHandle:
    """`open_spec` is called once the run starts, and raises for bad input. What it opens closes with its stack.

    A run that someone else is carrying out is waited for, for up to `wait_seconds`.
    """

    def __init__(
        self,
        make_engine: Callable[[], Engine],
        open_spec: Callable[[AsyncExitStack], RunSpec],
        store: "Store | None",
        active: ActiveRuns,
        wait_seconds: float = 0.0,
    ) -> None:
        self.engine = make_engine()
        self.spec: RunSpec | None = None
        self.result: Result | None = None
        self.began = asyncio.Event()
        self._make_engine = make_engine
        self._open_spec = open_spec
        self._store = store
        self._active = active
        self._wait_seconds = wait_seconds

    def cancel(self) -> None:
        self._wait_seconds = 0.0
        self.engine.cancel()

    async def run(self, queue: EventQueue | None = None) -> Result:
        loop = asyncio.get_running_loop()
        self._active[self], began = (loop, Future()), loop.time()
        try:
            while True:
                try:
                    return await self._run(queue)
                except RunBusyError:
                    await asyncio.sleep(min(_POLL_SECONDS, self._wait_seconds))
                    if loop.time() - began >= self._wait_seconds:
                        raise
                    self.engine = self._make_engine()
        finally:
            self._active.pop(self)[1].set_result(None)

    async def _run(self, queue: EventQueue | None) -> Result:
        engine = self.engine
        async with AsyncExitStack() as stack:
            await engine.connect(stack)
            spec = self.spec = self._open_spec(stack)
            bus = EventBus(spec.resume.events if spec.resume else ())
            if not bus.state.tasks:
                spec.graph = tuple(
                    replace(node, attachments=read_attachments(task.attachments)) if task.attachments else node
                    for node, task in zip(spec.graph, spec.tasks, strict=True)
                )
            loaded = await load_run(spec, stack, types_only=engine.remote or bus.state.done)
            if bus.state.done:
                self.result = result_of(loaded, bus)
                return self.result
            if spec.resume and not engine.remote:
                _check_approvals(loaded, spec.resume, bus)
            opening = await engine.accept(loaded, bus, _opening(loaded))
            self._begin(spec, bus, opening, queue, stack)
            try:
                await engine.execute()
            except RoutingError as error:
                error.result = result_of(loaded, bus)
                raise
            finally:
                self.result = result_of(loaded, bus)
        return self.result

    def _begin(
        self,
        spec: RunSpec,
        bus: EventBus,
        opening: Sequence[ev.StoredEvent],
        queue: EventQueue | None,
        stack: AsyncExitStack,
    ) -> None:
        """Connects the run's readers and its store, and emits its opening events."""
        bus.streams_text, bus.spans = spec.hooks.stream_text, span_sink(content=spec.hooks.trace_content)
        if queue:
            bus.queues.append(queue)
        if spec.hooks.on_event:
            listen(bus, spec.hooks.on_event, spec.topology.timeout, stack)
        if spec.resume:
            bus.store = spec.resume.append
            for event in spec.resume.events:
                if isinstance(event, ev.RunStarted | ev.Routed | ev.Planned):
                    bus.announce(event)
        for event in opening:
            writer = None
            if self._store and isinstance(event, ev.RunStarted):
                event.setup = event.setup if event.setup.options else spec.snapshot()
                stack.callback((writer := self._store.begin(event)).close)
            bus.emit(event)
            bus.store = writer.append if writer else bus.store
        self.began.set()


def _opening(loaded: LoadedRun) -> list[ev.StoredEvent]:
    """The events with which the run starts or goes on."""
    spec, budget = loaded.spec, loaded.spec.config.budget
    if spec.resume:
        return list(spec.resume.opening)
    started = ev.RunStarted(
        run_id=spec.run_id,
        kind=spec.kind,
        goal=spec.goal,
        workspace=str(spec.workspace),
        grants=loaded.grants,
        history=spec.history,
        attachments=spec.attachments,
        max_tokens=budget.max_tokens,
        max_cost=budget.max_cost,
        labels=dict(spec.labels),
    )
    return [started]


def _check_approvals(loaded: LoadedRun, resume: ResumeState, bus: EventBus) -> None:
    for request in (bus.state.pending[each.id] for each in resume.decisions if each.approved):
        if request.tool not in loaded.tools[request.agent]:
            raise InputError(f'"{request.agent}" no longer has the tool "{request.tool}"; grant it, or deny the call')
