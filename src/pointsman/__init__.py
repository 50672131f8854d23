"""Runs AI agents and routes their work. Names load on first use; type checkers read them from __init__.pyi."""

_EXPORTS = {
    "api.explanation": "Explanation",
    "api.orchestrator": "Orchestrator",
    "api.stream": "RunStream",
    "config.options": "CompleteOptions OrchestratorOptions ResumeOptions RunOptions WorkerOptions",
    "config.project": "Project Source",
    "config.schema": (
        "Agent Alternative Budget Coding Config Coordinator Defaults EndpointSettings ExecutionRouting Gateway "
        "GatewayKey Match McpServer ModelRouting Plan Pool PriceSettings PydanticAIModel Quota Route Rule SharedState "
        "Task ToolAccess"
    ),
    "core.calls": "CallRecord LearnedPick ModelRef Skip",
    "core.decisions": "Assessment Governance RoutingDecision",
    "core.endpoints": "CallRoute Endpoint Target",
    "core.errors": (
        "ConfigError InputError MissingExtraError PointsmanError RoutingDeclarationRequiredError RoutingError "
        "RoutingProfilerFailedError RoutingTimeoutError RunBusyError StoreError"
    ),
    "core.messages": "Attachment Message ProviderData Reply ToolCall ToolSpec Usage",
    "core.results": "Result RunUsage TaskResult ToolCallRecord",
    "core.secrets": "Redactor",
    "core.snapshot": "RunSnapshot",
    "core.state": "RunState",
    "core.tasks": "ErrorInfo TaskNode",
    "providers.adapter": "Adapter Listener Request",
    "records.spend": "Spend Spent",
    "records.store": "RecordedRun RunSummary Store",
    "routing.context": "ExecutionRouter RosterEntry RoutingContext",
    "routing.deterministic": "DeterministicRouter",
    "routing.forecast": "Forecast",
    "routing.hybrid": "TaskProfile TaskProfiler",
    "routing.learned": "LearnedChoice LearnedRouter",
    "temporal.worker": "Worker",
    "tools.contract": "Tool ToolContext ToolError ToolOutput",
    "tools.function": "ToolOptions tool",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
# Worker needs an extra, so a star import leaves it out.
__all__ = sorted(_MODULES.keys() - {"Worker"})


def __getattr__(name):
    if name not in _MODULES:
        raise AttributeError(f"module 'pointsman' has no attribute {name!r}")
    from importlib import import_module

    value = globals()[name] = getattr(import_module(f"pointsman.{_MODULES[name]}"), name)
    return value


def __dir__():
    return __all__
