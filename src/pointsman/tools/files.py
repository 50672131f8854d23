"""The built-in file tools."""

import codecs
import os
import re
import stat
import sys
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from pydantic import Field

from pointsman.core.endpoints import KEY_REMOVED
from pointsman.core.errors import InputError
from pointsman.core.files import MEGABYTE, write_text
from pointsman.core.secrets import CUT_MARGIN
from pointsman.tools.access import Access
from pointsman.tools.contract import MAX_OUTPUT, ToolContext, ToolError
from pointsman.tools.function import FunctionTool

MAX_EDIT_BYTES = 20 * MEGABYTE
MAX_SKIP_BYTES = 1000 * MEGABYTE

# Leaves room for the note that says how to read on.
_PAGE = MAX_OUTPUT - 200
_CHUNK = 1 << 20
# These bound the search for what a failed edit meant, and how much of it is shown.
_SEARCHED_LINES, _SHOWN_LINES, _SHOWN_WIDTH = 5000, 30, 200
_changing = threading.Lock()


def confine(path: str, context: ToolContext, *, writing: bool = False) -> Path:
    """The real location of `path`, with every link followed, if tools may use it."""
    access = Access(context.workspace, context.granted_files)
    try:
        refusal = access.refusal(path, writing=writing)
    except (OSError, ValueError, RecursionError):
        raise ToolError(f"{path!r} is not a valid path.") from None
    if refusal:
        raise ToolError(f"{path} {refusal}")
    return Path(os.path.realpath(access.root / path))


