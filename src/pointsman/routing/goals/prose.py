"""Sets aside prose that nothing quotes, by the mood of its sentences: a request orders or asks, and prose tells.

Patterns are kept as source, so that those of a script are compiled only when it appears.
"""

import re
from functools import cache
from typing import NamedTuple

from pointsman.routing.goals.lexicons import load
from pointsman.routing.text import length_units


class _Moods(NamedTuple):
    """Patterns over one lower-case sentence."""

    wish: str
    """The writer wants something done."""
    duty: str
    """Something has to be done, which is an order unless the passage is plainly there to be worked on."""
    question: str
    sequel: str
    """It needs what came before: the question of a word problem, or the last step of a job."""
    past: str
    on_text: str
    """It asks for work on a passage, or points to one."""
    greeting: str


_ENGLISH = _Moods(
    wish=r"\b(?:please|pls|kindly|(?:i|we)(?: \w+)? (?:need|want|expect|require)|(?:i|we)(?:.d| would) like|let.s"
    r"|(?:can|could|would|will) (?:you|we|someone)|help (?:me|us)|your (?:task|job|goal)"
    r"|you (?:must|should|will|are (?:to|asked|\w+ing)))\b",
    duty=r"\b(?:must|shall|should|needs?|needed|wants?|ha(?:s|ve) to|required?|may not|cannot"
    r"|deliverables?|objectives?)\b",
    question=r"\?\W{0,4}$|^(?:what|why|who|which|how|any(?:thing)?)\b[^.]*$",
    sequel=r"\bhow (?:many|much)\b(?! words)|\b(?:then|finally|lastly|at the end|findings|results)\b",
    past=r"\b(?:was|were|had|said|did|went|came|took|made|gave|got|became|began|found|told|left|met|saw|fell|rose)\b"
    r"|\b(?:lost|sent|won|ran|grew|knew|felt|thought|brought|bought|sold|paid|wrote|spoke|stood|held|kept|led)\b"
    r"|(?<!\bbe)(?<!\bis)(?<!\bare)(?<!\bit)(?<!\bthe)(?<!\ba) [a-z]{2,}[^e\W]ed\b",
    on_text=r"\b(?:summari[sz]e|tl;?dr|translate|re-?write|rephrase|paraphrase|proofread|reword|shorten|simplify|reply"
    r"|respond|gist|tone|typos?|grammar|sent (?:me )?this|^is (?:that|this \w+(?=\W{0,4}$))|this (?:mean|say)"
    r"|(?:make|edit|fix|explain|improve) this(?! \w+ (?:and|for)\b)"
    r"|(?:this|that|following) (?:text|paragraph|passage|article|e-?mail|message|letter|story|essay|post))\b"
    r"|\b(?:this|here|above|below)\W{0,4}$",
    greeting=r"(?:dear|hi|hello|hey)\b[^,.]{0,30}(?:,|$)|subject:",
)
_CJK = _Moods(
    wish=r"(?<![申邀聘])[请請]|帮[我忙]|麻烦|我们?(?:想|要|需要|希望)|你的任务|(?:^|，)[让把]|ください|下さい|ほしい|欲しい|お願い"
    r"|たい(?:です)?。|[てでろ]ね?[。！]?$|せよ|なさい|[줘라자][.!]?$|세요|십시오|주시|부탁|바랍|싶",
    duty=r"必须|需要|须|不得|不能|务必|要求|[要需]由|必要|必ず|必須|こと。|する。|べき|なりません|いけません|禁止|不可"
    r"|필요|반드시|[해어아여라]야|안 [된돼됩]",
    question=r"[?？]\W{0,4}$|[吗呢か]。?$|[까요나]\?",
    sequel=r"最[后後]|然后|마지막|多少|几|いく[つら]|何[人個円回点]|얼마|몇",
    past=r"[了曾]|已经|昨天|去年|[ただ]。|[했었았였렸됐났냈졌왔웠쳤갔섰](?:다|습니다|어요)",
    on_text=r"总结|概括|摘要|翻译|润色|改写|校对|语病|错别字|这[段篇封句]|上文|以下(?:材料|内容|文)|要約|翻訳|英訳|添削|校正"
    r"|この(?:文|段落|記事|メール|話)|上記の文|요약|번역|교정|다듬|(?:^| )[이위] ?(?:글|문단|문장|기사|메일)",
    greeting=r"尊敬的|亲爱的|各位|拝啓|お世話にな|お疲れ様|안녕하",
)
_SENTENCE = r"\S(?:[^.!?。！？\n]++|[.!?](?=\S))*+[.!?。！？]*+"
_NAMES_MATERIAL = (
    r"\b(?:are|the) (?:given|provided)\b|\b(?:the|this) (?:article|paper|contract|passage|text|review|tweet|story)\b"
)
_LISTED = r"(?:\d{1,2}[.)、]|[-*•・①-⑩])"
# A word straight before an object is a verb, unless it is one of the few others that can open a sentence so.
_COMMAND = (
    r"(?:(?:then|also|and|so|now|first|next|finally|lastly),? )?"
    r"(?!(?:in|on|at|by|of|to|as|if|for|from|with|after|before|when|while|since|but|and|yet|so|then|over|under|during"
    r"|through|across|although|though|because|once|all|both|half|today|now|is|are|was|were|\w+(?:ly|ing))\b)"
    r"([a-z-]+) (?:(the|an?|my|our|this|these|it|them|all|each|every|me|us|up|out|some(?:one|body)|another|two)\b)?"
)
_VERBS = frozenset({"research", "build", "make", "review", "edit", "explain", "calculate", "argue", "control"})
_SHORT = 200
_LONGEST_FRAME = 110
_LONGEST_LEAD = 400
_SENTENCES_AN_ORDER = 4
_LONGEST_BARE_BRIEF = 5
_MOST_READ = 6_000


