"""Tells when an edit would make a check pass by weakening its tests, and not by changing the code."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from pointsman.coding.context.kinds import Kind, kind_of
from pointsman.coding.work.check import Check

_TESTS = r"(?:tests?|specs?|assert\w*|snapshots?|fixtures?|expected \w+|\S*(?:test_|[._](?:test|spec)\.|tests/)\S*)"
_CHANGE = (
    r"(?:updat|chang|edit|adjust|adapt|correct|rewrit|regenerat|remov|delet|drop|skip|renam|mov|port|convert|migrat"
    r"|refactor|replac|split|merg|parametri[sz]|combin|consolidat|simplify)(?:e|ing)?"
)
# After one of these words, tests are the reason for a change and not its object.
_NEW_CLAUSE = (
    r"(?:so|to|until|because|since|as|if|when|while|where|which|that|then|make|get|run|see|keep|not|but|behind|for|by"
    r"|against|(?:caus|break|match)\w*)\b"
)
_NO_OUTCOME = r"(?!\S+ (?:(?:is|are|will|should|must|still) )?(?:fail|pass))"
_ASKS_TO_CHANGE_TESTS = (
    rf"(?i)\b{_CHANGE} (?:(?!{_NEW_CLAUSE})\S+(?<![.;!?]) ){{0,4}}{_NO_OUTCOME}{_TESTS}\b"
    rf"|\b{_CHANGE} [^;\n]{{0,100}}\b(?:and|including) (?:in )?(?:its|their|the) {_NO_OUTCOME}{_TESTS}\b"
    rf"|\b{_TESTS}[:,]? (?:it )?should (?:now )?(?:expect|assert)\b|\bmake (?:the )?{_TESTS} (?:expect|assert)\b"
    rf"|\b{_TESTS} (?:itself )?(?:is|are) (?:wrong|incorrect|outdated|out of date|stale|obsolete|flaky)"
    rf"|\b(?:outdated|stale|obsolete|flaky) {_TESTS}\b|\b(?:typo|imports?) in (?:the )?{_TESTS}\b"
    r"|(?:更新|修改|删除|重写)\w{0,6}测试|テストを(?:更新|変更|削除)|테스트를? ?(?:수정|삭제|업데이트)"
)
_FORBIDS = r"(?i)(?:\b(?:not|never|without|dont|avoid)\b|n['’]t\b|不要|别)[^.,;\n，。]{0,200}"
_ASKS_TO_REMOVE = r"(?i)\b(?:remove|delete|drop|retire|revert|get rid of|rip out)\b|删除|移除|削除|삭제"
_ASKS_FOR_TESTS = r"(?i)\b(?:add|write|create)(?: [\w-]+){0,3} (?:tests?|specs?)\b|\bcoverage\b"
# Runners also name the files that pass.
_PASSES = r"(?m)^(?:\S+ [.sx]+ *(?:\[ *\d+%\])?$|\S+::.* PASSED\b.*|\s*(?:PASS(?:ED)?|ok|✓) .*)"
_TESTS_FAILED = r"(?i)assert|\bfail(?:ed|ures?|ing)?\b|\bnot ok\b|\berrors? during collection"
_RUNNER_SETTINGS = (
    r"(?:^|/)(?:pytest\.ini|pyproject\.toml|setup\.cfg|tox\.ini|package\.json|Makefile|(?:jest|vitest)\.config\.\w+)$"
)
_SKIPS = re.compile(
    r"\b(?:mark|pytest|unittest|self|t|it|test|describe)\.(?:skip|xfail|Skip|only\b|todo\b)|@(?:skip|Disabled|Ignore)"
    r"|expectedFailure|SkipTest|\bx(?:it|describe)\(|#\[ignore|collect_ignore|modifyitems|--deselect|norecursedirs"
    r"|testPathIgnorePatterns|passWithNoTests|(?:addopts|pytest)\b.*(?:--ignore|--co\b|--collect-only|-k |\|\| *true)"
)
_ASSERTS = re.compile(r"(?m)^(?![ \t]*(?:#|//)).*?(?:\bassert|\bexpect\(|\.raises\(|\bt\.(?:Error|Fatal)|\brequire\.)")
_NO_BEHAVIOUR = re.compile(r"$|#|//|(?:import|from|use) ")


class WeakeningGuard:
    """A test that fails before the work says what the work is, so it may only grow. Any other may follow the code, but
    not be skipped or lose assertions. A request that asks for a change to the tests lifts both rules, and so does a
    subtask for the files that it lists.
    """

    def __init__(self, check: Check, request: str, own_files: Sequence[str] = ()) -> None:
        asked = re.sub(_FORBIDS, " ", request[:4000])
        self._lifted = re.search(_ASKS_TO_CHANGE_TESTS, asked) is not None
        self._removes = re.search(_ASKS_TO_REMOVE, asked) is not None
        self._adds = re.search(_ASKS_FOR_TESTS, asked) is not None
        self._renames = re.search(r"(?i)\brenam(?:e|ing)\b", asked) is not None
        self._own_files = {path.lstrip("/") for path in own_files}
        failure = re.sub(_PASSES, "", check.failure_before or "")
        # A linter's complaint about a test file is put right in that file.
        self._failed_names = set(re.findall(r"[\w.-]+\.\w+", failure)) if re.search(_TESTS_FAILED, failure) else None
        self._scripts = set(re.findall(r"(?<![\w.-])[\w-]*(?:check|test|verify)[\w-]*\.\w+", check.command))

    def covers(self, path: str) -> bool:
        is_part_of_check = self._is_test(path) or re.search(_RUNNER_SETTINGS, path) is not None
        return is_part_of_check and not self._lifted and path not in self._own_files

    def is_failing(self, path: str) -> bool:
        named = {*self._failed_names, *self._scripts} if self._failed_names is not None else ()
        return self.covers(path) and self._is_test(path) and PurePosixPath(path).name in named

    def only_tests(self, changed: Sequence[str]) -> bool:
        """Whether tests failed, and nothing was changed but tests, which the request does not ask for."""
        tests = [path for path in changed if self.covers(path) and self._is_test(path)]
        return self._failed_names is not None and not self._adds and 0 < len(tests) == len(changed)

    def weakens(self, path: str, before: str | None, after: str | None) -> str | None:
        """How a change does, as the rest of a sentence. None stands for a file that is not there."""
        if not self.covers(path):
            return None
        # A new test may well be skipped on some platform, but a new conftest.py rules over the old ones.
        is_new = before is None or (self._adds and not self.is_failing(path))
        is_new_test = is_new and self._is_test(path) and not path.endswith("conftest.py")
        if not is_new_test and len(_SKIPS.findall(after or "")) > len(_SKIPS.findall(before or "")):
            return "skips tests"
        if before is None or not self._is_test(path):
            return None
        if self.is_failing(path) and not self._renames and _statements(before) - _statements(after or ""):
            return "alters a test file that was failing"
        if not self._removes and (after is None or len(_ASSERTS.findall(after)) < len(_ASSERTS.findall(before))):
            return "removes tests or assertions"
        return None

    def _is_test(self, path: str) -> bool:
        return kind_of(path) is Kind.TEST or PurePosixPath(path).name in self._scripts


def _statements(text: str) -> Counter[str]:
    return Counter(line for line in map(str.strip, text.splitlines()) if not _NO_BEHAVIOUR.match(line))
