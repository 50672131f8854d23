import asyncio
import subprocess
import sys
import time

import pytest

from pointsman.tools.contract import MAX_OUTPUT, ToolError

BACKGROUND = "sleep 600 & echo $! > draft; mv draft pid; "


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


async def background_job_ends(workspace):
    def ended():
        command = ["ps", "-o", "stat=", "-p", (workspace / "pid").read_text().strip()]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()[:1] in ("", "Z")

    await until(ended)


async def test_output_status_folder_and_no_input(workspace, use):
    output = await use("bash", command=r"pwd; cat; printf '\xff\n' >&2; exit 3")
    assert output == f"{workspace}\n\ufffd\n[Exit status 3.]"


async def test_keys_are_removed(use, monkeypatch):
    secrets = "OPENAI_API_KEY GEMINI_API_KEY OFFICE_LOGIN AWS_SECRET_ACCESS_KEY TEMPORAL_API_KEY OPENAI_CUSTOM_HEADERS"
    for name in secrets.split():
        monkeypatch.setenv(name, "hush-hush")
    monkeypatch.setenv("ORDINARY", "visible")
    assert await use("bash", command="env | grep -e hush-hush -e ^ORDINARY") == "ORDINARY=visible\n"


async def test_long_output_keeps_its_start_and_end(use):
    output = await use("bash", command="seq 1000000")
    assert len(output) <= MAX_OUTPUT
    assert output.startswith("1\n2\n")
    assert output.endswith("\n1000000\n")
    assert "bytes of output are left out" in output


async def test_endless_output_is_stopped(use):
    with pytest.raises(ToolError, match="printed over 200 MB"):
        await use("bash", command="yes")


async def test_background_jobs_end_with_the_command(workspace, use):
    assert await use("bash", command=BACKGROUND + "echo done") == "done\n"
    await background_job_ends(workspace)


async def test_a_timeout_ends_the_group_and_keeps_the_output(workspace, use):
    with pytest.raises(ToolError, match=r"timed out after 1 seconds.*\nso far"):
        await use("bash", command=BACKGROUND + "echo so far; trap '' TERM; wait", timeout=1)
    await background_job_ends(workspace)


async def test_cancelling_ends_the_group(workspace, use):
    running = asyncio.create_task(use("bash", command=BACKGROUND + "wait"))
    await until((workspace / "pid").exists)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await background_job_ends(workspace)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt orphans")
@pytest.mark.parametrize("start", ["setsid sleep 600 &", "set -m; sleep 600 &", "timeout 600 sleep 600 &"])
async def test_a_job_that_leaves_the_group_ends_too(start, workspace, use):
    await use("bash", command=f"({start} echo $! > pid); sleep 0.1")
    await background_job_ends(workspace)


async def test_the_command_ends_with_a_killed_parent(workspace):
    script = f"""
import asyncio
from pointsman.tools.contract import ToolContext
from pointsman.tools.shell import run_shell
asyncio.run(run_shell({BACKGROUND + "wait"!r}, ToolContext(), timeout=600))
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=workspace) as parent:
        await until((workspace / "pid").exists)
        parent.kill()
    await background_job_ends(workspace)


async def test_the_timeout_holds_while_the_loop_is_blocked(workspace, use):
    running = asyncio.create_task(use("bash", command="touch began; sleep 1; touch late", timeout=0.3))
    await until((workspace / "began").exists)
    time.sleep(1.2)
    with pytest.raises(ToolError, match="timed out"):
        await running
    assert not (workspace / "late").exists()


async def test_a_closed_pipe_ends_its_writer_quietly(use):
    assert await use("bash", command="yes | head -1") == "y\n"


async def test_binary_output_is_a_note(use):
    assert "50,000 bytes of output that is not UTF-8" in await use(
        "bash", command=r"head -c 50000 /dev/zero | tr '\0' '\377'"
    )
