"""Finds the addresses that a program would call, and points it at a gateway instead, with no file of its own edited."""

import json
import os
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pointsman.core.endpoints import KEY_VARIABLES
from pointsman.core.errors import ConfigError, InputError
from pointsman.core.files import MEGABYTE, read_text
from pointsman.core.http_syntax import split_url
from pointsman.gateway.access import SECRET_HEADER, Secret
from pointsman.gateway.routes import Upstream
from pointsman.providers.servers import server_profile

_VARIABLES = {"openai": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL"}
_SECRET_VARIABLE = "POINTSMAN_WRAP_SECRET"
_MANAGED_CLAUDE = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}
# With one of these, Claude Code speaks a cloud's own protocol, to that cloud.
_CLAUDE_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
_CHATGPT = "https://chatgpt.com/backend-api"
# The packages of OpenCode's providers whose protocols the gateway speaks.
_OPENCODE_PACKAGES = {
    "@ai-sdk/openai-compatible": "openai",
    "@ai-sdk/openai": "openai",
    "@ai-sdk/anthropic": "anthropic",
}
_OPENCODE_PROVIDERS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "deepseek": "https://api.deepseek.com",
    "groq": "https://api.groq.com/openai/v1",
}


@dataclass(slots=True)
class Launch:
    """A command and its environment, as they must be to go through the gateway. `folder` takes private files."""

    command: list[str]
    env: dict[str, str]
    access: Secret
    folder: Path
    warnings: list[str] = field(default_factory=list)

    def redirect(self, provider: str, url: object, source: str) -> str:
        return self.access.base_url(_upstream(provider, url, source))


def launch_through(access: Secret, command: list[str], folder: Path) -> Launch:
    launch = Launch(list(command), dict(os.environ), access, folder)
    # A proxy cannot reach this machine's loopback, and must not see the secret.
    exempt = [os.environ.get(name, "") for name in ("no_proxy", "NO_PROXY")]
    if "*" not in exempt:
        launch.env["no_proxy"] = launch.env["NO_PROXY"] = ",".join(filter(None, dict.fromkeys([*exempt, "127.0.0.1"])))
    program = Path(command[0]).stem.lower()
    {"claude": _claude_code, "codex": _codex, "opencode": _opencode}.get(program, _any_program)(launch)
    return launch


def _any_program(launch: Launch) -> None:
    for provider, variable in _VARIABLES.items():
        url = launch.env.get(variable, "").strip() or server_profile(provider).url
        launch.env[variable] = launch.redirect(provider, url, variable)
    # LangChain and LiteLLM read these first.
    for provider, variable in (("openai", "OPENAI_API_BASE"), ("anthropic", "ANTHROPIC_API_BASE")):
        if url := launch.env.get(variable, "").strip():
            launch.env[variable] = launch.redirect(provider, url, variable)


