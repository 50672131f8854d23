"""Shortens a conversation that no route can hold: first its old tool results, then its oldest turns.

The conversation itself stays whole. What changes is the view of it that a model is sent, and that changes only on an
overflow and then by about half, so that the provider's prompt cache serves the turns in between.
"""

from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

from pointsman.calls.call import FAILURE_CODES, CallFailed, ModelCall
from pointsman.calls.concurrency import Permit
from pointsman.calls.tokens import message_tokens, prompt_tokens, text_tokens
from pointsman.core import events as ev
from pointsman.core.messages import Message, MessageView, Reply
from pointsman.core.tasks import ErrorInfo
from pointsman.runtime import prompts
from pointsman.runtime.invocation import AgentInvocation

if TYPE_CHECKING:
    from pointsman.runtime.agent_loop import AgentLoop

_OVERFLOW = FAILURE_CODES["overflow"]
# A tool result up to this long is no longer than the note that would replace it.
_SHORT_RESULT = 300
_ATTACHMENT_TOKENS = 1_500
_LONGEST_SUMMARY = 2_000
_SHORTEST_PIECE = 200
_SHARE_IF_UNKNOWN = 0.75
# Estimates run high, so a message somewhat over the window by estimate is still worth making room for.
_ESTIMATE_SLACK = 1.5


