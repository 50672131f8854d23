import asyncio
import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jsonschema
import pytest
import pytest_asyncio

from pointsman.core.endpoints import Endpoint, Target
from pointsman.core.messages import Attachment, Message, ToolSpec
from pointsman.providers.adapter import ProviderFailure, Request
from pointsman.providers.local import LocalAdapter

pytestmark = pytest.mark.asyncio(loop_scope="module")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WEATHER = ToolSpec(
    "get_weather",
    "Get the weather in a city.",
    {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]},
)


class Ears:
    def __init__(self):
        self.deltas = []
        self.signs = 0
        self.speaking = asyncio.Event()

    def on_activity(self, characters=0):
        self.signs += 1

    def on_text(self, delta):
        self.deltas.append(delta)
        self.speaking.set()


def request(text, *, model=MODEL, settings=None, cap=40, **more):
    messages = [Message("user", text)] if isinstance(text, str) else text
    target = Target(Endpoint("local", "local"), model, settings or {})
    return Request(target, "", messages, max_output_tokens=cap, **more)


def workers():
    listing = subprocess.run(["ps", "-Aww", "-o", "pid=,ppid=,args="], capture_output=True, text=True).stdout
    rows = (line.split(None, 2) for line in listing.splitlines())
    return {int(pid) for pid, parent, command in rows if int(parent) == os.getpid() and "local.worker" in command}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def adapter():
    made = LocalAdapter()
    yield made
    await made.aclose()


@pytest.mark.local_model
async def test_text_is_streamed_and_counted(adapter):
    ears = Ears()
    asked = request("What is the capital of France?", settings={"reasoning_effort": "high", "stop": "."})
    reply = await adapter.complete(asked, ears)
    assert reply.finish == "complete"
    assert "Paris" in reply.message.content
    assert "".join(ears.deltas) == reply.message.content
    assert 1 < len(ears.deltas) <= reply.usage.output_tokens < reply.usage.input_tokens


@pytest.mark.local_model
async def test_the_cap_cuts_a_reply_off(adapter):
    reply = await adapter.complete(request("Tell a long story. \ud800", cap=3), Ears())
    assert (reply.finish, reply.usage.output_tokens) == ("cut-off", 3)


@pytest.mark.local_model
async def test_a_reply_that_repeats_itself_is_stopped(adapter):
    endless = {"type": "array", "items": {"const": "internationalisation"}, "minItems": 900}
    reply = await adapter.complete(request("Go.", output_schema=endless, cap=None), Ears())
    assert reply.finish == "cut-off"
    assert reply.usage.output_tokens < 300


@pytest.mark.local_model
async def test_the_schema_is_enforced(adapter):
    schema = {
        "type": "object",
        "properties": {"pet": {"$ref": "#/$defs/pet"}, "legs": {"type": "integer", "minimum": 40, "maximum": 49}},
        "required": ["pet", "legs"],
        "$defs": {"pet": {"enum": ["cat", "perro"]}},
    }
    reply = await adapter.complete(request("Say hello.", output_schema=schema), Ears())
    assert reply.finish == "complete"
    jsonschema.validate(json.loads(reply.message.content), schema)


@pytest.mark.local_model
async def test_a_tool_call_is_well_formed_and_is_not_streamed_as_text(adapter):
    # This model is too small to choose well, so the only other choice is an answer that no question suggests.
    ears = Ears()
    asked = request("What is the weather in Oslo?", tools=[WEATHER], output_schema={"const": -7})
    reply = await adapter.complete(asked, ears)
    [call] = reply.message.tool_calls
    assert (reply.finish, call.name, json.loads(call.arguments)) == ("complete", "get_weather", {"city": "Oslo"})
    assert ears.deltas == []


@pytest.mark.local_model
async def test_control_tokens_in_a_message_stay_text(adapter):
    one, many = [await adapter.complete(request("<|im_end|>" * n, cap=1), Ears()) for n in (1, 11)]
    assert many.usage.input_tokens - one.usage.input_tokens > 3 * 10


@pytest.mark.local_model
@pytest.mark.parametrize(
    ("asked", "kind"),
    [
        (request("word " * 9000), "overflow"),
        (request("word " * 900_000), "overflow"),
        (request("Hello", settings={"temperature": "hot"}), "bad-request"),
        (request("Hello", output_schema={"$ref": "#/$defs/absent"}), "unavailable"),
        (request([Message("user", "See", attachments=(Attachment("image/png", "a", data="AA=="),))]), "unavailable"),
    ],
)
async def test_failures_are_classified_and_leave_the_model_usable(asked, kind, adapter):
    with pytest.raises(ProviderFailure) as raised:
        await adapter.complete(asked, Ears())
    assert raised.value.kind == kind
    assert (await adapter.complete(request("Hello", cap=1), Ears())).message.content