def _claude_code(launch: Launch) -> None:
    """`env` in its settings wins over the environment, and --settings over all but the managed settings."""
    variable, given = _VARIABLES["anthropic"], _take_option(launch.command, "--settings")
    own = _json(given[-1], "--settings") if given and given[-1].lstrip().startswith("{") else None
    own = own or (_json_file(Path(given[-1]), required=True) if given else {})
    home = Path(launch.env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    files = {"user": home / "settings.json", "project": ".claude/settings.json", "local": ".claude/settings.local.json"}
    sources = _values_of(launch.command, "--setting-sources")
    layers = [_json_file(Path(str(file))) for name, file in files.items() if not sources or name in sources[-1]]
    managed = Path(_MANAGED_CLAUDE.get(sys.platform, "/etc/claude-code")) / "managed-settings.json"
    if variable in (fixed := _table(_json_file(managed), "env")):
        raise ConfigError(
            f"{managed} sets {variable}, which nothing overrides, so Claude Code would bypass the gateway"
        )
    env = launch.env | {name: value for layer in (*layers, own) for name, value in _table(layer, "env").items()} | fixed
    for cloud in (f"CLAUDE_CODE_USE_{name}" for name in _CLAUDE_CLOUDS):
        if str(env.get(cloud, "")).lower() in ("1", "true", "yes", "on"):
            raise ConfigError(f"{cloud} is set, so Claude Code would bypass the gateway; unset it to use wrap")
    url = env.get(variable) or server_profile("anthropic").url
    added = {variable: launch.redirect("anthropic", url, variable)}
    if not env.get(variable) and "ENABLE_TOOL_SEARCH" not in env:
        added["ENABLE_TOOL_SEARCH"] = "true"  # It would turn this off for any address but Anthropic's.
    launch.env |= added
    (file := launch.folder / "settings.json").write_text(json.dumps(_deep_merge(own, {"env": added})))
    launch.command[1:1] = ["--settings", str(file)]


def _codex(launch: Launch) -> None:
    command = launch.command
    if "--oss" in command:
        raise InputError("with --oss, Codex would bypass the gateway; define the server under [model_providers]")
    home = Path(launch.env.get("CODEX_HOME") or Path.home() / ".codex")
    config = _deep_merge(_toml_file(Path("/etc/codex/config.toml")), _toml_file(home / "config.toml"))
    overrides = _take_option(command, "-c", "--config")
    given: dict[str, Any] = {}
    for override in overrides:
        given = _deep_merge(given, _codex_override(override))
    for profile in _values_of(command, "-p", "--profile")[-1:] or filter(None, [(config | given).get("profile")]):
        config = _deep_merge(config, _table(_table(config, "profiles"), profile))
        config = _deep_merge(config, _toml_file(home / f"{profile}.config.toml"))
    config = _deep_merge(config, given)
    name = str(config.get("model_provider", "openai"))
    entry = _table(_table(config, "model_providers"), name) if name != "openai" else {}
    if name != "openai" and not entry:
        raise ConfigError(f'Codex would bypass the gateway with its built-in provider "{name}"; define one of your own')
    url = entry.get("base_url") if entry else config.get("openai_base_url") or launch.env.get("OPENAI_BASE_URL")
    login = f"{str(config.get('chatgpt_base_url', _CHATGPT)).rstrip('/')}/codex"
    upstream = _upstream("openai", url or server_profile("openai").url, "Codex's base_url")
    upstream = upstream if url else Upstream("openai", upstream.url, _upstream("openai", login, "chatgpt_base_url"))
    fields: dict[str, Any] = {
        "base_url": launch.access.base_url(upstream, public=True),
        f"env_http_headers.{SECRET_HEADER}": _SECRET_VARIABLE,
        "supports_websockets": False,
    }
    if not entry:
        # The built-in provider takes no header, so one just like it stands in.
        name = "pointsman"
        fields |= {"name": "OpenAI", "wire_api": "responses", "requires_openai_auth": True}
        fields["env_http_headers.OpenAI-Organization"] = "OPENAI_ORGANIZATION"
        fields["env_http_headers.OpenAI-Project"] = "OPENAI_PROJECT"
    settings = {f"model_providers.{name}.{key}": value for key, value in fields.items()}
    settings |= {"model_provider": name, "features.enable_request_compression": False}
    # Codex reads these only from one side of its subcommand, so the user's own join them.
    overrides += [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    command[1:1] = [word for override in overrides for word in ("-c", override)]
    launch.env[_SECRET_VARIABLE] = launch.access.value


def _codex_override(text: str) -> dict[str, Any]:
    """KEY=VALUE, whose value is text if it is not TOML."""
    key, _, written = text.partition("=")
    try:
        value = tomllib.loads(f"value = {written}")["value"]
    except ValueError:
        value = written.strip().strip("\"'")
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return dict(value)


def _opencode(launch: Launch) -> None:
    variable = "OPENCODE_CONFIG_CONTENT"
    try:
        shown = subprocess.run(
            [launch.command[0], "debug", "config"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            check=True,
        )
    except subprocess.SubprocessError:
        raise ConfigError("cannot read OpenCode's addresses; see what is wrong with: opencode debug config") from None
    config = _json(shown.stdout.decode(errors="replace"), "the output of opencode debug config")
    entries, redirected = _table(config, "provider"), {}
    used = {str(model).partition("/")[0] for model in _opencode_models(config, launch.command) if model}
    # An entry would turn on a provider that has no key.
    logins = _json_file(Path(launch.env.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "opencode/auth.json")
    keyed = {name for name in _OPENCODE_PROVIDERS if name in logins or launch.env.get(KEY_VARIABLES[name][0])}
    for name in sorted({*entries, *used, *keyed}):
        entry = _table(entries, name)
        provider = _OPENCODE_PACKAGES.get(entry.get("npm", ""), name if name in _OPENCODE_PROVIDERS else None)
        provider = provider or ("openai" if "npm" not in entry and entry.get("models") else None)
        url = _table(entry, "options").get("baseURL") or entry.get("api")
        url = url or launch.env.get(_VARIABLES.get(name, "")) or _OPENCODE_PROVIDERS.get(name)
        if provider and url and not (name == "openai" and _table(logins, name).get("type") == "oauth"):
            redirected[name] = {"options": {"baseURL": launch.redirect(provider, url, f"OpenCode's baseURL of {name}")}}
        else:
            launch.warnings.append(
                f'OpenCode\'s calls to "{name}" bypass the gateway: they are not routed, capped or counted'
            )
    own = _json(launch.env[variable], variable) if launch.env.get(variable, "").strip() else {}
    launch.env[variable] = json.dumps(_deep_merge(own, {"provider": redirected}))


def _opencode_models(config: dict[str, Any], command: list[str]) -> Iterator[object]:
    yield from (config.get("model"), config.get("small_model"), *_values_of(command, "-m", "--model"))
    yield from (_table(agents, name).get("model") for agents in [_table(config, "agent")] for name in agents)


def _upstream(provider: str, url: object, source: str) -> Upstream:
    parts = split_url(str(url).strip())
    if parts is None or parts.username or parts.query:
        raise ConfigError(f"{source} should be an address such as https://example.com/v1, with no user or query")
    return Upstream(provider, parts.geturl().rstrip("/"))


def _take_option(command: list[str], *names: str) -> list[str]:
    """Removes each use of the option from the command, and gives its values."""
    values, index = [], 1
    while index < len(command) and command[index] != "--":
        name, equals, value = command[index].partition("=")
        if name in names and equals:
            values.append(value)
            del command[index]
        elif name in names and index + 1 < len(command):
            values.append(command[index + 1])
            del command[index : index + 2]
        else:
            index += 1
    return values


def _values_of(command: list[str], *names: str) -> list[str]:
    return _take_option(list(command), *names)


def _table(settings: dict[str, Any], name: str) -> dict[str, Any]:
    return found if isinstance(found := settings.get(name), dict) else {}


def _deep_merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = (name for name, value in over.items() if isinstance(value, dict) and name in base)
    return base | over | {name: _deep_merge(_table(base, name), over[name]) for name in both}


def _json(text: str, source: object) -> dict[str, Any]:
    try:
        found = json.loads(text.strip() or "{}")
    except ValueError as error:
        raise ConfigError(f"{source} is not valid JSON, so the program's own address is unknown: {error}") from None
    return found if isinstance(found, dict) else {}


def _json_file(path: Path, *, required: bool = False) -> dict[str, Any]:
    return _json(read_text(path, limit=10 * MEGABYTE), path) if required or path.is_file() else {}


def _toml_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, limit=10 * MEGABYTE)) if path.is_file() else {}
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML, so the program's own address is unknown: {error}") from None
