"""Each provider's protocol, as the loopback model server speaks it.

`read` fills in a `Seen`; `whole` and `events` write an `Answer`. A None among the events precedes the terminal ones.
"""

import json
import re
import struct
import zlib
from urllib.parse import unquote

# ruff: noqa: RUF012
from support.exchanges import SIGNATURE, Call, Turn


def words(text):
    return re.findall(r"\s*\S+\s*|\s+", text)


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def as_object(call):
    """Protocols that carry arguments as an object cannot carry broken ones."""
    try:
        return json.loads(call.text)
    except ValueError:
        return {}


def from_data_url(url):
    return tuple(url.removeprefix("data:").split(";base64,"))


def listed(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content):
    return "\n".join(part["text"] for part in listed(content) if "text" in part and not part.get("thought"))


class Protocol:
    content_type = "text/event-stream"
    broken = b'data: {"type": "tex\n\n'

    def frame(self, event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()

    def error(self, status, message):
        kind = "invalid_request_error" if 400 <= status < 429 else "server_error"
        return {"error": {"message": message, "type": kind, "code": None}}

    def error_event(self, message):
        return self.error(503, message)

    def finish(self, answer):
        return self.finishes.get(
            "calls" if answer.calls and answer.finish == "complete" else answer.finish, answer.finish
        )


class Chat(Protocol):
    name, path = "chat", "/chat/completions$"
    finishes = {"complete": "stop", "calls": "tool_calls", "cut-off": "length", "filtered": "content_filter"}

    def read(self, seen, body):
        seen.max_output_tokens = body.get("max_completion_tokens", body.get("max_tokens"))
        seen.tools = {tool["function"]["name"]: tool["function"]["parameters"] for tool in body.get("tools", ())}
        seen.schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        for message in body["messages"]:
            content = message.get("content")
            if message["role"] in ("system", "developer"):
                seen.system += text_of(content)
                continue
            calls = [Call(**call["function"], id=call["id"]) for call in message.get("tool_calls", ())]
            urls = (p.get("image_url", {}).get("url") or p.get("file", {}).get("file_data") for p in listed(content))
            files = [from_data_url(url) for url in urls if url]
            seen.messages.append(Turn(message["role"], text_of(content), calls, message.get("tool_call_id"), files))

    def usage(self, answer):
        counts = {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
            "prompt_tokens_details": {"cached_tokens": answer.cached},
            "completion_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        }
        return {"usage": counts} if answer.has_usage else {}

    def envelope(self, seen, kind, choices):
        return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": seen.model, "choices": choices}

    def whole(self, seen, answer):
        message = {"role": "assistant", "content": answer.text or None}
        if answer.reasoning:
            message["reasoning_content"] = answer.reasoning
        if answer.calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.text}}
                for call in answer.calls
            ]
        choice = {"index": 0, "message": message, "finish_reason": self.finish(answer)}
        return self.envelope(seen, "chat.completion", [choice]) | self.usage(answer)

    def events(self, seen, answer):
        def chunk(delta, reason=None):
            return self.envelope(seen, "chat.completion.chunk", [{"index": 0, "delta": delta, "finish_reason": reason}])

        yield chunk({"role": "assistant", "content": ""})
        yield from (chunk({"reasoning_content": word}) for word in words(answer.reasoning))
        yield from (chunk({"content": word}) for word in words(answer.text))
        for index, call in enumerate(answer.calls):
            function = {"name": call.name, "arguments": ""}
            yield chunk({"tool_calls": [{"index": index, "id": call.id, "type": "function", "function": function}]})
            for half in halves(call.text):
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
        yield None
        yield chunk({}, self.finish(answer))
        if answer.has_usage and seen.body.get("stream_options", {}).get("include_usage"):
            yield self.envelope(seen, "chat.completion.chunk", []) | self.usage(answer)
        yield "[DONE]"


