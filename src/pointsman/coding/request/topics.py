"""Extracts a text's subject words, to compare a request with a task folder."""

import re
from functools import lru_cache

from pointsman.coding.glossary import translate
from pointsman.routing.text import stem, words

# Words about working, which say nothing about what is worked on.
_FILLER = """
fire continue resume return onward carry keep going go on pick picking proceed crack press push move back get got next
remaining remain outstanding pending open ready unblocked current unfinished progress rest left off stopped were finish
finished wrap complete completed done work working task tasks subtask subtasks sub step steps item items piece bit part
ones thing things stuff plan planned list folder feature project job jobs batch run execute start started begin kick
launch tackle handle take knock implement implementing implementation build add make write create do doing let lets ll
ve re don ok okay yes yeah now then today yesterday earlier last night morning week session time again ahead right away
pls plz thanks thank hey hi good great parallel isolated independent concurrently simultaneously once same sequentially
order first second two three four five everything whatever anything something possible still already through until need
want like would help agent agents per at marked together many much middle halfway lunch break sorry interrupted cut
existing previous prior single another side fan spin worker workers nothing else anyway alright sure cool moving forward
along up way blocked isn backlog clear whichever number written half far see
"""
_FILLER_WORDS = frozenset(_FILLER.split())
_FILLER_STEMS = frozenset(map(stem, _FILLER_WORDS))
# Such an ending makes another word: "week" is filler, but "weekly" is a subject.
_DERIVED = ("ly", "ion", "ment", "ier", "iers")

_SHORT_FORMS = ("auth", "admin", "notif", "repo", "perf", "sync", "info", "spec", "stat")

_WIDE_FILLER = (
    "[继繼][续續]|接[着著]|下一?[个個步项]|剩[下余餘]|没做完|未完成|做完|完成|收尾|恢复|往下|推进|子?任[务務]|工作"
    "|[并並]行|同时|刚才|之前|上次|昨天"
    "|一[个個下起]|可以|执行|处理|进行|开始|功能|按顺序|不要|所有|全部|那[个些]|这[个些]|就绪|准备好"
    "|[请把的了吧做干跑都帮我们来先能地和好只别]"
    "|続[きけ行]|再開|サブタスク|タスク|作業|ステップ|並[列行]|同時|前回|昨日|途中|実行|機能|仕上|順番|全部|お願い"
    "|下さい|[次残進終一]"
    "|계속|이어[서가]|재개|다음|하위|서브|작업|태스크|단계|남은|나머지|마저|마무리|하던|병렬로?|동시에|진행|처리|실행"
    "|주세요|부탁\\S*|아까|어제|하나씩"
    "|순서대로|전부|모두|기능|[해줘을를은는거것들도좀요서]"
)


def topic(text: str) -> set[str]:
    """The stems of the text's subject words."""
    text = text.lower()
    if not text.isascii():
        found, rest = translate(text)
        text = re.sub(_WIDE_FILLER, " ", " ".join([rest, *(english.split()[0] for english in found)]))
        # Splitting by hand spares the hook the cost of compiling large character ranges.
        runs = "".join(letter if "\u30a1" <= letter <= "\ud7af" else " " for letter in text).split()
        pairs_of_letters = {run[at : at + 2] for run in runs for at in range(len(run) - 1)}
        spaced = {
            word for word in text.split() if len(word) > 2 and word[0].isalpha() and "\u036f" < word[0] < "\u3040"
        }
        return pairs_of_letters | spaced | topic(text.encode("ascii", "replace").decode())
    return {term for word in set(text.split()) for term in _subject_terms(word)}


@lru_cache(maxsize=10_000)
def _subject_terms(word: str) -> list[str]:
    """Remembered, since a project's task folders use the same words again and again."""
    parts = (part for part in words(word) if part not in _FILLER_WORDS and not part.isdigit())
    return [stem(part) for part in parts if part.endswith(_DERIVED) or stem(part) not in _FILLER_STEMS]


def shared(asked: set[str], known: set[str]) -> set[str]:
    """The asked terms that are known, in full or in a shorter form ("auth" and "authentication")."""
    starts = {term[:4] for term in known}
    near = (term for term in asked - known if term[:4] in starts)
    return (asked & known) | {
        term for term in near if any(_shortens(term, one) or _shortens(one, term) for one in known)
    }


def _shortens(short: str, long: str) -> bool:
    # "check" must not stand for "checkout".
    fits = short in _SHORT_FORMS or len(short) >= 6 or len(long) - len(short) <= 2 or long.endswith("ly")
    return len(short) >= 4 and fits and long.startswith(short)
