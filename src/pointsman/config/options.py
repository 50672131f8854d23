"""The keyword options of the public methods, and how they are merged into a config."""

import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Literal, TypedDict

import pointsman
from pointsman.config.base import sections_in, squash
from pointsman.config.inheritance import ResolvedModel, has_unbound_key, inherit, unbound_key_error
from pointsman.config.schema import (
    Agent,
    AttachmentSource,
    Budget,
    Coding,
    Config,
    Coordinator,
    Defaults,
    EndpointSettings,
    ExecutionRouting,
    Gateway,
    McpServer,
    Model,
    ModelChoice,
    Models,
    OutputSpec,
    Plan,
    Pool,
    PriceSettings,
    Quota,
    Router,
    Rules,
    SharedState,
    Table,
    Task,
    ToolAccess,
    TopologyOptions,
    read_labels,
)
from pointsman.core.errors import ConfigError, InputError, did_you_mean
from pointsman.core.events import ApprovalRequested, Event
from pointsman.core.results import Output

Messages = list[dict[str, Any]]
Approvals = bool | str | Collection[str]


class _CallOptions(TypedDict, total=False):
    """How any model call is routed, limited and paid for."""

    model: Model | None
    provider: Model | None
    base_url: str | None
    api_key: str | None
    api_key_env: str | None
    region: str | None
    settings: Table | None
    fallback: Models | None
    max_output_tokens: int | None
    context_window: int | None
    call_timeout: float | None
    max_tokens: int | None
    max_cost: float | None
    defaults: Defaults | Table | None
    budget: Budget | Table | None
    endpoints: Mapping[str, EndpointSettings | Table] | None
    prices: Mapping[str, PriceSettings | Table] | None
    pools: Mapping[str, Pool | Table] | None
    quotas: Sequence[Quota | Table] | None
    shared_state: SharedState | Table | None
    model_routing: Rules | None
    stand_in: "pointsman.Adapter | None"


class _AgentOptions(_CallOptions, total=False):
    """How and where agents work."""

    max_concurrency: int | None
    max_turns: int | None
    mcp_servers: Mapping[str, McpServer | Table] | None
    tool_access: ToolAccess | Table | None
    coordinator: Coordinator | Table | None
    execution_routing: ExecutionRouting | Table | None
    execution_router: Router | None
    workspace: str | os.PathLike[str] | None
    context: Any
    prepare_messages: Callable[[Messages], Messages | Awaitable[Messages]] | None
    temporal: str | bool | None


class _ResultOptions(TypedDict, Generic[Output], total=False):
    """What the caller gets back, and what is recorded."""

    output_type: type[Output] | OutputSpec | None
    validator: str | Callable[[Any], object] | None
    timeout: float | None
    on_event: Callable[[Event], object] | None
    store: "pointsman.Store | str | os.PathLike[str] | bool | None"
    stream_text: bool | None
    trace_content: bool | None


class _InputOptions(TypedDict, total=False):
    attachments: Sequence[AttachmentSource] | None
    labels: Mapping[str, str] | None
    run_id: str | None


class _ApprovalOptions(TypedDict, total=False):
    on_approval: Callable[[ApprovalRequested], bool | str | Awaitable[bool | str | None] | None] | None


class CompleteOptions(_CallOptions, _InputOptions, _ResultOptions[Output], total=False):
    """The options of one routed model call."""


class ResumeOptions(_AgentOptions, _ApprovalOptions, _ResultOptions[Output], total=False):
    """The arguments of a resumed run, which keeps its own topology, history and attachments."""

    tasks: Sequence[Task | Table] | Plan | Table | str | os.PathLike[str] | None
    approve: Approvals
    deny: Approvals
    reason: str | None
    retry_failed: bool


class RunOptions(_AgentOptions, _InputOptions, _ApprovalOptions, _ResultOptions[Output], total=False):
    """The options of one run. They override the orchestrator's, except that a budget can only narrow."""

    history: Sequence[Table] | None
    mode: Literal["single", "team"] | None
    plan_only: bool | None
    governance: Literal["required", "preferred", "none"] | None
    governance_intent: Literal["required", "preferred", "none"] | None
    roles: Sequence[str] | None
    required_roles: Sequence[str] | None
    required_order: Sequence[str] | None
    gates: Sequence[str] | None
    max_revisions: int | None
    preferred_under_budget: Literal["attempt", "degrade"] | None


class WorkerOptions(_AgentOptions, total=False):
    """The options of a Temporal worker: the team that it serves, and what a client cannot send."""

    agents: Sequence[Agent | Table] | None
    gateway: Gateway | Table | None
    coding: Coding | Table | None


class OrchestratorOptions(WorkerOptions, RunOptions[Any], total=False):
    """The options of an orchestrator: its team, and the defaults of its runs."""


# The options that are one key of a config section, as (section, key).
_PARTS = {
    **{name: ("defaults", name) for name in Defaults.model_fields},
    **{name: ("budget", name) for name in Budget.model_fields},
    "execution_router": ("execution_routing", "router"),
}
_CONFIG_OPTIONS = frozenset((*_PARTS, *Config.model_fields))
_TOPOLOGY = frozenset(TopologyOptions.model_fields) - {"timeout"}
_SWITCH_WORDS = {"": False, "0": False, "false": False, "1": True, "true": True}
_MODEL_SETTINGS = ("temperature", "top_p", "seed", "stop", "reasoning_effort")
CAPS = ("budget", *Budget.model_fields)
_MODEL_FIELDS = tuple(ModelChoice.model_fields)


