import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pointsman.routing.context import RosterEntry, RoutingContext
from pointsman.routing.deterministic import DeterministicRouter

ROSTER = [RosterEntry("agent", "model")]


def decide(goal):
    return DeterministicRouter().decide(RoutingContext(goal, ROSTER))


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


COMPATIBLE = rows(Path(__file__).with_name("compatible-goals.jsonl"))
DATA = Path(__file__).parents[2] / "benchmarks" / "data"


def test_every_compatible_answer_is_kept():
    assert [row["goal"] for row in COMPATIBLE if decide(row["goal"]).mode != row["mode"]] == []


def test_the_shipped_weights_route_goals_that_they_were_not_fitted_on():
    right = [decide(row["goal"]).mode == row["expected"] for row in rows(DATA / "goals-unseen.jsonl")]
    assert sum(right) / len(right) > 0.88


def test_an_empty_roster_is_never_single():
    decision = DeterministicRouter().decide(RoutingContext("Say hello.", []))
    assert (decision.mode, decision.router_version) == ("team", "deterministic-v2")


@pytest.mark.parametrize("goal", ["字" * 300, "word " * 300, "ж " * 300, "f" * 300])
def test_length_alone_makes_no_team(goal):
    assert decide(goal).mode == "single"


@pytest.mark.parametrize(
    "goal",
    [
        "First fix the bug, then update the changelog",
        "Fix the bug first, then update the changelog.",
        "Can you first trim it and then sort it?",
        "1. Fix the typo\n2. Bump the version",
        "第一步准备环境，第二步写代码",
        "①准备环境 ②写代码",
        "备份数据库；运行迁移",
        "编写代码并测试",
        "まず誤字を直して、次に保存して",
        "1단계에서 재료를 준비하고 2단계에서 문서를 작성한다",
        "Work together to write a poem.",
        "The agents should collaborate on a haiku.",
        "Process the files concurrently.",
        "First embed the pages, then index them",
        "Collaboratively write a song",
        "I want the team to collaborate on a story",
        "Draft the post and coordinate with marketing",
        "Make the logo and the banner in parallel",
        "Review the SQL, the CSS and the HTML in parallel",
        "修复漏洞并发布",
    ],
)
def test_an_exact_rule_gives_a_team_however_small_the_orders(goal):
    assert decide(goal).mode == "team"


@pytest.mark.parametrize(
    "goal",
    [
        "I first tried pip, then conda, and nothing works.",
        "Write a script to first read the file, then print it.",
        "Write a function with these steps:\n1. Read the file\n2. Print the total",
        "Explain phase 1 and phase 2 metabolism.",
        "1. Paris 2. London 3. Rome",
        "今天下雨；我很难过",
        "先吃饭然后运动好吗",
        "Write a function that downloads files in parallel.",
        "Don't run them in parallel.",
        "Say this in French: we work together",
        "Make it friendlier: First pay the invoice, then call us.",
        "Pick one:\n1. Buy a house\n2. Rent a flat",
        "sql to first group by city then order by count",
        "Print first name then last name",
        "Recommend tools to collaborate on documents",
        "List ways cats and dogs work together",
        "write a bash script that takes a .wav file and outputs clips taken 30s apart",
        "SELECT country, COUNT(*) FROM orders o JOIN customers c ON c.id = o.cid GROUP BY country",
    ],
)
def test_markers_that_join_no_orders_give_no_team(goal):
    assert decide(goal).mode == "single"


def test_a_long_goal_does_not_drown_its_demand():
    goal = "Write a Python function that parses a log line. It should return a dict, and explain each regex. " * 5
    assert (decide(goal).mode, decide(f"{goal}Have an independent reviewer check it.").mode) == ("single", "team")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("First hire the staff", ", then furnish the shop"),
        ("Step 1: hire the staff", ". Step 2: furnish the shop"),
        ("先招人", "，然后开店"),
        ("第一步招人", "，第二步开店"),
        ("①招人", "②开店"),
        ("まず人を雇い", "、次に店を出す"),
        ("ステップ1で採用", "、ステップ2で出店"),
        ("먼저 사람을 뽑고", " 그다음 매장을 내"),
        ("1단계 채용", ", 2단계 개점"),
    ],
)
def test_markers_count_only_in_pairs(first, second):
    assert (decide(first).mode, decide(first + second).mode) == ("single", "team")


@pytest.mark.parametrize(
    ("goal", "reason"),
    [
        ("Draft the lease and have another lawyer review it.", "independent review"),
        ("起草租约，再让另一位律师审查。", "independent review"),
        ("契約書を作り、別の弁護士に確認してもらって。", "independent review"),
        ("계약서를 쓰고 다른 변호사에게 검토를 받아 줘.", "independent review"),
        ("Cost the repair, then pass it to a glazier to validate.", "independent review"),
        ("Cut the keys and the locksmith checks them.", "independent review"),
        ("見積を作成し、番頭が確認すること。", "independent review"),
        ("견적을 작성하고 지배인에게 확인받아 줘.", "independent review"),
        ("Whoever counts the cash cannot bank it.", "duties apart"),
        ("Date the map, and don't rely on a single source.", "several sources"),
        ("One side defends the tax, the other attacks it.", "opposed positions"),
        ("Have someone else check it without delay.", "independent review"),
        ("Verify this claim using two independent sources.", "several sources"),
        ("The author must not approve the change.", "duties apart"),
        ("Have both sides argue the case.", "opposed positions"),
    ],
)
def test_a_demand_gives_a_team_and_is_named(goal, reason):
    decision = decide(goal)
    assert decision.mode == "team"
    assert reason in " ".join(decision.reasons)


