"""Text analysis for the goal and coding routers: instruction, language, length, numbers and stems.

The coding hook imports this on every prompt, so patterns are kept as source and `re` compiles each on first use.
Large character ranges take milliseconds to compile, so ASCII text never meets one.
"""

import re
from bisect import bisect_left, bisect_right
from functools import lru_cache

QUOTED = '""'
"""What `instruction` leaves in place of a quotation, so that a list of quoted names is still a list."""

_FENCE = r"(?s)```.*?(?:```|\Z)|~~~.*?(?:~~~|\Z)|\"\"\".*?\"\"\"|'''.*?'''"
_TAG = r"<(text|article|document|doc|log|logs|code|data|context|email|passage|input|transcript|html|pre|script)\b"
# No body holds its own opening mark, so an unclosed quotation is scanned once.
_QUOTATION = (
    r'"(?<![0-9]")[^"\n]*"|`[^`\n]*`|'
    r"'(?<![A-Za-z0-9]')(?:[^'\n]|(?<=[A-Za-z])'(?=[A-Za-z]))*+'(?![A-Za-z0-9])"
)
_WIDE_QUOTATION = r"“[^“”]*”|「[^「」]*」|『[^『』]*』|«[^«»]*»|„[^„“]*“|‘[^‘’\n]*’|《[^《》\n]*》"
_MACHINE_LINE = (
    r"(?m)^[ \t]*+(?:"
    r">|\$ |//|/\*|#include|#!|[{}\]]|<[/!?a-z]|\||@@|\+\+\+ |--- a/|diff --git|Traceback \(|File \"|at [\w.$<>]++ ?\("
    r"|\[?\d{4}[-/]\d\d[-/]\d\d[ T]\d\d:|\[?\d\d:\d\d:\d\d|\[?(?:ERROR|WARN|WARNING|INFO|DEBUG|FATAL|TRACE|FAILED)\b"
    r"|npm (?:ERR|WARN)|[\w.]++(?:(?<=Error)|(?<=Exception)):|(?:def|class|function|func|fn) \w++ ?[(:{]"
    r"|import [\w.]++;?$|from [\w.]++ import |(?:const|let|var) \w++ ?=|[\w.\[\]]++ [-+]?= |[\w.]++\(.*\)$"
    r"|(?<=[ \t]{2})(?:# |return\b|(?:for|if|elif|else|while|with|try|except)\b.*:$)"
    r"|.*(?:\{|\w\(.{0,80}\);)$"
    r").*"
)
_BREAK = r":(?=\s)|:(?<![ -~]:)|：|\n"
_MATERIAL = (
    r"(?:text|article|passage|paragraph|sentence|essay|e-?mail|letter|message|log|output|trace|traceback|transcript"
    r"|excerpt|snippet|poem|story|abstract|minute|note|recipe|post|tweet|announcement|quote|clause|conversation|review"
    r"|thread|speech|memo|code|comment)s?\b"
)
_WORK_ON_TEXT = (
    r"(?:^|[.?!,] |please |you )(?:summari[sz]e|tl;?dr|translate|re-?write|rephrase|paraphrase|proofread|reword|shorten"
    r"|polish|classify|condense|give this)\b"
    rf"|\b(?:this|these|following|below|above|given|provided|attached)(?: [\w-]+)? {_MATERIAL}"
    rf"|\b{_MATERIAL} (?:below|above)|\b(?:of|in|from|about) the (?:text|article|passage|transcript|excerpt)\b"
)
_WIDE_WORK_ON_TEXT = (
    r"翻译|翻譯|译成|润色|改写|校对|概括|总结(?:一下)?(?:[以如]下|下面|这|$)|这[段句篇封]|上文|(?:下面|以下)的?(?:文|日志|邮件|对话|段)"
    r"|提炼|扩写|(?:阅读|针对)(?:以下|下面)的?(?:内容|材料)"
    r"|翻訳|[英和]訳|訳して|要約|校正|添削|言い換え"
    r"|(?:この|次の|以下の|上記の)(?:.{1,7}の)?(?:文|ログ|メール|記事|議事録|テキスト|レビュー)"
    r"|번역|요약|교정|윗글|(?:이|다음|아래|위) (?:문장|글|로그|메일|이메일|기사|문단|회의록)"
)
# What follows such words is the request's own parts, not material.
_ANNOUNCES_PARTS = (
    r"\b(?:aspects|topics|areas|steps|sections|tasks|requirements|deliverables|includ(?:e|ing)|cover(?:ing)?)\W*$"
    r"|(?:方面|要求|任务|步骤|包括|観点|手順|要件|항목|단계).{0,3}$"
)
_POINTS_BACK = r"\babove\b|\bthis (?:text|article|passage|log|email)\b|上述|上面|以上的|上文|这段|上記|上の|윗글|위의? "
_REQUEST = (
    r"\b(?:please|i need|we need|i want|your task)\b|(?:^|[.:)] |\n)(?:research|analy[sz]e|build|write|create)\b"
    r"|请|ください|해 ?[줘주]"
)
_FOLLOW_UP = (
    r"(?:then|also|after that|afterwards|finally|please|now|and|have|get|ask|make sure|verify|use)\b"
    r"|然后|另外|再|请|その後|그 ?다음"
)
_LONGEST_LEAD = 400


