"""Tracks which files one coder changes, and can take its changes back."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pointsman.coding.context.kinds import TOOL_FOLDERS
from pointsman.core.files import MEGABYTE, home
from pointsman.tools.walk import walk_files

_LARGEST_KEPT = 20 * MEGABYTE


class Edits:
    """The user may be saving the same files meanwhile, so each is compared before and after every call."""

    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.realpath(root))
        self._originals: dict[str, bytes | None] = {}
        """What each file held before the coder could first write it; None if it did not exist."""
        self._last_seen: dict[str, bytes | None] = {}
        self._changed_by_others: set[str] = set()
        self._project_before: dict[str, tuple[int, int]] | None = None

    def real_path(self, path: str) -> str:
        """One name for a file however it is spelt or linked, relative to the root."""
        return Path(os.path.relpath(os.path.realpath(self._root / path), self._root)).as_posix()

    def before_write(self, path: str) -> None:
        place = self._root / path
        if path in self._originals:
            if self._content(path) != self._last_seen[path]:
                self._changed_by_others.add(path)
        elif not path.startswith("../"):
            with suppress(OSError, ValueError):
                if not place.exists():
                    self._originals[path] = self._last_seen[path] = None
                elif place.is_file() and place.stat().st_size <= _LARGEST_KEPT:
                    self._originals[path] = self._last_seen[path] = place.read_bytes()

    def before_command(self, likely: Iterable[str]) -> None:
        """A command may write anything, but only the `likely` files are kept for undoing."""
        if self._project_before is None:
            self._project_before = self._project()
        for path in dict.fromkeys([*self._originals, *map(self.real_path, likely)]):
            self.before_write(path)

    def after_call(self, written: str | None) -> None:
        for path in self._originals:
            if written in (None, path):
                self._last_seen[path] = self._content(path)

    def changed(self, *, by_commands: bool = True) -> list[str]:
        changed = [path for path, before in self._originals.items() if self._content(path) != before]
        if by_commands and (before := self._project_before) is not None:
            now = self._project()
            others = (before.keys() | now.keys()) - self._originals.keys()
            changed += sorted(path for path in others if before.get(path) != now.get(path))
        return changed

    def modified_since(self, time: float) -> list[str]:
        return [path for path, (modified, _) in self._project().items() if modified >= time * 1e9]

    def undo(self, name: str) -> Path | None:
        """Puts back the kept files that nobody else has changed. Returns the folder with their copies, if any.

        A save that was made while a command ran looks like the coder's, so nothing is replaced before it is copied.
        The copies stay out of the project, where a check would find them.
        """
        folder = None
        for path in self.changed(by_commands=False):
            before, now = self._originals[path], self._content(path)
            if path in self._changed_by_others or now != self._last_seen[path] or self.real_path(path) != path:
                continue
            with suppress(OSError):
                (undone := home() / "undone").mkdir(parents=True, exist_ok=True)
                folder = folder or Path(tempfile.mkdtemp(prefix=f"{name}-", dir=undone))
                for copy, content in ((folder / "before" / path, before), (folder / "after" / path, now)):
                    if content is not None:
                        copy.parent.mkdir(parents=True, exist_ok=True)
                        copy.write_bytes(content)
                if before is None:
                    (self._root / path).unlink()
                elif now is not None or not (self._root / path).exists():  # One that cannot be read has no copy.
                    (self._root / path).write_bytes(before)
        return folder

    def _content(self, path: str) -> bytes | None:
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
