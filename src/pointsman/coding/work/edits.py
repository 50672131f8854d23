"""Tracks which files one coder changes, and can take its changes back."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from pointsman.coding.context.kinds import TOOL_FOLDERS
from pointsman.core.files import MEGABYTE, home
from pointsman.tools.walk import walk_files

_LARGEST_KEPT = 20 * MEGABYTE
_DAY = 24 * 3600
_COPIES_DAYS = 30
_COPIES_BYTES = 200 * MEGABYTE
# The part of a command line that names what it writes: a redirection, an editing program's arguments, or a script.
_TARGETS = re.compile(
    r""">\|? *([^\s;&|<>]+)"""
    r"""|(?<![\w./-])(?:(?:sed|perl)(?: -\w+)* (?:-\w*i|--in-place)|(?:tee|mv|cp|rm|ln|touch|truncate|patch"""
    r"""|git (?:checkout|restore))(?= ))((?:'[^']*'|"[^"]*"|[^;&|\n'"])*)"""
    r"""|(?:patch|git apply)[^\n]{0,200}<<(.*)"""
    r"""|\b(?:python[\d.]*|node|ruby) (?:-[ce] |(?:- *)?<<)(?=.*(?:write|["']w["']|unlink))(.*)""",
    re.DOTALL,
)
_FORMATS = re.compile(r"format\b|fmt\b|\b(?:black|prettier)\b|--fix\b")
_LAYOUT = b" \t\r\n\"'(),;"


