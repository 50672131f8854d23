"""The child process that holds a model. It reads jobs and writes events, each one line of JSON.

A job is `{"id", "request"}`, or `{"id"}` alone to cancel one. An event has one of `notice`, `ready`, `busy`,
`text`, `finish` or `failure`, and the `id` of its job if it has one. Jobs run one at a time, in order.
"""

import json
import os
import re
import sys
import threading
import time
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from pointsman.providers.adapter import ProviderFailure
from pointsman.providers.local.loading import load

_PULSE_SECONDS = 0.25
# Text that ends in this much of one repeated piece will go on that way.
_LOOP = re.compile(r"(.{1,400}?)\1{5,}", re.DOTALL)
_LOOP_CHARACTERS = 600


class Worker:
    def __init__(self) -> None:
        # The engine prints to stdout, so events get their own copy of it.
        self._events = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        self._writing = threading.Lock()
        self._jobs: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self._wanted: set[int] = set()

    def serve(self, model: str) -> None:
        for duty in (self._listen, self._pulse):
            threading.Thread(target=duty, daemon=True).start()
        try:
            runner, folder = load(model, lambda notice: self._send(notice=notice))
            markers = _markers(folder)
        except BaseException as error:  # A panic in the engine is not an Exception.
            self._fail(None, error, "unavailable", f"cannot load {model}")
            return
        self._send(ready=True)
        while True:
            job = self._jobs.get()
            try:
                if job["id"] in self._wanted:
                    self._generate(runner, markers, job["id"], job["request"])
            except BaseException as error:
                self._fail(job["id"], error, "unavailable", "the local model failed")
            self._wanted.discard(job["id"])

    def _generate(self, runner: Any, markers: re.Pattern[str], job: int, request: dict[str, Any]) -> None:
        from mistralrs import ChatCompletionRequest

        for message in request["messages"]:
            # Otherwise a document could end its own turn and speak as the system.
            message["content"] = markers.sub(lambda found: f"{found[0][0]} {found[0][1:]}", message["content"])
        window = runner.max_sequence_length()
        prompt = "".join(message["content"] for message in request["messages"])
        overflow = ProviderFailure(
            "overflow", f"the prompt does not fit the model's context of {window} tokens", context_window=window
        )
        # No token is this long, so a huge prompt is refused without tokenising it.
        if len(prompt) > 32 * window:
            raise overflow
        prompt_tokens = len(runner.tokenize_text(prompt, False, None))
        if (room := window - prompt_tokens - 8 * len(request["messages"]) - 40) < 1:
            raise overflow
        request["max_tokens"] = min(request["max_tokens"], room)
        try:
            asked = ChatCompletionRequest(model="default", stream=True, **request)
        except (TypeError, ValueError, OverflowError) as error:
            raise ProviderFailure("bad-request", f"the local model refuses a setting: {error}") from None

        # Leaving the loop drops the stream, which is what stops the engine.
        tail = ""
        for count, chunk in enumerate(runner.send_chat_completion_request(asked), 1):
            if job not in self._wanted:
                return
            choice = chunk.choices[0]
            if text := choice.delta.content:
                self._send(id=job, text=text)
                tail = (tail + text)[-2400:]
            if choice.finish_reason:
                usage = chunk.usage
                tokens = [usage.prompt_tokens, usage.completion_tokens] if usage else [prompt_tokens, count]
                self._send(id=job, finish=choice.finish_reason, tokens=tokens)
                return
            if (loop := _LOOP.match(tail[::-1])) and loop.end() >= _LOOP_CHARACTERS:
                self._send(id=job, finish="length", tokens=[prompt_tokens, count])
                return
        raise ProviderFailure("transient", "the local model's reply ended before it was finished")

    def _listen(self) -> None:
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):
                break
            job = json.loads(line)
            if "request" in job:
                self._wanted.add(job["id"])
                self._jobs.put(job)
            else:
                self._wanted.discard(job["id"])
        os._exit(0)  # The parent has gone.

    def _pulse(self) -> None:
        """Reading a prompt gives no text for a long time. An engine that hangs uses no CPU, and so stays silent."""
        while True:
            used = time.process_time()
            time.sleep(_PULSE_SECONDS)
            if self._wanted and time.process_time() - used > _PULSE_SECONDS / 50:
                self._send(busy=True)

    def _fail(self, job: int | None, error: BaseException, kind: str, context: str) -> None:
        if isinstance(error, ProviderFailure):
            self._send(id=job, failure=str(error), kind=error.kind, window=error.context_window)
        else:
            self._send(id=job, failure=f"{context}: {' '.join(str(error).split())[:300]}", kind=kind)

    def _send(self, **event: Any) -> None:
        with self._writing:
            print(json.dumps(event), file=self._events, flush=True)


def _markers(folder: Path) -> re.Pattern[str]:
    """Matches the model's control tokens, such as `<|im_end|>`."""
    added = json.loads((folder / "tokenizer.json").read_bytes()).get("added_tokens", ())
    return re.compile("|".join(re.escape(each["content"]) for each in added if each.get("special")) or "(?!)")


if __name__ == "__main__":
    Worker().serve(sys.argv[1])
    os._exit(1)
