"""The features of a request that routing uses. Each is computed on first use, so an early route skips the rest."""

import re
from functools import cache, cached_property

from pointsman.coding.paths import extract_paths, is_file
from pointsman.coding.request.phrases import FILE, SYMBOL, Wording
from pointsman.routing.text import COUNT, count_value, head_and_tail, instruction, length_units

# A long message has its instructions at the start or the end, and pasted text in the middle.
_READ_AT_EACH_END = 2000
_BRIEF_CHARACTERS, _BRIEF_LENGTH = 300, 230
_QUOTED_NAME = r"`([^`\s]{1,200})`|(?<!\w)[\"'“「]([\w./@-]{1,200})[\"'”」]"
_SYMBOLS = (
    r"[A-Za-z_][\w.]{0,80}\(\)",  # load()
    r"(?!iOS|iP|macOS|gRPC|jQuery|tRPC|eB)[a-z]+[A-Z]\w*",  # loadUser
    r"--[a-z][\w-]+",  # --dry-run
    r"(?!subtask_)(?:\w+\.)?_*[A-Za-z][A-Za-z0-9]*_\w+",  # load_user
    r"(?:[A-Z][a-z]+){2,}(?= (?:class|component|method|function|struct|type|interface|enum))",  # UserStore class
    r"(?:[A-Z][a-z]+)+(?:Service|Controller|Manager|Handler|Client|View|Form|Model|Provider|Button|Modal|Page)\b",
)
# Lines that a test runner, a compiler or a console printed, beside those that `instruction` knows.
_OUTPUT_LINES = (
    r"\S+\.\w+(?::\d+|\(\d+,\d|::)",  # src/app.py:12: in load
    r"File \S+, line \d.*(?:\n {4}.*)*",  # a Python frame and its code
    r"E  |[=_-]{4}|\d+ *[|│]|at \S+:\d|(?i:error|warning|uncaught|fail)\b.{0,20}[:\[]",
    r"\S+ (?:@ )?\S+\.[jt]sx?:\d+$",  # a frame in a browser's console
    r".*(?:-packages|node_modules)[/\\]",
)
# What an editor writes for an attached file or picture.
_ATTACHMENT = r"#file:|\[(?:Image|Pasted text) #\d+[^]\n]{0,20}\]"
_FAILURE = r'Traceback|Warning:|Error\b|Exception|error[:\[ ]|FAIL|panic|ERR|failed|"severity"|\.\w+:\d+:\d'
# What a compiler or a linter finds is wrong where it says.
_STATIC_ERROR = (
    r"(?i)compil(?:e|er|ation)\b|SyntaxError|Type error|is not defined|undefined function|\b[A-Z]{2,3}\d{4}\b"
)
_LIBRARY = r"-packages/|node_modules/|/lib/python|^/usr/|\.cargo/|/pkg/mod/|(?:^|/)\.next/"
_UPGRADE = r"\bupgrade [\w.@/-]+ (?:(?:from )?v?(\d+)[\d.x]* )?to v?(\d+)((?:\.\w+)*)"
_ADDRESS = r"https?://[!-~]+(?<![.,;:!?)])"
# Emoji and invisible marks, which would hide the first word of a sentence.
_PICTOGRAPHS = r"[\u200b-\u200d\u2600-\u27bf\ufe0f\ufeff\U0001f300-\U0001faff]+"
_DOCUMENTS = (".md", ".mdc", ".txt", ".csv")
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_SENTENCE_END = r"(?<=[.!?])\s+|(?<=。)|\n"
_BULLET = r"(?m)(?:^[ \t]*(?:[-*•・]|\d{1,2}[.)、]|[a-h][.)])|(?<=\s)\(?[\da-h]\)(?=\s))[ \t]*"
_STEP = r"\b(?:step|phase) \d|(?:^|(?<=[,;。]))(?:首?先|再|然后|接着|其次|最后)"
_LIST_LEAD = (
    r"[:(—]| - |包[括含]|涉及|支持|\b(?:with|includ(?:ing|es)|involv(?:es|ing)|means|consisting of|cover(?:ing|s)"
    r"|supporting|comprising|featuring|offering|needs|plus|across|spanning|touch(?:es|ing)|for)\b"
)
_LIST_END = (
    r"(?:,| and) (?:following|using|matching|keeping|but|so|because|since|which|if|as|like|make sure|don't|it|i)\b"
)
_LIST_JOINT = r"[,;、・+]|\b(?:and|plus|then)\b|以及|和|및|그리고|(?<=[^こひあ])と(?![いきこしは])|[와과] "
# The planning agent of OpenAgentsControl, where it is spoken of as someone who takes work and not as a class.
_PLANNER = r"\b((?:(?:it|this) (?:over )?to|[Ss]kip|without|[Uu]se|[Aa]sk|[Ll]et|like|want) (?:the )?)TaskManager\b"
_SHORTHAND = """
u:you ur:your pls:please plz:please dont:don't doesnt:doesn't didnt:didn't isnt:isn't arent:aren't cant:can't wont:won't
cna:can shouldnt:shouldn't thats:that's whats:what's wheres:where's im:i'm ive:i've lets:let's wanna:want
btn:button sub-task:subtask sub-tasks:subtasks sub-agent:subagent sub-agents:subagents front-end:frontend
back-end:backend non-parallel:sequential hand-off:handoff hand-offs:handoffs
"""
_KEY_WORDS = """
continue resume parallel subtask subtasks independent concurrently simultaneously sequentially delegate directly
yourself explore investigate break smaller tasks typo these files remaining finish implement broken something
separate improve refactor rename update change comment everywhere next create please
"""
# Real words that are one typo away from a key word.
_REAL_WORDS = "task file beak bream thee net ext fies flies fils finis chang filles tass crate"


