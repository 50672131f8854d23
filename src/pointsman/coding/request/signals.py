"""The features of a request that routing uses. Each is computed on first use, so an early route skips the rest."""

import re
import unicodedata
from functools import cache, cached_property

from pointsman.coding.paths import extract_paths, is_file
from pointsman.coding.request import intent, size
from pointsman.coding.request.pattern import FILE, SYMBOL, RequestText, request_text
from pointsman.routing.text import COUNT, count_value, head_and_tail, instruction

# A long message has its instructions at the start or the end, and pasted text in the middle.
_READ_AT_EACH_END = 2000
_BRIEF_LENGTH = 300
_QUOTED_NAME = r"`([^`\s]{1,200})`|(?<!\w)[\"'“「]([\w./@-]{1,200})[\"'”」]"
_SYMBOL = (
    r"(?<![\w./-])(?:[A-Za-z_][\w.]{0,80}\(\)|(?!iOS|iP|macOS|gRPC|jQuery|tRPC|eB)[a-z]+[A-Z]\w*|--[a-z][\w-]+"
    r"|(?!subtask_)(?:\w+\.)?_*[A-Za-z][A-Za-z0-9]*_\w+"
    r"|(?:[A-Z][a-z]+){2,}(?= (?:class|component|method|function|struct|type|interface|enum))"
    r"|(?:[A-Z][a-z]+)+(?:Service|Controller|Manager|Handler|Client|View|Form|Model|Provider|Button|Modal|Page)\b)"
)
_CLAUSE_END = r"[.!?;:](?:\s|$)|[\n,。、]| - |—| (?:and|then|so|but) "
_COURTESIES = """
please pls plz kindly just now also then first next finally and ok okay hey hi so can could would will you we i let's
lets let us go ahead simply help me to need want i'd like quickly maybe try should mind time
"""
_COURTESY = frozenset(_COURTESIES.split())
_BULLET = r"(?m)^[ \t]*(?:[-*•・]|\d{1,2}[.)、])\s*\S|(?<=\s)\(?[\da-h]\)\s"
_STEP = r"\b(?:step|phase) \d|(?:^|(?<=[,;。]))(?:首?先|再|然后|接着|其次|最后)"
# The planning agent of OpenAgentsControl, where it is spoken of as someone who takes work and not as a class.
_PLANNER = r"\b((?:(?:it|this) (?:over )?to|[Ss]kip|without|[Uu]se|[Aa]sk|[Ll]et|like|want) (?:the )?)TaskManager\b"
_LIST_LEAD = (
    r"[:(—]| - |包[括含]|涉及|支持"
    r"|\b(?:with|including|includes|involves|involving|means|consisting of|covering|covers|supporting|comprising"
    r"|featuring|offering|needs|plus|across|spanning"
    r"|touch(?:es|ing)|for)\b"
)
_PLANNING_WORDS = r"task|step|plan|delegat|ticket|phase|[^\x00-\x7f§¤]"
_STEERING = frozenset(("do", "continue", "resume", "finish", "plan", "break", "start", "carry", "find", "investigate"))
_LIST_END = (
    r"(?:,| and) (?:following|using|matching|keeping|but|so|because|since|which|if|as|like|make sure|don't|it|i)\b"
)
_LIST_JOINT = r"[,;、・+]|\b(?:and|plus|then)\b|以及|和|및|그리고|(?<=[^こひあ])と(?![いきこしは])|[와과] "
_KEY_WORDS = """
continue resume parallel subtask subtasks independent concurrently simultaneously sequentially delegate directly
yourself explore investigate break smaller tasks typo these files remaining finish implement broken something
separate improve refactor rename update change comment everywhere next
"""
# Real words that are one typo away from a key word.
_REAL_WORDS = "task file beak bream thee net ext fies flies fils finis chang filles tass"
_VOWELS = "aeiou"


