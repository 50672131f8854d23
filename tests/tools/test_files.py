import asyncio
import os
import re
import textwrap

import pytest

from pointsman.core.errors import ConfigError
from pointsman.tools.builtin import BUILTIN_NAMES, builtin
from pointsman.tools.contract import MAX_OUTPUT, ToolContext, ToolError

OTHER_ARGUMENTS = {
    "file_read": {},
    "file_write": {"content": "changed"},
    "file_edit": {"old_text": "private", "new_text": "changed"},
    "grep": {"pattern": "private"},
    "glob": {"pattern": "*"},
}


def test_which_tools_are_consequential():
    assert [builtin(name).spec.name for name in BUILTIN_NAMES] == list(BUILTIN_NAMES)
    assert {name for name in BUILTIN_NAMES if builtin(name).consequential} == {"bash", "file_write", "file_edit"}
    with pytest.raises(ConfigError, match='did you mean "file_read"'):
        builtin("fileread")


@pytest.mark.parametrize("name", OTHER_ARGUMENTS)
async def test_a_path_outside_is_refused_before_approval_and_again_when_run(name, workspace):
    outside = workspace.with_name("work-other")
    outside.mkdir()
    (outside / "notes").write_text("private")
    for link, target in [("file", outside / "notes"), ("dir", outside), ("new", outside / "new"), ("loop", "loop")]:
        (workspace / link).symlink_to(target)
    context = ToolContext(workspace=workspace)
    paths = ["../work-other/notes", str(outside / "notes"), "file", "dir/notes", "new", "loop/../file", "no/../file"]
    for path in paths:
        arguments = {"path": path, **OTHER_ARGUMENTS[name]}
        with pytest.raises(ToolError, match="outside the workspace"):
            builtin(name).parse(arguments, context)
        with pytest.raises(ToolError, match="outside the workspace"):
            await builtin(name).run(arguments, context)
    assert [(each.name, each.read_text()) for each in outside.iterdir()] == [("notes", "private")]


@pytest.mark.parametrize("name", ["file_read", "file_write", "file_edit"])
async def test_what_is_not_a_file_is_refused(name, workspace, use):
    os.mkfifo(workspace / "pipe")
    (workspace / "loop").symlink_to("loop")
    for path, message in [("pipe", "not a regular"), (".", "folder"), ("a\0b", "not a valid"), ("loop", "Cannot use")]:
        with pytest.raises(ToolError, match=message):
            await use(name, path=path, **OTHER_ARGUMENTS[name])


async def test_write_then_read_through_a_link_inside(workspace, use):
    await use("file_write", path="a/b/c.txt", content="héllo\n")
    (workspace / "link").symlink_to("a/b/c.txt")
    await use("file_edit", path="link", old_text="llo", new_text="!")
    assert await use("file_read", path=str(workspace / "a/b/c.txt")) == "hé!\n"
    assert (workspace / "link").is_symlink()


async def test_following_the_notes_reads_every_line_once(workspace, use):
    lines = [f"{number} {'語' * (number % 90)}" for number in range(9000)]
    (workspace / "big").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    seen, offset = [], 1
    while offset:
        page = await use("file_read", path="big", offset=offset)
        assert len(page) <= MAX_OUTPUT
        note = re.search(r"\n\[.*offset=(\d+)\.\]$", page)
        seen += page[: note.start() if note else None].split("\n")
        offset = note and int(note[1])
    assert seen == lines


async def test_reading_odd_files(workspace, use):
    (workspace / "empty").touch()
    (workspace / "wide").write_text("x" * 1_000_000 + "\nnext\n")
    with open(workspace / "binary", "wb") as file:
        file.truncate(10**10)
    assert "empty" in await use("file_read", path="empty")
    assert (await use("file_read", path="wide")).endswith("start at offset=2.]")
    assert await use("file_read", path="wide", offset=2, limit=1) == "next\n"
    for arguments, message in [
        ({"path": "binary"}, "binary"),
        ({"path": "wide", "offset": 3}, "fewer than 3 lines"),
        ({"path": "absent"}, "does not exist"),
    ]:
        with pytest.raises(ToolError, match=message):
            await use("file_read", **arguments)
    with pytest.raises(ToolError, match="limit of 20 MB"):
        await use("file_edit", path="binary", old_text="a", new_text="b")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\nc\r\n", "a\nb", "1\n2\n3", b"\xef\xbb\xbf1\r\n2\r\n3\r\nc\r\n"),
        (b"a\r\nb", "b", "1\n2", b"a\r\n1\r\n2"),
        (b"a\r\nb\r\nc", "\nb\n", "\n", b"a\r\nc"),
        (b"x\r\nkeep\nx\n", "x", "1\n2", b"1\r\n2\r\nkeep\n1\n2\n"),
        (b"a\nb\n", "a\r\nb", "\\1\r\n2", b"\\1\n2\n"),
    ],
)
async def test_an_edit_keeps_line_ends_and_the_mode(before, old, new, after, workspace, use):
    file = workspace / "f"
    file.write_bytes(before)
    file.chmod(0o751)
    await use("file_edit", path="f", old_text=old, new_text=new, replace_all=True)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (after, 0o751)