def without_prose(text: str) -> str:
    """The request at the start or the end of a passage, without the passage. Empty for a mere story."""
    ends = text if len(text) <= 2 * _MOST_READ else f"{text[:_MOST_READ]} {text[-_MOST_READ:]}"
    sentences = _sentences(ends)
    if len(sentences) < 2:
        return text
    moods = _moods(wide=not ends.isascii() and max(ends) >= "\u3040")
    if re.match(moods.greeting, sentences[1].lower()) and _is_frame(sentences[0], moods.on_text):
        return sentences[0]
    lead, _, rest = ends.partition("\n\n")
    names_material = rest and len(lead) < _LONGEST_LEAD and re.search(_NAMES_MATERIAL, lead.lower())
    if names_material and not _gives_orders(_sentences(rest), moods, pointed_to=True):
        return lead
    request = _request_around(sentences, moods)
    return text if request is None else "\n".join(request)


def _request_around(sentences: list[str], moods: _Moods) -> list[str] | None:
    """The sentences to read, or None if there is no passage to leave out."""
    first, last = sentences[0], sentences[-1]
    is_short = sum(map(len, sentences)) < (_SHORT if first.isascii() else _SHORT / 2)
    # A few words may be a terse order ("One writes. Another checks."), unless they are told in the past.
    if is_short and not any(_is_told(sentence, moods) for sentence in sentences):
        return None
    if _orders(first, moods) and not _is_frame(first, moods.on_text, moods.question):
        return None
    opens = _is_frame(first, moods.on_text, moods.question)
    closes = _is_frame(last, moods.on_text) or (_is_frame(last, moods.question) and not _wishes(last, moods))
    if closes and re.search(moods.sequel, last.lower()):
        return None
    frame = [first] * opens + [last] * closes
    passage = sentences[opens : len(sentences) - closes]
    pointed_to = any(_is_frame(sentence, moods.on_text) for sentence in frame)
    if not passage or not (pointed_to or _is_story(passage, moods, is_asked_about=closes)):
        return None
    if _gives_orders(passage, moods, pointed_to):
        return None
    if not frame:
        # Nothing points to the passage, so only what it tells in the past is surely no request.
        return None if is_short else [sentence for sentence in passage if not _is_told(sentence, moods)]
    # The writer may have the last word in any mood: "Independent review this time."
    return frame if closes or _is_told(last, moods) else [*frame, last]


def _sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in re.findall(_SENTENCE, text)]


@cache
def _moods(*, wide: bool) -> _Moods:
    """Chinese, Japanese and Korean goals often hold English too."""
    return _Moods(*map("|".join, zip(_ENGLISH, _CJK, strict=True))) if wide else _ENGLISH


def _is_frame(sentence: str, *patterns: str) -> bool:
    if len(sentence) > 2 * _LONGEST_FRAME or not any(re.search(pattern, sentence.lower()) for pattern in patterns):
        return False
    return length_units(sentence) <= _LONGEST_FRAME


def _is_story(passage: list[str], moods: _Moods, is_asked_about: bool) -> bool:
    """Whether it is told in the past tense: mostly, or at all if it is too long to be a brief that orders nothing."""
    told = sum(_is_told(sentence, moods) for sentence in passage)
    if len(passage) > _LONGEST_BARE_BRIEF:
        return told > 0
    return 3 * told >= len(passage) and (is_asked_about or len(passage) > 2)


def _gives_orders(passage: list[str], moods: _Moods, pointed_to: bool) -> bool:
    """A passage that is pointed to may hold the odd order, but not at either end, where people put their own."""
    allowed = len(passage) // _SENTENCES_AN_ORDER if pointed_to else 0
    for index, sentence in enumerate(passage):
        if _orders(sentence, moods) or (not pointed_to and re.search(moods.duty, sentence.lower())):
            allowed -= 1
            if allowed < 0 or index in (0, len(passage) - 1):
                return True
    return False


def _is_told(sentence: str, moods: _Moods) -> bool:
    return bool(re.search(moods.past, sentence.lower()))


def _wishes(sentence: str, moods: _Moods) -> bool:
    return bool(re.search(moods.wish, sentence.lower()))


def _orders(sentence: str, moods: _Moods) -> bool:
    lowered = sentence.lower()
    if re.match(_LISTED, lowered) or _wishes(lowered, moods) or re.search(moods.question, lowered):
        return True
    if command := re.match(_COMMAND, lowered):
        verb, has_object = command.groups()
        tags = load("english", "european", spaced=True).tags.get(verb, ())
        return bool(has_object) or not _VERBS.isdisjoint(tags)
    # A Chinese order is a bare verb.
    is_chinese = "一" <= lowered[0] <= "鿿" and not re.search("[ぁ-ん]", lowered)
    return is_chinese and not _VERBS.isdisjoint(load("chinese", spaced=False).tags.get(lowered[:2], ()))
