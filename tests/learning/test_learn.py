import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from support.servers import ModelServer

from pointsman import Agent, Orchestrator
from pointsman.cli.app import dispatch
from pointsman.core.errors import InputError
from pointsman.learning.fitting import fit_router
from pointsman.learning.outcomes import Outcomes
from pointsman.routing.learned import LearnedRouter

THINGS = ["apple", "river", "engine", "letter", "garden", "window", "market", "planet", "bridge", "candle", "forest"]
EASY, HARD = "Translate the words {} into French.", "Prove the theorem that {} holds by induction."


def outcomes(count, score, *, models=("small", "big"), costs=(0.001, 0.01), seed=0):
    """`score(hard, chance)` gives a row's scores."""
    chance, prompts, scores = random.Random(seed), [], []
    for index in range(count):
        prompts.append((HARD if index % 2 else EASY).format(" ".join(chance.sample(THINGS, chance.randint(4, 8)))))
        scores.append([+value for value in score(index % 2, chance)])
    return Outcomes(models, prompts, scores, [costs] * count)


def small_fails_the_hard_ones(hard, _):
    return not hard, 1


def write(path, data):
    with path.open("w") as file:
        for prompt, scores, costs in zip(data.prompts, data.scores, data.costs, strict=True):
            row = {m: {"score": s, "cost": c} for m, s, c in zip(data.models, scores, costs, strict=True)}
            print(json.dumps({"prompt": prompt, "outcomes": row}), file=file)
    return str(path)


@pytest.fixture(scope="module")
def fitted():
    return fit_router(outcomes(400, small_fails_the_hard_ones))


def test_easy_prompts_go_to_the_cheap_model(fitted, tmp_path):
    fitted.save(tmp_path / "router.json")
    router = LearnedRouter.load(tmp_path / "router.json")
    easy, hard = (router.choose(kind.format("river apple bridge")) for kind in (EASY, HARD))
    assert (easy.model, hard.model, easy.familiar, hard.familiar) == ("small", "big", True, True)
    assert easy.scores["small"] > 0.8 > 0.3 > hard.scores["small"]
    assert fitted.report.verdict == "routes"
    assert fitted.report.cost.value == pytest.approx(0.0055)
    assert fitted.report.quality.value == 1


@pytest.mark.parametrize(
    "prompt", ["", "把这句话翻译成法语", "Qué hora es en Lima", EASY * 500, "\ud800"], ids=range(5)
)
def test_an_unfamiliar_prompt_gets_the_best_model(fitted, prompt):
    choice = LearnedRouter(fitted.data).choose(prompt)
    assert (choice.familiar, choice.model) == (False, "big")
    assert all(0 <= score <= 1 for score in choice.scores.values())


def test_each_of_many_models_gets_what_it_is_good_at():
    models, costs = ("linguist", "prover", "big", "useless"), (0.001, 0.002, 0.01, 0.0001)
    router = LearnedRouter(fit_router(outcomes(300, lambda h, _: (not h, h, 1, 0), models=models, costs=costs)).data)
    assert [router.choose(kind.format("apple river")).model for kind in (EASY, HARD)] == ["linguist", "prover"]


@pytest.mark.parametrize("seed", range(3))
def test_noise_is_not_mistaken_for_a_saving(seed):
    noise = outcomes(600, lambda _, chance: (chance.random() < 0.5, chance.random() < 0.9), seed=seed)
    fitted = fit_router(noise)
    assert fitted.report.verdict in ("does-not-pay", "too-few-rows")
    assert {LearnedRouter(fitted.data).choose(prompt).model for prompt in noise.prompts} == {"big"}


@pytest.mark.parametrize("count", [1, 2, 30, 100])
def test_too_few_rows_give_the_best_single_model(count):
    fitted = fit_router(outcomes(count, lambda hard, _: (0.9 * (not hard), 0.901)))
    router = LearnedRouter(fitted.data)
    easy, hard = (router.choose(kind.format("river apple")) for kind in (EASY, HARD))
    assert (fitted.report.verdict, easy.model, hard.model) == ("too-few-rows", "big", "big")
    assert count < 30 or easy.scores["small"] > hard.scores["small"] + 0.3


