"""Choosing a point of the frontier, on the page and at the command."""

import json
import random
import shlex
import tomllib

from support.browser import WIDTHS, chromium, opened, words

from pointsman import Config
from pointsman.cli.app import dispatch


def write_outcomes(path):
    """Each model is best at something, so routing can beat both."""
    chance, skills = random.Random(0), {"poem": (0.9, 0.6), "proof": (0.1, 0.95), "table": (0.7, 0.95)}
    with path.open("w") as file:
        for number in range(600):
            kind = list(skills)[number % 3]
            small, big = ({"score": int(chance.random() < skill)} for skill in skills[kind])
            outcomes = {"openai:small": small | {"cost": 0.001}, "openai:big": big | {"cost": 0.01}}
            print(json.dumps({"prompt": f"Write {kind} number {number}", "outcomes": outcomes}), file=file)


def test_the_best_point_can_be_read_and_selected(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_outcomes(tmp_path / "my outcomes.jsonl")
    assert dispatch(["learn", "my outcomes.jsonl"]) == 0
    printed = capsys.readouterr().out
    with chromium() as browser:
        for width in WIDTHS:
            with opened(browser, tmp_path / "router.frontier.html", width) as page:
                chosen = page.locator("input:checked").bounding_box()
                assert 0 < chosen["x"] < width - chosen["width"]
                assert chosen["y"] < 800
                least = words(page, ".panel:visible dd >> nth=1").partition("(")[2].rstrip(")")
                assert f"at worst by {least}" in words(page, "header")
                for point in page.locator(".plot input").all():
                    point.check()
                    assert point.get_attribute("aria-label").startswith(
                        words(page, ".panel:visible h2").split(" in")[0]
                    )
                quality, command = words(page, ".panel:visible dd >> nth=0"), page.inner_text(".command:visible")
                rule = page.inner_text("#rule")
    assert rule in printed
    assert command.rpartition(" ")[0] in printed
    assert Config(**tomllib.loads(rule)).model_routing.rules[0].route.model == "openai:big"

    before = json.loads((tmp_path / "router.json").read_text())["cost_weight"]
    assert dispatch([*shlex.split(command)[1:], "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["verdict"], f"{100 * report['quality']['value']:.1f}") == ("chosen", quality)
    assert report["quality"]["value"] > report["models"][0]["quality"]["value"] + 0.05
    assert json.loads((tmp_path / "router.json").read_text())["cost_weight"] < before
