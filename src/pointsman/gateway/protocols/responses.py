"""OpenAI's Responses, as clients speak it."""

import json
import re
from typing import Any

from pointsman.core.endpoints import Target
from pointsman.core.messages import Reply, ToolSpec, Usage
from pointsman.gateway.body import Draft
from pointsman.gateway.protocols import base
from pointsman.gateway.protocols.base import Json, Problem, Prompt, Protocol, ReplyWriter, Tally, event_bytes
from pointsman.providers.inbound import Untranslatable, read_conversation, tool_name
from pointsman.providers.openai_responses import INCOMPLETE, usage_of
from pointsman.providers.profiles import profile_of

_SETTINGS = ("temperature", "top_p", "parallel_tool_calls")
_CARRIED = {
    *_SETTINGS,
    *("model", "input", "instructions", "max_output_tokens", "stream", "tools", "tool_choice", "text", "reasoning"),
}
_PRIVATE = ("user", "metadata", "safety_identifier", "client_metadata")
_HINTS = {
    *_PRIVATE,
    *("store", "include", "service_tier", "prompt_cache_key", "prompt_cache_retention", "truncation", "stream_options"),
}
_USUAL = {"background": False, "top_logprobs": 0}
_ENCRYPTED = "reasoning.encrypted_content"
_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_REASONS = {"cut-off": "max_output_tokens", "filtered": "content_filter"}
# A custom tool takes free text, which a function carries as its one argument.
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class _Writer(ReplyWriter):
    def __init__(self, model: str, request: Json, prompt: Prompt) -> None:
        super().__init__(model, request, prompt)
        self._done: list[Json] = []
        self._item: Json | None = None
        self._pieces: list[str] = []
        self._sequence = 0

    def begin(self, input_tokens: int) -> None:
        self._event("response.created", response=self._response("in_progress"))
        self._event("response.in_progress", response=self._response("in_progress"))

    def text(self, delta: str) -> None:
        if not self._item or self._item["type"] != "message":
            self._open("msg", {"type": "message", "role": "assistant", "content": []})
            self._item_event("content_part.added", content_index=0, part=_text_part(""))
        self._pieces.append(delta)
        self._item_event("output_text.delta", content_index=0, delta=delta, logprobs=[])

    def call(self, call_id: str, name: str) -> None:
        tool = self.prompt.declared.get(name, {"name": name})
        named = {"call_id": call_id, **base.settings_in(tool, "name", "namespace")}
        if tool.get("type") == "custom":
            self._open("ctc", {"type": "custom_tool_call", **named, "input": ""})
        else:
            self._open("fc", {"type": "function_call", **named, "arguments": ""})

    def arguments(self, delta: str) -> None:
        self._pieces.append(delta)
        if self._item and self._item["type"] == "function_call":
            self._item_event("function_call_arguments.delta", delta=delta)

    def end(self, reply: Reply, usage: Usage) -> None:
        response = self._finished(reply, usage)
        self._event(f"response.{response['status']}", response=response)

    def whole(self, reply: Reply, usage: Usage) -> Json:
        if reply.message.content:
            self.text(reply.message.content)
        for call in reply.message.tool_calls:
            self.call(call.id, call.name)
            self.arguments(call.arguments)
        return self._finished(reply, usage)

    def _finished(self, reply: Reply, usage: Usage) -> Json:
        reason = _REASONS.get(reply.finish)
        self._close(status := "incomplete" if reason else "completed")
        cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
        counts = {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": cached,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.input_tokens + usage.output_tokens,
        }
        return self._response(status) | {"usage": counts, "incomplete_details": reason and {"reason": reason}}

    def _response(self, status: str) -> Json:
        identity = {"id": f"resp_{self.id}", "object": "response", "created_at": self.created, "model": self.model}
        asked = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        asked |= base.settings_in(self.request, *asked)
        return {**identity, **asked, "status": status, "error": None, "output": self._done}

    def _open(self, prefix: str, item: Json) -> None:
        self._close()
        self._item = {"id": f"{prefix}_{self.id}{len(self._done)}", "status": "in_progress", **item}
        self._event("response.output_item.added", output_index=len(self._done), item=self._item)

    def _close(self, status: str = "completed") -> None:
        if not (item := self._item):
            return
        written = "".join(self._pieces)
        if item["type"] == "message":
            item["content"] = [_text_part(written)]
            self._item_event("output_text.done", content_index=0, text=written, logprobs=[])
            self._item_event("content_part.done", content_index=0, part=item["content"][0])
        elif item["type"] == "function_call":
            item["arguments"] = written
            self._item_event("function_call_arguments.done", name=item["name"], arguments=written)
        else:
            item["input"] = _free_text(written)
            self._item_event("custom_tool_call_input.delta", delta=item["input"])
            self._item_event("custom_tool_call_input.done", input=item["input"])
        item["status"] = status
        self._event("response.output_item.done", output_index=len(self._done), item=item)
        self._done.append(item)
        self._item, self._pieces = None, []

    def _item_event(self, kind: str, **fields: Any) -> None:
        assert self._item is not None
        self._event(f"response.{kind}", item_id=self._item["id"], output_index=len(self._done), **fields)

    def _event(self, kind: str, **fields: Any) -> None:
        self.pending.append(event_bytes({"type": kind, "sequence_number": self._sequence, **fields}))
        self._sequence += 1


