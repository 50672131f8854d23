"""Wires one run together, carries it out and makes its result."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pointsman.api.preparation import attach_to_graph, prepare
from pointsman.api.readiness import check_targets, price_list
from pointsman.api.shared import Shared
from pointsman.calls.attempt import Wiring
from pointsman.calls.budget import Budget
from pointsman.calls.ledger import Ledger
from pointsman.calls.secrets import Secrets
from pointsman.calls.slots import Slots
from pointsman.config.record import describe
from pointsman.core import events as ev
from pointsman.core.endpoints import Target
from pointsman.core.errors import InputError, RoutingError
from pointsman.core.fold import RunFold
from pointsman.core.messages import Message
from pointsman.core.plain import as_json
from pointsman.core.results import Result, Spend
from pointsman.providers.prices import PriceList
from pointsman.records.spans import span_sink
from pointsman.routing.execution import is_planned, wants_profile
from pointsman.routing.forecast import profiler_calls, reachable
from pointsman.routing.work import Work
from pointsman.runtime import answers
from pointsman.runtime.agent_loop import AgentLoop
from pointsman.runtime.effects import LocalEffects
from pointsman.runtime.feed import Feed
from pointsman.runtime.journal import Journal
from pointsman.runtime.outputs import OutputFault, Shape
from pointsman.runtime.recorder import Recorder, hook_problem
from pointsman.runtime.run import Run
from pointsman.runtime.setup import Setup

if TYPE_CHECKING:
    from pointsman.records.writer import RunWriter


@dataclass(slots=True)
class Past:
    """What a resumed run has done already, and the decisions that it goes on with."""

    events: Sequence[ev.StoredEvent]
    decisions: Sequence[ev.ApprovalDecided] = ()
    retry_failed: bool = False
    writer: "RunWriter | None" = None


@dataclass(slots=True)
class Order:
    work: Work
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

    async def run(self, feed: Feed | None = None) -> Result:
        async with AsyncExitStack() as stack:
            order = self.order(stack)
            setup = await self._prepare(order, stack)
            recorder = Recorder(order.past.events if order.past else ())
            if recorder.fold.finished and recorder.fold.finished.status in ("ok", "planned"):
                self.result = self._result(order, setup, recorder)
                return self.result
            wiring = wiring_for(self.shared, order, check_models(order, setup), recorder)
            self._begin(order, self._opening(order, setup), recorder, feed, stack)
            wiring.streams_text = recorder.wants_text
            journal = Journal(recorder.events, retry_failed=bool(order.past and order.past.retry_failed))
            slots = Slots(order.work.config.defaults.max_concurrency)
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

    async def _prepare(self, order: Order, stack: AsyncExitStack, *, here: bool = True) -> Setup:
        if not (order.past and any(isinstance(event, ev.Planned) for event in order.past.events)):
            attach_to_graph(order.work)
        setup = await prepare(order.work, order.options, order.folder, stack, here=here)
        setup.route_only = order.route_only
        if order.past:
            started = order.past.events[0]
            assert isinstance(started, ev.RunStarted)
            setup.run_id, setup.history, setup.attachments = started.run_id, started.history, started.attachments
        return setup

    def _opening(self, order: Order, setup: Setup) -> list[ev.StoredEvent]:
        """The events with which the run starts or goes on."""
        budget = order.work.config.budget
        if order.past:
            return [ev.RunResumed(max_tokens=budget.max_tokens, max_cost=budget.max_cost), *order.past.decisions]
        started = ev.RunStarted(
            run_id=setup.run_id,
            kind=order.work.kind,
            goal=order.work.goal,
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
        recorder: Recorder,
        feed: Feed | None,
        stack: AsyncExitStack,
    ) -> None:
        if feed:
            recorder.feeds.append(feed)
        _listen(recorder, order.options.get("on_event"), stack)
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
            started.setup = started.setup or self._recorded_setup(order)
            writer = store.begin(started)
            stack.callback(writer.close)
        recorder.emit(started)
        recorder.store = writer.append if writer else None

    def _recorded_setup(self, order: Order) -> dict[str, Any]:
        work, source = order.work, self.shared.source
        options = describe(work.choices) | {"output_type": describe(order.options.get("output_type"))}
        return {
            "config": describe(work.config.model_copy(update={"agents": tuple(work.team)})),
            "config_file": str(source.path) if source else None,
            "config_found": bool(source and source.found),
            "import_folder": str(order.folder) if order.folder else None,
            "options": options | {"tasks": describe(work.tasks)},
        }

    def _result(self, order: Order, setup: Setup, recorder: Recorder) -> Result:
        fold = recorder.fold
        result = fold.result()
        _give_types(result, setup, fold)
        if setup.attachments and fold.finished:
            result.messages = [_portable(each).to_dict() for each in (*setup.history, *fold.finished.messages)]

        def write_state() -> dict[str, Any]:
            from pointsman.records.codec import FORMAT

            started = replace(fold.started, setup=fold.started.setup or self._recorded_setup(order))
            return {"format": FORMAT, "events": as_json([started, *recorder.events[1:]])}

        result.write_state = None if result.status in ("ok", "planned") else write_state
        return result


def check_models(order: Order, setup: Setup) -> tuple[list[Target], PriceList]:
    """The models that the run could call, and their prices. Refuses a run that could not reach or price one."""
    targets, prices = _targets(order, setup), price_list(order.work.config)
    capped = order.work.config.budget.max_cost is not None
    check_targets(targets, prices if capped else None, need_keys="stand_in" not in order.options)
    return targets, prices


def wiring_for(shared: Shared, order: Order, models: tuple[list[Target], PriceList], recorder: Recorder) -> Wiring:
    """The recorder's calls so far count against the budget."""
    config, (targets, prices) = order.work.config, models
    spent = Spend.of(recorder.fold.calls)
    spent_cost = sum(call.cost or 0.0 for call in recorder.fold.calls)
    variables = (entry.api_key_env for entry in config.endpoints.values() if entry.api_key_env)
    return Wiring(
        shared.lines,
        shared.health,
        prices,
        Budget(Ledger(config.budget.max_tokens, config.budget.max_cost, spent.tokens, spent_cost)),
        Secrets((target.endpoint for target in targets), variables),
        recorder.emit,
        recorder.check,
        call_timeout=config.defaults.call_timeout,
        stand_in=order.options.get("stand_in"),
    )