class Signals:
    def __init__(self, request: str) -> None:
        self.request = request
        own = instruction(re.sub(_QUOTED_NAME, _unquoted, request, count=_READ_AT_EACH_END))
        own = re.sub(_ATTACHMENT, "", head_and_tail(own, 2 * _READ_AT_EACH_END))
        if "\n" in own:
            own = re.sub(rf"(?m)^[ \t]*(?:{'|'.join(_OUTPUT_LINES)}).*", "", own).strip()
        if not own.isascii():
            from unicodedata import normalize

            own = re.sub(_PICTOGRAPHS, " ", normalize("NFKC", own).replace("’", "'")).strip()
        self.own_words = own
        """The request without what it quotes or pastes."""
        marked, files = extract_paths(re.sub(_ADDRESS, "url", own).replace(FILE, " "), FILE)
        self.files = _in_project(files)
        if "TaskManager" in marked and not files:
            marked = re.sub(_PLANNER, r"\1task manager", marked)
        if "_" in marked or "--" in marked or "()" in marked or re.search("[a-z][A-Z]", marked):
            marked = re.sub(rf"(?<![\w./#-])(?:{'|'.join(_SYMBOLS)})(?![\w/])", SYMBOL, marked, flags=re.ASCII)
        spellings = _spellings()
        text = re.sub(r"[a-z][a-z'-]*", lambda word: spellings.get(word[0], word[0]), marked.lower())
        self.words = Wording(re.sub(r"[^\S\n]+", " ", text))
        self.length = length_units(self.words.text)
        """How much its own words say, in any script. An English word counts about 3.5."""
        self.is_brief = len(self.words.text) <= _BRIEF_CHARACTERS and self.length <= _BRIEF_LENGTH
        self.names_symbol = SYMBOL in text

    @cached_property
    def wants_direct(self) -> bool:
        words = self.words
        if words.denies("breakdown") or words.denies("a_plan"):
            return True
        return not words.has("breakdown", "a_plan") and (words.affirms("direct") or words.denies("planning"))

    @cached_property
    def wants_breakdown(self) -> bool:
        # "Break up the long function in parser.py" is about code, not about the work.
        text = self.words.text
        if not (self.words.affirms("breakdown") or self.words.affirms("a_plan")):
            return False
        about_code = self.files or self.names_symbol or re.search(r"\b(?:function|method|helper|line)s?\b", text)
        return not about_code or re.search(r"task|step|plan|delegat|ticket|phase|[^\x00-\x7f§¤]", text) is not None

    @cached_property
    def wants_discovery(self) -> bool:
        if not self.words.affirms("discovery") or self.words.denies("looking"):
            return False
        # Looking inside the one file that is to change is part of changing it.
        return len(self.files) != 1 or bool(re.search(r"first|before|repo|codebase|先|まず|먼저", self.words.text))

    @cached_property
    def refuses_parallel(self) -> bool:
        return self.words.denies("at_once") or self.words.affirms("in_turn")

    @cached_property
    def mentions_parallel(self) -> bool:
        words = self.words
        asked = (
            words.affirms("at_once") or words.affirms("fan_out") or "parallel" in words.text or "batch" in words.text
        )
        return asked and not self.refuses_parallel

    @cached_property
    def parallel_evidence(self) -> int:
        """2 for a plain request to do separate jobs at once, 1 for a likely one, 0 for none."""
        words = self.words
        at_once, independent = words.affirms("at_once"), words.has("independent")
        if words.affirms("fan_out"):
            # A long text that speaks of several agents is more often about agents than an order to use them.
            is_order = self.is_brief or at_once or independent
            return 2 if is_order and not words.denies("at_once") else 0
        if not (at_once or independent) or self.refuses_parallel or (self.is_report and not self.is_brief):
            return 0
        if at_once and independent:
            return 2
        several = max(self.jobs, len(self.listed), len(self.files), self.counted_files) >= 2
        if not self.jobs and words.has("symptom"):
            return 0
        if independent:
            return int(several and self.is_brief and len(self.files) != 1)
        # Far more often than not, "at the same time" is about the program, unless a list of jobs goes with it.
        lists_jobs = ":" in words.text or len(self.files) > 1 or "parallel" in words.text or "en" not in words.languages
        one_place = len(self.files) == 1 and self.jobs < 2 and "en" in words.languages
        about_program = one_place or words.has("system", "program_behaviour")
        return int(several and self.is_brief and (lists_jobs or self.jobs > 2) and not about_program)

    @cached_property
    def named_files(self) -> int:
        """How many of the named files are to be changed."""
        sources = sum(path.endswith(_PICTURES) for path in self.files)
        if any(path.endswith((".md", ".txt", ".html")) for path in self.files) and self.words.has("source_document"):
            sources += 1
        return max(0, len(self.files) - max(sources, self.words.files_in("bystanders"))) if self.files else 0

    @cached_property
    def names_only_documents(self) -> bool:
        return bool(self.files) and all(path.lower().endswith(_DOCUMENTS) for path in self.files)

    @cached_property
    def stated_lines(self) -> int:
        """The length that the request gives for a file, as in "it is 3,000 lines", or 0."""
        lengths = re.findall(r"(?<![\w.])(\d[\d,]{0,8})(k?)\+?[ -](?:lines?|loc)\b", self.words.text)
        return max((int(count.replace(",", "")) * (1000 if k else 1) for count, k in lengths), default=0)

    @cached_property
    def upgrades_major_version(self) -> bool:
        """Whether it moves to a new major version, as "upgrade react to 19" does, which may break any file."""
        found = re.search(_UPGRADE, self.words.text)
        return found is not None and (found[1] != found[2] if found[1] else found[3] in ("", ".x", ".0"))

    @cached_property
    def counted_files(self) -> int:
        """The number in "touches six files", or 0."""
        words, counts = self.words, [0]
        if words.languages == ("en",) and not words.has("units"):
            return 0
        for number in re.finditer(COUNT, words.text):
            before = words.part(words.text[max(0, number.start() - 40) : number.start()].rpartition("\n")[2])
            after = words.part(words.text[number.end() : number.end() + 50].partition("\n")[0])
            counts_files = after.has("files_after_number") or before.has("files_before_number")
            if counts_files and not before.has("quantity_before_number"):
                counts.append(count_value(number[0]) or 0)
        return max(counts)

    @cached_property
    def pasted_files(self) -> list[str]:
        """The project's files that only pasted material names, as a traceback does."""
        paths = extract_paths(head_and_tail(self.request, 10 * _READ_AT_EACH_END), "")[1]
        return [path for path in _in_project(paths) if path not in self.files]

    @cached_property
    def pastes_failure(self) -> bool:
        pastes = len(self.request.strip()) > len(self.own_words) + 20
        return pastes and re.search(_FAILURE, head_and_tail(self.request, 10 * _READ_AT_EACH_END)) is not None

    @cached_property
    def pastes_static_error(self) -> bool:
        return self.pastes_failure and bool(re.search(_STATIC_ERROR, head_and_tail(self.request, _READ_AT_EACH_END)))

    @cached_property
    def sentences(self) -> list[Wording]:
        texts = filter(None, map(str.strip, re.split(_SENTENCE_END, self.words.text)))
        return [self.words if text == self.words.text else self.words.part(text) for text in texts]

    @cached_property
    def lead(self) -> Wording | None:
        """The sentence that first asks for something, if one of the first few does."""
        return next((one for one in self.sentences[:6] if one.has("order", "polite", "wish")), None)

    @cached_property
    def is_report(self) -> bool:
        """Whether it describes a fault, whose lists and names are not the parts of a job."""
        if self.pastes_failure or not self.words.has("symptom"):
            return self.pastes_failure
        first = next((one for one in self.sentences if one.has("symptom", "builds", "system")), self.words)
        return not first.has("builds", "system")

    @cached_property
    def jobs(self) -> int:
        """How many clauses give an order to change something."""
        if "en" in self.words.languages:
            return self.words.times("order")
        return sum(self.words.part(clause).has("order") for clause in re.split(r"[.!?;:\n,。、]", self.words.text))

    @cached_property
    def changes_something(self) -> bool:
        """Whether it asks for a change to what exists, as opposed to making something."""
        return self.words.has("exact_edit", "change")

    @cached_property
    def listed(self) -> list[str]:
        """The entries of the longest list."""
        text, languages = self.words.text, self.words.languages
        lists = [
            re.split(marks, text)[1:] for marks in (_BULLET, _STEP) if ")" in text or "\n" in text or marks == _STEP
        ]
        for sentence in (one.text for one in self.sentences):
            lead = re.search(_LIST_LEAD, sentence, re.ASCII)
            # After two commas, a word such as "with" is inside the list.
            if lead and (lead[0] == ":" or sentence.count(",", 0, lead.start()) < 2):
                sentence = sentence[lead.end() :]
            elif languages == ("en",) and not re.search(",.* and ", sentence[:400]):
                continue
            elif "zh" in languages:
                # A Chinese comma joins clauses; lists have a mark of their own.
                sentence = max(sentence.split(","), key=lambda clause: clause.count("、"))
            entries = re.split(_LIST_JOINT, re.split(_LIST_END, sentence, maxsplit=1)[0], flags=re.ASCII)
            lists.append([entry for entry in entries if entry.strip(" .。") not in ("", "please")])
        return max(lists, key=len)

    @cached_property
    def is_question(self) -> bool:
        """Whether it asks for an answer and for no change. One sentence that asks for work makes it a request."""
        words = self.words
        if words.has("no_edits") and not (self.wants_breakdown or self.wants_discovery):
            return True
        if not ("?" in words.text or any(one.has("question") for one in self.sentences)) or self.pastes_failure:
            return False
        if words.has("polite", "why_broken"):
            return False
        if "en" not in words.languages:
            return True
        # The entries of a list belong to the question that leads them.
        prose = (one for one in self.sentences if not re.match(_BULLET, one.text))
        said = [one for one in prose if not one.has("question")]
        if self.sentences[0].has("question") and re.search(_BULLET, words.text):
            return True
        return not any(one.has("order", "symptom", "wish", "steering") for one in said)

    @cached_property
    def is_correction(self) -> bool:
        """Whether it answers or corrects the agent, so that its lists are no parts of a new job."""
        # Only a reply opens with a list whose entries are mostly no orders.
        answers = (
            re.match(r"1(?:[.):]| -) ", self.words.text) and 2 * self.jobs < len(self.listed) and not self.is_report
        )
        return bool(answers) or (
            self.words.has("correction") and (self.is_brief or self.sentences[0].has("correction"))
        )

    @cached_property
    def asks_for_work(self) -> bool:
        """Whether it plainly orders a change, wishes for one, or reports a fault."""
        asks = self.words.has("order", "polite", "wish", "symptom", "any_verb")
        return not self.is_question and (asks or self.pastes_failure)