@pytest.mark.parametrize(
    "goal",
    [
        "Is stage 4 cancer curable?",
        "Why do ants work together?",
        "王先生明天再来吗？",
        "Who needs an independent audit?",
        "Explain peer review.",
        "Write an email asking for an independent review.",
        "Fix the typo without an independent review.",
        "Someone else already checked it, so just fix the link.",
        "Act as a hostile reviewer and rate my title.",
        "Check the spelling of my manager's name.",
        "Book a room for two people and confirm the date.",
    ],
)
def test_team_words_that_ask_for_no_team(goal):
    assert decide(goal).mode == "single"


def test_pasted_material_is_not_read_as_the_request():
    brief = "Research Chile, Peru and Kenya, build a cost model and have another analyst verify it. " * 10
    assert decide(brief).mode == "team"
    for goal in (f"Summarise this: {brief}", f'Count the words in "{brief}"', f"Any typos?\n```\n{brief}\n```"):
        assert decide(goal).mode == "single"
        assert "not counted" in decide(goal).reasons[-1]


STORY = (
    "The ferry company lost money for years. Its owners hired a firm to research the routes, design a timetable and "
    "build a booking site. An independent auditor verified the accounts. Each of the five ports sent a report. "
    "Passengers came back slowly, and the staff were glad of it."
)


@pytest.mark.parametrize(
    "goal",
    [
        STORY,
        f"{STORY} What went wrong?",
        f"{STORY}\n\ntl;dr",
        f"Is this clear? {STORY}",
        f"Find the dates in the article.\n\n{STORY}",
        "Make this warmer\n\nHi all,\nplease research three vendors, build a model and have an auditor verify it.",
        "公司调研了三条航线。顾问设计了新方案。外部审计师独立核实了账目。给这段话起个标题。",
        "会社は航路を調査した。顧問が新案を設計した。外部の監査人が検証した。この文章を短くして。",
        "회사는 항로를 조사했다. 고문이 새 안을 설계했다. 외부 감사인이 검증했다. 이 글을 줄여 줘.",
    ],
)
def test_prose_that_nothing_quotes_is_not_read_as_the_request(goal):
    assert decide(goal).mode == "single"


@pytest.mark.parametrize(
    "goal",
    [
        f"{STORY} Have another auditor check the figures.",
        f"{STORY} Independent review this time.",
        f"Summarise this. {STORY} A second reviewer must check your summary.",
        f"{STORY} We need a market study, a new pricing plan and a campaign.",
        "Translate this contract. A second translator checks it. A lawyer signs it off.",
        "Payroll was wrong in May. Now one clerk enters it and a second clerk approves it. Nobody did before.",
        "上个月出了错。这次由另一位会计独立复核。别再错了。",
    ],
)
def test_a_request_among_prose_is_still_read(goal):
    assert decide(goal).mode == "team"


def test_reasons_quote_the_goals_own_words():
    assert '"Chile, Peru and Kenya"' in " ".join(decide("Research Chile, Peru and Kenya.").reasons)
    for row in rows(DATA / "goals-tuning.jsonl"):
        if not re.search("[\"'`“「\n]", row["goal"]):
            for quoted in re.findall('"(.*?)"', " ".join(decide(row["goal"]).reasons)):
                assert quoted in row["goal"]


@pytest.mark.parametrize(
    ("goal", "reason"),
    [
        ("who won the cup in 2010", 'It is one short question: "who won the cup in 2010".'),
        ("Escribe un correo a mi casero", 'It is one short request: "Escribe un correo a mi casero".'),
        ("Why is the sea salty?", 'It asks for an explanation: "Why".'),
    ],
)
def test_a_plain_goal_gets_a_plain_reason(goal, reason):
    assert list(decide(goal).reasons) == [reason]


def test_a_debate_is_not_called_a_review():
    reasons = " ".join(decide("Have one agent argue for the merger and another argue against it.").reasons)
    assert ("opposed positions" in reasons, "review" in reasons) == (True, False)


def test_more_evidence_gives_more_confidence():
    weak = decide("Research Chile, Peru and Kenya.")
    strong = decide("Research five rivals in depth, build a prototype, and write a launch plan, a budget and a deck.")
    assert 0.5 <= weak.confidence < strong.confidence < 1


PIECES = [
    *"\n\"'`“”:：,、;；?.①@先と",
    "```",
    "1. ",
    "two ",
    "first ",
    "then ",
    "review ",
    "another ",
    "独立",
    "두 명 ",
    "٣",
]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join))
def test_any_text_gets_a_valid_decision(goal):
    decision = decide(goal)
    assert decision.reasons
    assert 0.5 <= decision.confidence <= 1
    assert decision == decide(goal)


def test_the_end_of_a_huge_goal_is_read():
    assert "independent review" in decide("filler " * 200_000 + ". Get an independent audit.").reasons[0]


def test_a_decision_reads_only_its_own_word_lists_and_imports_no_numpy():
    program = (
        "import sys; sys.addaudithook(lambda event, args: event == 'open' and print(args[0]));"
        "from pointsman.routing.goals.verdict import judge; judge('\\u4f60\\u597d')"
    )
    opened = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "chinese.txt" in opened
    assert not re.search("japanese.txt|korean.txt|numpy", opened)


@pytest.mark.parametrize(
    "goal",
    [
        "First research the history of tea, then write a short summary.",
        "先收集资料，然后写一段简短的总结。",
        "まず猫について調べ、次に短い詩を書いて。",
        "먼저 자료를 조사하고 그다음 짧은 요약을 써 줘.",
    ],
)
def test_a_small_last_stage_does_not_hide_the_research_before_it(goal):
    assert decide(goal).mode == "team"
