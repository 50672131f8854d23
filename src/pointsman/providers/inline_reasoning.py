"""Keeps reasoning that a model writes ahead of its answer, in the same text, out of the answer."""

import re

from pointsman.providers.adapter import Listener

_CLOSING = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",  # Gemma 4
    # gpt-oss: its reasoning, and then the header of its answer.
    "<|channel|>analysis": "<|end|>",
    "<|start|>assistant<|channel|>final": "<|message|>",
    "<|channel|>final": "<|message|>",
}
_OPENINGS = tuple(_CLOSING)
_PARTLY_OPENED = frozenset(tag[:end] for tag in _OPENINGS for end in range(len(tag) + 1))
_BARE = "</think>"
_BLANK = "\ufeff \t\r\n"
_BLANKS = re.compile(f"[{_BLANK}]*")
# The tag in quotation marks, or as a word of a sentence.
_MENTIONED = re.compile(r"""([`"'])</think>\1|`</think>|[\w,:] </think>(?:[ .,;:)?!]|\Z)""")
_IN_JSON = re.compile(r'[\[{\s]*[\[{]\s*"')


def answer_start(text: str, *, bare: bool) -> int:
    """Where the answer begins. With `bare`, a closing tag counts by itself, as some templates write the opening one."""
    start, blank = 0, _past_blanks(text, 0)
    while text.startswith(_OPENINGS, blank):
        closing = next(_CLOSING[tag] for tag in _OPENINGS if text.startswith(tag, blank))
        if (end := text.find(closing, blank)) < 0:
            return len(text)
        start = blank = _past_blanks(text, end + len(closing))
    if not start and bare and (end := text.find(_BARE)) >= 0 and not _is_quoted(text, end):
        return _past_blanks(text, end + len(_BARE))
    return start or int(text.startswith("\ufeff"))


def _past_blanks(text: str, position: int) -> int:
    return found.end() if (found := _BLANKS.match(text, position)) else position


def _is_quoted(text: str, at: int) -> bool:
    before, around = text[:at], text[max(at - 2, 0) : at + len(_BARE) + 1]
    return bool("<think>" in before or before.count("```") % 2 or _IN_JSON.match(before) or _MENTIONED.search(around))


class AnswerStream:
    """Passes on a reply's text as it arrives, less its leading reasoning.

    Text before a bare closing tag looks like an answer. It is held back if the tag is `expected`, else withdrawn.
    """

    def __init__(self, listener: Listener, *, bare: bool, expected: bool) -> None:
        self._listener = listener
        self._bare = self._watching = bare
        self._expected = expected and bare
        # Whether reasoning ended in a closing tag that the model had not opened.
        self.closed_bare = False
        self._chunks: list[str] = []
        self._shown: list[str] = []
        self._passing = False
        # While text is held back: the tag that would end the reasoning, and the last characters seen.
        self._awaited: str | None = None
        self._tail = ""

    def add(self, delta: str) -> None:
        self._chunks.append(delta)
        if self._passing:
            if not (self._watching and ">" in delta and _BARE in "".join(self._chunks[-len(_BARE) :])):
                self._shown.append(delta)
                self._listener.on_text(delta)
                return
            self._passing = False
        elif self._awaited:
            self._tail = self._tail[-len(self._awaited) :] + delta
            if self._awaited not in self._tail:
                self._listener.on_activity(len(delta))
                return
        elif not delta.strip(_BLANK):
            self._listener.on_activity(len(delta))
            return
        self._decide("".join(self._chunks), len(delta))

    def reasoning_is_apart(self) -> None:
        """The server sends reasoning in a field of its own, so a bare closing tag is part of the answer."""
        self._bare = self._watching = self._expected = False

    def finish(self, text: str, *, whole: bool) -> int:
        """Takes all the text, passes on what is left of the answer, and gives where that begins."""
        start = answer_start(text, bare=self._bare)
        self.closed_bare = start > 1 and start != answer_start(text, bare=False)
        if not whole and self._awaited:  # It was cut off while it reasoned.
            start = len(text)
        self._show(text[start:])
        return start

    def _decide(self, text: str, arrived: int) -> None:
        start = answer_start(text, bare=self._bare)
        rest, closed = text[start:].lstrip(_BLANK), _BARE in text
        self._awaited = _unclosed(text) if start == len(text) else None
        if not self._awaited and self._expected and start <= 1 and not closed and rest not in _PARTLY_OPENED:
            self._awaited = _BARE
        # What follows a bare tag shows whether it is only mentioned.
        if self._awaited or rest in _PARTLY_OPENED or (self._bare and text.endswith(_BARE)):
            self._tail = text
            self._listener.on_activity(arrived)
        else:
            self._passing, self._watching = True, self._watching and start <= 1 and not closed
            self._show(text[start:])

    def _show(self, answer: str) -> None:
        shown = "".join(self._shown)
        if not answer.startswith(shown):
            self._listener.on_text_withdrawn()
            shown = ""
        self._shown = [answer]
        if len(answer) > len(shown):
            self._listener.on_text(answer[len(shown) :])


def _unclosed(text: str) -> str | None:
    """The tag that would close the last block of reasoning, if that is open."""
    tag = max(_OPENINGS, key=text.rfind)
    return _CLOSING[tag] if text.rfind(tag) > text.rfind(_CLOSING[tag]) else None
