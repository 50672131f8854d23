"""Tells from a request which coding agent sent it, in which session, and for what."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from pointsman.core.calls import RulePhase
from pointsman.gateway.body import Body, parse, text_of

CLAUDE_CODE, CODEX, OPENCODE = "claude-code", "codex", "opencode"
# The agent of a client that is no coding agent and does not name itself.
CLIENT = "client"

_CLAUDE_SUMMARY = ("CRITICAL: Respond with TEXT ONLY", "Your task is to create a detailed summary of")
_CLAUDE_SUMMARY_BETA = "fallback-credit"
_CLAUDE_SUMMARY_CHARACTERS = 4_000
_PROMPT_HEAD = 200


class Caller(NamedTuple):
    """`thread` tells apart the conversations of one session."""

    agent: str
    phase: RulePhase = "direct"
    session: str | None = None
    thread: str | None = None


class _CodexTurn(msgspec.Struct):
    request_kind: object = None
    thread_source: object = None


def caller_of(headers: Mapping[str, str], body: Body) -> Caller:
    program = headers.get("user-agent", "").lower()
    if "x-claude-code-session-id" in headers or program.startswith("claude-cli"):
        return _claude_code(headers, body)
    if "x-opencode-session-id" in headers or program.startswith("opencode"):
        return _opencode(headers, body)
    if "x-codex-turn-metadata" in headers or headers.get("originator", program).startswith("codex"):
        return _codex(headers)
    return Caller(CLIENT)


def _claude_code(headers: Mapping[str, str], body: Body) -> Caller:
    subagent = headers.get("x-claude-code-agent-id")
    phase: RulePhase = "direct"
    if _asks_for_summary(headers, body):
        phase = "compaction"
    elif subagent or b"cc_is_subagent=true" in body.head("system"):
        phase = "delegated"
    # Its other calls without tools stay as they are, since one of them judges whether a command is safe.
    elif not body.has_tools and b'"title"' in body.head("output_config", 2048):
        phase = "background"
    return Caller(CLAUDE_CODE, phase, headers.get("x-claude-code-session-id"), subagent)


def _asks_for_summary(headers: Mapping[str, str], body: Body) -> bool:
    """A compaction is the main loop's request, with instructions added to the user's last message."""
    turns = (turn for turn in map(parse, reversed(body.turns[-3:])) if isinstance(turn, dict))
    content = next((turn.get("content") for turn in turns if turn.get("role") == "user"), None)
    last = content[-1] if isinstance(content, list) and content else {"text": content}
    text = text_of([last])
    if len(text) < _CLAUDE_SUMMARY_CHARACTERS:
        return text.lstrip().startswith(_CLAUDE_SUMMARY)
    marked = _CLAUDE_SUMMARY_BETA in headers.get("anthropic-beta", "") or any(each in text for each in _CLAUDE_SUMMARY)
    return marked and "cache_control" not in last


def _codex(headers: Mapping[str, str]) -> Caller:
    turn, subagent = _CodexTurn(), headers.get("x-openai-subagent")
    with suppress(ValueError, RecursionError):
        turn = msgspec.json.decode(headers.get("x-codex-turn-metadata", "{}"), type=_CodexTurn)
    phase: RulePhase = "direct"
    if turn.request_kind == "compaction" or subagent == "compact":
        phase = "compaction"
    elif turn.thread_source == "thread_title":
        phase = "background"
    # The guardian judges whether a command is safe.
    elif (subagent or turn.thread_source == "subagent") and subagent != "guardian":
        phase = "delegated"
    return Caller(CODEX, phase, headers.get("session-id"), headers.get("thread-id"))


def _opencode(headers: Mapping[str, str], body: Body) -> Caller:
    own = headers.get("x-opencode-session-id") or headers.get("x-session-id")
    parent = headers.get("x-opencode-parent-session-id") or headers.get("x-parent-session-id")
    phase: RulePhase = "delegated" if parent else "direct"
    if not body.has_tools:
        system = body.opening.system[:_PROMPT_HEAD].lower()
        phase = "background" if "title" in system else "compaction" if "summar" in system else phase
    return Caller(OPENCODE, phase, parent or own, own)