@pytest.mark.parametrize(
    ("content", "old", "message"),
    [(b"a a", "a", "2 times"), (b"aaa", "aa", "2 times"), (b"a", "b", "not in the file"), (b"a\xe9", "a", "UTF-8")],
)
async def test_a_doubtful_edit_changes_nothing(content, old, message, workspace, use):
    (workspace / "f").write_bytes(content)
    with pytest.raises(ToolError, match=message):
        await use("file_edit", path="f", old_text=old, new_text="z")
    assert (workspace / "f").read_bytes() == content


async def test_edits_at_once_lose_nothing(workspace, use):
    (workspace / "f").write_text("".join(f"<{n}>" for n in range(40)))
    await asyncio.gather(*(use("file_edit", path="f", old_text=f"<{n}>", new_text=f"[{n}]") for n in range(40)))
    assert (workspace / "f").read_text() == "".join(f"[{n}]" for n in range(40))
    assert os.listdir(workspace) == ["f"]


async def test_the_run_store_is_out_of_reach_even_inside_the_workspace(workspace, use, monkeypatch):
    monkeypatch.setenv("POINTSMAN_HOME", str(workspace / "home"))
    (workspace / "home/runs").mkdir(parents=True)
    (workspace / "home/runs/runs.db").write_text("private")
    (workspace / "link").symlink_to("home/runs/runs.db")
    for name, arguments in OTHER_ARGUMENTS.items():
        with pytest.raises(ToolError, match="record of runs"):
            await use(name, path="link", **arguments)
    assert await use("grep", pattern="private") == "[No matches.]"


async def test_writing_to_a_folders_name_makes_no_file(workspace):
    with pytest.raises(ToolError, match="names a folder"):
        await builtin("file_write").run({"path": "notes/", "content": ""}, ToolContext(workspace=workspace))
    assert not (workspace / "notes").exists()


async def test_text_that_is_not_utf_8_is_neither_read_nor_written_back(workspace, use):
    (workspace / "f").write_bytes(before := "a\nMüller\n".encode("latin-1"))
    with pytest.raises(ToolError, match=r"not UTF-8 text \(byte 0xfc in line 2\)"):
        await use("file_read", path="f")
    with pytest.raises(ToolError, match="not UTF-8"):
        await use("file_write", path="f", content=await use("bash", command="cat f"))
    assert (workspace / "f").read_bytes() == before


async def test_writing_back_what_was_read_changes_nothing(workspace, use):
    (workspace / "f").write_bytes(before := "a\r\nü\r\n".encode("utf-8-sig"))
    await use("file_write", path="f", content=await use("file_read", path="f"))
    assert (workspace / "f").read_bytes() == before


@pytest.mark.parametrize(
    "old", ["if b:\n  return total - 1", "\t\treturn totl - 1", "if c:\n        return total - 1\n"]
)
async def test_a_failed_edit_shows_the_text_that_it_meant(old, workspace, use):
    (workspace / "f").write_text("def f():\n    total = 0\n    if b:\n        return total - 1\n    return None\n")
    with pytest.raises(ToolError, match=r"(?s)from line [34], is:.*\n        return total - 1$"):
        await use("file_edit", path="f", old_text=old, new_text="z")


async def test_a_failed_edit_is_not_pointed_at_a_line_that_is_only_somewhat_alike(workspace, use):
    (workspace / "f").write_text("return total - 1\n")
    with pytest.raises(ToolError, match="Read the file"):
        await use("file_edit", path="f", old_text="return count * 1", new_text="z")


BLOCK = "def f():\n    if a:\n        x()\n\n        y()\n    z()\n"


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("margin", ["", "  ", " " * 8])
async def test_lines_that_are_all_indented_otherwise_are_edited_at_the_files_indentation(margin, end, workspace, use):
    (workspace / "f").write_bytes(BLOCK.replace("\n", end).encode())
    old, new = (textwrap.indent(each, margin) for each in ("if a:\n    x()\n\n    y()\n", "if b:\n    w()\n    y()\n"))
    await use("file_edit", path="f", old_text=old, new_text=new)
    edited = "def f():\n    if b:\n        w()\n        y()\n    z()\n"
    assert (workspace / "f").read_bytes().decode() == edited.replace("\n", end)


@pytest.mark.parametrize(
    ("text", "old", "new", "error"),
    [
        (BLOCK, "y()\nz()", "w()", "nearest text"),
        (BLOCK * 2, "if a:\n    x()", "w()", "2 places are as near"),
        (BLOCK, "      if a:\n          x()", "w()", "nearest text"),
        (BLOCK, "if a:\n    x()", "    if a:\n        x()", "made already"),
        (BLOCK, "if a:\n    x()", "    if b:\n        x()", "nearest text"),
        (BLOCK, "if a:\n    x()", "if b:\n        x()", "nearest text"),
        (BLOCK, "if a:\n    x()", 'if a:\n    x("""one\ntwo""")', "nearest text"),
        ("all:\n\tcc a\n\tcc b\n", "cc a\ncc b", "cc a\ncc b\n\nclean:\n\trm x", "nearest text"),
        ("x = 1\nmax = 1\n", "  x = 1", "  x = 2", "nearest text"),
        (BLOCK, "x()", "x()", "nothing would change"),
        (f"if a:\n    v()\n{BLOCK}", "if a:\nx()", "w()", "from line 4"),
    ],
)
async def test_an_edit_whose_place_or_indentation_is_in_doubt_is_not_made(text, old, new, error, workspace, use):
    (workspace / "f").write_text(text)
    with pytest.raises(ToolError, match=error):
        await use("file_edit", path="f", old_text=old, new_text=new)
    assert (workspace / "f").read_text() == text
