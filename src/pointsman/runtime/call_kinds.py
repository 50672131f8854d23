"""What a tool call is known to do.

Names and commands are only matched against short lists, so that a call that fits none is never repeated unasked.
"""

import re
import shlex
from collections.abc import Iterable
from itertools import dropwhile, groupby
from typing import Any

from pointsman.tools.contract import Tool

_CHANGING_VERB = re.compile(
    r"(?:add|append|apply|approve|archive|assign|book|cancel|charge|clear|close|commit|configure|copy|create|delete"
    r"|deploy|deposit|disable|download|edit|enable|fix|increment|insert|install|lock|mark|merge|modify|move|patch|pay"
    r"|post|publish|push|put|record|refund|register|remember|remove|rename|replace|reserve|reset|restart|restore|save"
    r"|send|set|start|stop|store|submit|switch|toggle|transfer|unlock|update|upload|upsert|withdraw|write)s?"
)
_READING_NAME = re.compile(
    r"(?:get|list|read|search|find|fetch|look|lookup|show|count|describe)(?!.*_(?:and|or)_)(?:_.*)?"
)
_CHECK = r"(?:(?:unit|py|vi)?tests?|test_suite|checks?|typecheck|lint|linter|verify|validate)"
_CHECKING_NAME = re.compile(rf"(?:re)?(?:run_)?(?:unit_|all_)?{_CHECK}|(?:get|check)_status")
_OVERWRITING_NAME = re.compile(
    r"set(?!.*_(?:up|reminder|alarm|timer))(?:_.*)?|write|save"
    r"|(?:write|save|put|store|update)_(?:file|config|settings?|value|state|draft|text|content|doc|document|code)"
)
_LAUNCHER = re.compile(r"python[\d.]*|(?:ba)?sh|node|np[mx]|pnpm|yarn|uv|poetry|make|cargo|go|mvn|dotnet|run|-[mqBu]")
_CHECKING_PROGRAM = re.compile(
    rf"(?:run[-_]?)?{_CHECK}(?:\.\w+)?|test_\w+\.py|\w+[._]test\.\w+|ruff|mypy|pyright|tsc|eslint|jest|tox"
    r"|cat|head|tail|grep|rg|ls|wc|diff|cmp|stat|cd|pwd|echo|printf|sleep|true|false|exit|\[\[?"
)
_READING_GIT = ("status", "diff", "log", "show")


def changes_something(tool: Tool) -> bool:
    """Whether it is consequential, or its name or its description's first word says that it is a change."""
    words = [*_name(tool).split("_"), *tool.spec.description.lower().split()[:1]]
    reads = tool.read_only or _READING_NAME.fullmatch(_name(tool))
    return tool.consequential or (not reads and any(map(_CHANGING_VERB.fullmatch, words)))


def only_reads(tool: Tool, arguments: dict[str, Any]) -> bool:
    """Whether the call is a lookup or a check, which outdates no other call and is best answered afresh."""
    if tool.spec.name == "bash":
        return _redirects(str(arguments.get("command"))) == set()
    name = _name(tool)
    return bool(
        tool.read_only or _CHECKING_NAME.fullmatch(name) or (not tool.consequential and _READING_NAME.fullmatch(name))
    )


def overwrites(tool: Tool, arguments: dict[str, Any]) -> bool:
    """Whether making the call twice leaves what making it once does."""
    match name := _name(tool):
        case "bash":
            return _redirects(str(arguments.get("command"))) == {">"}
        case "file_edit":
            return str(arguments.get("old_text")) not in str(arguments.get("new_text"))
    return name == "file_write" or bool(_OVERWRITING_NAME.fullmatch(name))


def command_failed(tool: Tool, output: str) -> bool:
    return tool.spec.name == "bash" and bool(re.search(r"\[Exit status \d+\.\]\Z", output))


def _name(tool: Tool) -> str:
    """In snake case, without an MCP server's prefix."""
    return "_".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", tool.spec.name.rpartition("__")[2])).lower()


def _redirects(command: str) -> set[str] | None:
    """The operators with which a command line of nothing but checks writes files. None for any other line."""
    if "`" in command or "$(" in command:
        return None
    command = re.sub(r"\d?>&\d|[\d&]?> ?/dev/null", "", command)
    reader = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    reader.whitespace_split, reader.commenters = True, ""
    try:
        words = list(reader)
    except ValueError:
        return None
    steps = (
        step for between, step in groupby(words, lambda word: bool(re.fullmatch(r"[<>]?[;&|()]+", word))) if not between
    )
    return {word for word in words if ">" in word and not word.strip("&|<>")} if all(map(_is_check, steps)) else None


def _is_check(step: Iterable[str]) -> bool:
    program, subject, *_ = *dropwhile(_LAUNCHER.fullmatch, (word.rpartition("/")[2] for word in step)), "", ""
    return bool(_CHECKING_PROGRAM.fullmatch(program)) or (program == "git" and subject in _READING_GIT)
