"""Picks the agent whose name and description fit a goal best."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

from pointsman.routing.text import instruction, stem, terms, words

# For each role, the words that name it or one who does it, then the words that call for it.
_ROLE_KEYWORDS = {
    "writing": (
        "writer author copywriter poet novelist storyteller wordsmith prose 写作 作家 写手 撰稿 文案 執筆 ライター "
        "작가 글쓰기",
        "draft compose poem haiku sonnet limerick story essay article blog letter email speech slogan tagline "
        "lyrics newsletter headline announcement paragraph readme documentation docs 诗 首诗 诗歌 短诗 文章 故事 "
        "小说 邮件 撰写 詩 俳句 記事 物語 小説 作文 시를 소설 편지 기사 글을",
    ),
    "code": (
        "coder programmer developer dev engineer software 代码 编程 程序 开发 コード 開発 実装 プログラマ "
        "エンジニア 코드 코딩 개발",
        "bug debug fix implement refactor function script compile crash exception traceback api endpoint regex "
        "algorithm python javascript typescript java rust golang sql html css react backend frontend 修复 函数 报错 "
        "脚本 实现 重构 バグ 関数 エラー 버그 함수 구현 오류",
    ),
    "research": (
        "researcher investigator librarian scholar 研究 调研 调查 調査 リサーチ 조사 연구 리서치",
        "find search investigate sources literature papers survey evidence facts history news latest 查找 搜索 资料 "
        "文献 検索 資料 論文 검색 자료 논문",
    ),
    "review": (
        "reviewer critic auditor editor proofreader 审查 审核 评审 校对 レビュー 校正 監査 검토 리뷰 교정",
        "check verify critique proofread feedback grammar typo 检查 核对 润色 確認 添削 検証 검증 확인",
    ),
    "testing": (
        "tester qa 测试 テスト 테스트",
        "pytest coverage regression 用例 試験",
    ),
    "analysis": (
        "analyst analyse analyze analysis analytics statistician statistics 分析 统计 統計 분석 통계",
        "data dataset csv trend metrics chart forecast correlation spreadsheet 数据 趋势 データ 데이터",
    ),
    "mathematics": (
        "math maths mathematics mathematician arithmetic 数学 수학",
        "calculate compute solve equation integral derivative theorem prove probability algebra 计算 方程 証明 計算 "
        "계산 방정식",
    ),
    "translation": (
        "translator interpreter linguist 翻译 翻訳 번역",
        "french spanish german chinese japanese korean english 译成 英文 英语 英訳 和訳 英語 영어",
    ),
    "summaries": (
        "summariser summarizer summary 总结 摘要 要約 요약",
        "tldr condense shorten recap 概括",
    ),
    "planning": (
        "planner strategist architect 规划 策划 企画 기획",
        "roadmap schedule milestone strategy itinerary architecture 计划 計画 계획 일정",
    ),
    "design": (
        "designer ux ui illustrator 设计 デザイン 디자인",
        "logo mockup wireframe layout palette font 界面 ロゴ 로고",
    ),
    "law": (
        "lawyer legal law attorney counsel 法律 律师 法务 法務 弁護士 법률 법무 변호사",
        "contract clause licence license liability lawsuit gdpr nda compliance 合同 条款 契約 계약",
    ),
    "finance": (
        "finance financial accountant accounting 财务 会计 財務 会計 재무 회계",
        "budget revenue tax invoice valuation stock profit cash investment 预算 税务 股票 予算 税金 예산 세금 주식",
    ),
    "security": (
        "security pentester 安全 セキュリティ 보안",
        "vulnerability exploit xss csrf injection cve threat 漏洞 脆弱性 취약점",
    ),
    "operations": (
        "devops sre ops sysadmin infrastructure 运维 運用 インフラ 인프라",
        "deploy docker kubernetes terraform nginx outage 部署 デプロイ 배포",
    ),
    "marketing": (
        "marketer seo 营销 マーケティング 마케팅",
        "campaign brand advert ads 推广 广告 広告 광고",
    ),
    "support": (
        "support helpdesk 客服 サポート 상담",
        "refund complaint ticket customer 退款 投诉 返金 환불",
    ),
    "medicine": (
        "doctor physician medical clinician nurse 医生 医疗 医師 医療 의사 의료",
        "symptom diagnosis dose patient disease treatment 症状 诊断 診断 증상 진단",
    ),
}
# One writes code, tests and contracts too, so these count for less than what is to be written.
_VAGUE = frozenset(terms("write create make give help use new agent assistant"))
_VAGUE_WEIGHT = 0.3
_NAME_WEIGHT = 2.0
_RELATED_WEIGHT = 0.6
_MOST_READ = 2000
_MOST_QUOTED = 4


def best_agent(goal: str, profiles: Sequence[tuple[str, str]]) -> tuple[int, str]:
    """The index of the (name, description) that fits the goal best, and why. A tie goes to the first."""
    if not profiles:
        raise ValueError("best_agent needs at least one agent.")
    if len(profiles) == 1:
        return 0, f"{profiles[0][0]} is the only agent."
    index = _index(tuple(profiles))
    opening = goal[:_MOST_READ]
    for text in (instruction(opening), opening):
        matched = {term: word for word in words(text) if (term := stem(word)) in index}
        if matched:
            break
    else:
        return 0, f"No word of the goal sets an agent apart, so it goes to the first, {profiles[0][0]}."
    scores = [0.0] * len(profiles)
    for term in matched:
        for agent, weight in index[term].items():
            scores[agent] += weight
    best = scores.index(max(scores))
    telling = sorted((term for term in matched if best in index[term]), key=lambda term: -index[term][best])
    quoted = ", ".join(f'"{matched[term]}"' for term in telling[:_MOST_QUOTED])
    return best, f"{profiles[best][0]} fits the goal best, by {quoted}."


@cache
def _role_terms() -> list[tuple[frozenset[str], frozenset[str]]]:
    """For each role, the terms that name it, and all its terms."""
    return [(frozenset(terms(names)), frozenset(terms(f"{names} {work}"))) for names, work in _ROLE_KEYWORDS.values()]


def _affinities(name: str, description: str) -> dict[str, float]:
    """How strongly each term points to one agent: by its own words, and by the roles that they name."""
    own = dict.fromkeys(terms(description), 1.0) | dict.fromkeys(terms(name), _NAME_WEIGHT)
    affinities = dict(own)
    for names, related in _role_terms():
        named = [own[term] for term in names & own.keys() if term not in _VAGUE or own[term] == _NAME_WEIGHT]
        strength = max(named, default=min(1.0, 0.4 * len(related & own.keys())))
        if strength:
            for term in related:
                affinities[term] = affinities.get(term, 0.0) + _RELATED_WEIGHT * strength
    return affinities


@lru_cache(maxsize=64)
def _index(profiles: tuple[tuple[str, str], ...]) -> dict[str, dict[int, float]]:
    """For each term that sets agents apart, what it adds to their scores. The fewer share it, the more it adds."""
    holders: dict[str, dict[int, float]] = {}
    for agent, (name, description) in enumerate(profiles):
        for term, affinity in _affinities(name, description).items():
            holders.setdefault(term, {})[agent] = affinity * (_VAGUE_WEIGHT if term in _VAGUE else 1.0)
    return {
        term: {agent: affinity * math.log(1 + len(profiles) / len(agents)) for agent, affinity in agents.items()}
        for term, agents in holders.items()
        if len(agents) < len(profiles) or len(set(agents.values())) > 1
    }