class Signals:
    def __init__(self, request: str) -> None:
        self._request = request
        own = instruction(re.sub(_QUOTED_NAME, _unquoted, request, count=_READ_AT_EACH_END))
        own = head_and_tail(own, 2 * _READ_AT_EACH_END)
        if not own.isascii():
            own = unicodedata.normalize("NFKC", own).replace("’", "'")
        self.own_words = own
        """The request without what it quotes or pastes."""
        marked, self.files = extract_paths(own.replace(FILE, " "), FILE)
        if "TaskManager" in marked and not self.files:
            marked = re.sub(_PLANNER, r"\1task manager", marked)
        marked = re.sub(_SYMBOL, SYMBOL, marked, flags=re.ASCII)
        self.words = request_text(_fix_typos(re.sub(r"[^\S\n]+", " ", marked).lower()))

    @cached_property
    def wants_direct(self) -> bool:
        words = self.words
        if intent.BREAKDOWN.affirmed(words) and not intent.BREAKDOWN.negated(words):
            return False
        return intent.DIRECT.affirmed(words) or intent.BREAKDOWN.negated(words) or intent.PLANNING.negated(words)

    @cached_property
    def wants_breakdown(self) -> bool:
        if not intent.BREAKDOWN.affirmed(self.words):
            return False
        # "Break up the long function in parser.py" is about code, not about the work.
        about_code = (
            self.files or self.names_symbol or re.search(r"\b(?:function|method|helper|line)s?\b", self.words.text)
        )
        return not about_code or re.search(_PLANNING_WORDS, self.words.text) is not None

    @cached_property
    def wants_discovery(self) -> bool:
        if not intent.DISCOVERY.affirmed(self.words) or self.refuses_discovery:
            return False
        # Looking inside the one file that is to change is part of changing it.
        return (
            len(self.files) != 1 or re.search(r"first|before|repo|codebase|先|まず|먼저", self.words.text) is not None
        )

    @cached_property
    def refuses_discovery(self) -> bool:
        return intent.LOOKING.negated(self.words)

    @cached_property
    def refuses_parallel(self) -> bool:
        return intent.AT_ONCE.negated(self.words) or intent.IN_TURN.affirmed(self.words)

    @cached_property
    def mentions_parallel(self) -> bool:
        asked = intent.AT_ONCE.affirmed(self.words) or intent.FAN_OUT.affirmed(self.words)
        return (asked or bool(re.search("parallel|batch", self.words.text))) and not self.refuses_parallel

    @cached_property
    def parallel_evidence(self) -> int:
        """2 for a plain request to do separate jobs at once, 1 for a likely one, 0 for none."""
        words = self.words
        at_once, independent = intent.AT_ONCE.affirmed(words), intent.INDEPENDENT.occurs(words)
        if intent.FAN_OUT.affirmed(words):
            return 0 if intent.AT_ONCE.negated(words) else 2
        if not (at_once or independent) or self.refuses_parallel:
            return 0
        if at_once and independent:
            return 2
        several = max(self.jobs, self.listed, len(self.files), self.counted_files) >= 2
        if self.is_report and not self.is_brief:
            return 0
        if independent:
            return int(several and len(self.files) != 1)
        one_place = len(self.files) == 1 and self.jobs < 2
        return int(
            several and not one_place and not size.SYSTEM.occurs(words) and not intent.PROGRAM_BEHAVIOUR.occurs(words)
        )

    @cached_property
    def named_files(self) -> int:
        """How many of the named files are to be changed."""
        if len(self.files) < 2:
            return len(self.files)
        bystanders = sum(match[0].count(FILE) for match in size.BYSTANDERS.matches(self.words))
        return max(1, len(self.files) - bystanders)

    @cached_property
    def counted_files(self) -> int:
        """The number in "touches six files", or 0."""
        text, languages = self.words
        if languages == ("en",) and not re.search(
            r"file|(?:ule|ent|ice|age|ler|een|sse|epo|ate|int|ace|ipt|ite)s", text
        ):
            return 0
        counts = [0]
        for number in re.finditer(COUNT, text):
            before = RequestText(text[max(0, number.start() - 40) : number.start()].rpartition("\n")[2], languages)
            after = RequestText(text[number.end() : number.end() + 50].partition("\n")[0], languages)
            counts_files = size.FILES_AFTER_NUMBER.occurs(after) or size.FILES_BEFORE_NUMBER.occurs(before)
            if counts_files and not size.QUANTITY_BEFORE_NUMBER.occurs(before):
                counts.append(count_value(number[0]) or 0)
        return max(counts)

    @cached_property
    def pasted_files(self) -> list[str]:
        """Files that only pasted material names, as a traceback does."""
        pasted = head_and_tail(self._request, 10 * _READ_AT_EACH_END)
        return [path for path in extract_paths(pasted, "")[1] if path not in self.files and "-packages/" not in path]

    @cached_property
    def is_report(self) -> bool:
        """Whether it describes a fault or a situation, whose lists and names are not the parts of a job."""
        opening = re.split(r"[.!?](?:\s|$)|[。\n]", self.words.text, maxsplit=1)[0]
        if len(self.words.text) > _BRIEF_LENGTH and "en" in self.words.languages:
            orders_work = any(lead in size.WORK_VERBS and lead != "fix" for lead in _first_words(opening))
            return not orders_work and not re.search(r"\b(?:need|want|like)\b", opening)
        return size.SYMPTOM.occurs(self.words) and self.jobs < 2 and not size.SYSTEM.occurs(self.words)

    @cached_property
    def is_brief(self) -> bool:
        return len(self.words.text) <= _BRIEF_LENGTH

    @cached_property
    def names_symbol(self) -> bool:
        return SYMBOL in self.words.text

    @cached_property
    def jobs(self) -> int:
        """How many clauses give an order to change something."""
        if "en" not in self.words.languages:
            clauses = re.split(_CLAUSE_END, self.words.text)
            return sum(size.ASKS_FOR_WORK.occurs(RequestText(clause, self.words.languages)) for clause in clauses)
        return sum(lead in size.WORK_VERBS for lead in _first_words(self.words.text))

    @cached_property
    def changes_something(self) -> bool:
        """Whether it asks for a change to what exists, as opposed to making something."""
        return size.EXACT_EDIT.occurs(self.words) or not size.CHANGE_VERBS.isdisjoint(_first_words(self.words.text))

    @cached_property
    def listed(self) -> int:
        """The length of the longest list of parts."""
        text = self.words.text
        longest = max(len(re.findall(marks, text)) for marks in (_BULLET, _STEP))
        for sentence in re.split(r"[.!?](?:\s|$)|[。\n]", text):
            if lead := re.search(_LIST_LEAD, sentence, re.ASCII):
                sentence = sentence[lead.end() :]
            elif self.words.languages == ("en",) and not re.search(",.* and ", sentence[:400]):
                continue
            elif "zh" in self.words.languages:
                # A Chinese comma joins clauses; lists have a mark of their own.
                sentence = max(sentence.split(","), key=lambda clause: clause.count("、"))
            sentence = re.split(_LIST_END, sentence, maxsplit=1)[0]
            parts = [part.strip() for part in re.split(_LIST_JOINT, sentence, flags=re.ASCII)]
            longest = max(longest, sum(bool(part) and part not in _COURTESY for part in parts))
        return longest

    @cached_property
    def layers(self) -> int:
        """How many of storage, server, interface and background work the request names."""
        return sum(layer.occurs(self.words) for layer in size.LAYERS)

    @cached_property
    def is_question(self) -> bool:
        """Whether it asks for an answer and for no change."""
        words = self.words
        if "en" in words.languages and self._orders_work_outside_questions:
            return False
        asks = size.QUESTION.occurs(words) or words.text.rstrip().endswith("?")
        return asks and not size.POLITE_REQUEST.occurs(words)

    @cached_property
    def _orders_work_outside_questions(self) -> bool:
        sentences = re.split(r"(?<=[.!?])\s|\n", self.words.text)
        statements = (one for one in sentences if not size.QUESTION.occurs(RequestText(one, ("en",))))
        return any(lead in size.WORK_VERBS or lead in _STEERING for one in statements for lead in _first_words(one))

    @cached_property
    def asks_for_work(self) -> bool:
        if self.is_question:
            return False
        return self.jobs > 0 or size.ASKS_FOR_WORK.occurs(self.words) or size.SYMPTOM.occurs(self.words)