def _in_project(paths: list[str]) -> list[str]:
    return [path for path in paths if "/" not in path or not re.search(_LIBRARY, path)]


def _unquoted(match: re.Match[str]) -> str:
    """A quoted path is still a named file, and one word of code is a named symbol."""
    name = match[1] or match[2]
    if is_file(re.sub(r":[\d:]+$", "", name)):
        return name
    if match[1] and re.fullmatch(r"[a-z0-9]+(?:-[a-z0-9]+)+(?:/\d+)?", name):
        return name  # may be a feature's slug
    return SYMBOL if match[1] else match[0]


@cache
def _spellings() -> dict[str, str]:
    """Chat shorthand, and one-letter typos in the few words that can decide a route."""
    typos = {}
    for word in _KEY_WORDS.split():
        for at in range(1, len(word)):
            head, letter, tail = word[:at], word[at], word[at + 1 :]
            typos[head + tail] = typos[head + letter * 2 + tail] = typos[head + tail[:1] + letter + tail[1:]] = word
            if letter in "aeiou" and len(word) > 7:
                typos.update({head + vowel + tail: word for vowel in "aeiou"})
    for word in f"{_KEY_WORDS} {_REAL_WORDS}".split():
        typos.pop(word, None)
    return typos | dict(pair.partition(":")[::2] for pair in _SHORTHAND.split())
