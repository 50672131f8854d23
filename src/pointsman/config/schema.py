"""The one typed model behind the config file, the Python API and the JSON Schema."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from pointsman.config.base import AnyCase, ConfigModel, Count, Positive
from pointsman.core.calls import RulePhase
from pointsman.core.endpoints import PROVIDERS
from pointsman.core.errors import did_you_mean
from pointsman.core.tasks import Priority

MAX_RULES = 10_000
MAX_AGENTS = 1_000
MAX_TASKS = 100_000
COORDINATOR = "coordinator"
DELEGATE_TOOL = "delegate_to_agent"


def _name(value: str) -> str:
    if not value.strip():
        raise ValueError("is empty")
    return value.strip()


def _address(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("should be an address such as http://127.0.0.1:8080/v1")
    # Azure's older API takes its version in the query.
    if parts.username or parts.password or parts.fragment or not re.fullmatch(r"(api-version=[\w.-]+)?", parts.query):
        raise ValueError("must hold no user, password or query, since it is recorded; use api_key_env or headers")
    return parts.geturl().rstrip("/")


def _variable(name: str) -> str:
    looks_like_a_key = len(name) >= 32 and name != name.upper() and any(letter.isdigit() for letter in name)
    if looks_like_a_key or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError("should be the name of an environment variable, such as OFFICE_KEY, and not the key itself")
    return name


def _model(value: Any) -> Any:
    if isinstance(value, str):
        return _name(value)
    if value is not None and not (hasattr(value, "complete") or hasattr(value, "request_stream")):
        raise ValueError('should be a name such as "openai:gpt-6.1-sol", or a model object')
    return value


def _tool(value: Any) -> Any:
    if not (isinstance(value, str) or callable(value) or hasattr(value, "spec")):
        raise ValueError("should be a built-in tool's name, an import path or a function")
    return value


def _settings(settings: dict[str, Any]) -> dict[str, Any]:
    for key in settings:
        if key in ("max_tokens", "max_completion_tokens", "max_output_tokens"):
            raise ValueError(f'"{key}" would bypass the budget; set max_output_tokens beside settings instead')
        if key in ("headers", "extra_headers", "api_key", "base_url"):
            raise ValueError(f'"{key}" belongs to one address; set it on an entry of [endpoints]')
    return settings


_TEXT = WithJsonSchema({"type": "string"})
_Listed = BeforeValidator(lambda value: (value,) if isinstance(value, str) else () if value is None else value)
Name = Annotated[str, AfterValidator(_name)]
Names = Annotated[tuple[Name, ...], _Listed]
Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
ModelName = Annotated[Any, AfterValidator(_model), _TEXT]
# A Python object, or its import path as "module:name".
Importable = Annotated[Any, _TEXT]
OutputType = Annotated[Any, WithJsonSchema({"type": ["string", "object"]})]
Usd = Annotated[float, Field(strict=True, ge=0)]


class ConnectionSettings(ConfigModel):
    base_url: Annotated[str, AfterValidator(_address)] | None = None
    api_key_env: Annotated[str, AfterValidator(_variable)] | None = None
    api_key: str | None = Field(default=None, repr=False)
    # It becomes part of a host name.
    region: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")] | None = None


class EndpointSettings(ConnectionSettings):
    """An address and the only key that may be sent to it. `provider` is the protocol that it speaks."""

    provider: Annotated[str, AnyCase] = "openai"
    api: Annotated[Literal["chat", "responses"] | None, AnyCase] = None
    stream: bool = True
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    max_concurrency: Count | None = None
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.provider not in PROVIDERS:
            raise ValueError(f'provider: unknown value "{self.provider}"; {did_you_mean(self.provider, PROVIDERS)}')
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not (value.isascii() and value.isprintable()):
                raise ValueError(f"headers: {name!r} has a line break or another character that a header cannot hold")
        return self


class ModelChoice(ConnectionSettings):
    """A model and where to call it. What is left out is inherited."""

    model: ModelName = None
    provider: ModelName = None
    settings: Annotated[dict[str, Any], AfterValidator(_settings)] = Field(default_factory=dict)
    max_output_tokens: Count | None = None


class Alternative(ModelChoice):
    """An entry of `fallback` or `escalate`; a bare model name will do."""

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        is_model = isinstance(value, str) or hasattr(value, "complete") or hasattr(value, "request_stream")
        return {"model": value} if is_model else value

    @model_validator(mode="after")
    def _needs_model(self) -> Self:
        if self.model is None:
            raise ValueError("model is required")
        return self


Alternatives = Annotated[tuple[Alternative, ...], _Listed]


class Route(Alternative):
    """Where a matched call goes."""

    fallback: Alternatives = ()
    escalate: Alternatives = ()
    learned: Annotated[str | None, BeforeValidator(lambda path: path if path is None else str(path))] = None


class Match(ConfigModel):
    """The calls that a rule applies to. Every field that is set must agree."""

    phase: Annotated[RulePhase | None, AnyCase] = None
    agent: Name | None = None
    task_role: Name | None = None
    task_priority: Annotated[Priority | None, AnyCase] = None
    leaf: bool | None = None
    has_dependencies: bool | None = None


class Rule(ConfigModel):
    """Sends the calls that `match` describes to `route`. The first rule that matches wins."""

    match: Match
    route: Route


class ModelRouting(ConfigModel):
    rules: tuple[Rule, ...] = Field(default=(), max_length=MAX_RULES)

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        return {"rules": value} if isinstance(value, list | tuple) else value


class Defaults(ModelChoice):
    fallback: Alternatives = ()
    max_concurrency: Count = 8
    call_timeout: Positive | None = None
    max_turns: Count = 20


class Agent(ModelChoice):
    """A member of a team. It has only the tools that it is granted here."""

    name: Name
    description: Text = ""
    system_prompt: Text = ""
    tools: Annotated[tuple[Annotated[Any, AfterValidator(_tool), _TEXT], ...], _Listed] = ()
    fallback: Alternatives = ()
    max_turns: Count | None = None
    output_type: OutputType = None
    permission_boundary: Name | None = None


class Coordinator(ModelChoice):
    """Plans a team's work and puts its answer together."""

    system_prompt: Text = ""
    fallback: Alternatives = ()
    max_tasks: Annotated[Count, Field(le=MAX_TASKS)] = 20


