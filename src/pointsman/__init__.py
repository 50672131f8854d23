"""Runs AI agents and routes their work. Names load on first use, so importing the package costs nothing."""

# Type checkers take this name as true, and `typing` itself is slow to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pointsman.api.explanation import Explanation as Explanation
    from pointsman.api.orchestrator import Orchestrator as Orchestrator
    from pointsman.api.stream import RunStream as RunStream
    from pointsman.config.options import Options as Options
    from pointsman.config.schema import Agent as Agent
    from pointsman.config.schema import Budget as Budget
    from pointsman.config.schema import Config as Config
    from pointsman.config.schema import Coordinator as Coordinator
    from pointsman.config.schema import ExecutionRouting as ExecutionRouting
    from pointsman.config.schema import Match as Match
    from pointsman.config.schema import ModelRouting as ModelRouting
    from pointsman.config.schema import Route as Route
    from pointsman.config.schema import Rule as Rule
    from pointsman.config.schema import Task as Task
    from pointsman.core.calls import CallRecord as CallRecord
    from pointsman.core.decisions import RoutingDecision as RoutingDecision
    from pointsman.core.errors import ConfigError as ConfigError
    from pointsman.core.errors import InputError as InputError
    from pointsman.core.errors import MissingExtraError as MissingExtraError
    from pointsman.core.errors import PointsmanError as PointsmanError
    from pointsman.core.errors import RoutingDeclarationRequiredError as RoutingDeclarationRequiredError
    from pointsman.core.errors import RoutingError as RoutingError
    from pointsman.core.errors import RoutingProfilerFailedError as RoutingProfilerFailedError
    from pointsman.core.errors import RoutingTimeoutError as RoutingTimeoutError
    from pointsman.core.errors import StoreError as StoreError
    from pointsman.core.results import Result as Result
    from pointsman.core.results import TaskResult as TaskResult
    from pointsman.records.store import Store as Store
    from pointsman.routing.context import ExecutionRouter as ExecutionRouter
    from pointsman.routing.context import RosterEntry as RosterEntry
    from pointsman.routing.context import RoutingContext as RoutingContext
    from pointsman.routing.deterministic import DeterministicRouter as DeterministicRouter
    from pointsman.routing.hybrid import TaskProfile as TaskProfile
    from pointsman.routing.hybrid import TaskProfiler as TaskProfiler
    from pointsman.routing.learned import LearnedRouter as LearnedRouter
    from pointsman.temporal.worker import Worker as Worker
    from pointsman.tools.contract import ToolContext as ToolContext
    from pointsman.tools.contract import ToolError as ToolError
    from pointsman.tools.function import tool as tool

_MODULES = {
    "api.explanation": ("Explanation",),
    "api.orchestrator": ("Orchestrator",),
    "api.stream": ("RunStream",),
    "temporal.worker": ("Worker",),
    "config.schema": (
        "Agent",
        "Budget",
        "Config",
        "Coordinator",
        "ExecutionRouting",
        "Match",
        "ModelRouting",
        "Route",
        "Rule",
        "Task",
    ),
    "config.options": ("Options",),
    "core.calls": ("CallRecord",),
    "core.decisions": ("RoutingDecision",),
    "core.errors": (
        "ConfigError",
        "InputError",
        "MissingExtraError",
        "PointsmanError",
        "RoutingDeclarationRequiredError",
        "RoutingError",
        "RoutingProfilerFailedError",
        "RoutingTimeoutError",
        "StoreError",
    ),
    "core.results": ("Result", "TaskResult"),
    "records.store": ("Store",),
    "routing.context": ("ExecutionRouter", "RosterEntry", "RoutingContext"),
    "routing.deterministic": ("DeterministicRouter",),
    "routing.hybrid": ("TaskProfile", "TaskProfiler"),
    "routing.learned": ("LearnedRouter",),
    "tools.contract": ("ToolContext", "ToolError"),
    "tools.function": ("tool",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    # Worker needs an extra, so a star import leaves it out.
    __all__ = sorted(_HOMES.keys() - {"Worker"})

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'pointsman' has no attribute {name!r}")
        from importlib import import_module

        value = globals()[name] = getattr(import_module(f"pointsman.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return __all__