def instruction(text: str) -> str:
    """The text without its quoted, fenced and pasted material (logs, code, articles), in linear time.

    A text that is nothing but one quotation is its own instruction.
    """
    text = whole = text.replace("\r\n", "\n").strip()
    if "```" in text or "~~~" in text or '"""' in text or "'''" in text:
        text = re.sub(_FENCE, "\n", text)
    if "</" in text:
        text = _without_tagged(text)
    delimited = text != whole
    if "\n" in text:
        text = re.sub(_MACHINE_LINE, "", text)
    if not text.isascii():
        text = re.sub(_WIDE_QUOTATION, QUOTED, text)
    if '"' in text or "'" in text or "`" in text:
        text = re.sub(_QUOTATION, QUOTED, text)
    text = text.strip()
    if text == QUOTED or (not text and whole.startswith('"""')):
        return whole.strip("\"'`“”「」『』«»‘’„《》 \n")
    return text if delimited else _without_introduced(text)


def head_and_tail(text: str, limit: int) -> str:
    """The text, or if it is over `limit` characters, its start and its end."""
    return text if len(text) <= limit else f"{text[: limit // 2]}\n{text[-limit // 2 :]}"


def _without_tagged(text: str) -> str:
    """Drops `<article>…</article>` and its like."""
    for name in dict.fromkeys(re.findall(_TAG, text)):
        start, end = text.find(f"<{name}"), text.rfind(f"</{name}>")
        if 0 <= start < end:
            text = f"{text[:start]}\n{text[end + len(name) + 3 :]}"
    return text


def _works_on_text(words: str) -> bool:
    found = re.search(_WORK_ON_TEXT, words) or (not words.isascii() and re.search(_WIDE_WORK_ON_TEXT, words))
    return bool(found) and not re.search(_ANNOUNCES_PARTS, words)


def _without_introduced(text: str) -> str:
    """Drops bare material that the words before it ("Summarise this: …") or after it ("… the above") point to."""
    if ":" not in text and "：" not in text and "\n" not in text:
        return text
    for found in list(re.finditer(_BREAK, text[:_LONGEST_LEAD]))[:2]:
        if _works_on_text((lead := text[: found.start()]).lower()):
            material = text[found.end() :].strip()
            return text if material.startswith(QUOTED) else f"{lead}\n{_afterword(material)}".strip()
    before, _, closing = text.rpartition("\n")
    if before and len(closing) < _LONGEST_LEAD and re.search(_POINTS_BACK, lowered := closing.strip().lower()):
        return closing if _works_on_text(lowered) and not re.search(_REQUEST, before.lower()) else text
    return text


def _afterword(material: str) -> str:
    """The last line of pasted material, or its last sentence, if that is the user speaking again."""
    *earlier, last = re.split(r"\n" if "\n" in material else r"(?<=[.!?]) |(?<=。)(?=.)", material[-_LONGEST_LEAD:])
    last = last.strip()
    speaks = earlier and (re.match(_FOLLOW_UP, last.lower()) or re.search(_POINTS_BACK, last.lower()))
    return last if speaks else ""


CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""The ranges of kana, Han and Hangul, for a character class."""
_CJK_UNITS = 2.25
_WORD_UNITS = 4
_LONGEST_WORD = 32


def cjk_languages(text: str) -> list[str]:
    """Which of "ja", "zh" and "ko" the text has letters of. Han characters beside kana count as Japanese."""
    if text.isascii():
        return []
    letters = sorted(set(text))

    def has(low: str, high: str) -> bool:
        return bisect_left(letters, low) < bisect_right(letters, high)

    return (["ja"] if has("ぁ", "ヺ") else ["zh"] if has("一", "鿿") else []) + (["ko"] if has("가", "힣") else [])


def length_units(text: str) -> float:
    """How much a text says, comparably across scripts.

    A Han, kana or Hangul character is 2.25 units. A run of ASCII letters and digits is its length up to 4, or its
    whole length if over 32. Any other character that is not a space is 1.
    """
    units = float(len("".join(text.split())))
    for word in re.findall(r"[A-Za-z0-9]{5,}", text):
        if len(word) <= _LONGEST_WORD:
            units -= len(word) - _WORD_UNITS
    if not text.isascii() and max(text) >= "\u3040":
        units += (_CJK_UNITS - 1) * sum(map(len, re.findall(f"[{CJK}]+", text)))
    return units


_SMALL = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ENGLISH = {
    **{word: value for value, word in enumerate(f"{_SMALL} eighteen nineteen".split(), 1)},
    **{word: 10 * value for value, word in enumerate(_TENS.split(), 2)},
    "dozen": 12,
    "hundred": 100,
}
_KOREAN_TENS = {"열": 10, "스물": 20, "스무": 20, "서른": 30, "마흔": 40, "쉰": 50}
_KOREAN = {"한": 1, "하나": 1, "두": 2, "둘": 2, "세": 3, "셋": 3, "네": 4, "넷": 4}
_KOREAN |= {"다섯": 5, "여섯": 6, "일곱": 7, "여덟": 8, "아홉": 9}
_KANA = {"ひとつ": 1, "ふたつ": 2, "みっつ": 3, "よっつ": 4, "いつつ": 5, "ふたり": 2}
_HAN = {**{digit: value for value, digit in enumerate("一二三四五六七八九", 1)}, "两": 2, "兩": 2}
_HAN_POWERS = {"十": 10, "百": 100}
_WORDS = _ENGLISH | _KOREAN_TENS | _KOREAN | _KANA

COUNT = (
    r"(?:(?<![\d.,])\d{1,6}(?!\d|[.,]\d)"
    rf"|(?<![A-Za-z])(?:(?:{_TENS.replace(' ', '|')})-)?(?:{'|'.join(_ENGLISH)})(?![A-Za-z])"
    rf"|[{''.join(_HAN)}十百]{{1,5}}|{'|'.join(_KANA)}"
    rf"|(?<!\w)(?:(?:{'|'.join(_KOREAN_TENS)})(?:{'|'.join(_KOREAN)})?|{'|'.join(_KOREAN)}))"
)
"""Regex source, with no groups, for a count in digits or in lower-case English, Chinese, Japanese or Korean words."""


def count_value(word: str) -> int | None:
    """The number that a match of `COUNT` stands for, or None if the word is not a count."""
    word = word.strip().lower()
    if word.isdecimal():
        return int(word) if len(word) <= 18 else None
    if word in _WORDS:
        return _WORDS[word]
    tens, _, ones = word.partition("-")
    if tens in _TENS.split() and _ENGLISH.get(ones, 10) < 10:
        return _ENGLISH[tens] + _ENGLISH[ones]
    for tens, value in _KOREAN_TENS.items():
        if word.startswith(tens) and word[len(tens) :] in _KOREAN:
            return value + _KOREAN[word[len(tens) :]]
    total = digit = 0
    for character in word:
        if character in _HAN_POWERS:
            total, digit = total + (digit or 1) * _HAN_POWERS[character], 0
        elif character in _HAN:
            digit = _HAN[character]
        else:
            return None
    return total + digit or None


_FUNCTION_WORDS = """
a about after all also am an and any are as at be been before both but by can could did do does each for from had has
have he her his how i if in into is it its just may me more most must my no not of on one only or other our out over
please she should so some such than that the their them then there these they this those to too up us very was we were
what when where which while who whom why will with would you your
"""
STOP_WORDS = frozenset(_FUNCTION_WORDS.split())
_ENDING = r"(?<=...)(?:i[sz]ations?|ations?|ions?|ings?|ers?|ors?|ed|ly|ments?|(?<![su])s)$"
_TAIL = r"(?<=...)(?:i[sz]e?|ate?|ie?|e|y|(?<=([b-df-hj-np-tv-z]))\1)$"
_WIDE_WORD = "[^\\W_\u3040-\ud7af]+|[\u30a1-\u30fc\u3400-\u9fff\uac00-\ud7af]+"


@lru_cache(maxsize=100_000)
def stem(word: str) -> str:
    """One spelling for "parse", "Parser", "parsed" and "parsing"."""
    return re.sub(_TAIL, "", re.sub(_ENDING, "", word.lower()))


def words(text: str) -> list[str]:
    """The lower-case content words of a text, in order. Chinese, Japanese and Korean give pairs of characters."""
    text = text.lower()
    found: list[str] = []
    for word in re.findall(r"[a-z0-9]+" if text.isascii() else _WIDE_WORD, text):
        if "\u3040" <= word[0] <= "\ud7af":
            found += [word[start : start + 2] for start in range(max(1, len(word) - 1))]
        elif len(word) > 1 and word not in STOP_WORDS:
            found.append(word)
    return found


def terms(text: str) -> list[str]:
    """The `words` of a text, each reduced to its `stem`."""
    return [stem(word) for word in words(text)]
