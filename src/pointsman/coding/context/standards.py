"""Finds the written standards that apply to a request."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from pointsman.coding.context.kinds import Kind
from pointsman.coding.context.query import STOP_STEMS, Query, parse_query, words
from pointsman.tools.walk import walk_files

_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_LIBRARY = ".opencode/context"
_LIBRARY_LIMIT = 4
# Words of a file's name that say nothing of its subject.
_GENERIC = STOP_STEMS | set(words("md core standards patterns guide navigation index readme overview context code add"))
_SECURITY = re.compile(r"\b(?:auth[ne]?\b|authenticat|authori[sz]|login|password|secret|xss|csrf|inject|encrypt)", re.I)


def find_standards(request: str, *, root: str | os.PathLike[str], paths: Iterable[str] = ()) -> list[str]:
    """The standards for a request that touches `paths`, as POSIX paths relative to `root`.

    First come the AGENTS.md and CLAUDE.md of the root and of each folder above one of `paths` or a path in the
    request, outermost first; then the pages of `.opencode/context/` whose names fit the request.
    """
    top = Path(os.path.realpath(root))
    query = parse_query(request)
    folders = {PurePosixPath()}
    for path in [*paths, *(path for path in query.paths if "/" in path and len(path) < 1000)]:
        place = Path(os.path.normpath(top / path.replace("\\", "/")))
        if place.is_relative_to(top):
            inner = PurePosixPath(place.relative_to(top).as_posix())
            folders.update([inner, *inner.parents])
    ordered = sorted(folders, key=lambda folder: (len(folder.parts), folder))
    candidates = [str(folder / name) for folder in ordered for name in _INSTRUCTIONS]
    # CLAUDE.md is often a link to AGENTS.md, and a cloned repository's link may point anywhere.
    found: dict[Path, str] = {}
    for path in candidates + _library_pages(top, query):
        if os.path.isfile(top / path) and (real := (top / path).resolve()).is_relative_to(top):
            found.setdefault(real, path)
    return list(found.values())


def _library_pages(top: Path, query: Query) -> list[str]:
    if not Path(os.path.realpath(top / _LIBRARY)).is_relative_to(top):
        return []
    subjects = set(query.words)
    subjects.update(words("tests testing" if Kind.TEST in query.kinds else ""))
    subjects.update(words("docs documentation" if Kind.DOCS in query.kinds else ""))
    subjects.update(words("security" if _SECURITY.search(query.text) else ""))
    fits = {}
    for page in walk_files(top / _LIBRARY):
        folder, _, name = page.lower().rpartition("/")
        if not name.endswith(".md"):
            continue
        topic = set(words(name)) - _GENERIC
        share = len(topic & subjects) / len(topic) if topic else 0
        is_standard = "standards" in folder
        if name in ("code-quality.md", "code.md") and is_standard:
            fits[page] = 1.0 if Kind.DOCS in query.kinds else 9.0
        elif share > 0.5 or (share and is_standard):
            fits[page] = share + is_standard + len(subjects.intersection(words(folder))) / 10
    return [f"{_LIBRARY}/{page}" for page in sorted(fits, key=lambda page: -fits[page])[:_LIBRARY_LIMIT]]