class Edits:
    """The user may be saving the same files meanwhile, so each is compared before and after every call."""

    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.realpath(root))
        self._originals: dict[str, bytes | None] = {}
        """What each file held before the coder could first write it; None if it did not exist."""
        self._last_seen: dict[str, bytes | None] = {}
        self._changed_by_others: set[str] = set()
        self._changed_by_either: set[str] = set()
        """Those that changed while a command ran that does not say that it writes them."""
        self._project_before: dict[str, tuple[int, int]] | None = None

    def real_path(self, path: str) -> str:
        """One name for a file however it is spelt or linked, relative to the root."""
        return Path(os.path.relpath(os.path.realpath(self._root / path), self._root)).as_posix()

    def before_write(self, path: str) -> None:
        place = self._root / path
        if path in self._originals:
            if self.content(path) != self._last_seen[path]:
                self._changed_by_others.add(path)
        elif not path.startswith("../"):
            with suppress(OSError, ValueError):
                if not place.exists():
                    self._originals[path] = self._last_seen[path] = None
                elif place.is_file() and place.stat().st_size <= _LARGEST_KEPT:
                    self._originals[path] = self._last_seen[path] = place.read_bytes()

    def before_command(self, likely: Iterable[str], watched: Callable[[str], bool] | None = None) -> None:
        """A command may write anything, but only the `likely` and the `watched` files are kept."""
        if self._project_before is None:
            self._project_before = self._project()
        also = filter(watched, self._project_before) if watched else ()
        for path in dict.fromkeys([*self._originals, *map(self.real_path, [*likely, *also])]):
            self.before_write(path)

    def after_write(self, path: str) -> None:
        if path in self._originals:
            self._last_seen[path] = self.content(path)

    def after_command(self, command: str) -> None:
        for path, before in self._last_seen.items():
            self._last_seen[path] = now = self.content(path)
            if now != before and not (self.writes(command, path) or _reformats(command, before, now)):
                self._changed_by_either.add(path)

    def writes(self, command: str, path: str) -> bool:
        """Whether a command line says that it writes the file, by its name, a glob, a link or its folder."""
        targets = " ".join(" ".join(groups) for groups in _TARGETS.findall(command))
        return any(
            fnmatchcase(os.path.basename(path), os.path.basename(word))
            or Path(path).is_relative_to(self.real_path(word))
            for word in set(re.findall(r"[^\s\0'\"(),]+", targets))
        )

    def original(self, path: str) -> bytes | None:
        """What a file held before the coder's edits. After someone else's save, that is the best that is known."""
        return self._originals[path] if path in self._originals and self._is_as_left(path) else self.content(path)

    def differences(self, wanted: Callable[[str], bool]) -> list[tuple[str, bytes | None, bytes | None]]:
        """Each wanted file that the coder may have changed, as it was and is. One not kept counts if new or gone."""
        known = self._project_before or {}
        found = []
        for path in filter(wanted, self.changed()):
            now = self.content(path)
            if path in self._originals:
                found.append((path, self.original(path), now))
            elif path not in known or now is None:
                found.append((path, b"" if path in known else None, now))
        return found

    def changed(self, *, by_commands: bool = True) -> list[str]:
        changed = [path for path, before in self._originals.items() if self.content(path) != before]
        if by_commands and (before := self._project_before) is not None:
            now = self._project()
            others = (before.keys() | now.keys()) - self._originals.keys()
            changed += sorted(path for path in others if before.get(path) != now.get(path))
        return changed

    def modified_since(self, time: float) -> list[str]:
        return [path for path, (modified, _) in self._project().items() if modified >= time * 1e9]

    def undo(self, name: str) -> Path | None:
        """Puts back the kept files that nobody else has changed. Returns the folder with their copies, if any.

        A save made while a command writes the same file looks like the coder's, so nothing is replaced before it is
        copied. The copies stay out of the project, where a check would find them.
        """
        mine = [path for path in self.changed(by_commands=False) if self._is_as_left(path)]
        folder, copied = self._copy(name, [path for path in mine if path not in self._changed_by_either])
        for path in copied:
            before, place = self._originals[path], self._root / path
            with suppress(OSError):
                if before is None:
                    place.unlink()
                elif self._last_seen[path] is not None or not place.exists():  # One that cannot be read has no copy.
                    place.write_bytes(before)
        return folder

    def keep_copies(self, name: str) -> str | None:
        """For unfinished edits that stay, which may have replaced uncommitted work. Returns a note for the user."""
        folder, copied = self._copy(name, [path for path in self.changed(by_commands=False) if self._originals[path]])
        if not (folder and copied):
            return None
        return f"Note: unfinished edits remain in {', '.join(copied)}. The earlier text is in {folder / 'before'}"

    def _copy(self, name: str, paths: Iterable[str]) -> tuple[Path | None, list[str]]:
        """A new folder with the files as they were and are, and those that could be copied."""
        folder, copied = None, []
        for path in (path for path in paths if self.real_path(path) == path):
            with suppress(OSError):
                (undone := home() / "undone").mkdir(parents=True, exist_ok=True)
                folder = folder or Path(tempfile.mkdtemp(prefix=f"{name}-", dir=undone))
                for version, content in (("before", self._originals[path]), ("after", self.content(path))):
                    if content is not None:
                        (copy := folder / version / path).parent.mkdir(parents=True, exist_ok=True)
                        copy.write_bytes(content)
                copied.append(path)
        if folder:
            _clear_old_copies(folder.parent)
        return folder, copied

    def _is_as_left(self, path: str) -> bool:
        return path not in self._changed_by_others and self.content(path) == self._last_seen[path]

    def content(self, path: str) -> bytes | None:
        try:
            return (self._root / path).read_bytes()
        except OSError:
            return None

    def _project(self) -> dict[str, tuple[int, int]]:
        """The time and size of every file, by which what a command wrote is found."""
        versions = {}
        for path in walk_files(self._root, skip=TOOL_FOLDERS):
            with suppress(OSError):
                stat = os.stat(f"{self._root}/{path}")
                versions[path] = stat.st_mtime_ns, stat.st_size
        return versions


def _reformats(command: str, before: bytes | None, now: bytes | None) -> bool:
    if before is None or now is None or not _FORMATS.search(command):
        return False
    return before.translate(None, _LAYOUT) == now.translate(None, _LAYOUT)


def _clear_old_copies(undone: Path) -> None:
    """Copies go after 30 days, and the oldest sooner if they take much room. Those of the last day always stay."""
    room = _COPIES_BYTES
    with suppress(OSError):  # Another run may be clearing them too.
        for made, folder in sorted(((folder.lstat().st_mtime, folder) for folder in undone.iterdir()), reverse=True):
            room -= sum(file.lstat().st_size for file in folder.rglob("*"))
            if time.time() - made > (_COPIES_DAYS if room >= 0 else 1) * _DAY:
                shutil.rmtree(folder, ignore_errors=True)
