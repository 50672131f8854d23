"""An agent's turns, as a state machine: each method takes what happened and gives the next step."""

from collections.abc import Sequence
from dataclasses import dataclass

from pointsman.core.messages import Message, Reply, ToolCall
from pointsman.core.tasks import ErrorInfo

_UNUSABLE = {
    "cut-off": ErrorInfo("REPLY_CUT_OFF", "the reply was cut off at its output limit; raise max_output_tokens"),
    "filtered": ErrorInfo("REPLY_FILTERED", "the model refused, or its provider filtered the reply"),
    "invalid": ErrorInfo("REPLY_INVALID", "the provider marked the reply as unusable"),
}
_EMPTY = ErrorInfo("REPLY_EMPTY", "the model's reply was empty")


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
    # Replies so far. It numbers the calls, so a failed call and its retry share a key.
    replies: int = 0
    turns: int = 0
    escalation: int = 0
    corrected: bool = False
    notes: str = ""

    def on_reply(self, reply: Reply) -> Step:
        """A reply that cannot be used never joins the conversation, so a retry asks the same question again."""
        message = reply.message
        self.replies += 1
        if (message.empty or reply.finish != "complete") and reply.finish != "filtered" and self._escalate():
            return CallModel()
        if reply.finish != "complete":
            return Failed(_UNUSABLE[reply.finish], self._so_far(message.content if reply.finish == "cut-off" else ""))
        if message.empty:
            return Failed(_EMPTY, self._so_far(""))
        if not message.tool_calls:
            self.messages.append(message)
            return ValidateOutput(message.content)
        self.turns += 1
        if self.turns >= self.max_turns:
            problem = ErrorInfo(
                "TURN_LIMIT", f"the agent was still calling tools at its limit, max_turns={self.max_turns}"
            )
            return Failed(problem, self._so_far(message.content))
        self.notes = self._so_far(message.content) or ""
        self.messages.append(message)
        return UseTools(message.tool_calls)

    def tools_done(self, results: Sequence[Message]) -> Step:
        self.messages += results
        return CallModel()

    def checked(self, fault: str | None) -> Step:
        """Each model gets one correction; then a stronger one, if there is any, takes over."""
        text = self.messages[-1].content
        if fault is None:
            return Done(text)
        self.messages.append(Message("user", f"That reply cannot be used: {fault}\nReply again with that put right."))
        if not self.corrected:
            self.corrected = True
        elif not self._escalate():
            return Failed(ErrorInfo(self.invalid_code, f"still wrong after a correction: {fault}"), text)
        return CallModel()

    def retry(self) -> Step:
        """Goes on from a failed step, so that no tool runs twice."""
        self.turns, self.corrected = 0, False
        return CallModel()

    def _escalate(self) -> bool:
        if self.escalation == self.escalations:
            return False
        self.escalation, self.corrected = self.escalation + 1, False
        return True

    def _so_far(self, latest: str) -> str | None:
        return "\n\n".join(part for part in (self.notes, latest.strip()) if part) or None
