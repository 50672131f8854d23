"""fixtures/temporal-1.json has the inputs and signals that format 1 wrote for a run that waits for an approval."""

import json
from pathlib import Path

from pointsman import Agent, Orchestrator
from pointsman.testing import ScriptedModel

WORKFLOWS = json.loads((Path(__file__).parent.parent / "fixtures/temporal-1.json").read_text())


async def test_a_history_of_format_1_opens_and_resumes(temporal, tmp_path, monkeypatch):
    from temporalio.client import Client

    from pointsman import Worker

    monkeypatch.chdir(tmp_path)
    client, run = await Client.connect(temporal), WORKFLOWS[0]
    handle = await client.start_workflow(run["type"], run["input"], id=run["id"], task_queue="unserved")
    for name, payload in run["signals"]:
        await handle.signal(name, payload)
    await handle.terminate()

    model = ScriptedModel(["Saved."])
    config = {"model": "openai:gpt-5", "agents": [Agent(name="writer", tools=["file_write"])], "temporal": temporal}
    async with Worker(stand_in=model, **config), Orchestrator(store=tmp_path / "store", **config) as orchestrator:
        result = await orchestrator.resume(run["id"].removeprefix("pointsman/"), approve=True)
    assert (result.status, result.output, len(result.calls)) == ("ok", "Saved.", 3)
    assert (tmp_path / "note.txt").read_text() == "A draft."


def test_every_signal_of_format_1_is_read_whole(temporal):
    from pointsman.temporal.messages import decode_signal, encode

    def holds(now, was):
        if isinstance(was, dict):
            return all(holds(now[key], value) for key, value in was.items())
        return all(map(holds, now, was)) and len(now) == len(was) if isinstance(was, list) else now == was

    signals = [each for workflow in WORKFLOWS for _, payload in workflow["signals"] for each in json.loads(payload)]
    assert {"accepted", "turn", "event", "reserve", "answer", "release", "ending"} == {next(iter(s)) for s in signals}
    for signal in signals:
        assert holds(encode(decode_signal(signal)), signal), signal
