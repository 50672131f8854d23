"""What each attempt cost, and what the same work would have cost with no rules.

Listings, `spend`, the report, `whatif` and `wrap` all add up these charges, so they cannot disagree.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from pointsman.core import events as ev
from pointsman.core.calls import CallRecord, ModelRef
from pointsman.core.messages import Usage
from pointsman.core.results import total_cost

if TYPE_CHECKING:
    from pointsman.providers.prices import PriceList

# Nobody knows how these would have ended, so they neither save nor lose.
_UNSETTLED = ("running", "lost", "cancelled")
# A gateway holds many sessions, each for as long as it serves.
_MOST_CONVERSATIONS, _MOST_IN_A_SESSION = 10_000, 64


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
class _Conversation:
    last: Charge
    # Whether the last reply was an answer, so that another call means that it was rejected.
    answered: bool = False
    # The tokens that rejected replies and their corrections have added to every later prompt.
    added_tokens: int = 0


class Charges:
    """Turns one run's events into entries as they come, in bounded memory."""

    def __init__(self, started: ev.RunStarted, prices: "PriceList | None" = None) -> None:
        self._started = started
        self._given_prices = prices
        self._count = 0
        self._reserved: dict[str, Charge] = {}
        self._conversations: dict[tuple[str, str], _Conversation] = {}
        self._unrouted: dict[tuple[str, str], ModelRef | None] = {}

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
        if isinstance(event, ev.TaskFinished) and event.status == "failed" and event.error:
            talk = self._conversations.get(("task", event.task))
            # A gate that says no has done its work.
            return self._reject(talk) if talk and event.error.code != "GATE_REJECTED" else []
        if isinstance(event, ev.RunFinished | ev.RunResumed):
            return [entry for key in list(self._reserved) for entry in self._lose(key)]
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
        if talk and talk.answered and talk.last.call.key != call.key and call.input_tokens:
            if talk.last.rerouted:
                talk.added_tokens += max(call.input_tokens - talk.last.call.input_tokens, 0)
            yield from self._reject(talk)
        # A gateway's client gets a reply that met its own output cap, as it would have from any model.
        usable = call.outcome == "ok" or (call.outcome == "cut-off" and self._started.kind == "gateway")
        model = self._baseline_model(call)
        undisturbed = not (usable and talk and (talk.added_tokens or talk.last.rerouted))
        if (model == model_of(call) and undisturbed) or call.outcome in _UNSETTLED:
            baseline = call.cost
        elif not usable:
            baseline = 0.0
        else:
            baseline = cost_on(model, _unrouted_usage(call, talk), self._prices) if model else None
        charge = Charge(*(held[:2] if held else (self._count, event.at)), call, model, baseline, not usable)
        yield 1, charge
        if name and usable:
            talk = talk or self._begin(name, charge)
            talk.last = charge
            talk.answered = bool(event.reply and not event.reply.message.tool_calls) and call.phase != "compaction"
            if call.task and call.phase not in ("delegated", "compaction"):
                self._conversations["task", call.task] = talk

    def _begin(self, name: tuple[str, str], charge: Charge) -> _Conversation:
        most = _MOST_IN_A_SESSION if self._started.kind == "gateway" else _MOST_CONVERSATIONS
        if len(self._conversations) >= most:
            by_age = sorted(self._conversations.items(), key=lambda each: each[1].last.number)
            self._conversations = dict(by_age[most // 2 :])
        return self._conversations.setdefault(name, _Conversation(charge))

    def _reject(self, talk: _Conversation) -> list[Entry]:
        """With no rules, a reply that another model got wrong would not have been bought."""
        last, answered, talk.answered = talk.last, talk.answered, False
        rejected = last._replace(wasted=True, baseline=0.0 if last.rerouted else last.baseline)
        return [(-1, last), (1, rejected)] if answered else []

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


def _unrouted_usage(call: CallRecord, talk: _Conversation | None) -> Usage:
    """The call's tokens on one model throughout: no corrections in its prompt, and no cache lost to a switch."""
    given, read, written = call.input_tokens, call.cache_read_tokens, call.cache_write_tokens
    if talk:
        given, before = max(given - talk.added_tokens, 0), talk.last.call
        if model_of(before) != model_of(call):
            cached = before.cache_read_tokens + (0 if talk.last.wasted else before.cache_write_tokens)
            read, written = max(read, cached), max(written - max(cached - read, 0), 0)
    read = min(read, given)
    return Usage(given, call.output_tokens, read, min(written, given - read))
