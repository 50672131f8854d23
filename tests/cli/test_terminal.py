"""The command in a process of its own, on a real terminal."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.servers import Call, Say
from support.teams import SIMPLE, STAGED, planning

pty = pytest.importorskip("pty", reason="terminals and signals are tested on POSIX")
COMMAND = [sys.executable, "-m", "pointsman"]


def hear_signals():
    """The tests may have been started in the background or under nohup, where these are ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class Terminal:
    def __init__(self, *arguments):
        self._master, slave = pty.openpty()
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "160"}
        self.process = subprocess.Popen(
            [*COMMAND, *arguments], stdin=slave, stdout=slave, stderr=slave, env=environment
        )
        os.close(slave)
        self._unread = b""

    def expect(self, words):
        while words.encode() not in self._unread:
            self._unread += os.read(self._master, 65536)
        self._unread = self._unread.partition(words.encode())[2]

    def type(self, line):
        os.write(self._master, f"{line}\n".encode())


def test_it_asks_for_trust_and_before_each_consequential_call(configure, server):
    server.script = [*(Call("bash", {"command": f"touch {name}"}) for name in ("yes", "no")), "All over."]
    configure(tools=["bash"], trust=False)
    terminal = Terminal("run", SIMPLE)
    for question, answer in [("Trust it?", "y"), ("touch yes", ""), ("Allow it?", "y"), ("Allow it?", "n")]:
        terminal.expect(question)
        if answer:
            terminal.type(answer)
    terminal.expect("All over.")
    assert (terminal.process.wait(), Path("yes").exists(), Path("no").exists()) == (0, True, False)


def test_it_shows_work_as_it_happens(configure, server):
    server.script = planning(Say("streaming " * 5000, gap=0.02))
    configure()
    terminal = Terminal("run", STAGED)
    for words in ("Route: team", "Collect · researcher · office:big", "streaming", "0 of 2 tasks"):
        terminal.expect(words)
    terminal.process.send_signal(signal.SIGINT)
    terminal.expect("Cancelled: 2 calls")
    assert terminal.process.wait() == 130


def test_ctrl_c_at_a_question_leaves_the_call_waiting(command, configure, server):
    server.script = [Call("bash", {"command": "touch ran"}), "Done."]
    configure(tools=["bash"])
    terminal = Terminal("run", SIMPLE)
    terminal.expect("Allow it?")
    terminal.process.send_signal(signal.SIGINT)
    terminal.expect("Cancelled")
    assert (terminal.process.wait(), Path("ran").exists()) == (130, False)
    command("approve", "last")
    assert Path("ran").exists()


@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
def test_a_signal_ends_calls_and_tools_and_reports_the_spend(configure, server, name):
    Path("stubborn.py").write_text("import os, time\nos.system('echo noise')\ndef nap() -> str:\n    time.sleep(600)\n")
    server.script = (Call("bash", {"command": "echo $$ > pid; sleep 600"}), Call("nap"))
    configure(tools=["bash", "stubborn:nap"])
    process = subprocess.Popen(
        [*COMMAND, "run", SIMPLE, "--yes", "--json"], stdout=subprocess.PIPE, text=True, preexec_fn=hear_signals
    )
    while not (Path("pid").exists() and Path("pid").read_text()):
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(getattr(signal, name))
    result = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, result["status"], result["usage"]["input_tokens"]) == (
        130,
        "cancelled",
        server.input_tokens,
    )
    state = subprocess.run(["ps", "-o", "stat=", "-p", Path("pid").read_text().strip()], capture_output=True, text=True)
    assert state.stdout.strip()[:1] in ("", "Z")
