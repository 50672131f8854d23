"""Lists a folder's files as git would see them, with or without git."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

_IGNORE_FILE_LIMIT = 1_000_000

# The rules in force, innermost first, each with the length of its folder's prefix in a path.
_Rules = tuple[tuple[int, GitIgnoreSpec], ...]


def walk_files(root: Path) -> Iterator[str]:
    """The regular files under `root`, as relative POSIX paths, in a stable order.

    It skips `.git`, what a `.gitignore` or `.git/info/exclude` under `root` ignores, and what it cannot read.
    A link to a file counts if the file lies under `root`; a link to a folder is never entered.
    """
    top = os.path.realpath(root)
    folders: list[tuple[str, _Rules]] = [("", _rules_in(os.path.join(top, ".git", "info", "exclude"), ""))]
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
            if entry.name == ".git":
                continue
            if entry.is_dir(follow_symlinks=False):
                if not _ignored(path + "/", rules):
                    inner.append((path + "/", rules))
            elif not _ignored(path, rules) and _is_file_under(entry, top):
                yield path
        folders += reversed(inner)


def _is_file_under(entry: os.DirEntry[str], top: str) -> bool:
    if not entry.is_symlink():
        return entry.is_file()
    target = Path(os.path.realpath(entry))
    return target.is_relative_to(top) and ".git" not in target.relative_to(top).parts and os.path.isfile(target)


def _rules_in(file: str, prefix: str) -> _Rules:
    # Git does not follow a linked ignore file either.
    if not os.path.isfile(file) or os.path.islink(file):
        return ()
    try:
        with open(file, encoding="utf-8-sig", errors="surrogateescape") as lines:
            text = lines.read(_IGNORE_FILE_LIMIT)
    except OSError:
        return ()
    patterns = []
    for line in text.split("\n"):
        with suppress(ValueError):  # Git, too, passes over a pattern that it cannot parse.
            patterns.append(GitIgnoreSpecPattern(line))
    return ((len(prefix), GitIgnoreSpec(patterns)),)


def _ignored(path: str, rules: _Rules) -> bool:
    for start, spec in rules:
        if (verdict := spec.check_file(path[start:]).include) is not None:
            return verdict
    return False
