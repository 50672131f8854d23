"""Trust for a config that was found, not named, since it may have come with a cloned repository."""

import json
from pathlib import Path

from pointsman.config.base import sections_in
from pointsman.config.schema import (
    Agent,
    Coding,
    Config,
    ConnectionSettings,
    EndpointSettings,
    ExecutionRouting,
    GatewayKey,
    McpServer,
    SharedState,
    ToolAccess,
)
from pointsman.core.errors import ConfigError
from pointsman.core.files import home, write_text


class UntrustedConfigError(ConfigError):
    code = "UNTRUSTED_CONFIG"


def privileged_actions(config: Config) -> list[str]:
    """What the config could do beyond calling a provider's own address: send data or keys, or run code."""
    actions: list[str] = []
    for _, section in sections_in(config):
        imports: list[object] = []
        match section:
            case Agent():
                imports = [*section.tools, section.output_type, section.validator]
            case ExecutionRouting():
                imports = [section.router, section.profiler]
            case Coding() if section.check:
                actions.append(f"run the check {json.dumps(section.check)}")
            case ToolAccess():
                actions += [f"let tools open {name}" for name in section.files]
                actions += [f"let bash see {name}" for name in section.env]
            case SharedState() if section.redis_url_env:
                actions.append(f"share state through the server in {section.redis_url_env}")
            case GatewayKey():
                actions.append(f"admit gateway clients with the key in {section.key_env}")
            case McpServer():
                variables = f" with {', '.join(section.env)} set ({_digest(section.env)})" if section.env else ""
                unasked = f", not asking before {section.read_only}" if section.read_only else ""
                start = (
                    f"use the tools at {section.url}"
                    if section.url
                    else f"run {json.dumps([section.command, *section.args])}"
                )
                actions.append(f"{start}{variables}{unasked}")
        if isinstance(section, ConnectionSettings) and (section.base_url or section.api_key_env):
            place = section.base_url or getattr(section, "provider", None) or getattr(section, "model", None)
            key = f" with the key in {section.api_key_env}" if section.api_key_env else ""
            actions.append(f"call {place}{key}")
        if isinstance(section, EndpointSettings | McpServer) and section.headers:
            actions.append(f"send the headers {', '.join(section.headers)} ({_digest(section.headers)})")
        actions += [f"import {path}" for path in imports if is_import_path(path)]
    return sorted(set(actions))


def is_import_path(value: object) -> bool:
    return isinstance(value, str) and ":" in value and not value.startswith("mcp:")


def is_trusted(path: Path, config: Config) -> bool:
    if not (actions := privileged_actions(config)):
        return True
    record = _trust_file(path)
    return record.is_file() and record.read_text() == _digest(actions)


def require_trust(path: Path, config: Config) -> None:
    if not is_trusted(path, config):
        actions = privileged_actions(config)
        listed = "; ".join(actions[:3]) + (f"; and {len(actions) - 3} more" if len(actions) > 3 else "")
        raise UntrustedConfigError(f"{path} is not trusted, and would {listed}. Read it, then run: pointsman trust")


def grant_trust(path: Path, config: Config) -> None:
    """Trusts the config at this path until its privileged actions change."""
    record = _trust_file(path)
    try:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        record.parent.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot write {record.parent}: {error.strerror}; set POINTSMAN_HOME") from None
    write_text(record, _digest(privileged_actions(config)), private=True)


def _trust_file(path: Path) -> Path:
    # The folder counts as well as the file, since imports are looked for beside it.
    return home() / "trusted" / _digest(str(path.parent.resolve() / path.name))


def _digest(value: object) -> str:
    from hashlib import sha256

    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