def test_a_wider_tolerance_buys_a_cheaper_router():
    data = outcomes(500, lambda _, chance: (chance.random() < 0.9, 1))
    assert fit_router(data).report.cost.value == pytest.approx(0.01)
    wide = fit_router(data, tolerance=20)
    assert wide.report.verdict == "cheaper-model"
    assert LearnedRouter(wide.data).choose(data.prompts[0]).model == "small"


def test_free_models_leave_nothing_to_save():
    report = fit_router(outcomes(60, small_fails_the_hard_ones, costs=(0, 0))).report
    assert report.verdict == "does-not-pay"
    assert "--minimise seconds" in report.summary


def test_numbers_in_prompts_do_not_reach_the_file():
    data = Outcomes(["a", "b"], ["Refund card 4929123456 now", "Block card 4929123456"], [[1, 1]] * 2, [[1, 2]] * 2)
    terms = fit_router(data).data["terms"]
    assert "card" in terms
    assert not any("4929" in term for term in terms)


async def test_a_rule_routes_by_the_fitted_router(fitted, tmp_path):
    fitted.save(tmp_path / "router.json")
    rule = {"match": {}, "route": {"model": "t:big", "learned": tmp_path / "router.json"}}
    with ModelServer() as server:
        endpoints = {"t": {"base_url": f"{server.url}/v1"}}
        async with Orchestrator(model_routing=[rule], endpoints=endpoints) as orchestrator:
            for kind in (EASY, HARD):
                await orchestrator.run_agent(Agent(name="a"), kind.format("river apple bridge"))
    assert [seen.model for seen in server.requests] == ["small", "big"]


def test_the_first_format_still_chooses_as_it_did():
    choice = LearnedRouter.load(Path(__file__).with_name("router-format-1.json")).choose(
        EASY.format("river 12, Apple") + HARD
    )
    assert choice.scores == pytest.approx({"small": 0.674545, "big": 0.662345}, abs=1e-5)


def test_choosing_loads_no_numerical_library(fitted, tmp_path):
    fitted.save(tmp_path / "router.json")
    code = (
        "import sys; from pointsman.routing.learned import LearnedRouter;"
        "LearnedRouter.load('router.json').choose('hi'); print({'numpy', 'scipy', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "newer than this Pointsman"),
        ({"kind": "other"}, "not a learned router"),
        ({"best": "missing"}, "damaged"),
        ({"terms": {"the": [1, 2]}}, "damaged"),
        ({"terms": {"the": [1, "2", 3]}}, "damaged"),
        ({"trees": [[99, 0.5, [[1, 1]], [[1, 1]]]]}, "damaged"),
        ({"cost_weight": float("nan")}, "damaged"),
        ({"familiarity": None}, "damaged"),
    ],
)
def test_a_bad_router_file_is_refused_when_loaded(fitted, tmp_path, change, message):
    (tmp_path / "router.json").write_text(json.dumps(fitted.data | change))
    with pytest.raises(InputError, match=message):
        LearnedRouter.load(tmp_path / "router.json")


def test_the_command_writes_the_router_and_a_page_where_names_stay_text(tmp_path, capsys):
    name = "<img src=x>\x1b[2J"
    source = write(tmp_path / "o.jsonl", outcomes(200, small_fails_the_hard_ones, models=(name, "big")))
    assert dispatch(["learn", source, "--out", str(tmp_path / "r.json")]) == 0
    printed, page = capsys.readouterr().out, (tmp_path / "r.frontier.html").read_text()
    assert "Routing pays: 45% less cost than big" in printed
    assert "\x1b" not in printed
    assert "<img" not in page
    assert "&lt;img" in page
    assert set(LearnedRouter.load(tmp_path / "r.json").models) == {name, "big"}

    assert dispatch(["learn", source, "--out", str(tmp_path / "again.json"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["models"][0]["router_cost_ratio"]["value"] == pytest.approx(0.55)
    assert (tmp_path / "again.json").read_text() == (tmp_path / "r.json").read_text()


@pytest.mark.parametrize(
    "options",
    [
        ["--out", "o.jsonl"],
        ["--tolerance", "-1"],
        ["--models", "big,smal"],
        ["--out", "no/r.json"],
        ["--setting", "241"],
        ["--setting", "3"],
    ],
)
def test_bad_options_change_nothing(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    before = Path(write(tmp_path / "o.jsonl", outcomes(5, small_fails_the_hard_ones))).read_text()
    assert dispatch(["learn", "o.jsonl", *options]) == 2
    assert [file.read_text() for file in tmp_path.iterdir()] == [before]
