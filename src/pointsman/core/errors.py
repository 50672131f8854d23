"""The exceptions that Pointsman raises. A run that starts returns a result instead, whatever becomes of it."""

from collections.abc import Iterable


class PointsmanError(Exception):
    """The base of every error. `code` is stable; the message is one line that names the cause and the fix."""

    code = "ERROR"


class InputError(PointsmanError):
    """Bad input, found before any model call."""

    code = "INVALID_INPUT"


class ConfigError(InputError):
    """A setting that is wrong, missing or not trusted."""

    code = "INVALID_CONFIG"


class MissingExtraError(ConfigError):
    """A feature whose optional dependencies are not installed."""

    code = "MISSING_EXTRA"

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the "{extra}" extra: in a clone of Pointsman, run pip install ".[{extra}]"')


class RunBusyError(InputError):
    """Someone else is carrying the run out."""

    code = "RUN_BUSY"


class StoreError(PointsmanError):
    """The run store cannot be read or written."""

    code = "STORE_FAILED"


class RoutingError(PointsmanError):
    """Execution routing ended the run. `result` is the closed run, with what the profiler spent."""

    code = "ROUTING_FAILED"
    result: object = None


class RoutingTimeoutError(RoutingError):
    """A router or profiler ran out of time under `failure_policy="fail"`."""

    code = "ROUTING_TIMEOUT"


class RoutingProfilerFailedError(RoutingError):
    """The profiler failed or gave an invalid profile under `failure_policy="fail"`."""

    code = "ROUTING_PROFILER_FAILED"


class RoutingDeclarationRequiredError(RoutingError):
    """The goal implies side effects or isolation, and the caller declared no governance."""

    code = "ROUTING_DECLARATION_REQUIRED"


def did_you_mean(wrong: str, valid: Iterable[str]) -> str:
    """A closing clause that names the nearest valid spelling, or the choices when none is near."""
    from difflib import get_close_matches

    choices = list(valid)
    if near := get_close_matches(wrong[:100].lower(), choices, n=1, cutoff=0.55):
        return f'did you mean "{near[0]}"?'
    if not choices:
        return "none is defined"
    return f"choose from {', '.join(choices[:20])}{', ...' if len(choices) > 20 else ''}"