class Responses(Protocol):
    name, path = "responses", "/responses$"
    finishes = {"cut-off": "max_output_tokens", "filtered": "content_filter"}

    def read(self, seen, body):
        seen.system, seen.max_output_tokens = body.get("instructions", ""), body.get("max_output_tokens")
        seen.tools = {tool["name"]: tool["parameters"] for tool in body.get("tools", ())}
        seen.schema = body.get("text", {}).get("format", {}).get("schema")
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "function_call":
                if seen.messages[-1].role != "assistant":
                    seen.messages.append(Turn("assistant"))
                seen.messages[-1].calls.append(Call(item["name"], item["arguments"], item["call_id"]))
            elif kind == "function_call_output":
                seen.messages.append(Turn("tool", item["output"], call_id=item["call_id"]))
            elif kind == "message":
                urls = (part.get("image_url") or part.get("file_data") for part in listed(item["content"]))
                files = [from_data_url(url) for url in urls if url]
                seen.messages.append(Turn(item["role"], text_of(item["content"]), files=files))

    def whole(self, seen, answer):
        output = []
        if answer.reasoning:
            summary = [{"type": "summary_text", "text": answer.reasoning}]
            output.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE})
        if answer.text:
            content = [{"type": "output_text", "text": answer.text, "annotations": []}]
            output.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
        for index, call in enumerate(answer.calls):
            fields = {"call_id": call.id, "name": call.name, "arguments": call.text}
            output.append({"type": "function_call", "id": f"fc_{index}", **fields})
        body = {"id": "resp_1", "object": "response", "model": seen.model, "status": "completed", "output": output}
        if answer.finish != "complete":
            body |= {"status": "incomplete", "incomplete_details": {"reason": self.finish(answer)}}
        if answer.has_usage:
            body["usage"] = {
                "input_tokens": answer.input_tokens,
                "output_tokens": answer.output_tokens,
                "input_tokens_details": {"cached_tokens": answer.cached},
                "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
            }
        return body

    def events(self, seen, answer):
        body = self.whole(seen, answer)
        yield {"type": "response.created", "response": {"id": "resp_1", "status": "in_progress", "output": []}}
        for index, item in enumerate(body["output"]):
            yield {"type": "response.output_item.added", "output_index": index, "item": {"type": item["type"]}}
            kind, deltas = {
                "reasoning": ("reasoning_summary_text", words(answer.reasoning)),
                "message": ("output_text", words(answer.text)),
                "function_call": ("function_call_arguments", halves(item.get("arguments", ""))),
            }[item["type"]]
            yield from ({"type": f"response.{kind}.delta", "output_index": index, "delta": each} for each in deltas)
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield None
        yield {"type": f"response.{body['status']}", "response": body}

    def error_event(self, message):
        failed = {"status": "failed", "error": {"code": "server_error", "message": message}}
        return {"type": "response.failed", "response": failed}


class Anthropic(Protocol):
    name, path = "anthropic", "/v1/messages$"
    finishes = {"complete": "end_turn", "calls": "tool_use", "cut-off": "max_tokens", "filtered": "refusal"}

    def read(self, seen, body):
        seen.system, seen.max_output_tokens = text_of(body.get("system")), body["max_tokens"]
        seen.tools = {tool["name"]: tool["input_schema"] for tool in body.get("tools", ())}
        seen.schema = body.get("output_config", {}).get("format", {}).get("schema")
        for message in body["messages"]:
            blocks = listed(message["content"])
            results = [block for block in blocks if block["type"] == "tool_result"]
            seen.messages += (Turn("tool", text_of(each["content"]), call_id=each["tool_use_id"]) for each in results)
            calls = [Call(each["name"], each["input"], each["id"]) for each in blocks if each["type"] == "tool_use"]
            files = [(each["source"]["media_type"], each["source"]["data"]) for each in blocks if "source" in each]
            if len(results) < len(blocks):
                seen.messages.append(Turn(message["role"], text_of(blocks), calls, files=files))

    def whole(self, seen, answer):
        content = [{"type": "thinking", "thinking": answer.reasoning, "signature": SIGNATURE}] * bool(answer.reasoning)
        content += [{"type": "text", "text": answer.text}] * bool(answer.text)
        content += ({"type": "tool_use", "id": c.id, "name": c.name, "input": as_object(c)} for c in answer.calls)
        body = {"id": "msg_1", "type": "message", "role": "assistant", "model": seen.model, "content": content}
        if answer.has_usage:
            body["usage"] = {
                "input_tokens": answer.input_tokens - answer.cached,
                "cache_read_input_tokens": answer.cached,
                "output_tokens": answer.output_tokens,
                "output_tokens_details": {"thinking_tokens": answer.reasoning_tokens},
            }
        return body | {"stop_reason": self.finish(answer)}

    def events(self, seen, answer):
        body, calls = self.whole(seen, answer), iter(answer.calls)
        usage = body.pop("usage", None)
        first = {"usage": usage | {"output_tokens": 1}} if usage else {}
        yield {"type": "message_start", "message": body | {"content": [], "stop_reason": None} | first}
        for index, block in enumerate(body["content"]):
            if block["type"] == "tool_use":
                start = block | {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(next(calls).text)]
            else:
                name = block["type"]
                start = {"type": name, name: ""}
                deltas = [{"type": f"{name}_delta", name: word} for word in words(block[name])]
                deltas += [{"type": "signature_delta", "signature": SIGNATURE}] * (name == "thinking")
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield None
        last = {"usage": {"input_tokens": None, "output_tokens": answer.output_tokens}} if usage else {}
        yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}} | last
        yield {"type": "message_stop"}

    def error(self, status, message):
        kinds = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}
        kind = kinds.get(status, "overloaded_error" if status in (200, 503, 529) else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}


