"""The one typed model behind the config file, the Python API and the JSON Schema."""

import re
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from types import UnionType
from typing import Annotated, Any, Literal, Protocol, Self, TypeAlias, Union, _SpecialForm, cast

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

import pointsman
from pointsman.config.base import AnyCase, Coerced, ConfigModel, Count, Positive
from pointsman.core.calls import RulePhase
from pointsman.core.endpoints import PROVIDER_ALIASES, PROVIDERS, WireProtocol
from pointsman.core.errors import did_you_mean
from pointsman.core.http_syntax import HEADER_NAME, HEADER_VALUE, split_url
from pointsman.core.tasks import Priority

MAX_RULES = 10_000
MAX_AGENTS = 1_000
MAX_TASKS = 100_000
MAX_LABELS = 32
COORDINATOR = "coordinator"
# The name under which rules and records know whoever calls `complete`.
CALLER = "caller"
DELEGATE_TOOL = "delegate_to_agent"


def _name(value: str) -> str:
    if not value.strip():
        raise ValueError("is empty")
    return value.strip()


def _address(url: str) -> str:
    if (parts := split_url(url.strip())) is None:
        raise ValueError("should be an address such as http://127.0.0.1:8080/v1")
    # Azure's older API takes its version in the query.
    if parts.username or parts.password or parts.fragment or not re.fullmatch(r"(api-version=[\w.-]+)?", parts.query):
        raise ValueError("must hold no user, password or query, since it is recorded; use api_key_env or headers")
    return parts.geturl().rstrip("/")


def _label_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,64}", name):
        raise ValueError("a label's name should be 1 to 64 letters, digits, dots, dashes or underscores")
    return name


def _label_value(value: str) -> str:
    if not (0 < len(value := value.strip()) <= 256 and value.isprintable()):
        raise ValueError("a label's value should be 1 to 256 printable characters")
    return value


def _variable(name: str) -> str:
    looks_like_a_key = len(name) >= 32 and name != name.upper() and any(letter.isdigit() for letter in name)
    if looks_like_a_key or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError("should be the name of an environment variable, such as OFFICE_KEY, and not the key itself")
    return name


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (HEADER_NAME.fullmatch(name) and HEADER_VALUE.fullmatch(value)):
            raise ValueError(f"{name!r} has a line break or another character that a header cannot hold")
    return headers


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


class PydanticAIModel(Protocol):
    """A model of pydantic-ai, described by its shape so that the library need not be installed."""

    @property
    def request_stream(self) -> Callable[..., Any]: ...


# What constructors and options take. Classes of higher layers are named through the package, which imports lazily.
Table = Mapping[str, Any]
Model = Union[str, "pointsman.Adapter", PydanticAIModel]
AgentTool = Union[str, Callable[..., Any], "pointsman.Tool"]
Router = Union[str, "pointsman.ExecutionRouter", type["pointsman.ExecutionRouter"]]
Profiler = Union[str, "pointsman.TaskProfiler", type["pointsman.TaskProfiler"]]
AttachmentSource = str | PathLike[str] | bytes
# An output type that is not a class: an import path, a JSON Schema, or a form such as `A | B` or `Literal["a"]`.
OutputSpec = str | Table | UnionType | _SpecialForm

_TEXT = WithJsonSchema({"type": "string"})
_Listed = BeforeValidator(lambda value: (value,) if isinstance(value, str) else () if value is None else value)
# A type checker compares a default with `Coerced` itself, so the defaults of such fields are typed as Any.
_EMPTY: Any = ()
_NONE: Any = None
Name = Annotated[str, AfterValidator(_name)]
Names: TypeAlias = Coerced[Annotated[tuple[Name, ...], _Listed], Sequence[str] | None]
Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
ModelName: TypeAlias = Coerced[Annotated[Any, AfterValidator(_model), _TEXT], Model | None]
# A Python object, or its import path as "module:name".
Importable = Annotated[Any, _TEXT]
OutputType: TypeAlias = Coerced[
    Annotated[Any, WithJsonSchema({"type": ["string", "object"]})], type | OutputSpec | None
]
Variable = Annotated[str, AfterValidator(_variable)]
LabelName = Annotated[str, AfterValidator(_label_name)]
Labels = Annotated[dict[LabelName, Annotated[str, AfterValidator(_label_value)]], Field(max_length=MAX_LABELS)]
Validator: TypeAlias = Coerced[Importable, str | Callable[[Any], object] | None]
Headers = Annotated[dict[str, str], AfterValidator(_headers)]
Retries = Annotated[int, Field(strict=True, ge=0, le=100)]
Usd = Annotated[float, Field(strict=True, ge=0)]


