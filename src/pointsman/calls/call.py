"""A call to a model, the context that it is made in, and how it can fail."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pointsman.calls.adapters import AdapterPool
from pointsman.calls.budget import BudgetTracker
from pointsman.calls.circuit_breaker import CircuitBreaker
from pointsman.calls.deployment import Deployment, Deployments
from pointsman.calls.quotas import Quotas
from pointsman.calls.shared_state import SharedState
from pointsman.calls.tokens import PromptSize
from pointsman.core import events as ev
from pointsman.core.calls import Phase
from pointsman.core.endpoints import CallRoute, Target
from pointsman.core.messages import Message, Reply, ToolSpec
from pointsman.core.secrets import Redactor
from pointsman.core.tasks import ErrorInfo
from pointsman.providers.adapter import Adapter, Listener, ProviderFailure, Request
from pointsman.providers.prices import PriceList

if TYPE_CHECKING:
    from pointsman.calls.pools import Affinity

_CONVERSATIONS_SIZED = 1_024
# The codes of tasks that failed for want of a reply. Resuming asks again, since nothing was paid for twice.
FAILURE_CODES = {
    "transient": "PROVIDER_UNAVAILABLE",
    "overflow": "CONTEXT_OVERFLOW",
    "no-credit": "NO_CREDIT",
    "unavailable": "MODEL_UNAVAILABLE",
    "auth": "AUTHENTICATION_FAILED",
    "bad-request": "BAD_REQUEST",
    "filtered": "REQUEST_FILTERED",
}


@dataclass(slots=True)
class ModelCall:
    """`final` marks text that is the run's answer. With a `time_limit`, the call gets one attempt of that length."""

    key: str
    phase: Phase
    agent: str
    task: str | None
    route: CallRoute
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output_schema: dict[str, Any] | None = None
    final: bool = False
    # How many times the conversation has moved to a stronger model.
    escalation: int = 0
    max_output_tokens: int | None = None
    time_limit: float | None = None
    # Sends one attempt in place of `Adapter.complete`, under the same fallback, limits, timeouts and budget.
    send: Callable[[Adapter, Request, Listener], Awaitable[Reply]] | None = None
    # Names the conversation among all of the client's. It keeps its pool member, for the sake of the prompt cache.
    conversation: str | None = None
    # Nothing is cached yet, so where the conversation went before does not matter.
    opens_conversation: bool = False
    # Set when a task is retried after every route failed: the call begins with the chain's last entry.
    chain_exhausted: bool = False
    # The rest are for a call with `send`. This is an upper estimate of its input, in place of counting `messages`.
    prompt_estimate: int | None = None
    # What its own body asks for that raises its price, such as a service tier, in the form of settings.
    priced_settings: Mapping[str, Any] | None = None
    # Gives a closer upper estimate, for when that is worth its time.
    count_prompt: Callable[[], int] | None = None
    # Whether part of the reply has gone to its reader, after which no other attempt can be made.
    delivered: Callable[[], bool] | None = None
    # False if the reply comes whole, so that silence is no sign of trouble.
    streamed: bool = True
    # The most seconds in all that it may sleep between attempts.
    longest_wait: float | None = None


class CallFailed(Exception):
    """No route gave a reply. The message lists each attempt.

    `window` is set if the prompt overflowed: the largest prompt that a route would take, as `prompt_tokens` counts.
    `last` is the last attempt's own failure, if one was made.
    """

    def __init__(
        self,
        problem: ErrorInfo,
        *,
        timed_out: bool = False,
        window: int | None = None,
        last: ProviderFailure | None = None,
    ) -> None:
        super().__init__(problem.message)
        self.problem = problem
        self.timed_out = timed_out
        self.window = window
        self.last = last

    @property
    def transient(self) -> bool:
        return self.problem.code == FAILURE_CODES["transient"]


@dataclass(slots=True)
class CallContext:
    """What a run's calls use. The first four fields are the client's; the rest is the run's own."""

    adapters: AdapterPool
    breaker: CircuitBreaker
    deployments: Deployments
    affinity: "Affinity"
    prices: PriceList
    budget: BudgetTracker
    redactor: Redactor
    emit: Callable[[ev.Event], None]
    # Raises a Halt if the run may spend no more, as when its record cannot be written.
    check: Callable[[], None]
    streams_text: bool = False
    call_timeout: float | None = None
    stand_in: Adapter | None = None
    quotas: Quotas | None = None
    # Where health and rate limits are shared with other machines.
    shared: SharedState | None = None
    # For a record that is kept elsewhere: returns once all that was emitted has arrived there.
    commit: Callable[[], Awaitable[None]] | None = None
    _prompts: OrderedDict[str, PromptSize] = field(default_factory=OrderedDict)

    @property
    def capped(self) -> bool:
        """Whether a budget or a quota applies."""
        return self.quotas is not None or self.budget.ledger.capped

    @property
    def caps_cost(self) -> bool:
        quotas = self.quotas.applying if self.quotas else ()
        return self.budget.ledger.max_cost is not None or any(quota.max_cost is not None for quota in quotas)

    def deployment(self, target: Target) -> Deployment:
        return self.deployments.of(target, self.stand_in)

    def prompt_size(self, call: ModelCall) -> PromptSize:
        """Carries on from the conversation's last call."""
        if call.send:
            return PromptSize(call)
        last = self._prompts.pop(conversation := call.key.rpartition("#")[0] or call.key, None)
        size = self._prompts[conversation] = last.follow(call) if last else PromptSize(call)
        if len(self._prompts) > _CONVERSATIONS_SIZED:
            self._prompts.popitem(last=False)
        return size