class Compactor:
    """Makes the model calls of one conversation. Its state is the fields of the latest `Compacted` event."""

    def __init__(self, loop: "AgentLoop", invocation: AgentInvocation) -> None:
        self._loop = loop
        self._invocation = invocation
        self._messages = messages = invocation.messages
        self._goal = next((at for at in reversed(range(len(messages))) if messages[at].role == "user"), 0)
        self._summary: str | None = None
        self._summarised = self._cleared = 0
        for at, message in enumerate(messages):
            if message.summary:
                self._summary, self._summarised = message.summary, at
            if message.cleared:
                self._cleared = at + 1
        if recorded := loop.journal.compactions.get(invocation.key_prefix):
            self._summary, self._summarised, self._cleared = recorded.summary, recorded.summarised, recorded.cleared
        self._start_view()

    async def call(self, call: ModelCall, permit: Permit) -> Reply:
        """Fills in the call's messages, and makes it. Raises CallFailed or a Halt."""
        while True:
            self._extend_view()
            call.messages = MessageView(self._view)
            try:
                return await self._loop.effects.call(call, permit)
            except CallFailed as failure:
                if not _overflowed(failure):
                    raise
                await self._shorten(call, failure, permit)

    def _start_view(self) -> None:
        self._view = [Message("user", prompts.summary_message(self._summary))] if self._summary else []
        if self._goal < self._summarised:
            self._view.append(self._messages[self._goal])
        self._viewed = self._summarised

    def _extend_view(self) -> None:
        for at in range(self._viewed, len(self._messages)):
            self._view.append(_as_sent(self._messages[at], cleared=at < self._cleared))
        self._viewed = len(self._messages)

    async def _shorten(self, call: ModelCall, failure: CallFailed, permit: Permit) -> None:
        messages, before = self._messages, sum(map(_size, self._view))
        latest = max(at for at, message in enumerate(messages) if message.role != "tool")
        known = self._loop.summaries.longest(messages[:latest])
        if known and known[0] > self._summarised and messages[known[0]].role != "tool":
            self._summarised, self._summary = known
        else:
            instructions = prompt_tokens(replace(call, messages=()))
            # As a share, since the window is counted without attachments.
            share = min(failure.window / prompt_tokens(call), 1) if failure.window else _SHARE_IF_UNKNOWN
            room = int(share * (before + instructions)) - instructions
            await self._fit(call, room, latest, failure, permit)
        self._start_view()
        self._extend_view()
        if sum(map(_size, self._view)) >= before:
            raise _cannot_fit(failure)
        self._loop.bus.emit(
            ev.Compacted(
                key=call.key,
                agent=call.agent,
                task=call.task,
                summary=self._summary,
                summarised=self._summarised,
                cleared=self._cleared,
            )
        )

    async def _fit(self, call: ModelCall, room: int, latest: int, failure: CallFailed, permit: Permit) -> None:
        """Brings the messages down to about half of `room`. The goal, and the turn from `latest` on, stay."""
        messages, goal, start = self._messages, self._goal, self._summarised
        sizes = {at: _size(_as_sent(messages[at], cleared=at < self._cleared)) for at in range(start, len(messages))}
        sizes[goal] = _size(messages[goal])

        def clear(end: int, excess: int) -> int:
            """Leaves out results before `end`, oldest first, and gives what is still to be saved."""
            for at in range(max(self._cleared, start), end):
                if excess > 0 and (saved := sizes[at] - _size(_as_sent(messages[at], cleared=True))):
                    sizes[at], excess, self._cleared = sizes[at] - saved, excess - saved, at + 1
            return excess

        def essential() -> int:
            return sum(size for at, size in sizes.items() if at == goal or at >= latest)

        # The results of one reply may not fit together.
        while essential() > room and self._cleared < len(messages) - 1:
            if clear(len(messages) - 1, essential() - room) > 0:
                break
        if (least := essential()) > room * _ESTIMATE_SLACK:
            raise _cannot_fit(failure)
        target = max(room // 2, least + (room - least) // 4)
        allowance = max(min(room // 8, (room - least) // 2, _LONGEST_SUMMARY), 32)
        if clear(latest, sum(sizes.values()) + text_tokens(self._summary or "") - target) <= 0:
            return
        cut, kept = latest, least + allowance
        for at in range(latest - 1, start, -1):
            if (kept := kept + (sizes[at] if at != goal else 0)) > target:
                break
            cut = at if messages[at].role != "tool" else cut
        # A summary that an earlier process began is finished, whatever is known of the window now.
        cut = self._loop.journal.summary_cuts.get(f"{self._invocation.key_prefix}~{start}", cut)
        if any(at != goal for at in range(start, cut)):
            self._summary = await self._summarise(call, cut, allowance, permit)
            self._summarised = cut
            self._loop.summaries.add(messages[:cut], self._summary)
        elif self._summary:
            self._summary = _start_of(self._summary, allowance)

    async def _summarise(self, call: ModelCall, cut: int, allowance: int, permit: Permit) -> str:
        """Folds the messages before `cut` into the summary, in as many pieces as the summarising model needs."""
        older = [_as_sent(message, cleared=False) for message in self._messages[self._summarised : cut]]
        text = prompts.transcript(await self._loop.effects.prepared(older))
        # With no rule for it, the summary goes where the conversation does, which may be keeping it private.
        route = (
            self._loop.loaded.spec.models.compaction_route(call.agent, self._invocation.agent_settings) or call.route
        )
        summary, done, step = self._summary or "", 0, len(text)
        while done < len(text):
            # The key says which text was summarised, so a resumed run finds what it has bought.
            piece = f"{self._invocation.key_prefix}~{self._summarised}-{cut}@{done}"
            end = self._loop.journal.summary_ends.get(piece) or min(done + step, len(text))
            prompt = Message("user", prompts.summary_request(summary, text[done:end], words=allowance // 2))
            asking = ModelCall(
                f"{piece}+{end}", "compaction", call.agent, call.task, route, prompts.COMPACTION, [prompt]
            )
            try:
                summary, done = _start_of(await self._summary_from(asking, allowance, permit), 2 * allowance), end
            except CallFailed as failure:
                share = min(0.8 * failure.window / prompt_tokens(asking), 0.8) if failure.window else 0.5
                if not _overflowed(failure) or (step := int((end - done) * share)) < _SHORTEST_PIECE:
                    cause = f"the conversation is too long, and summarising it failed: {failure}"
                    raise CallFailed(replace(failure.problem, message=cause)) from None
        return summary

    async def _summary_from(self, call: ModelCall, allowance: int, permit: Permit) -> str:
        """The second try has no cap on its output, since a model's reasoning may have used up the first one's."""
        caps = [None, allowance]
        for key in (f"{call.key}#{number}" for number in count(1)):
            if (reply := self._loop.journal.replies.get(key)) is None:
                if not caps:
                    break
                reply = await self._loop.effects.call(replace(call, key=key, max_output_tokens=caps.pop()), permit)
            if reply.finish in ("complete", "cut-off") and (summary := reply.message.content.strip()):
                return summary
        raise CallFailed(ErrorInfo(FAILURE_CODES["unavailable"], "the model wrote no summary"))


def _overflowed(failure: CallFailed) -> bool:
    return failure.window is not None or failure.problem.code == _OVERFLOW


def _cannot_fit(failure: CallFailed) -> CallFailed:
    cause = (
        "the system prompt, the tools, the goal and the latest message do not fit the context window by themselves; "
        f"shorten them, or use a model with a larger one: {failure}"
    )
    return CallFailed(ErrorInfo(_OVERFLOW, cause)) if failure.problem.code == _OVERFLOW else failure


def _as_sent(message: Message, *, cleared: bool) -> Message:
    if message.summary or message.cleared:
        message = replace(message, summary=None, cleared=False)
    if cleared and message.role == "tool" and (len(message.content) > _SHORT_RESULT or message.attachments):
        return replace(message, content=prompts.cleared_result(message.content), attachments=())
    return message


def _size(message: Message) -> int:
    return message_tokens(message) + _ATTACHMENT_TOKENS * len(message.attachments)


def _start_of(text: str, tokens: int) -> str:
    return text[: len(text) * tokens // max(text_tokens(text), tokens)]