class Gemini(Protocol):
    name, path = "gemini", r"/models/(.+):(streamG|g)enerateContent$"
    finishes = {"complete": "STOP", "calls": "STOP", "cut-off": "MAX_TOKENS", "filtered": "SAFETY"}

    def read(self, seen, body):
        found, config = re.search(self.path, seen.path.partition("?")[0]), body.get("generationConfig", {})
        seen.model, seen.stream = unquote(found[1]), found[2] != "g"
        seen.system = text_of(body.get("systemInstruction", {}).get("parts"))
        seen.max_output_tokens, seen.schema = config.get("maxOutputTokens"), config.get("responseJsonSchema")
        for tool in body.get("tools", ()):
            for each in tool["functionDeclarations"]:
                seen.tools[each["name"]] = each.get("parametersJsonSchema", each.get("parameters_json_schema"))
        for content in body["contents"]:
            parts = content["parts"]
            results = [part["functionResponse"] for part in parts if "functionResponse" in part]
            for result in results:
                seen.messages.append(Turn("tool", str(*result["response"].values()), call_id=result.get("id")))
            calls = [Call(c["name"], c["args"], c.get("id")) for part in parts if (c := part.get("functionCall"))]
            blobs = [part["inlineData"] for part in parts if "inlineData" in part]
            standard = str.maketrans("-_", "+/")
            files = [(each.get("mimeType", each.get("mime_type")), each["data"].translate(standard)) for each in blobs]
            if len(results) < len(parts):
                role = "assistant" if content["role"] == "model" else "user"
                seen.messages.append(Turn(role, text_of(parts), calls, files=files))

    def parts(self, answer, split):
        parts = [{"text": each} for each in split(answer.text)]
        parts += ({"functionCall": {"name": call.name, "args": as_object(call)}} for call in answer.calls)
        if not answer.reasoning:
            return parts
        signed = len(parts) - len(answer.calls) if answer.calls else 0
        parts[signed : signed + 1] = [part | {"thoughtSignature": SIGNATURE} for part in parts[signed : signed + 1]]
        return [{"text": answer.reasoning, "thought": True}, *parts]

    def chunk(self, seen, parts, answer=None):
        candidate = {"content": {"role": "model", "parts": parts}}
        body = {"candidates": [candidate], "modelVersion": seen.model, "responseId": "r1"}
        if answer:
            candidate["finishReason"] = self.finish(answer)
        if answer and answer.has_usage:
            body["usageMetadata"] = {
                "promptTokenCount": answer.input_tokens,
                "cachedContentTokenCount": answer.cached,
                "candidatesTokenCount": answer.output_tokens - answer.reasoning_tokens,
                "thoughtsTokenCount": answer.reasoning_tokens,
                "totalTokenCount": answer.input_tokens + answer.output_tokens,
            }
        return body

    def whole(self, seen, answer):
        return self.chunk(seen, self.parts(answer, lambda text: [text] * bool(text)), answer)

    def events(self, seen, answer):
        yield from (self.chunk(seen, [part]) for part in self.parts(answer, words))
        yield None
        yield self.chunk(seen, [{"text": ""}], answer)

    def error(self, status, message):
        names = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
        code = 503 if status == 200 else status
        return {"error": {"code": code, "message": message, "status": names.get(status, "UNAVAILABLE")}}


