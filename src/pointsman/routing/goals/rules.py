"""The exact rules: markers that join two orders, and words that say to share out the job. Each gives a team."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pointsman.routing.goals.reading import Reading, Span
from pointsman.routing.text import STOP_WORDS

LENGTH_LIMIT = 200
"""The length units past which no exact rule applies."""


class Finding(NamedTuple):
    reason: str
    spans: list[Span]


class _Markers(NamedTuple):
    """What stands before the first order and before the next. `loose` markers also join things that are no orders."""

    reason: str
    opening: str
    joining: str
    loose: bool = False


_PAIRED, _NUMBERED = "It gives two orders in sequence", "It gives orders as numbered steps"
_STEP = r"\b(?:step|phase|stage) ?#?(?:\d+|one|two|three)\b(?: is to\b)?"
_ITEM = r"(?<![^\s:：(（])\d[.)）、](?!\d)|[①-⑩]"
_CJK_STEP = (
    r"第[一二三四五\d](?:步|阶段|階段|段階)是?|(?:步骤|ステップ|手順|フェーズ) ?[一二三\d][でには]?"
    r"|\d ?단계(?:에서|로)?는?"
)
# Each is looked for only in a goal that has its tag or its language, since compiling all would slow the start.
_MARKERS = {
    "first": _Markers(
        _PAIRED,
        r"(?<!the )(?<!\ba )(?<!my )(?<!our )(?<!\bat )\bfirst(?! names?\b(?! the\b))(?:ly| of all)?\b",
        r"\b(?:then|second(?=,)|secondly|(?<=[,.;] )next|after that|afterwards|finally)\b",
    ),
    "zh": _Markers(
        _PAIRED,
        r"首先|(?<![优原祖领事率抢預预])先(?![生进后前天辈祖驱锋秦])",
        r"然后|然後|接着|接著|其次|随后|之后|最后|再(?![见生次也])",
    ),
    "ja": _Markers(_PAIRED, r"まず|最初に|はじめに|第一に", r"次に|それから|続いて|その後|最後に|第二に"),
    "ko": _Markers(
        _PAIRED, r"먼저|우선 |첫째|첫 ?번째로", r"그 ?다음|그리고 나서|그런 다음|마지막으로|둘째|두 ?번째로"
    ),
    "step": _Markers(_NUMBERED, _STEP, _STEP),
    "cjk": _Markers(_NUMBERED, _CJK_STEP, _CJK_STEP),
    "item": _Markers(_NUMBERED, _ITEM, _ITEM, loose=True),
    "semicolon": _Markers("It gives orders in clauses split by a semicolon", r"(?<![^。；：\n])", "；", loose=True),
}
_CONNECTIVE = r"(?:并且?|並且?|然后|然後|接着|随后)(?:再|进行|对其)? ?"
_MANNER = (
    r"\b(?:(?P<verb>collaborat(?:e|ing) (?:with|on|to)|review each other|work(?:ing)? together"
    r"|coordinat(?:e|ing) (?:with|on|across|between|the (?:team|agents?|workers?|effort|work)))"
    r"|collaboratively|in parallel|concurrently|at the same time)\b"
)
# After other words, such a verb is an order if it starts a clause or someone is told to do it.
_BEFORE_LATER_ORDER = r"(?:,|\b(?:and|then|by|while)) $|^\W*(?:please )?(?:have|get|let|ask|tell)\b(?! me\b)"
_BEFORE_ORDER = (
    r"(?:[\W_]|(?:please|and|also|now|just|let.s|help me|(?:can|could|would) you|you (?:two|all|both)|you(?= \w)"
    r"|team(?=,)|i (?:want|need) (?:you|them|the \w+) to|(?:[\w-]+ ){0,3}?(?:should|must|needs? to))\b)*+"
)
_OBJECT = frozenset("the a an my our your its this these those it them all each every some up out".split())  # noqa: SIM905
_WORK = frozenset({"research", "build", "make", "review", "act", "combine"})
_VERBS = _WORK | {"edit", "redo", "translate", "causes", "together", "explain", "calculate"}
_ARTEFACTS = frozenset({"small", "prose", "message", "code"})
_TOPIC = frozenset({"explain", "ask", "relative", "if", "given", "persona", "calculate"})
_NOT_HOW = frozenset({"negation", "barred", "waives", "about"})
_CHANGES_A_THING = r"\b(?:make|rewrite|convert|change|modify|connect|wire)\b(?!.* and (?:the|an?) )"
_PRESENTS_TEXT = (
    r"\b(?:pick|choose|rate|rank|say|is this|make (?:it|this)"
    r"|in(?:to)? (?:english|german|french|spanish|italian|portuguese|russian|chinese|japanese|korean))\b"
)
_PURPOSE = r"\b(?:to|for|\w+ing)\b|,(?!.* and )"
_SENTENCE_END = r"[.!](?!\S)|[?？。！\n]"


def exact_rule(goal: Reading) -> Finding | None:
    if goal.units > LENGTH_LIMIT:
        return None
    text = goal.text.replace("İ", "I").lower()  # The one letter whose lower case is longer.
    return next(_findings(goal, text), None)


def _findings(goal: Reading, text: str) -> Iterator[Finding]:
    cues = goal.tags_between(0, len(text)) | ({goal.language, "cjk"} if goal.language else set())
    for cue, markers in _MARKERS.items():
        if cue in cues:
            yield from _joined_orders(goal, text, markers)
    if goal.language == "zh":
        yield from _connected_verbs(goal, text)
    for found in re.finditer(_MANNER, text) if cues & {"together", "parallel", "control"} else ():
        if _says_how(goal, text, found):
            yield Finding("It says to share out the work", [found.span()])


def _joined_orders(goal: Reading, text: str, markers: _Markers) -> Iterator[Finding]:
    joins = list(re.finditer(markers.joining, text))
    for opening in re.finditer(markers.opening, text) if joins else ():
        join, after, *_ = [*(join for join in joins if join.start() >= opening.end()), None, None]
        if join is None:
            return
        first, second = (opening.end(), join.start()), (join.end(), after.start() if after else len(text))
        start = opening.start()
        if re.fullmatch(r"first[ ,.;]+(?:and )?then", text[start : join.end()]):  # "Fix the bug first, then …"
            first = (start := _sentence_start(text, start), opening.start())
        if all(_is_order(goal, text, *part, loose=markers.loose) for part in (first, second)):
            # What introduces a list stands before its first item.
            if _is_asked_for(goal, text, min(start, joins[0].start())):
                stop = re.search(_SENTENCE_END, text[join.end() + 1 : second[1]])
                end = join.end() + 1 + stop.start() if stop else second[1]
                yield Finding(markers.reason, [(start, join.start()), (join.start(), end)])
            return


def _connected_verbs(goal: Reading, text: str) -> Iterator[Finding]:
    """As in 编写代码并测试."""
    verbs = [mark for mark in goal.marks if not _WORK.isdisjoint(mark.tags)]
    for join in re.finditer(_CONNECTIVE, text):
        since = _sentence_start(text, join.start())
        before = [verb for verb in verbs if since <= verb.start < join.start()]
        after = [
            verb for verb in verbs if verb.start in join.span()
        ]  # 并发布 is listed whole, or it would read as 并发.
        if before and after and _is_order(goal, text, since, len(text), loose=True):
            start = before[-1].start
            if _is_asked_for(goal, text, start):
                yield Finding("It connects two verbs of work", [(start, after[0].end)])


def _is_order(goal: Reading, text: str, start: int, end: int, *, loose: bool) -> bool:
    """Whether the text opens with an order. After a `loose` marker, a verb must be known or have an object."""
    start += len(re.findall(_BEFORE_ORDER, text[start:end])[0])
    if stop := re.search(_SENTENCE_END, text[start:end]):
        end = start + stop.end()
    words, tags = re.findall(r"[\w'-]+", text[start:end]), goal.tags_between(start, end)
    if not words or words[0].isdecimal():
        return False
    if goal.language and not "".join(words).isascii():
        # "我" in "帮我" and "给我" only says whom the work is for.
        tells = not tags.isdisjoint(("copula", "past")) or (
            "told" in tags and not re.search("[帮给为替]我", text[start:end])
        )
        return not tells and (not loose or not _VERBS.isdisjoint(tags))
    verb, following = words[0], words[1] if len(words) > 1 else ""
    if re.search(r"(?:[^e]ed|..ing|[^su]s)$", verb) and verb not in ("bring", "string", "embed", "shred"):
        return False
    if not _VERBS.isdisjoint(goal.tags_between(start, start + 1)):
        return True
    return verb not in STOP_WORDS and (following in _OBJECT or not (loose or {"copula", "told", "past", "name"} & tags))


def _is_asked_for(goal: Reading, text: str, start: int) -> bool:
    """Whether the orders from `start` on are for the reader: not asked about, nor the steps of a thing to write."""
    introduced = text[:start].rstrip().endswith((":", "："))
    lead = 0 if introduced else _sentence_start(text, start)
    before, after = goal.tags_between(lead, start), goal.tags_between(start, len(text))
    if "question" in after and "request" not in before | after:
        return False
    # In Chinese, Japanese and Korean the question word may come last.
    if goal.language and ("ask" in after or ("explain" in after and goal.language != "zh")):
        return False
    if introduced:
        return before.isdisjoint(_TOPIC | _ARTEFACTS | {"edit", "on_text"}) and not re.search(
            _PRESENTS_TEXT, text[:start]
        )
    things = [mark for mark in goal.marks if lead <= mark.start < start and not _ARTEFACTS.isdisjoint(mark.tags)]
    describes = things and (goal.language or re.search(_PURPOSE, text[things[0].end : start]))
    return not describes and _TOPIC.isdisjoint(before)


def _says_how(goal: Reading, text: str, manner: re.Match[str]) -> bool:
    """Whether the words belong to an order and are not what it is about, as in "make it run in parallel"."""
    start = manner.start()
    since = _sentence_start(text, start)
    if not _NOT_HOW.isdisjoint(goal.tags_between(since, start)) or re.search(_CHANGES_A_THING, text[since:start]):
        return False
    if colon := re.match(r".*: ", text[since:start]):
        since += colon.end()
        if not _is_asked_for(goal, text, since):
            return False
    if not re.sub(_BEFORE_ORDER, "", text[since:start], count=1):
        # "Working together, write …" is an order, and "Working together is hard" is not.
        is_order = "ing " not in manner[0] or text.startswith(",", manner.end())
    elif manner["verb"] and not re.search(_BEFORE_LATER_ORDER, text[since:start]):
        is_order = False
    else:
        is_order = _is_order(goal, text, since, start, loose=True)
    return is_order and _is_asked_for(goal, text, start)


def _sentence_start(text: str, at: int) -> int:
    return max((found.end() for found in re.finditer(_SENTENCE_END, text[:at])), default=0)
