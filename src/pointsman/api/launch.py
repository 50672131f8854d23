"""Wires one run together, carries it out and makes its result."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pointsman.api.listening import listen
from pointsman.api.preparation import attach_to_graph, prepare
from pointsman.api.results import result_of
from pointsman.api.shared import Shared
from pointsman.api.wiring import Reach
from pointsman.calls.concurrency import ConcurrencyLimiter
from pointsman.config.options import CAPS
from pointsman.config.snapshot import dump_redacted
from pointsman.core import events as ev
from pointsman.core.endpoints import Target
from pointsman.core.errors import InputError, RoutingError
from pointsman.core.results import Result
from pointsman.core.snapshot import RunSnapshot
from pointsman.records.spans import span_sink
from pointsman.routing.execution import wants_profile
from pointsman.routing.forecast import profiler_calls, reachable
from pointsman.routing.run_spec import RunSpec
from pointsman.runtime.agent_loop import AgentLoop
from pointsman.runtime.context import RunContext
from pointsman.runtime.effects import LocalEffects
from pointsman.runtime.event_bus import EventBus, EventQueue
from pointsman.runtime.replay import Journal
from pointsman.runtime.run import Run

if TYPE_CHECKING:
    from pointsman.records.writer import RunWriter

# Options that are never recorded, and without which a run would not go on as it began.
UNRECORDED = ("context", "prepare_messages")


@dataclass(slots=True)
class Past:
    """What a resumed run has done already, and the decisions that it goes on with."""

    events: Sequence[ev.StoredEvent]
    decisions: Sequence[ev.ApprovalDecided] = ()
    retry_failed: bool = False
    writer: "RunWriter | None" = None


@dataclass(slots=True)
class Order:
    spec: RunSpec
    options: Mapping[str, Any]
    # Where import paths are also looked for.
    folder: Path | None = None
    past: Past | None = None
    route_only: bool = False


@dataclass
class Launch:
    """`order` is called once the run starts, and raises for bad input. What it opens closes with its stack."""

    shared: Shared
    order: Callable[[AsyncExitStack], Order]
    result: Result | None = None
    _cancelled: bool = False
    _run: Run | None = None
    began: asyncio.Event = field(default_factory=asyncio.Event)
    outlives_process: bool = False

    def cancel(self) -> None:
        self._cancelled = True
        if self._run:
            self._run.cancel()

    def detach(self) -> None:
        raise InputError("only a run on Temporal can go on by itself; pass temporal=")

    async def run(self, feed: EventQueue | None = None) -> Result:
        async with AsyncExitStack() as stack:
            order = self.order(stack)
            setup = await self._prepare(order, stack)
            recorder = EventBus(order.past.events if order.past else ())
            if recorder.state.finished and recorder.state.finished.status in ("ok", "planned"):
                self.result = self._result(order, setup, recorder)
                return self.result
            wiring = self.shared.wiring(reach_of(order, setup), recorder)
            self._begin(order, self._opening(order, setup), recorder, feed, stack)
            wiring.streams_text = recorder.wants_text
            journal = Journal(recorder.events, retry_failed=bool(order.past and order.past.retry_failed))
            slots = ConcurrencyLimiter(order.spec.config.defaults.max_concurrency)
            self._run = Run(AgentLoop(setup, LocalEffects(setup, wiring, recorder), journal, recorder, slots))
            if self._cancelled:
                self._run.cancel()
            self.began.set()
            try:
                with self.shared.tracking(self._run):
                    await self._run.execute()
            except RoutingError as error:
                error.result = self._result(order, setup, recorder)
                raise
            finally:
                self.result = self._result(order, setup, recorder)
        return self.result

    async def _prepare(self, order: Order, stack: AsyncExitStack, *, here: bool = True) -> RunContext:
        if not (order.past and any(isinstance(event, ev.Planned) for event in order.past.events)):
            attach_to_graph(order.spec)
        setup = await prepare(order.spec, order.options, order.folder, stack, here=here)
        setup.route_only = order.route_only
        if order.past:
            started = order.past.events[0]
            assert isinstance(started, ev.RunStarted)
            setup.run_id, setup.history, setup.attachments = started.run_id, started.history, started.attachments
        return setup

    def _opening(self, order: Order, setup: RunContext) -> list[ev.StoredEvent]:
        """The events with which the run starts or goes on."""
        budget = order.spec.config.budget
        if order.past:
            return [ev.RunResumed(max_tokens=budget.max_tokens, max_cost=budget.max_cost), *order.past.decisions]
        started = ev.RunStarted(
            run_id=setup.run_id,
            kind=order.spec.kind,
            goal=order.spec.goal,
            workspace=str(setup.workspace),
            grants={agent: list(tools) for agent, tools in setup.tools.items()},
            history=setup.history,
            attachments=setup.attachments,
            max_tokens=budget.max_tokens,
            max_cost=budget.max_cost,
        )
        return [started]

    def _begin(
        self,
        order: Order,
        opening: Sequence[ev.StoredEvent],
        recorder: EventBus,
        feed: EventQueue | None,
        stack: AsyncExitStack,
    ) -> None:
        recorder.streams_text = order.options.get("stream_text", True)
        if feed:
            recorder.feeds.append(feed)
        if "on_event" in order.options:
            listen(recorder, order.options["on_event"], order.spec.topology.timeout, stack)
        recorder.spans = span_sink(content=bool(order.options.get("trace_content")))
        if order.past:
            for event in order.past.events:
                if isinstance(event, ev.RunStarted | ev.Routed | ev.Planned):
                    recorder.announce(event)
            recorder.store = order.past.writer.append if order.past.writer else None
            for event in opening:
                recorder.emit(event)
            return
        [started] = opening
        assert isinstance(started, ev.RunStarted)
        writer = None
        if store := self.shared.store(order.options.get("store")):
            started.setup = started.setup if started.setup.options else self._recorded_setup(order)
            writer = store.begin(started)
            stack.callback(writer.close)
        recorder.emit(started)
        recorder.store = writer.append if writer else None

    def _recorded_setup(self, order: Order) -> RunSnapshot:
        spec, source = order.spec, self.shared.source
        options = dump_redacted(spec.topology) | {"output_type": dump_redacted(order.options.get("output_type"))}
        return RunSnapshot(
            config=dump_redacted(spec.config.model_copy(update={"agents": tuple(spec.team)})),
            config_file=str(source.path) if source else None,
            config_found=bool(source and source.found),
            import_folder=str(order.folder) if order.folder else None,
            own_caps=any(name in order.options for name in CAPS),
            needs=tuple(name for name in UNRECORDED if name in order.options),
            options=options | {"tasks": dump_redacted(spec.tasks)},
        )

    def _result(self, order: Order, setup: RunContext, recorder: EventBus) -> Result:
        return result_of(setup, recorder, lambda: self._recorded_setup(order))


def reach_of(order: Order, setup: RunContext) -> Reach:
    """Raises for a run that could not call or price one of its models."""
    return Reach(order.spec.config, _targets(order, setup), order.spec.team, order.options.get("stand_in")).checked()


def _targets(order: Order, setup: RunContext) -> list[Target]:
    """Every model that the run could call."""
    spec, decision = order.spec, setup.decision
    if order.route_only:
        hybrid = spec.config.execution_routing.strategy == "hybrid"
        calls = list(profiler_calls(spec)) if (wants_profile(decision, spec) if decision else hybrid) else []
    else:
        calls = reachable(spec, decision)
    return list({id(target): target for call in calls for target in call.route.reachable}.values())
