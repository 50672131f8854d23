"""The command, from goal to answer, on a real model."""

import json
import signal
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.local_model, pytest.mark.timeout(600)]

MODEL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
# A model this small can ramble until it is cut off.
ONE_SENTENCE = f'{{ model = "{MODEL}", settings = {{ stop = "." }} }}'
CONFIG = f"""
[defaults]
model = "{MODEL}"

[[agents]]
name = "researcher"
description = "Finds facts."
system_prompt = "You find facts. Answer in one short sentence."

[[agents]]
name = "writer"
description = "Writes short texts."
system_prompt = "You write short texts. Answer in one short sentence."

[[model_routing.rules]]
match = {{ phase = "worker", leaf = true }}
route = {ONE_SENTENCE}

[[model_routing.rules]]
match = {{ phase = "worker" }}
route = {ONE_SENTENCE}

[[model_routing.rules]]
match = {{ phase = "synthesis" }}
route = {ONE_SENTENCE}
"""


def start(folder, *arguments):
    command = [sys.executable, "-m", "pointsman", "run", "--json", *arguments]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def run(folder, *arguments):
    process = start(folder, *arguments)
    out, err = process.communicate()
    assert process.returncode == 0, err
    return json.loads(out)


def test_a_simple_goal_takes_one_call(tmp_path):
    result = run(tmp_path, "--model", MODEL, "What is the capital of France?")
    assert "Paris" in result["output"]
    [call] = result["calls"]
    assert (call["phase"], call["endpoint"], call["cost"]) == ("short-circuit", "local", 0)
    assert call["output_tokens"] > 0


def test_a_staged_goal_is_planned_shared_out_and_synthesised(tmp_path):
    (tmp_path / "team.toml").write_text(CONFIG)
    goal = "First research where bananas grow, then write a report about bananas."
    result = run(tmp_path, "--config", "team.toml", goal)
    assert (result["status"], result["routing_decision"]["mode"]) == ("ok", "team")
    first, *workers, last = result["calls"]
    assert (first["phase"], last["phase"]) == ("coordinator", "synthesis")
    assert {call["agent"] for call in workers} == {"researcher", "writer"}
    assert {call["rule"] for call in workers} == {0, 1}
    assert "banana" in json.dumps(result["tasks"]).lower()
    assert result["output"]


def test_ctrl_c_ends_a_run_that_is_busy_with_the_model(tmp_path):
    with start(tmp_path, "--model", MODEL, "Tell a very long story.") as process:
        assert any(line.startswith("Route:") for line in process.stderr)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate()
    assert (process.returncode, json.loads(out)["status"]) == (130, "cancelled")