class Bedrock(Protocol):
    name, path = "bedrock", r"/model/(.+)/converse(-stream)?$"
    finishes = {"complete": "end_turn", "calls": "tool_use", "cut-off": "max_tokens", "filtered": "content_filtered"}
    content_type = "application/vnd.amazon.eventstream"
    broken = b"\x00\x00\x00\x20" + b"not a frame" * 4

    def read(self, seen, body):
        found = re.search(self.path, seen.path)
        seen.model, seen.stream = unquote(found[1]), bool(found[2])
        seen.system = text_of(body.get("system"))
        seen.max_output_tokens = body.get("inferenceConfig", {}).get("maxTokens")
        specs = (tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", ()) if "toolSpec" in tool)
        seen.tools = {spec["name"]: spec["inputSchema"]["json"] for spec in specs}
        if text_format := body.get("outputConfig", {}).get("textFormat"):
            seen.schema = json.loads(text_format["structure"]["jsonSchema"]["schema"])
        for message in body["messages"]:
            blocks = [block for block in message["content"] if "cachePoint" not in block]
            results = [block["toolResult"] for block in blocks if "toolResult" in block]
            seen.messages += (Turn("tool", text_of(each["content"]), call_id=each["toolUseId"]) for each in results)
            calls = [Call(c["name"], c["input"], c["toolUseId"]) for block in blocks if (c := block.get("toolUse"))]
            files = [
                (f"{prefix}/{block[name]['format']}", block[name]["source"]["bytes"])
                for block in blocks
                for name, prefix in (("image", "image"), ("document", "application"))
                if name in block
            ]
            if len(results) < len(blocks):
                seen.messages.append(Turn(message["role"], text_of(blocks), calls, files=files))

    def usage(self, answer):
        counts = {
            "inputTokens": answer.input_tokens - answer.cached,
            "cacheReadInputTokens": answer.cached,
            "outputTokens": answer.output_tokens,
            "totalTokens": answer.input_tokens + answer.output_tokens,
        }
        return {"metrics": {"latencyMs": 1}} | ({"usage": counts} if answer.has_usage else {})

    def whole(self, seen, answer):
        thought = {"reasoningContent": {"reasoningText": {"text": answer.reasoning, "signature": SIGNATURE}}}
        content = [thought] * bool(answer.reasoning) + [{"text": answer.text}] * bool(answer.text)
        content += ({"toolUse": {"toolUseId": c.id, "name": c.name, "input": as_object(c)}} for c in answer.calls)
        message = {"role": "assistant", "content": content}
        return {"output": {"message": message}, "stopReason": self.finish(answer)} | self.usage(answer)

    def events(self, seen, answer):
        yield "messageStart", {"role": "assistant"}
        thought = [{"reasoningContent": {"text": answer.reasoning}}, {"reasoningContent": {"signature": SIGNATURE}}]
        blocks = [(None, thought)] * bool(answer.reasoning)
        blocks += [(None, [{"text": word} for word in words(answer.text)])] * bool(answer.text)
        for call in answer.calls:
            start = {"toolUse": {"toolUseId": call.id, "name": call.name}}
            blocks.append((start, [{"toolUse": {"input": half}} for half in halves(call.text)]))
        for index, (start, deltas) in enumerate(blocks):
            if start:
                yield "contentBlockStart", {"contentBlockIndex": index, "start": start}
            yield from (("contentBlockDelta", {"contentBlockIndex": index, "delta": delta}) for delta in deltas)
            yield "contentBlockStop", {"contentBlockIndex": index}
        yield None
        yield "messageStop", {"stopReason": self.finish(answer)}
        yield "metadata", self.usage(answer)

    def frame(self, event):
        name, payload = event
        kind = "exception" if name.endswith("Exception") else "event"
        pairs = ((":message-type", kind), (f":{kind}-type", name), (":content-type", "application/json"))
        headers = b"".join(
            bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for key, value in pairs
        )
        data = json.dumps(payload).encode()
        prelude = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
        message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
        return message + struct.pack(">I", zlib.crc32(message))

    def error(self, status, message):
        return {"message": message}

    def error_event(self, message):
        return "serviceUnavailableException", {"message": message}


PROTOCOLS = (Chat(), Responses(), Anthropic(), Gemini(), Bedrock())
