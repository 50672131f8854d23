"""An agent's turns, as a state machine: each method takes what happened and gives the next step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pointsman.core.messages import Message, Reply, ToolCall
from pointsman.core.tasks import ErrorInfo, WorkValidator
from pointsman.runtime.repeats import LoopDetector

_UNUSABLE = {
    "cut-off": ErrorInfo("REPLY_CUT_OFF", "the reply was cut off at its output limit; raise max_output_tokens"),
    "filtered": ErrorInfo("REPLY_FILTERED", "the model refused, or its provider filtered the reply"),
    "invalid": ErrorInfo("REPLY_INVALID", "the provider marked the reply as unusable"),
}
_EMPTY = ErrorInfo("REPLY_EMPTY", "the model's reply was empty")
_NO_LAST_REPLY = "Your last reply could not be used, so keep the next one short. As things stand, "


@dataclass(frozen=True, slots=True)
class CallModel:
    """Call the model with the messages as they stand."""


@dataclass(frozen=True, slots=True)
class UseTools:
    calls: tuple[ToolCall, ...]


@dataclass(frozen=True, slots=True)
class ValidateOutput:
    text: str


@dataclass(frozen=True, slots=True)
class Done:
    text: str


@dataclass(frozen=True, slots=True)
class Failed:
    """`text` is the work so far."""

    problem: ErrorInfo
    text: str | None = None


Step = CallModel | UseTools | ValidateOutput | Done | Failed


@dataclass(slots=True)
class Conversation:
    messages: list[Message]
    max_turns: int
    # How many stronger models there are to move to when a reply fails its check.
    escalations: int = 0
    invalid_code: str = "INVALID_OUTPUT"
    work: WorkValidator | None = None
    # Replies so far. It numbers the calls, so a failed call and its retry share a key.
    replies: int = 0
    turns: int = 0
    escalation: int = 0
    corrections: int = 0
    # What happens if the work that is being judged without a reply is not accepted.
    _otherwise: Callable[[], Step] | None = None
    _notes: list[str] = field(default_factory=list)
    _loops: LoopDetector = field(default_factory=LoopDetector)

    def on_reply(self, reply: Reply, *, acted_on: bool | None = None) -> Step:
        """A reply that cannot be used never joins the conversation, so a retry asks the same question again.

        `acted_on` says whether its tool calls were carried out, if a record has settled that.
        """
        message = reply.message
        self.replies += 1
        if message.empty or reply.finish != "complete":
            so_far = self.so_far(message.content if reply.finish == "cut-off" else "")
            failed = Failed(_UNUSABLE.get(reply.finish, _EMPTY), so_far)
            if reply.finish == "filtered":
                return failed
            return self._unless_done(lambda: CallModel() if self._correct_work() or self._escalate() else failed)
        if not message.tool_calls:
            self.messages.append(message)
            return ValidateOutput(message.content)
        self.turns += 1
        if not acted_on and (tool := self._loops.stuck_on(message.tool_calls)):
            cause = f"the agent kept repeating a call to {tool[:100]} that gave the same result each time"
            return self._give_up(ErrorInfo("REPEATED_CALL", cause), message.content, escalate=True)
        if acted_on is False or (not acted_on and self.turns >= self.max_turns):
            cause = f"the agent was still calling tools at its limit, max_turns={self.max_turns}"
            return self._give_up(ErrorInfo("TURN_LIMIT", cause), message.content, escalate=self.work is not None)
        self._notes.append(message.content.strip())
        self.messages.append(message)
        return UseTools(message.tool_calls)

    def tools_done(self, results: Sequence[Message]) -> Step:
        self.messages += self._loops.observe(self.messages[-1].tool_calls, results)
        return CallModel()

    def checked(self, fault: str | None) -> Step:
        """Each model gets its corrections; then a stronger one, if there is any, takes over."""
        text, work = self.messages[-1].content, self.work
        otherwise, self._otherwise = self._otherwise, None
        if otherwise and work and work.no_reply:
            if fault is not None:
                self.messages.append(Message("user", f"{_NO_LAST_REPLY}{fault}"))
                return otherwise()
            self.messages.append(Message("assistant", text := work.no_reply))
        if fault is None:
            return Done(text)
        correction = fault if work else f"That reply cannot be used: {fault}\nReply again with that put right."
        self.messages.append(Message("user", correction))
        if work:
            self._start_over()
        hopeless = work and work.gives_up and work.gives_up(text)
        if not hopeless and self.corrections < (work.corrections if work else 1):
            self.corrections += 1
        elif not self._escalate():
            fault = fault.rsplit("\n\n", 1)[0] if work else fault
            cause = f"still wrong after a correction: {fault}" if self.corrections else fault
            return Failed(ErrorInfo(work.code if work else self.invalid_code, cause), text)
        return CallModel()

    def revise(self, request: str, *, escalate: bool) -> Step:
        """Goes on from an answer that a gate sent back."""
        self.messages.append(Message("user", request))
        if escalate:
            self._escalate()
        return self.retry()

    def retry(self) -> Step:
        """Goes on from a failed step, so that no tool runs twice."""
        self.corrections = 0
        self._start_over()
        return CallModel()

    def so_far(self, latest: str = "") -> str | None:
        """What the agent has said on its way."""
        return "\n\n".join(filter(None, (*self._notes, latest.strip()))) or None

    def _give_up(self, problem: ErrorInfo, text: str, *, escalate: bool) -> Step:
        failed = Failed(problem, self.so_far(text))
        return self._unless_done(lambda: self.retry() if escalate and self._escalate() else failed)

    def _unless_done(self, otherwise: Callable[[], Step]) -> Step:
        """The work may be finished although the agent never said so."""
        if not (self.work and self.work.no_reply):
            return otherwise()
        self._otherwise = otherwise
        return ValidateOutput(self.work.no_reply)

    def _correct_work(self) -> bool:
        """Spends a correction on work that was judged without a reply, if one is left."""
        if not (self.work and self.work.no_reply) or self.corrections >= self.work.corrections:
            return False
        self.corrections += 1
        self._start_over()
        return True

    def _start_over(self) -> None:
        self.turns, self._loops = 0, LoopDetector()

    def _escalate(self) -> bool:
        if self.escalation == self.escalations:
            return False
        self.escalation, self.corrections = self.escalation + 1, 0
        return True
