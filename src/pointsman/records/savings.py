"""What each attempt cost, and what the same work would have cost with no rules.

Listings, `spend`, the report, `whatif` and `wrap` all add up these charges, so they cannot disagree.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

from pointsman.core import events as ev
from pointsman.core.calls import CallRecord, ModelRef
from pointsman.core.messages import Usage
from pointsman.core.results import total_cost

if TYPE_CHECKING:
    from pointsman.providers.prices import PriceList

# Nobody knows how these would have ended, so they neither save nor lose.
_UNSETTLED = ("running", "lost", "cancelled")
# A task that ends so has failed through its model, although no answer was rejected.
_MODELS_FAULTS = ("REPEATED_CALL", "TURN_LIMIT", "REPLY_")
# A gateway holds many sessions, each for as long as it serves.
_MOST_CONVERSATIONS, _MOST_IN_A_SESSION = 20_000, 64


class Charge(NamedTuple):
    """One attempt, the `number`th of its run.

    `baseline` is its cost with no rules, on `baseline_model`, and None if that is unknown. `wasted` marks an attempt
    that failed, or whose reply was rejected.
    """

    number: int
    at: float
    call: CallRecord
    baseline_model: ModelRef | None
    baseline: float | None
    wasted: bool = False

    @property
    def rerouted(self) -> bool:
        """Whether a rule gave it a model that it would not have had."""
        return self.baseline_model != model_of(self.call)


# A charge that is made (1) or taken back (-1).
Entry = tuple[int, Charge]


class Saving(NamedTuple):
    """`baseline` is the cost with no rules, which would have used `model`. `amount` is negative for a loss.

    `model` names several if the calls had several, and is empty if no rule moved a call.
    """

    model: str
    baseline: float
    amount: float


@dataclass(slots=True)
class _Turn:
    """A usable reply, with its tokens under no rules. `tool_calls` is a hash, and None for an answer."""

    charge: Charge
    unrouted: Usage
    tool_calls: int | None


@dataclass(slots=True)
class _Conversation:
    last: Charge
    # The replies that stand so far. A gateway records none.
    turns: list[_Turn] = field(default_factory=list)
    # The tokens that rejected replies and their corrections have added to every later prompt.
    added_tokens: int = 0
    # The prompt that a rule's model got wrong, which with no rules the next call would have answered.
    redone: Usage | None = None

    @property
    def answered(self) -> bool:
        """Whether the last reply was an answer, so that another call means that it was rejected."""
        return bool(self.turns) and self.turns[-1].tool_calls is None

    def looping(self) -> int:
        """How many of the last replies asked for tool calls that another asked for too."""
        counts = Counter(turn.tool_calls for turn in self.turns)
        return sum(1 for _ in takewhile(lambda turn: counts[turn.tool_calls] > 1, reversed(self.turns)))

    def reject(self, count: int) -> list[Entry]:
        """Takes back the last replies. With no rules, those that another model got wrong would not have been bought."""
        entries: list[Entry] = []
        for _ in range(count):
            charge = (turn := self.turns.pop()).charge
            self.redone = turn.unrouted if charge.rerouted else self.redone
            baseline = 0.0 if charge.rerouted else charge.baseline
            entries += [(-1, charge), (1, charge._replace(wasted=True, baseline=baseline))]
        return entries

    def unrouted_usage(self, call: CallRecord) -> Usage:
        """The call's tokens on one model throughout: no corrections in its prompt, and no cache lost to a switch."""
        given = max(call.input_tokens - self.added_tokens, 0)
        read, written, before = call.cache_read_tokens, call.cache_write_tokens, self.last.call
        if redone := self.redone:
            given, read = min(redone.input_tokens, call.input_tokens), redone.cache_read_tokens
            written = max(written, redone.cache_write_tokens)
        elif model_of(before) != model_of(call):
            cached = before.cache_read_tokens + before.cache_write_tokens
            read, written = max(read, cached), max(written - max(cached - read, 0), 0)
        read = min(read, given)
        return Usage(given, call.output_tokens, read, min(written, given - read))


