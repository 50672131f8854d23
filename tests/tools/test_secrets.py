"""What tools keep from a model: credential files, git's own files, stores, and secrets in variables and errors."""

import os
import subprocess

import pytest

from pointsman import Store
from pointsman.core.events import RunStarted
from pointsman.core.secrets import Redactor
from pointsman.tools.builtin import builtin
from pointsman.tools.contract import ToolContext, ToolError

KEY = "sk-" + "Zq7w" * 13
CREDENTIALS = ".env api/.env.local .ENV prod.env .env.bak .npmrc .ssh/work .aws/config id_rsa tls.key .git/config"
CREDENTIALS += " secrets.prod.yaml gcp-credentials.json credentials.csv secrets/db_password token.json a.tfvars.json"
ORDINARY = ".env.example .env.local.sample example.env .env/site.py id_rsa.pub secrets.py environment.yml .gitignore"
ORDINARY += " secrets/vault.go secrets.example.yaml tokens.json tokenizer.json secretary.txt"


def make(workspace, names, text="private"):
    for name in names.split():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text(text)


async def granted(workspace, name, arguments, **grants):
    context = ToolContext(workspace=workspace, **grants)
    return await builtin(name).run(builtin(name).parse(arguments, context), context)


async def test_no_file_tool_reaches_a_credential_file(workspace, use):
    make(workspace, CREDENTIALS + " .git/modules/lib/config")
    make(workspace, "deploy example.com.key", "-----BEGIN OPENSSH PRIVATE KEY-----\nprivate")
    (workspace / "notes.txt").symlink_to(".env")
    (workspace / "meta").symlink_to(".git")
    for path in [*CREDENTIALS.split(), ".git/modules/lib/config", "deploy", "notes.txt", "meta/config", "api/../.env"]:
        for name, arguments in [
            ("file_read", {}),
            ("file_write", {"content": ""}),
            ("file_edit", {"old_text": "private", "new_text": ""}),
            ("grep", {"pattern": "."}),
            ("glob", {"pattern": "*"}),
        ]:
            with pytest.raises(ToolError, match=r"\[tool_access\] files"):
                builtin(name).parse({"path": path, **arguments}, ToolContext(workspace=workspace))
    for path in (".", ".git", "meta", ".ssh"):
        assert await use("grep", pattern="private", path=path) == "[No matches.]"
    assert await use("glob", pattern="*") == "[No matches.]"


