"""The README and docs stay true: their examples run, their configs load, and their commands and links exist."""

import ast
import inspect
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

from pointsman import Agent, Config, Orchestrator
from pointsman.cli.app import dispatch

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def pages_with(*languages):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, *languages)], ids=lambda page: page.name
    )


@pages_with("python")
async def test_python_examples_run(page, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-docs")
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        outcome = eval(compile(block, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        if inspect.iscoroutine(outcome):
            await outcome


def test_the_api_reference_is_current():
    written = runpy.run_path(str(ROOT / ".ci/api_reference.py"))["page"]()
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == written, "run: python .ci/api_reference.py"


@pages_with("toml")
def test_configs_load(page):
    for block in blocks(page, "toml"):
        assert Config(**tomllib.loads(block)).model_fields_set


def test_the_tasks_file_loads(tmp_path):
    (tmp_path / "tasks.json").write_text(blocks(ROOT / "docs/teams.md", "json")[0])
    explained = Orchestrator(model="openai:gpt-5").explain([Agent(name="researcher")], tasks=tmp_path / "tasks.json")
    assert len(explained.calls) == 2


@pages_with("console", "sh")
def test_commands_and_their_options_exist(page, capsys):
    for block in blocks(page, "console", "sh"):
        for line in re.findall(r"(?:^|[ /])pointsman ([a-z].*)", block.replace("\\\n", " "), re.M):
            words = shlex.split(re.split(r" (?:\||>|&&|<|--) ", line)[0], comments=True)
            assert dispatch([*words, "--help"]) == 0, (line, capsys.readouterr().err)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                path,
                anchor,
            )
