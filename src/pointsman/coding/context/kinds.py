"""Classifies a file by its path."""

import re
from enum import Enum


class Kind(Enum):
    SOURCE = "source"
    TEST = "test"
    DOCS = "docs"
    CONFIG = "config"
    # Vendored, built, data or keys: never read, and listed only when the request names it.
    BULK = "bulk"


# Never part of the work, and often vast, even where no .gitignore says so.
TOOL_FOLDERS = frozenset(
    {"node_modules", "site-packages", "__pycache__", ".venv", ".tox", ".next", ".hg", ".svn", ".tmp", ".mypy_cache"}
)

_SOURCE = """
    asm astro bash bat c cc cjs clj cljs cpp cr cs css cts cu cxx d dart el elm erb erl ex exs f f90 fs go graphql
    groovy h hh hpp hs htm html java jinja jl js jsx kt kts less lisp lua m mjs ml mli mm mts nim php pl pm prisma
    proto ps1 pxd py pyx r rb rs sass scala scm scss sh sol sql svelte swift tcl tf ts tsx v vb vim vue zig zsh
"""
_BULK = """
    7z a avi bin bmp bz2 class csv dat db dll doc docx dylib eot exe gif gz ico ipynb jar jpeg jpg jsonl lock log map mo
    mov mp3 mp4 nc npy npz o onnx otf parquet pdf pkl png po pot pt pyc safetensors snap so sqlite sum svg tar tgz tsv
    ttf wasm wav webp whl woff woff2 xls xlsx xz zip
"""
_BY_EXTENSION = {
    extension: kind
    for kind, extensions in ((Kind.SOURCE, _SOURCE), (Kind.DOCS, "adoc md mdx rst tex txt"), (Kind.BULK, _BULK))
    for extension in extensions.split()
}
_COPIED_OR_SECRET = re.compile(
    r"(?:^|/)(?:dist|_?vendor(?:ed)?|third[_-]?party)/|[.-]min\.\w+$|-lock\.\w+$|_pb2\.py$|\.pb\.go$"
    r"|(?:^|/)(?:\.env[^/]*|\.npmrc|\.netrc|\.pypirc|id_[a-z0-9]+)$|\.(?:env|pem|key|p12|tfstate)$"
)
_TEST = re.compile(
    r"(?:^|/)(?:tests?|__tests__|specs?|e2e|testdata|fixtures)/|^testing/|(?:^|/)(?:test_[^/]*|conftest\.py|tests\.py)$"
    r"|[._-](?:test|spec)\.\w+$|[a-z]Tests?\.\w+$"
)
_ILLUSTRATION = re.compile(r"^(?:docs?|examples?|samples?|tutorials?|\w*bench(?:marks?)?)/|/benchmarks/")


def kind_of(path: str) -> Kind:
    kind = _BY_EXTENSION.get(path.rpartition(".")[2].lower(), Kind.CONFIG)
    if kind is Kind.BULK or _COPIED_OR_SECRET.search(path):
        return Kind.BULK
    if _TEST.search(path):
        return Kind.TEST
    return Kind.DOCS if _ILLUSTRATION.search(path) else kind


def module_of(path: str) -> str:
    """The path as an import names it: with no extension, and a folder in place of its entry file."""
    folder, slash, name = path.rpartition("/")
    name = name[:1] + name[1:].partition(".")[0]
    return folder if folder and name in ("__init__", "index", "mod") else folder + slash + name
