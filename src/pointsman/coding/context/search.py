"""Ranks a repository's files for a request."""

import math
import os
import time
from collections import Counter
from pathlib import Path

from pointsman.coding.context.clues import read_clues
from pointsman.coding.context.kinds import Kind, kind_of
from pointsman.coding.context.scan import File, Scanner
from pointsman.coding.context.words import words
from pointsman.tools.walk import walk_files


def find_context(
    request: str, *, root: str | os.PathLike[str], limit: int = 5, deadline: float | None = None
) -> list[str]:
    """The files most likely to matter, best first, as POSIX paths relative to `root`."""
    end = time.monotonic() + (math.inf if deadline is None else deadline)
    clues = read_clues(request)
    scanner = Scanner(Path(root), clues)
    files = []
    for path in walk_files(Path(root)):
        if time.monotonic() > end:
            break
        files.append(file := File(path, kind_of(path)))
        if file.kind is not Kind.BULK:
            scanner.scan(file)
        for word in clues.words.keys() & words(path):
            file.words[word] = file.words.get(word, 0) + 5
    spread = Counter(word for file in files for word in file.words)

    def score(file: File) -> float:
        total = sum(
            clues.words[word] * math.log(1 + len(files) / spread[word]) * count / (count + 1 + file.length / 2000)
            for word, count in file.words.items()
        )
        return total * (1 if file.kind is Kind.SOURCE else 0.5) + 100 * (file.path in clues.paths)

    return [file.path for file in sorted(files, key=score, reverse=True)[:limit] if score(file)]