def _targets(order: Order, setup: Setup) -> list[Target]:
    """Every model that the run could call."""
    work, decision = order.work, setup.decision
    if order.route_only:
        hybrid = work.config.execution_routing.strategy == "hybrid"
        calls = list(profiler_calls(work)) if (wants_profile(decision, work) if decision else hybrid) else []
    else:
        calls = reachable(work, decision)
    return list({id(target): target for call in calls for target in call.route.reachable}.values())


def _listen(recorder: Recorder, on_event: Any, stack: AsyncExitStack) -> None:
    if on_event is None:
        return
    if not (inspect.iscoroutinefunction(on_event) or inspect.iscoroutinefunction(type(on_event).__call__)):
        recorder.listeners.append(on_event)
        return
    feed = Feed()

    async def deliver() -> None:
        working = True
        async for event in feed:
            try:
                if working:
                    await on_event(event)
            except Exception as error:
                working, recorder.broken = False, recorder.broken or hook_problem("on_event", error)

    async def finish() -> None:
        feed.close()
        await delivery

    recorder.feeds.append(feed)
    delivery = asyncio.create_task(deliver())
    stack.push_async_callback(finish)


def _give_types(result: Result, setup: Setup, fold: RunFold) -> None:
    """Events hold JSON; the caller gets instances of the types that it asked for."""
    if result.routing_decision is None or (result.data is None and all(task.data is None for task in result.tasks)):
        return
    synthesised = is_planned(result.routing_decision, setup.work)
    last = [] if synthesised else [node.id for node in answers.answering(fold.tasks)]
    answering = set(last)
    for task in result.tasks:
        task.structured = _typed(setup.shape_for(task.node, answers=task.id in answering), task.output, task.data)
    if synthesised:
        result.structured = _typed(setup.shape, result.output, result.data)
    elif result.data is not None:
        result.structured = answers.structured_of({name: fold.tasks[name].structured for name in last})


def _typed(shape: Shape | None, text: str | None, data: Any) -> Any:
    if shape and text and data is not None:
        with suppress(OutputFault):
            return shape.read(text)[0]
    return data


def _portable(message: Message) -> Message:
    """The message with its files' bytes in it, since the next turn may be served elsewhere or after they are gone."""
    from pointsman.providers.attachments import encoded

    kept = []
    for each in message.attachments:
        with suppress(InputError):
            kept.append(replace(each, path=None, data=encoded(each)))
    return replace(message, attachments=tuple(kept))