@pytest.mark.parametrize("original", [".env", "api/prod.env", ".git/config", "../.env", "~/.aws/config", "~/.netrc"])
async def test_a_hard_link_to_a_credential_file_is_one_too(original, workspace, use, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    make(workspace, original := os.path.expanduser(original))
    make(workspace, ".gitignore", "api")
    (workspace / "notes.txt").hardlink_to(workspace / original)
    (workspace / "shortcut").symlink_to("notes.txt")
    for path in ("notes.txt", "shortcut"):
        with pytest.raises(ToolError, match=r"hard link to .* credential file"):
            await use("file_read", path=path)
    assert await use("grep", pattern="private") == "[No matches.]"
    assert await granted(workspace, "file_read", {"path": "notes.txt"}, granted_files=("notes.txt",)) == "private"


async def test_the_file_that_a_linked_env_leads_to_is_a_credential_file(workspace, use):
    make(workspace, "config/dev.conf")
    (workspace / ".env").symlink_to("config/dev.conf")
    with pytest.raises(ToolError, match="credential file"):
        await use("file_read", path="config/dev.conf")
    assert await use("grep", pattern="private") == "[No matches.]"


async def test_hard_links_to_ordinary_files_are_read(workspace, use):
    make(workspace, ".env a.txt ../cache/b.txt")
    (workspace / "b.txt").hardlink_to(workspace / "../cache/b.txt")
    (workspace / "c.txt").hardlink_to(workspace / "a.txt")
    assert await use("glob", pattern="*") == "a.txt\nb.txt\nc.txt"
    assert await use("file_read", path="b.txt") == "private"


async def test_files_that_only_look_like_credentials_are_read(workspace, use):
    make(workspace, ORDINARY, "plain")
    assert [await use("file_read", path=path) for path in ORDINARY.split()] == ["plain"] * len(ORDINARY.split())


async def test_nothing_is_written_among_gits_own_files(workspace, use):
    subprocess.run(["git", "init", "-q", "--separate-git-dir", "elsewhere"], cwd=workspace, check=True)
    (workspace / "hooks").symlink_to("elsewhere/hooks")
    for path in (".git", "lib/.git/hooks/pre-commit", "lib/.GIT/x", "elsewhere/hooks/pre-commit", "hooks/pre-commit"):
        with pytest.raises(ToolError, match="git's own files"):
            await use("file_write", path=path, content="")
    assert "refs/heads" in await use("file_read", path="elsewhere/HEAD")
    await use("file_write", path=".github/ci.yml", content="")


async def test_a_grant_opens_only_what_it_names(workspace):
    make(workspace, ".env api/.env certs/a.pem")
    grants = {"granted_files": ("./.env", ".git/hooks", "certs/*.pem")}
    assert await granted(workspace, "grep", {"pattern": "private"}, **grants) == ".env:1:private\ncerts/a.pem:1:private"
    await granted(workspace, "file_write", {"path": ".git/hooks/pre-commit", "content": ""}, **grants)
    for path in ("api/.env", ".git/config"):
        with pytest.raises(ToolError, match="tool_access"):
            await granted(workspace, "file_write", {"path": path, "content": ""}, **grants)


async def test_every_store_is_out_of_reach_whatever_is_granted(workspace, use):
    with Store(workspace / "records") as store:
        store.begin(RunStarted(run_id="a", kind="agent", grants={}, goal="private", workspace=str(workspace))).close()
        (workspace / "linked").hardlink_to(workspace / "records/runs/runs.db")
        for path in ("linked", "records/runs/runs.db", "records/runs/runs.db-wal", "records/runs/new/file"):
            with pytest.raises(ToolError, match="record of runs"):
                await granted(workspace, "file_write", {"path": path, "content": ""}, granted_files=("records",))
        assert await use("glob", pattern="*") == "[No matches.]"


@pytest.mark.parametrize("before", [260, 29_780, 152_000, 2 * 2**20 - 20])
async def test_no_cut_lets_part_of_a_key_out(before, workspace, use, monkeypatch):
    monkeypatch.setenv("OPENAI_ADMIN_KEY", KEY)
    (workspace / "one").write_text("pin" + "." * before + KEY + "." * 400 + "\n")
    (workspace / "many").write_text(f"{KEY}." * (before // 10))
    outputs = [await use("grep", pattern="pin|q7w"), await use("bash", command="cat many")]
    outputs += [await use("file_read", path=path) for path in ("one", "many")]
    assert not any("Zq7" in each or "7wZ" in each or "sk-" in each for each in outputs)


@pytest.mark.parametrize(
    ("name", "value"), [("DBPASS", "hunter2"), ("DSN", "app:hunter2@tcp(db)/app"), ("STRIPE", "sk_test_" + "a1" * 12)]
)
async def test_bash_sees_no_secret_under_a_plain_name(name, value, use, monkeypatch):
    monkeypatch.setenv(name, value)
    assert await use("bash", command=f"echo ${{{name}:-unset}}") == "unset\n"


async def test_a_hidden_password_is_not_written_back(workspace, use):
    make(workspace, "settings.py", 'DB = "postgres://app:s3cr3t@db/app"  # shown as [key removed]\n')
    text = await use("file_read", path="settings.py")
    assert "s3cr3t" not in text
    with pytest.raises(ToolError, match="would be lost"):
        await use("file_write", path="settings.py", content=text)


async def test_bash_sees_a_secret_variable_only_if_granted(workspace, monkeypatch):
    secret = dict.fromkeys(("GITHUB_TOKEN", "PGPASSWORD", "MYSQL_PWD", "SECRET_KEY_BASE", "SLACK_WEBHOOK_URL"), KEY)
    secret |= {"DATABASE_URL": "postgres://app:pw@db/app", "ODBC": "Server=db;Password=pw", "COPY": KEY}
    plain = dict.fromkeys(("MAX_TOKENS", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME", "GIT_CONFIG_KEY_0", "KEYBOARD"), "plain")
    plain |= {"REDIS_URL": "redis://cache:6379/0", "TOKEN_URL": "https://login.test/token"}
    for name, value in (secret | plain).items():
        monkeypatch.setenv(name, value)
    names = await granted(workspace, "bash", {"command": "compgen -e"}, granted_variables=("GITHUB_TOKEN",))
    assert set(names.split()) & {*secret, *plain} == {"GITHUB_TOKEN", *plain}


@pytest.mark.parametrize(
    "error",
    [
        "cannot reach postgresql://app:hunter2@db:5432/app",
        "cannot reach redis://:hun@t/er2@cache",
        "host=db user=app password=hunter2 dbname=app",
        "Driver=x;PWD=hunter2;Server=db",
        "bad settings {'user': 'app', 'password': 'hunter2 and more'}",
        "GET https://api.test/v1?api_key=hunter2&page=1 failed",
        "Authorization: Bearer hunter2hunter2",
        "login refused for app/tiger",
        "Command '['psql', '--password', 'hunter2']' returned 1",
        "app:hunter2@tcp(db:3306)/app is down",
        "DB_PASS=hunter2",
        "client_secret: hunter2",
        "token: hunter2",
        "invalid secret token: hunter2",
        "bad credentials api key: hunter2",
        "secret authToken: hunter2",
        "secret:\t+hunter2hunter2=",
        "401, invalid token: 'hunter2'.",
        "Secret:hunter2 was refused",
        "auth failed (token: hunter-of-tigers)",
        "API key: hunterXkQpLmZtVbNw",
        "Authorization: Token hunter2hunter2",
        "access key hunter2hunter2 has expired",
        "unexpected token: hunter2hunter2hunter2hunter2",
        "cannot log in with ghp_hunter2hunter2hunter2hunter2",
        "cannot verify eyJhunter2hunter2.eyJhunter2hunter2.hunter2",
    ],
)
def test_a_password_is_removed_from_an_error(error, monkeypatch):
    monkeypatch.setenv("ORACLE_PASSWORD", "tiger")
    redacted = Redactor(()).redact_error(error)
    assert redacted.count("[key removed]") == 1
    assert not any(part in redacted for part in ("hun", "er2", "more", "tiger"))


def test_ordinary_text_is_left_alone(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    source = (
        'password = read()\nf"postgres://{user}:{password}@db" redis://u:${PASS}@x http://host:80/@me ssh://git@host'
    )
    assert Redactor(()).redact(source) == source


@pytest.mark.parametrize(
    "error",
    [
        "Unexpected token: }. The password was wrong. KeyError: 'token'",
        "unexpected token: foo",
        "Unexpected token: 'base64_decode' at line 12",
        "unrecognized token: 1234abc",
        "invalid token: expired",
        "cannot refresh the token: authentication failed",
        "cannot refresh the token: ConnectionRefusedError",
        "cannot refresh the token: invalid_grant",
        "cannot fetch a token: https://login.test/v2/token",
        "cannot read the secret: /run/app1/database",
        "cannot fetch a token: 401 Unauthorized",
        "tokens: 128000, duplicate key: order12345, task-runner-for-the-nightly-build",
    ],
)
def test_an_ordinary_error_is_left_alone(error):
    assert Redactor(()).redact_error(error) == error
