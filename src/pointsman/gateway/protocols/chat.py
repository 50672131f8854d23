"""OpenAI's Chat Completions, as clients speak it."""

import re

from pointsman.core.endpoints import Target
from pointsman.core.messages import Reply, Usage
from pointsman.gateway.body import Draft
from pointsman.gateway.protocols import base
from pointsman.gateway.protocols.base import Json, Prompt, Protocol, ReplyWriter, Tally, event_bytes
from pointsman.providers.inbound import Untranslatable, read_conversation
from pointsman.providers.openai_chat import FINISHES, usage_of
from pointsman.providers.profiles import profile_of
from pointsman.providers.servers import server_profile

_SETTINGS = (
    *("temperature", "top_p", "top_k", "stop", "seed", "presence_penalty", "frequency_penalty"),
    *("parallel_tool_calls", "reasoning_effort"),
)
_CAPS = ("max_completion_tokens", "max_tokens")
_CARRIED = {
    *_SETTINGS,
    *_CAPS,
    "model",
    "messages",
    "stream",
    "stream_options",
    "tools",
    "tool_choice",
    "response_format",
}
_PRIVATE = ("user", "metadata", "safety_identifier")
_HINTS = {
    *_PRIVATE,
    *("store", "service_tier", "prompt_cache_key", "prompt_cache_retention", "prediction", "verbosity"),
}
_USUAL = {"n": 1, "logprobs": False, "top_logprobs": 0, "modalities": ["text"]}
_REASONS = {"cut-off": "length", "filtered": "content_filter"}


class _Writer(ReplyWriter):
    _calls = 0

    def begin(self, input_tokens: int) -> None:
        self._chunk({"role": "assistant", "content": ""})

    def text(self, delta: str) -> None:
        self._chunk({"content": delta})

    def call(self, call_id: str, name: str) -> None:
        self._chunk({"tool_calls": [{"index": self._calls, **_call(call_id, name, "")}]})
        self._calls += 1

    def arguments(self, delta: str) -> None:
        self._chunk({"tool_calls": [{"index": self._calls - 1, "function": {"arguments": delta}}]})

    def end(self, reply: Reply, usage: Usage) -> None:
        self._chunk({}, _reason(reply))
        options = self.request.get("stream_options")
        if isinstance(options, dict) and options.get("include_usage"):
            self.pending.append(event_bytes(self._envelope("chat.completion.chunk", []) | _usage(usage)))
        self.pending.append(b"data: [DONE]\n\n")

    def whole(self, reply: Reply, usage: Usage) -> Json:
        calls = [_call(call.id, call.name, call.arguments) for call in reply.message.tool_calls]
        message: Json = {"role": "assistant", "content": reply.message.content, "refusal": None}
        if calls:
            message |= {"content": reply.message.content or None, "tool_calls": calls}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _reason(reply)}
        return self._envelope("chat.completion", [choice]) | _usage(usage)

    def _chunk(self, delta: Json, reason: str | None = None) -> None:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        self.pending.append(event_bytes(self._envelope("chat.completion.chunk", [choice])))

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        identity = {"id": f"chatcmpl-{self.id}", "object": kind, "created": self.created, "model": self.model}
        return {**identity, "choices": choices}


class Chat(Protocol):
    name, path, provider, turns_field = "chat", "/chat/completions", "openai", "messages"
    cap_fields, private_fields, writer = _CAPS, _PRIVATE, _Writer
    marks = (base.USAGE_MARK, base.ERROR_MARK, re.compile(rb'"finish_reason"\s*:\s*"'))
    signature_marks = (b'"reasoning_details"', b'"thought_signature"')

    def has_content(self, event: Json) -> bool:
        deltas = (choice.get("delta") or {} for choice in event.get("choices") or ())
        return any(value for delta in deltas for name, value in delta.items() if name != "role")

    def tally_event(self, event: Json, tally: Tally) -> None:
        for choice in event.get("choices") or ():
            if (reason := choice.get("finish_reason")) == "error":
                tally.error = event
            elif reason:
                tally.finish = FINISHES.get(reason, "complete")
        if event.get("usage"):
            tally.early_usage = usage_of(event)
        if tally.finish:  # Until then, some servers send a running count.
            tally.usage = tally.early_usage

    def tally_whole(self, reply: Json, tally: Tally) -> None:
        tally.finish = "complete"
        self.tally_event(reply, tally)

    def set_cap(self, draft: Draft, cap: int, target: Target) -> None:
        given = [name for name in _CAPS if draft.get(name) is not None]
        for name in dict.fromkeys([*given, _cap_field(target) or (given or _CAPS)[-1]]):
            draft.set(name, cap, f"output cap {cap}")

    def refit(self, draft: Draft, target: Target) -> None:
        profile, effort = profile_of(target.model), draft.get("reasoning_effort")
        if profile.reasoning == "never":
            draft.drop("reasoning_effort", "verbosity")
        elif nearest := base.other_effort(target, effort):
            draft.set("reasoning_effort", effort := nearest, f"effort {nearest}")
        base.drop_refused_sampling(draft, target, effort)
        if wanted := _cap_field(target):
            for name in _CAPS:
                if name != wanted and (cap := draft.get(name)) is not None:
                    draft.drop(name)
                    draft.set(wanted, cap, f"added {wanted}")

    def unsigned(self, turn: Json) -> Json:
        turn.pop("reasoning_details", None)
        for call in turn.get("tool_calls") or ():
            call.pop("extra_content", None)
        return turn

    def prompt(self, request: Json) -> Prompt:
        dropped = base.hints_in(request, _CARRIED, _HINTS, _USUAL)
        system, messages = read_conversation(request["messages"])
        prompt = Prompt(system, messages, [], base.settings_in(request, *_SETTINGS), dropped=dropped)
        for tool in request.get("tools") or ():
            if tool.get("type", "function") != "function":
                raise Untranslatable(f'a tool of the type "{tool["type"]!s:.60}"')
            prompt.tools.append(base.function_tool(tool["function"], tool["function"]["name"]))
        if isinstance(choice := request.get("tool_choice"), str):
            prompt.settings["tool_choice"] = choice
        elif choice:
            if "function" not in choice:
                raise Untranslatable("a tool_choice that names no function")
            prompt.forced_tool = choice["function"]["name"]
        base.read_format(prompt, request.get("response_format") or {})
        return prompt


def _cap_field(target: Target) -> str | None:
    """The only name that the output cap works under, if there is just one."""
    profile = profile_of(target.model)
    reasons = profile.maker == "openai" and profile.reasoning != "never"
    return server_profile(target.endpoint.provider).cap_field or ("max_completion_tokens" if reasons else None)


def _call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _reason(reply: Reply) -> str:
    return _REASONS.get(reply.finish, "tool_calls" if reply.message.tool_calls else "stop")


def _usage(usage: Usage) -> Json:
    cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    counts = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": cached,
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
    return {"usage": counts}
