"""What a request says, worked out on demand: a route that is settled early never pays for the later signals."""

import re
import unicodedata
from functools import cached_property

from pointsman.coding.paths import is_file, lift_paths
from pointsman.coding.request import orders, scope
from pointsman.coding.request.cue import FILE, SYMBOL, Wording, wording
from pointsman.coding.request.spelling import mended
from pointsman.routing.text import COUNT, count_value, instruction

# Orders stand at the start or the end of a long message; the middle is material.
_READ_AT_EACH_END = 2000
_QUOTED_NAME = r"`([^`\s]{1,200})`|(?<!\w)[\"'“「]([\w./@-]{1,200})[\"'”」]"
_SYMBOL = (
    r"(?<![\w./-])(?:[A-Za-z_][\w.]{0,80}\(\)|(?!iOS|iP|macOS|gRPC|jQuery|tRPC|eB)[a-z]+[A-Z]\w*"
    r"|_*[A-Za-z][A-Za-z0-9]*_\w+"
    r"|(?:[A-Z][a-z]+){2,}(?= (?:class|component|method|function|struct|type|interface|enum))|--[a-z][\w-]+)"
)
_CLAUSE_END = r"[.!?;:](?:\s|$)|[\n,。、]| - |—| (?:and|then|so|but) "
_COURTESIES = """
please pls plz kindly just now also then first next finally and ok okay hey hi so can could would will you we i let's
lets let us go ahead help me to need want i'd like quickly maybe try should mind time
"""
_COURTESY = frozenset(_COURTESIES.split())
_BULLET = r"(?m)^[ \t]*(?:[-*•・]|\d{1,2}[.)、])\s*\S|(?<=\s)\(?\d\)\s"
_LIST_LEAD = r"[:(—]| - |\b(?:with|including|includes|covering|covers|needs|plus|across|spanning|touch(?:es|ing)|for)\b|包[括含]|涉及|支持"
_LIST_JOINT = r"[,;、・+]|\b(?:and|plus|then)\b|以及|和|및|그리고|(?<=[^こひあ])と(?![いきこしは])|[와과] "


