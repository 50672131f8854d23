"""The parts of a run's recorded config that say which model a call goes to."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pointsman.config.schema import Agent, Config
from pointsman.core.calls import CallRecord, ModelRef
from pointsman.core.endpoints import Target
from pointsman.core.errors import ConfigError
from pointsman.core.events import RunStarted
from pointsman.core.snapshot import WITHHELD
from pointsman.routing.model_router import ModelRouter

# Stands for a model that was a Python object, whose calls stay as they were recorded.
AS_RECORDED = f"{WITHHELD}:model"


def with_recorded_defaults(other: Config, recorded: Mapping[str, Any]) -> Config:
    """`other`, with the run's own agents, endpoints, pools and default model where it has none. Rules are its own."""
    endpoints = {name: _model_settings(entry) for name, entry in recorded.get("endpoints", {}).items()}
    base = Config.read(
        {
            "endpoints": endpoints | {WITHHELD: {}},
            "pools": recorded.get("pools", {}),
            "defaults": {"model": AS_RECORDED} | _model_settings(recorded.get("defaults", {})),
            "coordinator": _model_settings(recorded.get("coordinator", {})),
            "agents": [_model_settings(agent) for agent in recorded.get("agents", ())],
        },
        "the run's config",
    )
    changes: dict[str, Any] = {
        "endpoints": base.endpoints | other.endpoints,
        "pools": base.pools | other.pools,
        "agents": (*base.agents, *other.agents),
    }
    if other.defaults.model is None and other.defaults.provider is None and other.defaults.base_url is None:
        changes["defaults"] = base.defaults
        if other.coordinator.model is None:
            changes["coordinator"] = base.coordinator
    return other.model_copy(update=changes)


def unrouted_model(started: RunStarted, call: CallRecord) -> ModelRef | None:
    """The model that the call would have had with no rules. Format 1 did not record it with the call."""
    name = None if call.phase in ("coordinator", "synthesis") else call.agent
    return _own_model(json.dumps(started.setup.config), name)


@lru_cache(maxsize=64)
def _own_model(recorded: str, name: str | None) -> ModelRef | None:
    """Many runs share one config, and reading it takes longer than reading a run. No name is the coordinator."""
    try:
        config = with_recorded_defaults(Config(), json.loads(recorded))
        agents = {agent.name: agent for agent in config.agents}
        speaker = config.coordinator if name is None else agents.get(name) or Agent(name=name)
        target = ModelRouter(config).resolve(None, speaker).targets[0]
    except ConfigError:
        return None
    return None if target.name == AS_RECORDED else model_ref(target)


def model_ref(target: Target) -> ModelRef:
    """A pool is priced as its first member."""
    target = target.members[0] if target.members else target
    return ModelRef(target.endpoint.name, target.endpoint.provider, target.model)


def _model_settings(section: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: section[key] for key in ("name", "model", "provider", "base_url") if key in section}
    if any(str(kept.get(key)).startswith(WITHHELD) for key in ("model", "provider")):
        kept = {key: value for key, value in kept.items() if key == "name"} | {"model": AS_RECORDED}
    if "fallback" in section:
        kept["fallback"] = [_model_settings(each) for each in section["fallback"]]
    return kept