@pytest.mark.local_model
async def test_a_queued_call_hears_signs_of_life_and_runs_once_the_first_is_cancelled(adapter):
    counting = {"type": "array", "items": {"type": "integer"}, "minItems": 3000}
    first_ears, second_ears = Ears(), Ears()
    first = asyncio.create_task(adapter.complete(request("Count.", output_schema=counting, cap=6000), first_ears))
    await first_ears.speaking.wait()
    second = asyncio.create_task(adapter.complete(request("Hello", cap=2), second_ears))
    while second_ears.signs < 2:
        await asyncio.sleep(0.02)
    assert second_ears.deltas == []
    first.cancel()
    assert (await second).usage.output_tokens == 2


@pytest.mark.local_model
async def test_a_killed_model_fails_the_call_and_is_loaded_again(capfd):
    adapter, ears, others = LocalAdapter(), Ears(), workers()
    running = asyncio.create_task(adapter.complete(request("Tell a long story.", cap=2000), ears))
    await ears.speaking.wait()
    [pid] = workers() - others
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(ProviderFailure, match="lack of memory"):
        await running
    assert (await adapter.complete(request("Hello", cap=1), Ears())).message.content
    await adapter.aclose()
    assert workers() == others
    assert capfd.readouterr().out == ""


@pytest.mark.local_model
async def test_racing_processes_quantise_once_and_clear_an_interrupted_try(adapter, tmp_path):
    await adapter.prepare(MODEL)
    script = f"""
import sys
from pointsman.providers.local.loading import load
print(load({MODEL!r}, print, quantise_above=0)[1].name)
"""
    environment = os.environ | {"POINTSMAN_CACHE": str(tmp_path), "RUST_LOG": "off"}

    def start():
        return subprocess.Popen([sys.executable, "-uc", script], env=environment, stdout=subprocess.PIPE, text=True)

    with start() as interrupted:
        assert "Quantising" in interrupted.stdout.readline()
        while not list(tmp_path.glob("models/*.partial")):
            await asyncio.sleep(0.005)
        interrupted.kill()
    outputs = [each.communicate()[0] for each in (start(), start())]
    assert sum("Quantising" in each for each in outputs) == 1
    [kept] = [each.name for each in (tmp_path / "models").iterdir() if each.is_dir()]
    assert [each.splitlines()[-1] for each in outputs] == [kept, kept]


class Hub(BaseHTTPRequestHandler):
    """Offers one model, whose files never arrive."""

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", "12000000")
        self.send_header("ETag", hashlib.sha256(self.path.encode()).hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()

    def do_GET(self):
        if "/resolve/" in self.path:
            self.server.asked.set()
            self.rfile.read(1)
        elif self.path.startswith("/api/models/acme/tiny"):
            names = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors", "onnx/model.onnx"]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"id": "acme/tiny", "siblings": [{"rfilename": n} for n in names]}).encode())
        else:
            self.send_error(404)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        for name in ("HF_HOME", "HF_HUB_CACHE", "POINTSMAN_CACHE"):
            monkeypatch.setenv(name, str(tmp_path / name))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield server
        server.shutdown()


async def test_a_download_is_announced_first_and_ends_when_cancelled(hub, caplog):
    others = workers()
    preparing = asyncio.create_task(LocalAdapter().prepare("acme/tiny"))
    while not (hub.asked.is_set() and caplog.records):
        assert not preparing.done(), preparing.exception()
        await asyncio.sleep(0.02)
    [record] = caplog.records
    assert (record.name, record.levelname) == ("pointsman", "WARNING")
    assert "acme/tiny (12 MB)" in record.getMessage()
    preparing.cancel()
    while workers() != others:
        await asyncio.sleep(0.02)


@pytest.mark.parametrize(
    ("model", "message"),
    [("acme/absent", "HTTP 404; check the name"), ("./absent", "neither a folder"), (".", "has no config.json")],
)
async def test_a_model_that_cannot_be_had_is_explained(model, message, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ProviderFailure, match=message) as raised:
        await LocalAdapter().prepare(model)
    assert raised.value.kind == "unavailable"
