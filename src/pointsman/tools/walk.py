"""Lists a folder's files as git would see them, with or without git."""

import os
import re
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

_IGNORE_FILE_LIMIT = 1_000_000
# In a pattern's regular expression: a star, and the fixed text up to the next star of the same name.
_BETWEEN_STARS = re.compile(r"\[\^/\]\*((?:\[\^/\]|[^/])*?)(?=\[\^/\]\*)")


class _Rule(NamedTuple):
    pattern: re.Pattern[str]
    start: int | None
    """Where the part of a path that it judges begins; None if it judges the name alone."""
    folders_only: bool
    ignores: bool


def walk_files(root: Path, *, skip: Container[str] = ()) -> Iterator[str]:
    """The regular files under `root`, as relative POSIX paths, in a stable order.

    It leaves out `.git`, the names in `skip`, what a `.gitignore` or `.git/info/exclude` under `root` ignores, and
    what it cannot read. A link to a file counts if the file lies under `root`; a link to a folder is not entered.
    """
    top = os.path.realpath(root)
    folders = [("", _rules_in(os.path.join(top, ".git", "info", "exclude"), ""))]
    while folders:
        prefix, rules = folders.pop()
        try:
            with os.scandir(os.path.join(top, prefix)) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError:
            continue
        rules = _rules_in(os.path.join(top, prefix, ".gitignore"), prefix) + rules
        inner = []
        for entry in entries:
            path = prefix + entry.name
            if entry.name == ".git" or entry.name in skip:
                continue
            is_folder = entry.is_dir(follow_symlinks=False)
            if _ignored(path, entry.name, is_folder, rules):
                continue
            if is_folder:
                inner.append((path + "/", rules))
            elif _is_file_under(entry, top):
                yield path
        folders += reversed(inner)


def _is_file_under(entry: os.DirEntry[str], top: str) -> bool:
    if not entry.is_symlink():
        return entry.is_file()
    target = Path(os.path.realpath(entry))
    return target.is_relative_to(top) and ".git" not in target.relative_to(top).parts and os.path.isfile(target)


def _rules_in(file: str, prefix: str) -> list[_Rule]:
    """The file's rules, the last and strongest first."""
    # Git does not follow a linked ignore file either.
    if not os.path.isfile(file) or os.path.islink(file):
        return []
    try:
        with open(file, encoding="utf-8-sig", errors="surrogateescape") as lines:
            text = lines.read(_IGNORE_FILE_LIMIT)
    except OSError:
        return []
    rules = []
    for line in reversed(text.split("\n")):
        glob = (line if line.endswith("\\ ") else line.rstrip(" ")).removeprefix("!")
        body = glob.removesuffix("/")
        if not body or line.startswith("#"):
            continue
        # Anchored and matched in full, a pattern judges the entry itself, as in git, and not what lies below it.
        anchored = "/" + ("*" if body == "**" else body.removeprefix("/")) + ("/*" if body.endswith("/**") else "")
        with suppress(ValueError, re.error):  # Git, too, passes over a pattern that it cannot parse.
            if pattern := _compiled(anchored):
                start = len(prefix) if "/" in body else None
                rules.append(_Rule(pattern, start, glob.endswith("/"), not line.startswith("!")))
    return rules


def _compiled(glob: str) -> re.Pattern[str] | None:
    regex, _ = GitIgnoreSpecPattern.pattern_to_regex(glob)
    if regex == ".":  # How pathspec writes "anything", meant for a search.
        regex = ".+"
    # The first fit is as good as any, and trying them all takes exponential time on *a*a*a*a*b.
    return re.compile(_BETWEEN_STARS.sub(r"(?>[^/]*?\1)", regex), re.DOTALL) if regex else None


def _ignored(path: str, name: str, is_folder: bool, rules: list[_Rule]) -> bool:
    for pattern, start, folders_only, ignores in rules:
        if (is_folder or not folders_only) and pattern.fullmatch(name if start is None else path[start:]):
            return ignores
    return False