class Responses(Protocol):
    name, path, provider, turns_field = "responses", "/responses", "openai", "input"
    cap_fields, private_fields, writer = ("max_output_tokens",), _PRIVATE, _Writer
    marks = (re.compile(rb'"response\.(?:completed|incomplete|failed|cancelled)"'), base.ERROR_MARK)
    signature_marks = (b'"reasoning"',)

    def has_content(self, event: Json) -> bool:
        if (kind := event.get("type", "")) == "response.output_item.added":
            return bool(event["item"]["type"] != "message")
        return bool(kind.endswith((".delta", ".done")))

    def tally_event(self, event: Json, tally: Tally) -> None:
        if (kind := event.get("type", "")) in _ENDS:
            self.tally_whole({"status": kind.removeprefix("response."), **event["response"]}, tally)
            tally.closed = True

    def tally_whole(self, reply: Json, tally: Tally) -> None:
        tally.usage = usage_of(reply)
        if (status := reply.get("status")) in ("failed", "cancelled"):
            tally.error = {"error": reply.get("error") or f"the response was {status}"}
        tally.finish = INCOMPLETE.get((reply.get("incomplete_details") or {}).get("reason", ""), "complete")
        tally.stored_as = None if reply.get("store") is False else str(reply.get("id"))

    def refit(self, draft: Draft, target: Target) -> None:
        profile, reasoning = profile_of(target.model), draft.table("reasoning")
        if profile.reasoning == "never":
            draft.drop("reasoning")
            draft.drop_within("text", "verbosity")
            if isinstance(include := draft.get("include"), list) and _ENCRYPTED in include:
                draft.set("include", [each for each in include if each != _ENCRYPTED], f"dropped {_ENCRYPTED}")
        elif nearest := base.other_effort(target, reasoning.get("effort")):
            draft.set("reasoning", reasoning := reasoning | {"effort": nearest}, f"effort {nearest}")
        base.drop_refused_sampling(draft, target, reasoning.get("effort"))

    def unsigned(self, turn: Json) -> Json | None:
        return None if turn.get("type") == "reasoning" else turn

    def prompt(self, request: Json) -> Prompt:
        dropped = base.hints_in(request, _CARRIED, _HINTS, _USUAL)
        if any("logprobs" in each for each in request.get("include") or ()):
            raise Untranslatable("log probabilities")
        items = request["input"]
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        added = [tool for item in items if item.get("type") == "additional_tools" for tool in item["tools"]]
        system, messages = read_conversation([i for i in items if i.get("type") != "additional_tools"], "input")
        system = "\n\n".join(filter(None, (request.get("instructions"), system)))
        prompt = Prompt(system, messages, [], base.settings_in(request, *_SETTINGS), dropped=dropped)
        _add_tools(prompt, [*(request.get("tools") or ()), *added])
        if isinstance(choice := request.get("tool_choice"), str):
            prompt.settings["tool_choice"] = choice
        elif choice:
            if "name" not in choice:
                raise Untranslatable("a tool_choice that names no function")
            prompt.forced_tool = tool_name(choice)
        reasoning = request.get("reasoning") or {}
        if effort := reasoning.get("effort"):
            prompt.settings["reasoning_effort"] = effort
        prompt.dropped += [f"reasoning.{name}" for name in ("summary", "context") if reasoning.get(name)]
        text = request.get("text") or {}
        prompt.dropped += base.hints_in(text, ("format",), ("verbosity",))
        base.read_format(prompt, text.get("format") or {})
        return prompt

    def error_events(self, problem: Problem) -> bytes:
        """OpenAI's clients raise on the first, and Codex reads the second."""
        error = {"code": "server_error", "message": problem.message}
        failed = {"object": "response", "status": "failed", "error": error, "output": []}
        first = {"type": "error", **error, "param": None, **self.error(problem)}
        return event_bytes(first) + event_bytes({"type": "response.failed", "response": failed})


def _add_tools(prompt: Prompt, tools: list[Json], namespace: str | None = None) -> None:
    for tool in tools:
        if (kind := tool["type"]) == "namespace":
            _add_tools(prompt, tool["tools"], tool["name"])
            continue
        if kind not in ("function", "custom"):
            raise Untranslatable(f'a tool of the type "{kind!s:.60}"')
        tool = tool | {"namespace": namespace}
        prompt.declared[name := tool_name(tool)] = tool
        spec = base.function_tool(tool, name)
        if kind == "custom":
            grammar = (tool.get("format") or {}).get("definition")
            rules = f"\n\nThe input must follow this grammar:\n{grammar}" if grammar else ""
            spec = ToolSpec(name, spec.description + rules, _FREE_TEXT)
        prompt.tools.append(spec)


def _free_text(arguments: str) -> str:
    try:
        return str(json.loads(arguments)["input"])
    except (ValueError, LookupError, TypeError):
        return arguments


def _text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}