class ConnectionSettings(ConfigModel):
    """An address and its key."""

    base_url: Annotated[str, AfterValidator(_address)] | None = Field(
        default=None, description="The API's address, such as http://127.0.0.1:8080/v1."
    )
    api_key_env: Variable | None = Field(default=None, description="The environment variable that holds the key.")
    api_key: str | None = Field(default=None, description="The key itself. A file may not hold one.", repr=False)
    # It becomes part of a host name.
    region: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")] | None = Field(
        default=None, description="The cloud region, such as us-east-1."
    )


class EndpointSettings(ConnectionSettings):
    """An address and the only key that may be sent to it."""

    provider: Annotated[str, AnyCase, AfterValidator(lambda name: PROVIDER_ALIASES.get(name, name))] = Field(
        default="openai", description="The protocol that the endpoint speaks."
    )
    api: Annotated[Literal["chat", "responses"] | None, AnyCase] = Field(
        default=None, description="Which of OpenAI's two APIs to call."
    )
    protocols: Coerced[
        Annotated[tuple[Annotated[WireProtocol, AnyCase], ...] | None, Field(min_length=1)],
        Sequence[WireProtocol] | None,
    ] = Field(default=_NONE, description="The protocols that the gateway may relay to it untranslated.")
    stream: bool = Field(default=True, description="Whether to ask for streamed replies.")
    headers: Headers = Field(default_factory=dict, repr=False, description="Sent with every request.")
    max_concurrency: Count | None = Field(default=None, description="The most calls in flight, across all runs.")
    requests_per_minute: Positive | None = Field(default=None, description="A rate limit on calls, across all runs.")
    tokens_per_minute: Positive | None = Field(default=None, description="A rate limit on tokens, across all runs.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.provider not in PROVIDERS:
            raise ValueError(f'provider: unknown value "{self.provider}"; {did_you_mean(self.provider, PROVIDERS)}')
        return self


class ModelChoice(ConnectionSettings):
    """A model and where to call it. What is left out is inherited."""

    model: ModelName = Field(
        default=_NONE, description="NAME:MODEL, where NAME is a provider or an endpoint, or a bare model."
    )
    provider: ModelName = Field(default=_NONE, description="The provider or endpoint of a bare model.")
    settings: Annotated[dict[str, Any], AfterValidator(_settings)] = Field(
        default_factory=dict, description="Passed to the model: temperature, reasoning_effort, extra_body and the like."
    )
    max_output_tokens: Count | None = Field(default=None, description="The most output tokens of each call.")
    context_window: Count | None = Field(
        default=None, description="The most tokens that the model holds. By default, what the price list says."
    )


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


Models = str | Sequence[Model | Alternative | Table]
Alternatives: TypeAlias = Coerced[Annotated[tuple[Alternative, ...], _Listed], Models | None]
_FALLBACK = "Models to try in order when a call fails."


class Route(Alternative):
    """Where a matched call goes."""

    fallback: Alternatives = Field(default=_EMPTY, description=_FALLBACK)
    escalate: Alternatives = Field(
        default=_EMPTY, description="Stronger models for when a reply is empty, cut off or fails validation."
    )
    learned: Coerced[
        Annotated[str | None, BeforeValidator(lambda path: path if path is None else str(path))],
        str | PathLike[str] | None,
    ] = Field(default=_NONE, description="A learned router's file, relative to the config.")


class Match(ConfigModel):
    """The calls that a rule applies to. Every field that is set must agree."""

    phase: Annotated[RulePhase | None, AnyCase] = Field(default=None, description="The kind of call.")
    agent: Name | None = Field(default=None, description="The name of the agent that makes the call.")
    model: Name | None = Field(
        default=None, description="The model that the call would have used, as a glob on its bare name."
    )
    labels: Labels | None = Field(default=None, description="Labels that the run or request must all have.")
    task_role: Name | None = Field(default=None, description="The task's role.")
    task_priority: Annotated[Priority | None, AnyCase] = Field(default=None, description="The task's priority.")
    leaf: bool | None = Field(default=None, description="Whether no task depends on this one.")
    has_dependencies: bool | None = Field(default=None, description="Whether this task depends on any.")


class Rule(ConfigModel):
    """Sends the calls that `match` describes to `route`. The first rule that matches wins."""

    match: Coerced[Match, Match | Table] = Field(description="The calls that the rule applies to.")
    route: Coerced[Route, Route | Table | Model] = Field(description="The model that they go to, and its backups.")


class ModelRouting(ConfigModel):
    """Which model makes each call."""

    rules: Coerced[tuple[Rule, ...], Sequence[Rule | Table]] = Field(
        default=_EMPTY, description="The first rule that matches a call wins.", max_length=MAX_RULES
    )

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        return {"rules": value} if isinstance(value, list | tuple) else value


Rules = ModelRouting | Sequence[Rule | Table] | Table


class Defaults(ModelChoice):
    """What agents, routes and the coordinator inherit, and the limits of a run."""

    fallback: Alternatives = Field(default=_EMPTY, description="Backups for calls whose rule and agent name no model.")
    max_concurrency: Count = Field(default=8, description="The most model calls in flight in one run.")
    call_timeout: Positive | None = Field(default=None, description="Seconds of silence before an attempt fails.")
    max_turns: Count = Field(default=20, description="The most replies with tool calls in one conversation.")


class Agent(ModelChoice):
    """A member of a team. It has only the tools that it is granted here."""

    name: Name = Field(description="How tasks, rules and other agents refer to it.")
    description: Text = Field(default="", description="What routing and planning know of the agent.")
    system_prompt: Text = Field(default="", description="Its instructions. By default, its name and description.")
    tools: Coerced[
        Annotated[tuple[Annotated[Any, AfterValidator(_tool), _TEXT], ...], _Listed], Sequence[AgentTool] | None
    ] = Field(default=_EMPTY, description="Built-in tools, MCP tools, import paths and, in Python, functions.")
    fallback: Alternatives = Field(default=_EMPTY, description=_FALLBACK)
    max_turns: Count | None = Field(default=None, description="The most replies with tool calls in one conversation.")
    output_type: OutputType = Field(default=_NONE, description="The answer's type, its import path or a JSON Schema.")
    validator: Validator = Field(default=_NONE, description="A function that checks its answers, or its import path.")
    permission_boundary: Name | None = Field(
        default=None, description="A label for what it may access, which hybrid routing compares."
    )


class Coordinator(ModelChoice):
    """Plans a team's work and puts its answer together."""

    system_prompt: Text = Field(default="", description="Goes before the built-in instructions.")
    fallback: Alternatives = Field(default=_EMPTY, description=_FALLBACK)
    max_tasks: Annotated[Count, Field(le=MAX_TASKS)] = Field(default=20, description="The most tasks in a plan.")


class ExecutionRouting(ModelChoice):
    """How one agent or a team is chosen. The model fields are the profiler's."""

    strategy: Annotated[Literal["deterministic", "hybrid"], AnyCase] = Field(
        default="deterministic", description="With hybrid, a model also profiles a goal that would go to one agent."
    )
    confidence_threshold: Annotated[float, Field(strict=True, ge=0, le=1)] = Field(
        default=0.7, description="The least confidence at which a profile counts."
    )
    failure_policy: Annotated[Literal["fallback", "fail"], AnyCase] = Field(
        default="fallback", description="Whether the run goes on or ends when the router or profiler fails."
    )
    timeout: Positive = Field(default=30.0, description="Seconds for the router, and for the profiler.")
    router: Coerced[Importable, Router | None] = Field(
        default=_NONE, description="A custom router, or its import path."
    )
    profiler: Coerced[Importable, Profiler | None] = Field(
        default=_NONE, description="A custom profiler, or its import path."
    )


class Budget(ConfigModel):
    """Caps for each run."""

    max_tokens: Count | None = Field(default=None, description="The most input and output tokens together.")
    max_cost: Usd | None = Field(default=None, description="The highest cost, in USD.")

    @property
    def capped(self) -> bool:
        return self.max_tokens is not None or self.max_cost is not None


class PriceSettings(ConfigModel):
    """A model's prices. Cached tokens cost the same as input unless they are priced here."""

    input: Usd = Field(description="USD per million input tokens.")
    output: Usd = Field(description="USD per million output tokens.")
    cache_read: Usd | None = Field(default=None, description="USD per million tokens read from the cache.")
    cache_write: Usd | None = Field(default=None, description="USD per million tokens written to the cache.")


class McpServer(ConfigModel):
    """An MCP server: a child process that is started with `command`, or one that listens at `url`."""

    command: Name | None = Field(default=None, description="The program to start.")
    url: Annotated[str, AfterValidator(_address)] | None = Field(
        default=None, description="The address of a server that speaks streamable HTTP."
    )
    headers: Headers = Field(default_factory=dict, repr=False, description="Sent to the url. ${NAME} is a variable.")
    args: Coerced[tuple[str, ...], Sequence[str]] = Field(default=_EMPTY, description="Its arguments.")
    env: dict[str, str] = Field(default_factory=dict, repr=False, description="Its environment variables.")
    read_only: Coerced[bool | tuple[str, ...], bool | Sequence[str]] = Field(
        default=cast(Any, False), description="The tools that need no approval, or true for all."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("needs either a command or a url")
        if self.headers if self.command else self.args or self.env:
            raise ValueError("args and env go with a command, and headers with a url")
        return self


class Pool(ConfigModel):
    """One model in several places, which "pool:NAME" spreads calls over."""

    members: Coerced[Annotated[tuple[Alternative, ...], _Listed, Field(min_length=1)], Models] = Field(
        description="The places, each as NAME:MODEL."
    )


class Quota(ConfigModel):
    """A cap across runs and processes."""

    per: LabelName | None = Field(default=None, description="A label, each of whose values gets the cap.")
    period: Annotated[Literal["hour", "day", "week", "month"], AnyCase] = Field(description="When it renews, in UTC.")
    max_tokens: Count | None = Field(default=None, description="The most input and output tokens in a period.")
    max_cost: Usd | None = Field(default=None, description="The highest cost in a period, in USD.")

    @model_validator(mode="after")
    def _needs_cap(self) -> Self:
        if self.max_tokens is None and self.max_cost is None:
            raise ValueError("needs max_cost or max_tokens")
        return self


class SharedState(ConfigModel):
    """Where machines share quotas, rate limits and endpoint health."""

    redis_url_env: Variable | None = Field(default=None, description="The variable that holds a Redis or Valkey URL.")


class GatewayKey(ConfigModel):
    """A client's key to the gateway."""

    key_env: Variable = Field(description="The environment variable that holds the key.")
    labels: Labels = Field(default_factory=dict, description="Labels for its calls, which the client cannot change.")


class Gateway(ConfigModel):
    """Settings of `pointsman serve`."""

    keys: Coerced[dict[str, GatewayKey], Mapping[str, GatewayKey | Table]] = Field(
        default_factory=cast(Any, dict), description="Clients' keys by name."
    )


class Coding(ConfigModel):
    """Settings of `pointsman code`."""

    check: Name | None = Field(default=None, description="The shell command that must pass for work to be accepted.")


class ToolAccess(ConfigModel):
    """What the built-in tools may reach that they otherwise refuse."""

    files: Names = Field(
        default=_EMPTY, description="Credential files and paths under .git, relative to the workspace."
    )
    env: Names = Field(default=_EMPTY, description="Secret environment variables that bash may see.")


def _empty(section: type[ConfigModel]) -> Callable[[], Any]:
    """A default factory that does not build the section's own validator, which would slow every command's start."""
    return lambda: section.model_construct()


class Config(ConfigModel):
    """Everything that a pointsman.toml can hold."""

    defaults: Coerced[Defaults, Defaults | Table] = Field(
        default_factory=_empty(Defaults), description="The default model, and the limits of a run."
    )
    endpoints: Coerced[
        dict[Annotated[str, Field(pattern=r"^[^:\s]+$")], EndpointSettings], Mapping[str, EndpointSettings | Table]
    ] = Field(default_factory=cast(Any, dict), description="Your own endpoints, by the NAME in NAME:MODEL.")
    prices: Coerced[dict[str, PriceSettings], Mapping[str, PriceSettings | Table]] = Field(
        default_factory=cast(Any, dict), description="Prices by NAME:MODEL, which replace the built-in ones."
    )
    agents: Coerced[tuple[Agent, ...], Sequence[Agent | Table]] = Field(
        default=_EMPTY, description="The team.", max_length=MAX_AGENTS
    )
    coordinator: Coerced[Coordinator, Coordinator | Table] = Field(
        default_factory=_empty(Coordinator), description="The model and prompt that plan a team's work."
    )
    execution_routing: Coerced[ExecutionRouting, ExecutionRouting | Table] = Field(
        default_factory=_empty(ExecutionRouting), description="How one agent or a team is chosen."
    )
    model_routing: Coerced[ModelRouting, Rules] = Field(
        default_factory=_empty(ModelRouting), description="Rules that choose each call's model."
    )
    budget: Coerced[Budget, Budget | Table] = Field(
        default_factory=_empty(Budget), description="Token and cost caps for each run."
    )
    mcp_servers: Coerced[dict[str, McpServer], Mapping[str, McpServer | Table]] = Field(
        default_factory=cast(Any, dict), description="MCP servers by name, whose tools agents can be granted."
    )
    tool_access: Coerced[ToolAccess, ToolAccess | Table] = Field(
        default_factory=_empty(ToolAccess), description="Secret files and variables that tools may reach."
    )
    pools: Coerced[dict[Name, Pool], Mapping[str, Pool | Table]] = Field(
        default_factory=cast(Any, dict), description="Pools by name. pool:NAME stands wherever a model can."
    )
    quotas: Coerced[tuple[Quota, ...], Sequence[Quota | Table]] = Field(
        default=_EMPTY, description="Caps across runs. Every one that applies must have room."
    )
    shared_state: Coerced[SharedState, SharedState | Table] = Field(
        default_factory=_empty(SharedState), description="What several machines share."
    )
    gateway: Coerced[Gateway, Gateway | Table] = Field(
        default_factory=_empty(Gateway), description="The gateway's keys."
    )
    coding: Coerced[Coding, Coding | Table] = Field(
        default_factory=_empty(Coding), description="Defaults for coding requests."
    )


class Task(ConfigModel):
    """One piece of work in a graph."""

    title: Name = Field(description="A short name for the work.")
    id: Name | None = Field(default=None, description="How other tasks refer to it. By default, the title.")
    description: Text = Field(default="", description="What to do.")
    assignee: Name | None = Field(default=None, description="The agent that does it. By default, the best fit.")
    depends_on: Names = Field(default=_EMPTY, description="Ids or titles of the tasks that must complete first.")
    role: Name | None = Field(default=None, description="A label for rules to match.")
    priority: Annotated[Priority, AnyCase] = Field(
        default="normal", description="Higher starts first. Rules can match it."
    )
    max_retries: Retries = Field(
        default=0, description="How often to go on from an outage, a bad reply or the turn limit."
    )
    attachments: Coerced[Annotated[tuple[Importable, ...], _Listed], Sequence[AttachmentSource] | None] = Field(
        default=_EMPTY, description="Images and PDFs, as paths or bytes."
    )
    output_type: OutputType = Field(default=_NONE, description="The output's type, its import path or a JSON Schema.")
    validator: Validator = Field(default=_NONE, description="A function that checks the output, or its import path.")
    gate: bool = Field(default=False, description="Whether the task gives a verdict on its dependencies.")
    max_revisions: Retries = Field(default=0, description="How often a gate may send the work back with its reason.")


class Plan(ConfigModel):
    """A tasks file."""

    tasks: Coerced[tuple[Task, ...], Sequence[Task | Table]] = Field(max_length=MAX_TASKS, description="The graph.")
    goal: Text = Field(default="", description="What the tasks are for. Every worker sees it.")
    format: Count = Field(default=1, description="The version of the file's format.")

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        return {"tasks": value} if isinstance(value, list | tuple) else value


class _Labelled(ConfigModel):
    labels: Labels = Field(description="Names and values that rules, quotas and spend go by.")


def read_labels(labels: object, where: str = "option") -> dict[str, str]:
    """A run's or request's labels, checked."""
    return _Labelled.read({"labels": labels}, where).labels if labels else {}


class TopologyOptions(ConfigModel):
    """What the caller of one run declares about its topology and governance."""

    mode: Annotated[Literal["single", "team"] | None, AnyCase] = Field(
        default=None, description="One agent or a team, whatever the router would choose."
    )
    plan_only: bool = Field(default=False, description="Whether to stop once the graph is planned.")
    governance_intent: Annotated[Literal["required", "preferred", "none"] | None, AnyCase] = Field(
        default=None, description="How firmly the run needs its roles."
    )
    required_roles: Names = Field(default=_EMPTY, description="The agents that must take part.")
    required_order: Names = Field(default=_EMPTY, description="The order in which they work.")
    gates: Names = Field(default=_EMPTY, description="The roles that give a verdict.")
    max_revisions: Retries = Field(default=0, description="How often a gate may send the work back with its reason.")
    preferred_under_budget: Annotated[Literal["attempt", "degrade"], AnyCase] = Field(
        default="attempt", description="With degrade, one agent replaces preferred roles under a cap."
    )
    timeout: Positive | None = Field(default=None, description="Seconds after which the run is cancelled.")