def normalize_options(
    options: Mapping[str, Any], known: frozenset[str] = OrchestratorOptions.__optional_keys__
) -> dict[str, Any]:
    """The options that are set, with the command's shorthands spelled out."""
    for name in options.keys() - known:
        if name in OrchestratorOptions.__optional_keys__:
            raise ConfigError(f'"{name}" is an option of a run or an orchestrator, and means nothing to one call')
        if name in _MODEL_SETTINGS:
            raise ConfigError(f'unknown option "{name}"; give it to the model, as settings={{"{name}": ...}}')
        if squash(name).endswith("timeoutms"):
            raise ConfigError(f'unknown option "{name}"; give "timeout" or "call_timeout" in seconds, not milliseconds')
        raise ConfigError(f'unknown option "{name}"; {did_you_mean(name, sorted(known))}')
    found = {name: value for name, value in options.items() if value is not None}
    if "governance" in found:
        found["governance_intent"] = found.pop("governance")
    if "roles" in found:
        found["required_roles"] = found["required_order"] = found.pop("roles")
    return found


def over_defaults(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A run's options over the orchestrator's. What a run declares also displaces the defaults that contradict it."""
    intent, displaced = str(own.get("governance_intent")).lower(), set()
    if (intent == "none" and "governance_intent" in own) or "required_roles" in own:
        displaced |= {"required_roles", "required_order", "gates"}
    if intent in ("required", "preferred") or "required_roles" in own:
        displaced.add("mode")
    merged = {**{name: value for name, value in defaults.items() if name not in displaced}, **own}
    if "labels" in defaults and "labels" in own:
        merged["labels"] = read_labels(defaults["labels"]) | read_labels(own["labels"])
    return merged


def without_config(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _CONFIG_OPTIONS}


def without_topology(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _TOPOLOGY}


def topology_in(options: Mapping[str, Any]) -> TopologyOptions:
    return TopologyOptions.read(
        {name: options[name] for name in TopologyOptions.__pydantic_fields__ if name in options}, "option"
    )


def merge_config(base: Config, options: Mapping[str, Any], team: Sequence[ModelChoice] = ()) -> Config:
    """A new config with the options merged into `base`, or `base` itself if none of them is a setting.

    Changing the default address is refused if a key in the config or the `team` would follow it there.
    """
    if _CONFIG_OPTIONS.isdisjoint(options):
        return base
    sections = {name: value for name, value in options.items() if name in Config.__pydantic_fields__}
    config = _merged(base, sections)
    parts: dict[str, dict[str, Any]] = {}
    for name in options.keys() & _PARTS.keys():
        section, key = _PARTS[name]
        parts.setdefault(section, {})[key] = options[name]
    config = _merged(config, parts)
    if config.defaults is not base.defaults:
        before, after = (inherit(each.defaults, ResolvedModel(), config.endpoints).address for each in (base, config))
        if before[0] is not None and before != after:
            for _, choice in sections_in((base.model_copy(update={"defaults": None}), *team)):
                if isinstance(choice, ModelChoice) and has_unbound_key(choice, config.endpoints):
                    raise unbound_key_error(choice)
    return config


def _merged(base: Config, sections: Mapping[str, Any]) -> Config:
    if not sections:
        return base
    # Only what was given is read, since building the other sections' defaults would cost more than the rest.
    over = Config.read({**base.__dict__, **sections}, "option")
    endpoints = {**base.endpoints, **over.endpoints}
    changes: dict[str, Any] = {}
    for name in sections:
        old, new = getattr(base, name), getattr(over, name)
        if isinstance(new, dict):
            changes[name] = old | new
        elif name == "quotas":
            changes[name] = (*old, *(quota for quota in new if quota not in old))
        elif isinstance(new, Budget):
            changes[name] = Budget.read({cap: _lower(getattr(old, cap), value) for cap, value in new}, "option")
        elif isinstance(new, ModelChoice):
            changes[name] = _merge_model_settings(old, new, endpoints)
        else:
            changes[name] = new
    return base.model_copy(update=changes)


def _lower(first: float | None, second: float | None) -> float | None:
    return min((cap for cap in (first, second) if cap is not None), default=None)


def _merge_model_settings(old: ModelChoice, new: ModelChoice, endpoints: Table) -> ModelChoice:
    changes = {name: getattr(new, name) for name in new.model_fields_set}
    if not new.model_fields_set.isdisjoint(_MODEL_FIELDS):
        place = inherit(new, inherit(old, ResolvedModel(), endpoints), endpoints)
        changes |= {name: getattr(place, name) for name in _MODEL_FIELDS}
        if place.prefixed and isinstance(place.provider, str):
            changes["model"] = f"{place.provider}:{place.model}"
    return old.model_copy(update=changes)


def workspace_of(options: Mapping[str, Any]) -> Path:
    if "workspace" not in options:
        return Path.cwd()
    workspace = Path(options["workspace"]).expanduser().resolve()
    if not workspace.is_dir():
        raise InputError(f"the workspace {workspace} is not a folder; create it or name another")
    return workspace


def temporal_address(options: Mapping[str, Any], recorded: str | None = None) -> str | bool:
    """An address, True for Temporal's own client configuration, or False for this process.

    The option comes first, then where the run was sent before, then the variable.
    """
    value = options.get("temporal")
    if value is None:
        value = recorded or os.environ.get("POINTSMAN_TEMPORAL", False)
    if isinstance(value, str):
        return _SWITCH_WORDS.get(value.strip().lower(), value.strip())
    if not isinstance(value, bool):
        raise InputError(f"temporal should be an address such as 127.0.0.1:7233, or True, not {type(value).__name__}")
    return value
