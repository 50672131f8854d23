"""What runs when there is no config: a small team, and the first model that can be had."""

import json
import os
from importlib.util import find_spec

from pointsman.config.options import merge_config
from pointsman.config.project import Project
from pointsman.config.schema import Agent, Config, Coordinator
from pointsman.core.endpoints import Endpoint
from pointsman.routing.model_router import ModelRouter

# A capable model and a cheap one for each provider that needs only a key, in order of preference.
STARTER_MODELS = {
    "openai": ("gpt-6.1-sol", "gpt-6-luna"),
    "anthropic": ("claude-sonnet-5-5", "claude-haiku-5-5"),
    "gemini": ("gemini-3.8-flash", "gemini-3.5-flash-lite"),
    "openrouter": ("anthropic/claude-sonnet-5.5", "anthropic/claude-haiku-5.5"),
    "deepseek": ("deepseek-v4-pro", "deepseek-v4-flash"),
    "groq": ("openai/gpt-oss-120b", "openai/gpt-oss-20b"),
}
NO_MODEL = (
    "no model is set: pass --model NAME:MODEL, set POINTSMAN_MODEL, set a key such as OPENAI_API_KEY or "
    'ANTHROPIC_API_KEY, or install a local model with pip install ".[local]" in a clone of Pointsman'
)


def starter_team() -> tuple[Agent, ...]:
    """No agent has a tool, since tools are granted only by name."""
    return (
        Agent(name="assistant", description="Answers questions and handles everyday requests."),
        Agent(name="researcher", description="Researches a subject, gathers facts and compares options."),
        Agent(name="writer", description="Writes and edits text: reports, summaries, emails and stories."),
        Agent(name="reviewer", description="Reviews and verifies work, and points out its mistakes."),
    )


def starter_model(*, guess: bool = True) -> tuple[str, str] | None:
    """A model and why it was chosen, from the environment alone: no port is probed."""
    if named := os.environ.get("POINTSMAN_MODEL", "").strip():
        return named, "POINTSMAN_MODEL names it"
    if not guess:
        return None
    for provider, (model, _) in STARTER_MODELS.items():
        endpoint = Endpoint(provider, provider)
        if variable := next((name for name in endpoint.key_variables if os.environ.get(name, "").strip()), None):
            return f"{provider}:{model}", f"{variable} is set"
    if find_spec("mistralrs"):
        from pointsman.providers.local import DEFAULT_MODEL

        return f"local:{DEFAULT_MODEL}", "no provider's key is set"
    return None


def starter_file(model: str | None) -> str:
    """The text of a first config, on the given model or else the one that `run` would pick."""
    model = model or (starter_model() or ("anthropic:" + STARTER_MODELS["anthropic"][0],))[0]
    target = ModelRouter(Config.read({"defaults": {"model": model}}, "--model")).resolve(None, Coordinator()).targets[0]
    capable, cheap = STARTER_MODELS.get(target.endpoint.provider, (None, None))
    tiered = target.model == capable and cheap != capable
    route = json.dumps(f"{target.endpoint.name}:{cheap if tiered else 'A-CHEAPER-MODEL'}")
    rules = [
        f"[[model_routing.rules]]\nmatch = {{ {match} }}\nroute = {{ model = {route}, fallback = [] }}\n"
        for match in ('phase = "short-circuit"', 'phase = "worker", leaf = true')
    ]
    if not tiered:
        rules = ["".join(f"# {line}\n" for line in rule.splitlines()) for rule in rules]
    agents = [f'[[agents]]\nname = "{each.name}"\ndescription = "{each.description}"\n' for each in starter_team()]
    return "\n".join(
        [
            f'[defaults]\nmodel = {json.dumps(model)}\n# fallback = ["NAME:MODEL"]  # a rule needs its own\n',
            "# Caps for each run.\n# [budget]\n# max_tokens = 200000\n# max_cost = 0.50\n",
            '# An agent has only the tools that it names, as in: tools = ["file_read", "grep", "myapp.tools:refund"]',
            *agents,
            "# The first rule that matches a call picks its model. Simple goals and last steps get a cheap one.",
            *rules,
        ]
    )


def with_defaults(project: Project, model: str | None = None) -> Project:
    """The project with the starter team if it has no agents, and with a default model if it names none at all."""
    config, notes = project.config, []
    if not config.agents:
        config = config.model_copy(update={"agents": starter_team()})
    # A config that names its models must not have a call sent elsewhere because some key happens to be set.
    chooses = config.model_routing.rules or config.endpoints or any(agent.model for agent in config.agents)
    may_guess = not (chooses or config.defaults.base_url or config.defaults.provider)
    if model is None and config.defaults.model is None and (starter := starter_model(guess=may_guess)):
        model, why = starter
        notes.append(f"Using {model}, since {why}.")
    elif model is not None and project.source is None:
        notes.append(f"Using {model}, since --model names it.")
    return Project(config if model is None else merge_config(config, {"model": model}), project.source, notes)