class Signals:
    def __init__(self, request: str) -> None:
        self._request = request
        own = instruction(re.sub(_QUOTED_NAME, _unquoted, request))
        if len(own) > 2 * _READ_AT_EACH_END:
            own = f"{own[:_READ_AT_EACH_END]}\n{own[-_READ_AT_EACH_END:]}"
        if not own.isascii():
            own = unicodedata.normalize("NFKC", own).replace("’", "'")
        self.own_words = own
        """The request without what it quotes or pastes."""
        marked, self.files = lift_paths(own.replace(FILE, " "), FILE)
        marked = re.sub(_SYMBOL, SYMBOL, marked, flags=re.ASCII)
        self.words = wording(mended(re.sub(r"[^\S\n]+", " ", marked).lower()))

    @cached_property
    def wants_direct(self) -> bool:
        words = self.words
        if orders.BREAKDOWN.said(words) and not orders.BREAKDOWN.denied(words):
            return False
        return orders.DIRECT.said(words) or orders.BREAKDOWN.denied(words) or orders.PLANNING.denied(words)

    @cached_property
    def wants_breakdown(self) -> bool:
        return orders.BREAKDOWN.said(self.words) and not self._splits_code

    @cached_property
    def _splits_code(self) -> bool:
        """As in "break up parser.py into smaller functions"."""
        return bool(
            re.search(r"\binto (?:\w+ ){0,2}(?:functions|methods|helpers|classes|lines|columns)", self.words.text)
        )

    @cached_property
    def wants_discovery(self) -> bool:
        found = orders.DISCOVERY.said(self.words)
        return found and not self.refuses_discovery

    @cached_property
    def refuses_discovery(self) -> bool:
        return orders.LOOKING.denied(self.words)

    @cached_property
    def refuses_parallel(self) -> bool:
        return orders.AT_ONCE.denied(self.words) or orders.IN_TURN.said(self.words)

    @cached_property
    def mentions_parallel(self) -> bool:
        said = orders.AT_ONCE.said(self.words) or orders.FAN_OUT.said(self.words)
        return (said or bool(re.search("parallel|batch", self.words.text))) and not self.refuses_parallel

    @cached_property
    def parallel_evidence(self) -> int:
        """2 for a plain request to do separate jobs at once, 1 for a likely one, 0 for none."""
        words = self.words
        at_once, independent = orders.AT_ONCE.said(words), orders.INDEPENDENT.found(words)
        if orders.FAN_OUT.said(words):
            return 0 if orders.AT_ONCE.denied(words) else 2
        if not (at_once or independent) or self.refuses_parallel:
            return 0
        if at_once and independent:
            return 2
        several = max(self.jobs, self.listed, len(self.files), self.counted_files) >= 2
        if independent:
            return int(several and len(self.files) != 1)
        one_place = len(self.files) == 1 and self.jobs < 2
        return int(several and not one_place and not orders.PROGRAM_BEHAVIOUR.found(words))

    @cached_property
    def named_files(self) -> int:
        """How many of the named files are to be changed."""
        if len(self.files) < 2:
            return len(self.files)
        bystanders = sum(match[0].count(FILE) for match in scope.BYSTANDERS.matches(self.words))
        return max(1, len(self.files) - bystanders)

    @cached_property
    def counted_files(self) -> int:
        """The number in "touches six files", or 0."""
        text, languages = self.words
        if languages == ("en",) and not re.search(r"file|(?:ule|ent|ice|age|ler|een|sse|epo|ate|int)s", text):
            return 0
        counts = [0]
        for number in re.finditer(COUNT, text):
            before = Wording(text[max(0, number.start() - 40) : number.start()].rpartition("\n")[2], languages)
            after = Wording(text[number.end() : number.end() + 50].partition("\n")[0], languages)
            counts_files = scope.FILES_AFTER_NUMBER.found(after) or scope.FILES_BEFORE_NUMBER.found(before)
            if counts_files and not scope.QUANTITY_BEFORE_NUMBER.found(before):
                counts.append(count_value(number[0]) or 0)
        return max(counts)

    @cached_property
    def pasted_files(self) -> list[str]:
        """Files that only pasted material names, as a traceback does."""
        edge = 5 * _READ_AT_EACH_END
        pasted = self._request if len(self._request) < 2 * edge else f"{self._request[:edge]} {self._request[-edge:]}"
        return [path for path in lift_paths(pasted, "")[1] if path not in self.files and "-packages/" not in path]

    @cached_property
    def names_symbol(self) -> bool:
        return SYMBOL in self.words.text

    @cached_property
    def jobs(self) -> int:
        """How many clauses give an order to change something."""
        if "en" not in self.words.languages:
            clauses = re.split(_CLAUSE_END, self.words.text)
            return sum(scope.ASKS_FOR_WORK.found(Wording(clause, self.words.languages)) for clause in clauses)
        leads = (
            next((word for word in re.findall(r"[a-z']+", clause) if word not in _COURTESY), "")
            for clause in re.split(_CLAUSE_END, self.words.text)
        )
        return sum(lead in scope.WORK_VERBS for lead in leads)

    @cached_property
    def listed(self) -> int:
        """The length of the longest list of parts."""
        text = self.words.text
        longest = len(re.findall(_BULLET, text))
        for sentence in re.split(r"[.!?](?:\s|$)|[。\n]", text):
            if lead := re.search(_LIST_LEAD, sentence, re.ASCII):
                sentence = sentence[lead.end() :]
            elif self.words.languages == ("en",) and not re.search(",.* and ", sentence[:400]):
                continue
            elif "zh" in self.words.languages:
                # A Chinese comma joins clauses; lists have a mark of their own.
                sentence = max(sentence.split(","), key=lambda clause: clause.count("、"))
            parts = [part.strip() for part in re.split(_LIST_JOINT, sentence, flags=re.ASCII)]
            longest = max(longest, sum(bool(part) and part not in _COURTESY for part in parts))
        return longest

    @cached_property
    def layers(self) -> int:
        """How many of storage, server, interface and background work the request names."""
        return sum(layer.found(self.words) for layer in scope.LAYERS)

    @cached_property
    def is_question(self) -> bool:
        """It asks for an answer and for no change."""
        words = self.words
        if "en" in words.languages and self._orders_work_outside_questions:
            return False
        asks = scope.QUESTION.found(words) or words.text.rstrip().endswith("?")
        return asks and not scope.POLITE_REQUEST.found(words)

    @cached_property
    def _orders_work_outside_questions(self) -> bool:
        for sentence in re.split(r"(?<=[.!?])\s|\n", self.words.text):
            if not scope.QUESTION.found(Wording(sentence, ("en",))):
                for clause in re.split(_CLAUSE_END, sentence):
                    lead = next((word for word in re.findall(r"[a-z']+", clause) if word not in _COURTESY), "")
                    if lead in scope.WORK_VERBS or lead in _STEERING:
                        return True
        return False

    @cached_property
    def asks_for_work(self) -> bool:
        if self.is_question:
            return False
        return self.jobs > 0 or scope.ASKS_FOR_WORK.found(self.words) or scope.SYMPTOM.found(self.words)


_STEERING = frozenset(("do", "continue", "resume", "finish", "plan", "break", "start", "carry", "find", "investigate"))


def _unquoted(match: re.Match[str]) -> str:
    """A quoted path is still a named file, and one word of code is a named symbol."""
    name = match[1] or match[2]
    if is_file(re.sub(r":[\d:]+$", "", name)):
        return name
    if match[1] and re.fullmatch(r"[a-z0-9]+(?:-[a-z0-9]+)+(?:/\d+)?", name):
        return name  # may be a feature's slug
    return SYMBOL if match[1] else match[0]