def _first_words(text: str) -> list[str]:
    """The first word of each English clause, skipping courtesies."""
    clauses = (re.findall(r"[a-z']+", clause) for clause in re.split(_CLAUSE_END, text))
    return [next((word for word in clause if word not in _COURTESY), "") for clause in clauses]


def _unquoted(match: re.Match[str]) -> str:
    """A quoted path is still a named file, and one word of code is a named symbol."""
    name = match[1] or match[2]
    if is_file(re.sub(r":[\d:]+$", "", name)):
        return name
    if match[1] and re.fullmatch(r"[a-z0-9]+(?:-[a-z0-9]+)+(?:/\d+)?", name):
        return name  # may be a feature's slug
    return SYMBOL if match[1] else match[0]


def _fix_typos(text: str) -> str:
    """Corrects one-letter typos in the few words that can decide a route."""
    typos = _typos()
    return re.sub(r"[a-z]{3,}", lambda word: typos.get(word[0], word[0]), text)


@cache
def _typos() -> dict[str, str]:
    typos = {}
    for word in _KEY_WORDS.split():
        for at in range(1, len(word)):
            head, letter, tail = word[:at], word[at], word[at + 1 :]
            typos[head + tail] = typos[head + letter * 2 + tail] = typos[head + tail[:1] + letter + tail[1:]] = word
            if letter in _VOWELS and len(word) > 7:
                typos.update({head + vowel + tail: word for vowel in _VOWELS})
    for word in f"{_KEY_WORDS} {_REAL_WORDS}".split():
        typos.pop(word, None)
    return typos
