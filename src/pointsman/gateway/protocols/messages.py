"""Anthropic's Messages, as clients speak it."""

import json
import re
from typing import Any

from pointsman.core.endpoints import Target
from pointsman.core.messages import Reply, Usage
from pointsman.gateway.body import Draft, parse
from pointsman.gateway.protocols import base
from pointsman.gateway.protocols.base import Json, Problem, Prompt, Protocol, ReplyWriter, Tally, event_bytes
from pointsman.providers.anthropic_messages import FINISHES, usage_of
from pointsman.providers.inbound import Untranslatable, read_conversation
from pointsman.providers.profiles import LEAST_EFFORT, profile_of
from pointsman.providers.settings import SAMPLING

_SERIAL = "disable_parallel_tool_use"
_CARRIED = {
    *SAMPLING,
    *("model", "messages", "system", "max_tokens", "stream", "stop_sequences", "tools", "tool_choice"),
    *("output_config", "output_format"),
}
_PRIVATE = ("metadata", "safeguards")
_HINTS = {*_PRIVATE, "thinking", "context_management", "cache_control", "service_tier", "speed"}
_THINKING = ("thinking", "redacted_thinking")
_LEAST_THINKING = 1024
_REASONS = {"cut-off": "max_tokens", "filtered": "refusal"}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class _Writer(ReplyWriter):
    _index = -1
    _open: str | None = None

    def begin(self, input_tokens: int) -> None:
        self._event("message_start", message=self._message([], None, Usage(input_tokens)))

    def text(self, delta: str) -> None:
        if self._open != "text":
            self._start({"type": "text", "text": ""})
        self._event("content_block_delta", index=self._index, delta={"type": "text_delta", "text": delta})

    def call(self, call_id: str, name: str) -> None:
        self._start({"type": "tool_use", "id": call_id, "name": name, "input": {}})

    def arguments(self, delta: str) -> None:
        self._event("content_block_delta", index=self._index, delta={"type": "input_json_delta", "partial_json": delta})

    def end(self, reply: Reply, usage: Usage) -> None:
        self._stop()
        self._event("message_delta", delta={"stop_reason": _reason(reply), "stop_sequence": None}, usage=_usage(usage))
        self._event("message_stop")

    def whole(self, reply: Reply, usage: Usage) -> Json:
        text = [{"type": "text", "text": reply.message.content}] if reply.message.content else []
        calls = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": _as_object(call.arguments)}
            for call in reply.message.tool_calls
        ]
        return self._message([*text, *calls], _reason(reply), usage)

    def _message(self, content: list[Any], reason: str | None, usage: Usage) -> Json:
        identity = {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "model": self.model}
        return {**identity, "content": content, "stop_reason": reason, "stop_sequence": None, "usage": _usage(usage)}

    def _start(self, block: Json) -> None:
        self._stop()
        self._index, self._open = self._index + 1, block["type"]
        self._event("content_block_start", index=self._index, content_block=block)

    def _stop(self) -> None:
        if self._open:
            self._event("content_block_stop", index=self._index)

    def _event(self, kind: str, **fields: Any) -> None:
        self.pending.append(event_bytes({"type": kind, **fields}))