class WorkspaceTool(FunctionTool[..., Any]):
    """A tool with a `path` argument, which `check` can refuse before anyone is asked to approve the call."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        check: Callable[[str, ToolContext], object] = confine,
        *,
        consequential: bool = False,
    ) -> None:
        super().__init__(function, name=name, consequential=consequential)
        self.read_only = self.idempotent = not consequential
        self._check = check

    def parse(self, arguments: dict[str, Any], context: ToolContext) -> dict[str, Any]:
        arguments = super().parse(arguments, context)
        self._check(arguments.get("path", "."), context)
        return arguments


def _read(
    context: ToolContext,
    path: str,
    offset: Annotated[int, Field(ge=0)] = 1,
    limit: Annotated[int, Field(ge=1)] = 2000,
) -> str:
    """Read a text file in the workspace.

    Args:
        path: The file, relative to the workspace.
        offset: The first line to read, counting from 1.
        limit: The most lines to read.
    """
    first = max(offset, 1)
    with _as_tool_error(path), open(_existing(path, context), "rb") as file:
        if b"\0" in file.read(8192):
            raise ToolError(f"{path} is binary, or text that is not UTF-8, so it cannot be shown.")
        _seek_line(file, first, path)
        data = file.read(4 * (_PAGE + CUT_MARGIN))
        whole = not file.read(1)
    text = _decode(data, path, first_line=first, final=whole).removeprefix("\ufeff").replace("\r\n", "\n")
    text = context.redactor.redact(text)[: None if whole else -CUT_MARGIN]
    if whole and not text:
        if first > 1:
            raise ToolError(f"{path} has fewer than {first} lines. Use a smaller offset.")
        return "[The file is empty.]"
    lines = text[:_PAGE].split("\n")
    if whole and len(text) <= _PAGE and len(lines) - text.endswith("\n") <= limit:
        return text
    if len(lines) == 1:
        return f"{lines[0]}\n[Line {first} is cut here. Any later lines start at offset={first + 1}.]"
    shown = lines[:-1][:limit]
    return "\n".join([*shown, f"[The file goes on. Read on with offset={first + len(shown)}.]"])


def _seek_line(file: BinaryIO, number: int, path: str) -> None:
    file.seek(0)
    left = number - 1
    while left and (chunk := file.read(_CHUNK)):
        if (count := chunk.count(b"\n")) >= left:
            file.seek(-len(chunk.split(b"\n", left)[-1]), os.SEEK_CUR)
            return
        left -= count
        if file.tell() > MAX_SKIP_BYTES:
            raise ToolError(f"Line {number} is beyond the first {MAX_SKIP_BYTES // MEGABYTE} MB of {path}.")


def _write(context: ToolContext, path: str, content: str) -> str:
    """Create a text file in the workspace, or replace all of its content.

    Args:
        path: The file, relative to the workspace. Missing folders are made.
        content: The whole text of the file.
    """
    with _as_tool_error(path):
        target = _writable(path, context)
        target.parent.mkdir(parents=True, exist_ok=True)
        with _write_lock(target):
            text = content
            if target.is_file():
                with open(target, "rb") as file:
                    old = file.read(MAX_EDIT_BYTES)
                _check_redacted_keys(old.decode(errors="replace"), content, path, context)
                text = _in_the_form_of(old, content, path)
            write_text(target, text)
    return f"Wrote {len(content)} characters to {path}."


def _edit(
    context: ToolContext,
    path: str,
    old_text: Annotated[str, Field(min_length=1)],
    new_text: str,
    replace_all: bool = False,
) -> str:
    """Replace a piece of text in a file in the workspace.

    Args:
        path: The file, relative to the workspace.
        old_text: The exact text to replace, with enough around it to occur only once.
        new_text: The text to put in its place.
        replace_all: Replace every occurrence.
    """
    target = _editable(path, context)
    with _as_tool_error(path), _write_lock(target):
        text = _decode(target.read_bytes(), path)
        edited, count = apply_edit(text, old_text, new_text, replace_all)
        _check_redacted_keys(text, new_text, path, context)
        write_text(target, edited)
    return f"Replaced {count} occurrence{'s' * (count != 1)} in {path}."


def _in_the_form_of(old: bytes, content: str, path: str) -> str:
    """`content` with the byte order mark and line ends of the file that it replaces, which a reader is not shown."""
    if "\ufffd" in content:
        _decode(old, path)
    if "\r" not in content and 0 < old.count(b"\r\n") == old.count(b"\n"):
        content = content.replace("\n", "\r\n")
    return "\ufeff" + content.removeprefix("\ufeff") if old.startswith(codecs.BOM_UTF8) else content


def _decode(data: bytes, path: str, *, first_line: int = 1, final: bool = True) -> str:
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(data, final)
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        raise ToolError(
            f"{path} is not UTF-8 text (byte 0x{data[error.start]:02x} in line {line}), so reading or changing it "
            "as text would damage it. It has to be converted to UTF-8 first."
        ) from None


def _check_redacted_keys(old: str, new: str, path: str, context: ToolContext) -> None:
    """A model reads a file with its keys hidden, and must not write that back over the real ones."""
    if KEY_REMOVED in new and (KEY_REMOVED not in old or context.redactor.redact(old) != old):
        raise ToolError(f'"{KEY_REMOVED}" stands for a key in {path} that would be lost. Edit only the other lines.')


def apply_edit(text: str, old: str, new: str, replace_all: bool) -> tuple[str, int]:
    """Matches whatever the line ends are. New lines end as the line where the match starts does."""
    plain, old, new = (each.replace("\r\n", "\n") for each in (text, old, new))
    if old == new:
        raise ToolError("new_text is the same as old_text, so nothing would change.")
    # Where new_text is there, the edit may be one of indentation that has been made.
    if old not in plain and not (new.strip() and new in plain):
        old, new = _reindented(plain, old, new) or (old, new)
    if not (count := plain.count(old)):
        made = "new_text is, so this edit may have been made already. " if new.strip() and new in plain else ""
        raise ToolError(f"old_text is not in the file. {made}{_how_to_match(plain, old)}")
    if not replace_all and plain.find(old, plain.find(old) + 1) >= 0:
        raise ToolError(
            f"old_text occurs {max(count, 2)} times. Include more of the text around it, or set replace_all."
        )
    if len(plain) + count * (len(new) - len(old)) > MAX_EDIT_BYTES:
        raise ToolError(f"The edit would take the file past the limit of {MAX_EDIT_BYTES // MEGABYTE} MB.")
    if plain == text:
        return text.replace(old, new), count

    # Where each CRLF stands in `plain`, to turn a position there into one in `text`.
    returns = [found.start() - index for index, found in enumerate(re.finditer("\r\n", text))]
    last_line_end = plain.rfind("\n")
    pieces, done, end, line_end = [], 0, 0, -1
    for _ in range(count):
        start = plain.index(old, end)
        end = start + len(old)
        if line_end < start:
            line_end = plain.find("\n", start) % (len(plain) + 1)
        nearest = line_end if line_end < len(plain) else last_line_end
        crlf = text[nearest + bisect_left(returns, nearest)] == "\r"
        pieces += [text[done : start + bisect_left(returns, start)], new.replace("\n", "\r\n") if crlf else new]
        done = end + bisect_left(returns, end)
    return "".join([*pieces, text[done:]]), count


def _reindented(text: str, old: str, new: str) -> tuple[str, str] | None:
    """The edit at the file's own indentation, if `old` is one run of its lines, all moved by the same amount.

    Each new line must be indented like the one that it replaces. Any other could be meant as it stands, or as moved.
    """
    lines, wanted = text.split("\n"), old.strip("\n").split("\n")
    bare, sought = ("\n".join(["", *map(str.strip, each), ""]) for each in (lines, wanted))
    if not old.strip() or (at := bare.find(sought)) < 0 or at != bare.rfind(sought):
        return None
    start = bare.count("\n", 0, at)
    found = lines[start : start + len(wanted)]
    given, real = (min(_indents(each), key=len) for each in (wanted, found))

    def moved(part: str) -> str:
        return "\n".join(real + line.removeprefix(given) if line.strip() else line for line in part.split("\n"))

    fits = list(map(str.rstrip, moved("\n".join(wanted)).split("\n"))) == list(map(str.rstrip, found))
    exact = old.replace("\n".join(wanted), "\n".join(found))
    if not fits or text.count(exact) != 1 or _indents(new.split("\n")) not in ([], _indents(wanted)):
        return None
    return exact, moved(new)


def _indents(lines: Sequence[str]) -> list[str]:
    return [line[: -len(line.lstrip())] for line in lines if line.strip()]


def _how_to_match(text: str, old: str) -> str:
    """Shows the lines that are most like `old`, which saves reading the file again."""
    lines, wanted = text.split("\n"), old.strip("\n").split("\n")[:_SHOWN_LINES]
    places: dict[str, list[int]] = {}
    for at, line in enumerate(map(str.strip, lines)):
        if 0 < len(line) <= _SHOWN_WIDTH:
            places.setdefault(line, []).append(at)
    longest_first = sorted(enumerate(map(str.strip, wanted)), key=lambda each: -len(each[1]))
    offset, anchor = next((each for each in longest_first if each[1] in places), longest_first[0])
    if anchor not in places and len(places) <= _SEARCHED_LINES:
        anchor = next(iter(get_close_matches(anchor[:_SHOWN_WIDTH], places, 1, cutoff=0.8)), "")
    if anchor in places:
        starts = [max(at - offset, 0) for at in places[anchor][:_SEARCHED_LINES]]
        sought = set(map(str.strip, wanted))
        shared = [len(sought.intersection(map(str.strip, lines[at : at + len(wanted)]))) for at in starts]
        best = max(shared)
        start, *others = (at for at, count in zip(starts, shared, strict=True) if count == best)
        also = f" ({len(others) + 1} places are as near, so include more of the text around it)" if others else ""
        if len(nearest := "\n".join(lines[start : start + len(wanted)])) <= _SHOWN_LINES * _SHOWN_WIDTH:
            return (
                f"Copy it exactly, with its indentation{also}. The nearest text, from line {start + 1}, is:\n{nearest}"
            )
    return "Read the file, and copy the text exactly, with its indentation."


def _existing(path: str, context: ToolContext) -> Path:
    target = confine(path, context)
    with _as_tool_error(path):
        mode = target.stat().st_mode
    if stat.S_ISDIR(mode):
        raise ToolError(f"{path} is a folder. Name a file.")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{path} is a pipe, socket or device, not a regular file.")
    return target


def _writable(path: str, context: ToolContext) -> Path:
    target = confine(path, context, writing=True)
    if path.endswith(("/", os.sep)):
        raise ToolError(f"{path} names a folder. Name a file; its folders are made as needed.")
    # Replacing a file needs only the folder's permission, so the file's own is checked here.
    if os.path.lexists(target) and not os.access(_existing(path, context), os.W_OK):
        raise ToolError(f"{path} is read-only.")
    return target


def _editable(path: str, context: ToolContext) -> Path:
    if _existing(path, context).stat().st_size > MAX_EDIT_BYTES:
        raise ToolError(f"{path} is larger than the limit of {MAX_EDIT_BYTES // MEGABYTE} MB for an edit.")
    return _writable(path, context)


@contextmanager
def _write_lock(target: Path) -> Iterator[None]:
    """One change at a time. Other processes are kept out by a lock on the folder, which leaves no file behind."""
    with _changing, ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # Some network file systems have no locks.
                folder = os.open(target.parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
        yield


@contextmanager
def _as_tool_error(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{path} does not exist. Check the path, which is relative to the workspace.") from None
    except OSError as error:
        raise ToolError(f"Cannot use {path}: {error.strerror}.") from None
    except InputError as error:
        raise ToolError(str(error)) from None


file_read = WorkspaceTool("file_read", _read, _existing)
file_write = WorkspaceTool("file_write", _write, _writable, consequential=True)
file_edit = WorkspaceTool("file_edit", _edit, _editable, consequential=True)
