"""Installs the wheel into empty environments outside the checkout, and uses it there: bare, and with each extra alone.

With --git, the bare install comes from the checkout's git URL instead.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from support.servers import ModelServer  # noqa: E402
from support.teams import STAGED, planning  # noqa: E402

CONFIG = """
[endpoints]
openai_like = {{ base_url = "{url}/v1" }}
anthropic_like = {{ provider = "anthropic", base_url = "{url}" }}
gemini_like = {{ provider = "gemini", base_url = "{url}" }}
bedrock_like = {{ provider = "bedrock", base_url = "{url}", region = "us-east-1" }}
"""
# Nothing listens at that URL, and a call with no cap goes on without it.
SHARED_STATE = '[shared_state]\nredis_url_env = "REDIS_URL"\n'
OUTCOMES = [
    {"id": n, "prompt": f"Question {n}", "outcomes": {"a": {"score": 1, "cost": 2}, "b": {"score": n % 2, "cost": 1}}}
    for n in range(40)
]


def ask(endpoint):
    return ["run", STAGED, "--config", "c.toml", "--model", f"{endpoint}:m"]


# For each extra, a command that needs it, and what that command says once the extra is there.
EXTRAS = {
    "bedrock": (ask("bedrock_like"), "Reply from m."),
    "learn": (["learn", "outcomes.jsonl", "--out", "router.json"], "router.json"),
    "mcp": (["mcp"], ""),
    "redis": ([*ask("openai_like"), "--config", "shared.toml"], "Reply from m."),
    "temporal": (
        ["worker", "--config", "c.toml", "--model", "openai_like:m", "--temporal", "127.0.0.1:9"],
        "127.0.0.1:9",
    ),
    "local": (["run", "Say hello.", "--model", "local:HuggingFaceTB/SmolLM2-135M-Instruct"], "Done: 1 call"),
}


def install(folder, requirement):
    subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", folder / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python", "install", "-q", "--no-compile"]
    subprocess.run([*pip, "-c", ROOT / "constraints.txt", requirement], check=True)


def expect(folder, arguments, words):
    done = subprocess.run(
        [folder / "env/bin/pointsman", *arguments],
        cwd=folder,
        env=os.environ | {"POINTSMAN_HOME": str(folder / "home"), "REDIS_URL": "redis://127.0.0.1:9"},
        input="",
        capture_output=True,
        text=True,
        timeout=900,
    )
    printed = done.stdout + done.stderr
    if words not in printed or "Traceback" in printed or ("pip install" in printed) != ("pip install" in words):
        sys.exit(f"pointsman {' '.join(arguments)} should have said {words!r}, but said:\n{printed}")


def main():
    with tempfile.TemporaryDirectory() as scratch, ModelServer(planning(plan={"tasks": [{"title": "Work"}]})) as server:
        folder = Path(scratch)
        (folder / "c.toml").write_text(CONFIG.format(url=server.url))
        (folder / "shared.toml").write_text(CONFIG.format(url=server.url) + SHARED_STATE)
        (folder / "outcomes.jsonl").write_text("\n".join(map(json.dumps, OUTCOMES)))
        subprocess.run([sys.executable, "-m", "build", "--wheel", "-q", "-o", folder, ROOT], check=True)
        wheel = next(folder.glob("*.whl"))
        install(folder, f"git+{ROOT.as_uri()}" if "--git" in sys.argv else wheel)
        expect(folder, ask("openai_like"), "Reply from m.")
        expect(folder, ask("anthropic_like"), "Reply from m.")
        expect(folder, ask("gemini_like"), "Reply from m.")
        expect(folder, ["report", "last"], ".html")
        expect(folder, ["code", "install", "opencode", "--dry-run", "--no-mcp"], "opencode")
        expect(folder, ["explain", "Name a river.", "--model", "openai:m"], "single")
        expect(folder, ["code", "route", "Fix the typo in README.md"], "direct")
        expect(folder, ["spend", "--html", "spend.html"], "spend.html")
        expect(folder, ["wrap", "--", "echo", "wrapped"], "wrapped")
        expect(folder, ["--help"], "worker")
        for extra, (arguments, _) in EXTRAS.items():
            expect(folder, arguments, f'pip install ".[{extra}]"')
        for extra, (arguments, words) in EXTRAS.items():
            install(folder, f"{wheel}[{extra}]")
            expect(folder, arguments, words)
            print(f"The {extra} extra works alone.", flush=True)


if __name__ == "__main__":
    main()