class Charges:
    """Turns one run's events into entries as they come, in bounded memory."""

    def __init__(self, started: ev.RunStarted, prices: "PriceList | None" = None) -> None:
        self._started = started
        self._given_prices = prices
        self._count = 0
        self._reserved: dict[str, Charge] = {}
        self._conversations: dict[tuple[str, str], _Conversation] = {}
        # The summaries that a conversation has bought since its last call, by its name.
        self._summaries: dict[str, list[Charge]] = {}
        self._unrouted: dict[tuple[str, str], ModelRef | None] = {}
        # A plan, a synthesis or the call of `complete`: it has no task, so the run's end says whether it was accepted.
        self._unscheduled: _Conversation | None = None
        self._task_failed = False

    def apply(self, event: ev.Event) -> list[Entry]:
        """A call in flight is charged its reservation, which its end takes back."""
        if isinstance(event, ev.CallStarted):
            # A second start under one key means that a dead worker's call was taken over.
            entries = self._lose(event.call.key)
            self._count += 1
            charge = Charge(self._count, event.at, event.call, model_of(event.call), event.call.cost)
            self._reserved[event.call.key] = charge
            return [*entries, (1, charge)]
        if isinstance(event, ev.CallFinished):
            return list(self._settle(event))
        if isinstance(event, ev.TaskFinished):
            talk = self._conversations.get(("task", event.task))
            self._task_failed |= event.status == "failed"
            # A gate that says no has done its work.
            if talk and event.status == "failed" and event.error and event.error.code != "GATE_REJECTED":
                return talk.reject(len(talk.turns) * (talk.answered or event.error.code.startswith(_MODELS_FAULTS)))
        elif isinstance(event, ev.ToolFinished):
            # A tool call that came as text is recorded as an answer.
            key = event.key.rpartition(".")[0]
            talk = self._conversations.get(("tools", key.rpartition("#")[0]))
            if talk and talk.answered and talk.last.call.key == key:
                talk.turns[-1].tool_calls = hash((event.tool, event.output))
        elif isinstance(event, ev.Planned):
            self._unscheduled = None
        elif isinstance(event, ev.RunFinished | ev.RunResumed):
            entries = [entry for key in list(self._reserved) for entry in self._lose(key)]
            stopped = isinstance(event, ev.RunFinished) and event.status in ("failed", "budget_exhausted")
            # After a failed task the run fails, however good its synthesis is.
            if stopped and (talk := self._unscheduled) and not self._task_failed:
                entries += talk.reject(talk.answered)
            return entries
        return []

    def _lose(self, key: str) -> list[Entry]:
        held = self._reserved.pop(key, None)
        return [(-1, held), (1, held._replace(call=replace(held.call, outcome="lost"), wasted=True))] if held else []

    def _settle(self, event: ev.CallFinished) -> Iterator[Entry]:
        call, name = event.call, conversation_of(event.call)
        if held := self._reserved.pop(call.key, None):
            yield -1, held
        else:
            self._count += 1
        talk = self._conversations.get(name) if name else None
        if talk and talk.last.call.key != call.key and call.input_tokens:
            if talk.answered:
                yield from talk.reject(1)
            elif call.via == "escalation" and model_of(call) != model_of(talk.last.call):
                yield from talk.reject(talk.looping())
        # A gateway's client gets a reply that met its own output cap, as it would have from any model.
        usable = call.outcome == "ok" or (call.outcome == "cut-off" and self._started.kind == "gateway")
        model = self._baseline_model(call)
        undisturbed = not (usable and talk and (talk.added_tokens or talk.last.rerouted))
        unrouted = talk.unrouted_usage(call) if talk else _usage(call)
        if (model == model_of(call) and undisturbed) or call.outcome in _UNSETTLED:
            baseline = call.cost
        elif not usable:
            baseline = 0.0
        else:
            baseline = cost_on(model, unrouted, self._prices) if model else None
        charge = Charge(*(held[:2] if held else (self._count, event.at)), call, model, baseline, not usable)
        yield 1, charge
        if call.phase == "compaction":
            if usable and (shortened := call.key.rpartition("~")[0]):
                self._summaries.setdefault(shortened, []).append(charge)
        elif name and (summaries := self._summaries.pop(name[1], None)) and model and charge.rerouted:
            yield from self._unsummarised(summaries, model, talk)
        if name and usable:
            talk = talk or self._begin(name, charge)
            talk.last, talk.redone, talk.added_tokens = charge, None, call.input_tokens - unrouted.input_tokens
            if event.reply and call.phase != "compaction":
                asked = tuple((each.name, each.arguments) for each in event.reply.message.tool_calls)
                talk.turns.append(_Turn(charge, unrouted, hash(asked) if asked else None))
                self._conversations["tools", name[1]] = talk
            if call.task and call.phase not in ("delegated", "compaction"):
                self._conversations["task", call.task] = talk
            elif not call.task and call.phase in ("direct", "coordinator", "synthesis"):
                self._unscheduled = talk

    def _unsummarised(self, summaries: list[Charge], model: ModelRef, talk: _Conversation | None) -> Iterator[Entry]:
        """With no rules, `model` would have read the summarised text in its prompt, and written no summary."""
        cached, earlier = bool(talk and (talk.last.call.cache_read_tokens or talk.last.call.cache_write_tokens)), 0
        for each in summaries:
            # A piece's prompt repeats the summary so far.
            text, earlier = max(each.call.input_tokens - earlier, 0), each.call.output_tokens
            yield -1, each
            yield 1, each._replace(baseline=cost_on(model, Usage(text, 0, text * cached), self._prices))

    def _begin(self, name: tuple[str, str], charge: Charge) -> _Conversation:
        most = _MOST_IN_A_SESSION if self._started.kind == "gateway" else _MOST_CONVERSATIONS
        if len(self._conversations) >= most:
            by_age = sorted(self._conversations.items(), key=lambda each: each[1].last.number)
            self._conversations = dict(by_age[most // 2 :])
        return self._conversations.setdefault(name, _Conversation(charge))

    def _baseline_model(self, call: CallRecord) -> ModelRef | None:
        if call.rule is None:
            return model_of(call)
        if call.baseline or self._started.kind == "gateway":
            return call.baseline
        if (call.phase, call.agent) not in self._unrouted:
            from pointsman.records.recorded_config import unrouted_model

            self._unrouted[call.phase, call.agent] = unrouted_model(self._started, call)
        return self._unrouted[call.phase, call.agent]

    @cached_property
    def _prices(self) -> "PriceList":
        return self._given_prices or prices_of(self._started)


def charges(events: Iterable[ev.Event], prices: "PriceList | None" = None) -> list[Charge]:
    """Each attempt of one run, in the order of its result's calls. The first event must be RunStarted."""
    started = next(rest := iter(events))
    assert isinstance(started, ev.RunStarted)
    ledger = Charges(started, prices)
    return list({charge.number: charge for event in rest for _, charge in ledger.apply(event)}.values())


def saving(events: Iterable[ev.Event], prices: "PriceList | None" = None) -> Saving | None:
    """What the rules saved in one run, or None if a price, or the model that a call had before them, is unknown."""
    made = charges(events, prices)
    moved = [each for each in made if each.rerouted]
    baseline, spent = total_cost(each.baseline for each in made), total_cost(each.call.cost for each in made)
    if baseline is None or spent is None:
        return None
    models = dict.fromkeys(each.baseline_model.name for each in made if each.baseline_model) if moved else ()
    return Saving(", ".join(models), baseline, round(baseline - spent, 12))


def prices_of(started: ev.RunStarted, first: Mapping[str, Any] | None = None) -> "PriceList":
    """Prices from `first`, else from the run's own config, else from the published list."""
    from pointsman.providers.prices import Price, PriceList

    recorded = {name: Price(**rates) for name, rates in started.setup.config.get("prices", {}).items()}
    return PriceList({**recorded, **(first or {})})


def cost_on(model: ModelRef, usage: Usage, prices: "PriceList") -> float | None:
    """The cost of these tokens on this model, or None if it has no price."""
    if not (usage.input_tokens or usage.output_tokens):
        return 0.0
    price = prices.find(model.endpoint, model.provider, model.model, usage.input_tokens)
    return price.cost(usage) if price else None


def model_of(call: CallRecord) -> ModelRef:
    return ModelRef(call.endpoint, call.provider, call.model)


def conversation_of(call: CallRecord) -> tuple[str, str] | None:
    """A key is its conversation's name, "#" and the call's number."""
    name, _, number = call.key.rpartition("#")
    return (call.phase, name) if name and number.isdigit() else None


def _usage(call: CallRecord) -> Usage:
    return Usage(call.input_tokens, call.output_tokens, call.cache_read_tokens, call.cache_write_tokens)
