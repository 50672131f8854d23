import io
import json
import os
import re
import subprocess
import sys

import pytest
from PIL import Image
from support.servers import Fail

SCANS = 5_000


def script(path, *arguments):
    return subprocess.run([sys.executable, path, *arguments], capture_output=True, text=True, timeout=250)


@pytest.mark.parametrize("live", [False, True])
def test_the_tiered_pipeline_costs_less(examples, server, monkeypatch, live):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-test")
    printed = script(examples / "cost_tiered_pipeline.py", *["--live"] * live).stdout
    assert re.findall(r"  claude-(\w+).* in .* out  \$", printed) == ["opus", "haiku", "sonnet", "opus"]
    tiered, flagship = map(float, re.search(r"costs \$(\S+) against \$(\S+),", printed).groups())
    assert 0 < tiered < flagship
    assert len(server.requests) == 8 * live


def scans(folder, count, padding):
    """Links to one file, so that many large scans take no disk."""
    folder.mkdir()
    Image.new("RGB", (32, 32)).save(image := io.BytesIO(), "PNG")
    (folder / "0.png").write_bytes(image.getvalue() + bytes(padding))
    for number in range(1, count):
        os.link(folder / "0.png", folder / f"{number}.png")
    return folder


def invoice(seen):
    assert len(seen.messages[0].files) == 1
    seen.body["messages"] = seen.messages[0].files = ()  # The server would keep every file.
    return {"number": re.search(r"(\d+)\.png", seen.user)[1], "supplier": "Acme", "total": 1.5}


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.timeout(600)
def test_a_batchs_memory_does_not_grow_with_its_files(examples, server, tmp_path):
    server.script = invoice
    measured = (
        "import atexit, runpy, sys; atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr));"
        "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    peaks = []
    for padding in (0, 60_000):
        done = script("-c", measured, examples / "invoice_batch.py", scans(tmp_path / str(padding), SCANS, padding))
        rows = [json.loads(line) for line in done.stdout.splitlines()]
        assert len(rows) == SCANS, done.stderr
        assert all(row["file"] == f"{row['number']}.png" for row in rows)
        peaks.append(int(re.search(r"VmHWM:\s+(\d+) kB", done.stderr)[1]) * 1024)
    assert peaks[1] - peaks[0] < SCANS * 60_000 / 10


def test_a_batch_pays_again_only_for_what_failed(examples, server, tmp_path):
    server.script = lambda seen: Fail(400) if "1.png" in seen.user else "No." if "2.png" in seen.text else invoice(seen)
    first = script(examples / "invoice_batch.py", folder := scans(tmp_path / "scans", 5, 0))
    assert (first.returncode, len(first.stdout.splitlines())) == (1, 3)
    server.script, before = {"number": "1", "supplier": "Acme", "total": 1}, len(server.requests)
    second = script(examples / "invoice_batch.py", folder, first.stderr.split()[-1])
    assert (second.returncode, len(second.stdout.splitlines()), len(server.requests) - before) == (0, 5, 2)
