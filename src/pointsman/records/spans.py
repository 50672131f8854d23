"""Turns tracing on when a tracer provider is set. Otherwise OpenTelemetry is never imported."""

import os
import sys
from collections.abc import Callable

from pointsman.core.events import Event

_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def span_sink(*, content: bool = False) -> Callable[[Event], None] | None:
    """A function that turns one run's events into spans under the current one, or None with no tracer provider.

    Prompts and outputs are left out unless `content` or the GenAI instrumentations' variable asks for them.
    """
    if "opentelemetry.trace" not in sys.modules and "OTEL_PYTHON_TRACER_PROVIDER" not in os.environ:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    from pointsman.records.tracing import RunSpans

    asked = os.environ.get(_CONTENT_VARIABLE, "").strip().lower() in ("true", "span_only", "span_and_event")
    return RunSpans(provider.get_tracer("pointsman"), content=content or asked).apply