class ExecutionRouting(ModelChoice):
    """How one agent or a team is chosen. The model fields are the profiler's."""

    strategy: Annotated[Literal["deterministic", "hybrid"], AnyCase] = "deterministic"
    confidence_threshold: Annotated[float, Field(strict=True, ge=0, le=1)] = 0.7
    failure_policy: Annotated[Literal["fallback", "fail"], AnyCase] = "fallback"
    timeout: Positive = 30.0
    router: Importable = None
    profiler: Importable = None


class Budget(ConfigModel):
    """Caps for each run. `max_cost` is in USD."""

    max_tokens: Count | None = None
    max_cost: Usd | None = None

    @property
    def capped(self) -> bool:
        return self.max_tokens is not None or self.max_cost is not None


class PriceSettings(ConfigModel):
    """USD per million tokens. Cached tokens cost the same as input unless they are priced here."""

    input: Usd
    output: Usd
    cache_read: Usd | None = None
    cache_write: Usd | None = None


class McpServer(ConfigModel):
    command: Name
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    read_only: bool | tuple[str, ...] = False


class Config(ConfigModel):
    defaults: Defaults = Field(default_factory=Defaults)
    endpoints: dict[Annotated[str, Field(pattern=r"^[^:\s]+$")], EndpointSettings] = Field(default_factory=dict)
    prices: dict[str, PriceSettings] = Field(default_factory=dict)
    agents: tuple[Agent, ...] = Field(default=(), max_length=MAX_AGENTS)
    coordinator: Coordinator = Field(default_factory=Coordinator)
    execution_routing: ExecutionRouting = Field(default_factory=ExecutionRouting)
    model_routing: ModelRouting = Field(default_factory=ModelRouting)
    budget: Budget = Field(default_factory=Budget)
    mcp_servers: dict[str, McpServer] = Field(default_factory=dict)


class Task(ConfigModel):
    """One piece of a graph. `depends_on` takes ids or titles; with no `assignee`, the agent that fits best does it."""

    title: Name
    id: Name | None = None
    description: Text = ""
    assignee: Name | None = None
    depends_on: Names = ()
    role: Name | None = None
    priority: Annotated[Priority, AnyCase] = "normal"
    max_retries: Annotated[int, Field(strict=True, ge=0, le=100)] = 0
    attachments: Annotated[tuple[Importable, ...], _Listed] = ()
    output_type: OutputType = None
    validator: Importable = None
    gate: bool = False


class Plan(ConfigModel):
    """A tasks file."""

    tasks: tuple[Task, ...] = Field(max_length=MAX_TASKS)
    goal: Text = ""
    format: Count = 1

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        return {"tasks": value} if isinstance(value, list | tuple) else value


class TopologyOptions(ConfigModel):
    """What the caller of one run declares about its topology and governance."""

    mode: Annotated[Literal["single", "team"] | None, AnyCase] = None
    plan_only: bool = False
    governance_intent: Annotated[Literal["required", "preferred", "none"] | None, AnyCase] = None
    required_roles: Names = ()
    required_order: Names = ()
    gates: Names = ()
    preferred_under_budget: Annotated[Literal["attempt", "degrade"], AnyCase] = "attempt"
    timeout: Positive | None = None