class Messages(Protocol):
    name, path, provider, turns_field = "messages", "/messages", "anthropic", "messages"
    cap_fields, private_fields, writer = ("max_tokens",), _PRIVATE, _Writer
    marks = (re.compile(rb'"message_(?:start|delta|stop)"'), base.ERROR_MARK)
    signature_marks = (b'thinking"',)
    keep_alive = event_bytes({"type": "ping"})

    def has_content(self, event: Json) -> bool:
        if event.get("type") == "content_block_start":
            block = event["content_block"]
            return bool(block["type"] != "text" or block.get("text"))
        return event.get("type") == "content_block_delta"

    def tally_event(self, event: Json, tally: Tally) -> None:
        match event.get("type"):
            case "message_start":
                tally.early_counts = event["message"].get("usage") or {}
                tally.early_usage = usage_of(event["message"])
            case "message_delta":
                self.tally_whole({**event["delta"], "usage": event.get("usage")}, tally)
            case "message_stop":
                tally.finish, tally.closed = tally.finish or "complete", True

    def tally_whole(self, reply: Json, tally: Tally) -> None:
        tally.finish = FINISHES.get(reply.get("stop_reason") or "", "complete")
        # The last counts are cumulative, and leave out, null or zero what has not changed.
        last = {name: value for name, value in (reply.get("usage") or {}).items() if value}
        counts = tally.early_counts | last
        if "output_tokens" in last and any("input" in name for name in counts):
            tally.usage = usage_of({"usage": counts})

    def set_cap(self, draft: Draft, cap: int, target: Target) -> None:
        super().set_cap(draft, cap, target)
        thinking = draft.table("thinking")
        if isinstance(budget := thinking.get("budget_tokens"), int) and budget >= cap:
            if (budget := cap * 3 // 4) < _LEAST_THINKING:
                _stop_thinking(draft)
            else:
                draft.set("thinking", thinking | {"budget_tokens": budget}, f"thinking budget {budget}")

    def refit(self, draft: Draft, target: Target) -> None:
        profile, kind = profile_of(target.model), draft.table("thinking").get("type")
        older = profile.maker == "anthropic" and not profile.adaptive
        if kind and (profile.reasoning == "never" or (older and kind == "adaptive")):
            _stop_thinking(draft)
        elif profile.adaptive and profile.reasoning == "always" and kind == "disabled":
            draft.drop("thinking")
        elif profile.adaptive and not profile.sampling and kind == "enabled":
            draft.set("thinking", {"type": "adaptive"}, "adaptive thinking")
        if older or profile.reasoning == "never":
            draft.drop_within("output_config", "effort")
        elif nearest := base.other_effort(target, (output := draft.table("output_config")).get("effort")):
            draft.set("output_config", output | {"effort": nearest}, f"effort {nearest}")
        base.drop_refused_sampling(draft, target)

    def after_settings(self, draft: Draft, target: Target, imposed: Json) -> None:
        self.refit(draft, target)
        if imposed.get("reasoning_effort") in ("none", LEAST_EFFORT) or imposed.get("thinking") is False:
            _stop_thinking(draft)
        changed = any(draft.get(name) != draft.body.get(name) for name in ("thinking", "tool_choice"))
        if changed and draft.table("thinking").get("type") in ("enabled", "adaptive") and not self._may_think(draft):
            _stop_thinking(draft)
        choice, parallel = draft.table("tool_choice"), target.settings.get("parallel_tool_calls")
        open_to_it = choice.get("type", "none") != "none" and (
            "parallel_tool_calls" in imposed or _SERIAL not in choice
        )
        if open_to_it and choice.get(_SERIAL, False) is parallel:
            draft.set("tool_choice", choice | {_SERIAL: not parallel}, "set tool_choice")
        if profile_of(target.model).maker == "anthropic":
            if draft.table("thinking").get("type") in ("enabled", "adaptive"):
                draft.drop(*SAMPLING)
            elif draft.get("temperature") is not None and draft.get("top_p") is not None:
                draft.drop("temperature" if "top_p" in imposed else "top_p")

    def _may_think(self, draft: Draft) -> bool:
        """Not before a forced call, in a prefilled reply or, with a budget, in a turn that began without thinking."""
        last = parse(draft.body.turns[-1]) if draft.body.turns else None
        if draft.table("tool_choice").get("type") in ("any", "tool") or _has_role(last, "assistant"):
            return False
        if draft.table("thinking").get("type") == "enabled":
            for back, turn in enumerate(map(bytes, reversed(draft.body.turns))):
                if any(mark in turn for mark in self.signature_marks):
                    break
                if b'"tool_result"' not in turn and _has_role(parse(turn), "user"):
                    return back == 0
        return True

    def unsigned(self, turn: Json) -> Json | None:
        if not isinstance(turn.get("content"), list):
            return turn
        content = [block for block in turn["content"] if block.get("type") not in _THINKING]
        return turn | {"content": content} if content else None

    def after_unsigning(self, draft: Draft, turns: list[Any]) -> None:
        """With a thinking budget, a turn of tool calls that has lost its thinking must end without any."""
        if draft.table("thinking").get("type") == "enabled" and any(b'"tool_result"' in bytes(t) for t in turns[-1:]):
            _stop_thinking(draft)

    def prompt(self, request: Json) -> Prompt:
        dropped = base.hints_in(request, _CARRIED, _HINTS)
        system, messages = read_conversation(request["messages"])
        own, _ = read_conversation([{"role": "system", "content": request.get("system")}], "system")
        if messages and messages[-1].role == "assistant":
            raise Untranslatable("a last message from the assistant, for the model to continue")
        system = "\n\n".join(filter(None, (own, system)))
        prompt = Prompt(system, messages, [], base.settings_in(request, *SAMPLING), dropped=dropped)
        for tool in request.get("tools") or ():
            if (tool.get("type") or "custom") != "custom":
                raise Untranslatable(f'a tool of the type "{tool["type"]!s:.60}"')
            prompt.tools.append(base.function_tool(tool, tool["name"], "input_schema"))
        choice, output = request.get("tool_choice") or {}, request.get("output_config") or {}
        prompt.dropped += base.hints_in(output, ("effort", "format"), ("task_budget",))
        prompt.forced_tool = choice.get("name")
        settings = {
            "tool_choice": {"any": "required", "auto": "auto", "none": "none"}.get(choice.get("type", "")),
            "parallel_tool_calls": False if choice.get(_SERIAL) else None,
            "stop": request.get("stop_sequences"),
            "reasoning_effort": output.get("effort"),
        }
        prompt.settings |= base.settings_in(settings, *settings)
        base.read_format(prompt, output.get("format") or request.get("output_format") or {})
        return prompt

    def error(self, problem: Problem) -> Json:
        kind = _ERROR_TYPES.get(problem.status, "api_error" if problem.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": problem.message}}


def _has_role(turn: object, role: str) -> bool:
    return isinstance(turn, dict) and turn.get("role") == role


def _stop_thinking(draft: Draft) -> None:
    draft.drop("thinking")
    # An edit that clears old thinking is refused when there is no thinking.
    management = draft.table("context_management")
    if isinstance(edits := management.get("edits"), list):
        kept = [edit for edit in edits if "clear_thinking" not in str(edit)]
        if not kept:
            draft.drop_within("context_management", "edits")
        elif kept != edits:
            draft.set("context_management", management | {"edits": kept}, "dropped the clear_thinking edit")


def _as_object(arguments: str) -> Any:
    """Arguments that are no object reach the client's own check of them, which tells the model."""
    try:
        return found if isinstance(found := json.loads(arguments), dict) else {"invalid_arguments": arguments}
    except ValueError:
        return {"invalid_arguments": arguments}


def _reason(reply: Reply) -> str:
    return _REASONS.get(reply.finish, "tool_use" if reply.message.tool_calls else "end_turn")


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0),
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
    }
