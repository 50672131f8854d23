"""Measures in the repository how much a change would touch."""

import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pointsman.coding.context.kinds import TOOL_FOLDERS, Kind, kind_of, module_of
from pointsman.coding.context.scan import read_source
from pointsman.routing.text import STOP_WORDS, head_and_tail
from pointsman.tools.walk import walk_files

_SECONDS = 0.7
_NAME = r"[`'\"]?([@\w][\w@/.-]*\w)"
# "The flask link" is a link.
_NO_NOUN = r"\b(?![\w@/.-]* (?:link|example|logo|badge|icon|url|doc|section|snippet|version|comment|mention)s?\b)"
_OUTGOING = (
    rf"\bfrom (?:using )?{_NAME}\S* (?:\S+ ){{0,2}}to\b",  # migrate web from zustand to redux
    rf"\b(?:instead of|rid of|away from|off of|stop using) {_NAME}",  # use dayjs instead of moment
    rf"\b(?:replace|swap|rename|remove|drop|ditch|migrate|switch)(?: out| all| the| our| us\w+ of)* {_NAME}{_NO_NOUN}",
)
_DEFINES = rb"\b(?:class|struct|interface|type|enum) %s\b"
_IMPORT = rb"(?m)^[ \t]*(?:import|from|use|using|#include|\} from)\b.*|\brequire\(.*|^\t\"[\w./-]+\"$"


def locate(root: Path, paths: Sequence[str]) -> list[str]:
    """The project's files that these paths name. A path may be only the end of the real one, or absolute."""
    found = [path for path in paths if not path.startswith("/") and ".." not in path and os.path.isfile(root / path)]
    if missing := [path for path in paths if path not in found]:
        found += [path for path in _files(root) if any(_same_end(path, named) for named in missing)]
    return list(dict.fromkeys(found))


def longest_file(root: Path, paths: Sequence[str]) -> int:
    """The line count of the longest of these files."""
    return max((read_source(f"{root}/{path}").count(b"\n") for path in locate(root, paths)), default=0)


def files_affected(root: Path, request: str) -> int:
    """How many source files use the library or the name that the request wants replaced.

    A library is also used by the files that import a module built on it, as the users of a store are.
    """
    text = head_and_tail(request, 2000)
    names = {name for pattern in _OUTGOING for name in re.findall(pattern, text, re.I | re.A)} - STOP_WORDS
    if not names:
        return 0
    symbols = {name.rpartition(".")[2].encode() for name in names if re.search("[a-z][A-Z]|_", name)}
    # A capitalised word is a name only if the project defines it; otherwise it may be text on a screen.
    classes = {
        name.encode() for name in re.findall(r"(?i:rename)(?: the| class)* `?([A-Z]\w+)`? (?:class |model )?to\b", text)
    }
    sought = symbols | classes
    migrates = re.search(r"(?i)\b(?:migrat|switch|port\b)", text)
    # "json" and "time" are imported everywhere, but are usually meant as plain words.
    libraries = {name.lower().encode() for name in names if "migrat" in text or name not in sys.stdlib_module_names}
    users: dict[bytes, set[str]] = defaultdict(set)
    imports: dict[str, bytes] = {}
    own_modules = set()
    for path in _files(root):
        if kind_of(path) in (Kind.SOURCE, Kind.TEST):
            data = read_source(f"{root}/{path}")
            imports[path] = b"\n".join(re.findall(_IMPORT, data)).lower()
            own_modules.update(module_of(path).lower().encode().split(b"/"))
            for name in sought:
                if name in data and re.search(rb"\b%s\b" % re.escape(name), data):
                    users[name].add(path)
                    if name not in symbols and re.search(_DEFINES % re.escape(name), data):
                        symbols.add(name)
    # A plain word that also names a module of the project ("remove the button") is no library.
    built_on = _importers(imports, libraries - own_modules, rb"(?:^\s*(?:import|from|use) |[\"'<]@?)(?:%s)\b")
    modules = {module_of(path).rpartition("/")[2].lower().encode() for path in built_on}
    indirect = _importers(imports, modules, rb"[ ./](?:%s)\b") if migrates else set()
    return len(built_on.union(indirect, *(users[name] for name in symbols)))


def _importers(imports: dict[str, bytes], names: set[bytes], template: bytes) -> set[str]:
    pattern = re.compile(template % b"|".join(map(re.escape, sorted(names))), re.MULTILINE)
    return {path for path, lines in imports.items() if names and pattern.search(lines)}


def _files(root: Path) -> Iterator[str]:
    """The project's files, for as long as there is time."""
    end = time.monotonic() + _SECONDS
    for path in walk_files(root, skip=TOOL_FOLDERS) if root not in (Path.home(), Path(root.anchor)) else ():
        if time.monotonic() > end:
            return
        yield path


def _same_end(path: str, named: str) -> bool:
    return f"/{path}".endswith(f"/{named}") or ("/" in path and named.endswith(f"/{path}"))
