"""Routes coding requests. Names load on first use, because the hook imports this package on every prompt."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pointsman.coding.context import find_context
    from pointsman.coding.decision import CodingDecision
    from pointsman.coding.plan import CodingPlan, plan_request
    from pointsman.coding.route import route_request
    from pointsman.coding.work.execution import run_plan

__all__ = ["CodingDecision", "CodingPlan", "find_context", "plan_request", "route_request", "run_plan"]

_MODULES = {
    "CodingDecision": "decision",
    "CodingPlan": "plan",
    "find_context": "context",
    "plan_request": "plan",
    "route_request": "route",
    "run_plan": "work.execution",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
