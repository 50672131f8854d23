import asyncio
import os

import pytest

from pointsman.tools.contract import MAX_OUTPUT, ToolError


@pytest.fixture(autouse=True)
def tree(workspace):
    files = {
        ".gitignore": b"build/\n*.log\n",
        "top.py": b"\xef\xbb\xbfneedle\r\nhay\r\nNeedle two\r\n",
        "json.py": b"raise SystemExit('the workspace was imported')",
        "src/app.py": b"hay\nneedle\n",
        "src/run.log": b"needle\n",
        "src/web/app.ts": b"caf\xe9 needle",
        "build/out.py": b"needle\n",
        "image.bin": b"\0needle",
    }
    for name, content in files.items():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_bytes(content)
    (workspace.parent / "outside.py").write_text("needle")
    (workspace / "link.py").symlink_to("../outside.py")
    (workspace / "up").symlink_to("..")
    os.mkfifo(workspace / "pipe.py")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "needle$"}, ["top.py:1:needle", "src/app.py:2:needle", "src/web/app.ts:1:caf\ufffd needle"]),
        ({"pattern": "^needle", "path": "top.py", "ignore_case": True}, ["top.py:1:needle", "top.py:3:Needle two"]),
        ({"pattern": "needle", "path": "src", "glob": "*.{py,log}"}, ["src/app.py:2:needle"]),
        ({"pattern": "needle", "path": "build"}, ["build/out.py:1:needle"]),
        ({"pattern": "absent"}, ["[No matches.]"]),
    ],
)
async def test_grep(arguments, expected, use, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    assert (await use("grep", **arguments)).splitlines() == expected


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.py", ["json.py", "top.py", "src/app.py"]),
        ("./t*.py", ["top.py"]),
        ("src/*", ["src/app.py"]),
        ("src/" + "**/" * 200 + "app.*", ["src/app.py", "src/web/app.ts"]),
        ("WORKSPACE/src/web/", ["src/web/app.ts"]),
    ],
    ids=range(5),
)
async def test_glob(pattern, expected, use, workspace):
    assert (await use("glob", pattern=pattern.replace("WORKSPACE", str(workspace)))).splitlines() == expected


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("grep", {"pattern": "("}, "not a valid regular expression"),
        ("grep", {"pattern": "a", "path": "absent"}, "does not exist"),
        ("glob", {"pattern": "../*.py"}, "outside"),
        ("glob", {"pattern": "{a,b}" * 40}, "alternatives"),
    ],
)
async def test_bad_searches_are_explained(name, arguments, message, use):
    with pytest.raises(ToolError, match=message):
        await use(name, **arguments)


async def test_large_files_give_right_line_numbers_and_bounded_output(workspace, use):
    (workspace / "big").write_text("hay\n" * 600_000 + "x" * 3_000_000 + "pin" + "x" * 999 + "\npin\n")
    wide, short = (await use("grep", pattern="pin", path="big")).splitlines()
    assert wide.startswith("big:600001:...x")
    assert "pin" in wide
    assert len(wide) < 400
    assert short == "big:600002:pin"
    many = await use("grep", pattern="hay")
    assert len(many) < MAX_OUTPUT
    assert "more matches" in many.splitlines()[-1]


async def test_a_pattern_that_backtracks_does_not_freeze_the_loop(workspace, use):
    (workspace / "slow").write_text("a" * 60 + "!")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(use("grep", pattern="(a+)+$", path="slow"), 1)
