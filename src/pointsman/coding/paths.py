"""Finds a project's root, picks file paths out of prose, and compares them."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from pointsman.core.errors import InputError

TASKS_FOLDER = ".tmp/tasks"
Root = str | os.PathLike[str] | None


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_EXTENSIONS = _words("""
    py pyi pyx ipynb js jsx mjs cjs ts tsx mts cts vue svelte astro html htm css scss sass less json jsonc jsonl json5
    yaml yml toml ini cfg conf env xml csv tsv md mdx rst txt adoc tex go mod rs java kt kts scala groovy gradle swift
    m mm c h cc cpp cxx hpp hh cs csproj sln fs vb rb erb rake gemspec php pl pm lua r jl dart ex exs erl hs ml clj cljs
    elm zig nim sol sh bash zsh fish ps1 bat sql prisma graphql gql proto tf tfvars hcl nix cmake mk lock svg png jpg
    jpeg gif ico webp j2 jinja hbs ejs pug twig liquid tpl tmpl properties plist xaml razor cshtml po pot service cu
    dockerfile snap feature wxml wxss mdc mmd gd tscn luau ets heex
""")
# Names that are a file when written as they are here.
_BARE_NAMES = _words("""
    Dockerfile Containerfile Makefile Gemfile Rakefile Procfile Jenkinsfile Vagrantfile Pipfile Podfile Caddyfile
    Justfile CODEOWNERS LICENSE LICENCE NOTICE CONTRIBUTING CHANGELOG README
""")
_ANY_CASE_NAMES = _words("dockerfile makefile gemfile jenkinsfile procfile readme changelog gitignore")
_LIBRARIES = _words("""
    node.js next.js nuxt.js vue.js react.js express.js nest.js three.js d3.js chart.js moment.js day.js angular.js
    ember.js alpine.js backbone.js pdf.js p5.js video.js auth.js solid.js process.env
""")
_DOTFILE = re.compile(r"\.(?:env[\w.]*|[a-z-]+(?:ignore|rc|config|attributes|version|access))")
_TOKEN = re.compile(r"(?:[A-Za-z0-9_./\\@+~*$-]|\[[\w.]{1,30}\](?=[/.])|(?<=/)\(\w{1,30}\)(?=/)|:(?=//))+\(?", re.ASCII)
_WIDE_TOKEN = re.compile(r"[^\s,;:`'\"<>，、；：（）]+")


def is_file(token: str) -> bool:
    """Whether a word is written like the name of a file."""
    name = token.rpartition("/")[2]
    lower = name.lower()
    if "://" in token or token.lower() in _LIBRARIES:
        return False
    stem, _, extension = lower.rpartition(".")
    if stem and extension in _EXTENSIONS:
        # One-letter extensions also end abbreviations and clock times, such as "a.m".
        return len(extension) > 1 or len(stem) > 1 or "/" in token
    return name in _BARE_NAMES or lower in _ANY_CASE_NAMES or _DOTFILE.fullmatch(lower) is not None


def extract_paths(text: str, marker: str) -> tuple[str, list[str]]:
    """The text with `marker` in place of each file's path, and those paths in order, each once."""
    found: dict[str, None] = {}

    def extract(match: re.Match[str]) -> str:
        token = match[0]
        # A bracket straight after the name makes it a call, as in response.json().
        if token.endswith("(") and text[match.end() : match.end() + 1] == ")":
            return token
        bare = token.rstrip(".(-*")
        path = _normalize(bare)
        if not is_file(path):
            return token
        found[path] = None
        return marker + token[len(bare) :]

    return _TOKEN.sub(extract, text), list(found)


def deliverable_paths(deliverable: str) -> list[str]:
    """The files, folders and patterns in a deliverable, which may be a path or a phrase with paths in it."""
    words = [_normalize(word.rstrip(".").strip("()")) for word in _WIDE_TOKEN.findall(deliverable)]
    paths = extract_paths(deliverable, "")[1]
    for word in words:
        stem, _, extension = word.rpartition("/")[2].rpartition(".")
        in_folder = "/" in word and (word.endswith(("/", "*")) or bool(stem and extension))
        alone = len(words) == 1 and ("/" in word or "." in word)
        if (in_folder or alone or is_file(word)) and "://" not in word:
            # The narrow reading of a path with letters outside ASCII is only its tail.
            paths = [path for path in paths if not word.endswith(path) or word[: -len(path)][-1:] > "\u2e7f"]
            paths.append(word)
    return [path for path in dict.fromkeys(paths) if path.rpartition("/")[2].rpartition(".")[0] or "." not in path[1:]]


def overlap(these: Iterable[str], those: Iterable[str]) -> str | None:
    """A path that both lists may write to. Letter case is ignored, as it is on macOS and Windows."""
    others = [other.casefold() for other in those]
    for path in these:
        folded = path.casefold()
        if any(_covers(folded, other) or _covers(other, folded) for other in others):
            return path
    return None


def _covers(wide: str, narrow: str) -> bool:
    if wide == narrow or narrow.endswith(f"/{wide}") or narrow.startswith(wide.rstrip("/") + "/"):
        return True
    return "*" in wide and fnmatchcase(narrow, wide.replace("**/", "*"))


def _normalize(path: str) -> str:
    return path.replace("\\", "/").replace("/./", "/").removeprefix("@").removeprefix("./")


def find_root(start: str | os.PathLike[str] = ".") -> Path:
    """The nearest folder upwards with task folders or a repository, else with a package.json, else `start`."""
    here = Path(os.path.abspath(start))
    package = None
    for folder in (here, *here.parents):
        is_package = os.path.exists(folder / "package.json")
        has_tasks = os.path.isdir(folder / ".tmp" / "tasks")
        if os.path.exists(folder / ".git") or (has_tasks and (package is None or is_package)):
            return folder
        if is_package and package is None:
            package = folder
    return package or here


def project_root(root: Root) -> Path:
    """The folder that the caller named, or the project around the current one."""
    if root is None:
        return find_root()
    if not os.path.isdir(root):
        raise InputError(f"{root} is not a folder; give the project's root")
    return Path(os.path.abspath(root))
