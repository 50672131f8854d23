import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from support.recorded import answered, call, session, started, whole_run

from pointsman import Agent, Orchestrator
from pointsman.core import events as ev
from pointsman.core.tasks import ErrorInfo
from pointsman.records.spans import span_sink
from pointsman.testing import ScriptedModel, tool_call

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture
def exporter(monkeypatch):
    """The real SDK as the global provider. OpenTelemetry has no public way to unset one afterwards."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    monkeypatch.delenv(CONTENT, raising=False)
    return exporter


def spans_of(exporter, events, **options):
    sink = span_sink(**options)
    for event in events:
        sink(event)
    return {span.name: span for span in exporter.get_finished_spans()}


def everything_in(spans):
    return "".join(span.to_json() for span in spans.values())


def private_run():
    events = whole_run(text="private")
    events[1] = replace(events[1], decision=replace(events[1].decision, reasons=["two steps"]))
    failed = ev.CallFinished(call=call("a/1", model="other", outcome="bad-request", error="cannot read: private"))
    return [*events[:-1], failed, replace(events[-1], error=ErrorInfo("BAD_REQUEST", "private"))]


def test_spans_nest_under_the_callers(exporter):
    with trace.get_tracer("app").start_as_current_span("request") as request:
        spans = spans_of(exporter, whole_run())
        assert trace.get_current_span() is request
    names = {span.context.span_id: span.name for span in exporter.get_finished_spans()}
    assert {name: names[span.parent.span_id] for name, span in spans.items()} == {
        "invoke_workflow run_team": "request",
        "invoke_agent writer": "invoke_workflow run_team",
        "chat small": "invoke_agent writer",
        "execute_tool note": "invoke_agent writer",
    }


@pytest.mark.parametrize("profile", ["private", {"confidence": "private"}])
def test_a_real_run_nests_its_delegates_and_shows_none_of_its_text(exporter, profile):
    team = [Agent(name="lead", model="openai:gpt-5", tools=["delegate_to_agent"]), Agent(name="aide")]
    model = ScriptedModel([profile, tool_call("delegate_to_agent", agent="aide", task="private"), "private", "private"])
    with Orchestrator(model="openai:gpt-5-mini", stand_in=model) as orchestrator:
        with trace.get_tracer("app").start_as_current_span("request") as request:
            assert orchestrator.run_team_sync(team, "Lead: say private", execution_routing={"strategy": "hybrid"}).ok
        goal = "Research private, Redis and SQS as job queues, then compare them and recommend one"
        plan = ScriptedModel([{"tasks": [{"title": "private"}]}, "private", "private"])
        planned = orchestrator.run_team_sync(team, goal, stand_in=plan)
    assert "private" in str(planned.routing_decision.reasons)
    spans = exporter.get_finished_spans()
    by_id = {span.context.span_id: span for span in spans}
    span = next(span for span in spans if span.attributes.get("pointsman.call.phase") == "delegated")
    ancestors = []
    while span.parent:
        span = by_id[span.parent.span_id]
        ancestors.append(span.name)
    assert ancestors == [
        "execute_tool delegate_to_agent",
        "invoke_agent lead",
        "invoke_workflow run_team",
        request.name,
    ]
    assert not any("private" in span.to_json() for span in spans)


def test_routing_and_usage_are_on_the_spans(exporter):
    spans = spans_of(exporter, private_run())
    run, chat, failed = (spans[name] for name in ("invoke_workflow run_team", "chat small", "chat other"))
    assert run.attributes["pointsman.routing.mode"] == "team"
    assert run.attributes["pointsman.routing.reasons"] == ("two steps",)
    assert run.attributes["pointsman.run.cost"] == 0.5
    assert chat.kind is trace.SpanKind.CLIENT
    assert chat.status.is_ok
    expected = {
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "small",
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.response.finish_reasons": ("stop",),
        "pointsman.call.rule": 0,
    }
    assert expected.items() <= dict(chat.attributes).items()
    assert (failed.status.is_ok, failed.attributes["error.type"]) == (False, "bad-request")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_gen_ai_name_is_in_the_conventions(exporter):
    events = whole_run()
    for provider in ("anthropic", "gemini", "bedrock", "azure", "deepseek", "groq"):
        counts = {"cache_read_tokens": 1, "cache_write_tokens": 1, "reasoning_tokens": 1}
        events[4:4] = answered(provider, provider=provider, model=provider, **counts)
    known = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}
    for span in spans_of(exporter, events, content=True).values():
        assert {name for name in span.attributes if name.startswith("gen_ai.")} <= known
        assert gen_ai_attributes.GenAiOperationNameValues(span.attributes["gen_ai.operation.name"])
        assert gen_ai_attributes.GenAiProviderNameValues(span.attributes.get("gen_ai.provider.name", "openai"))


@pytest.mark.parametrize("variable", [None, "false", "NO_CONTENT", "EVENT_ONLY"])
def test_no_content_unless_asked(exporter, monkeypatch, variable):
    if variable:
        monkeypatch.setenv(CONTENT, variable)
    spans = spans_of(exporter, private_run())
    assert len(spans) == 5
    assert "private" not in everything_in(spans)


@pytest.mark.parametrize(("content", "variable"), [(True, ""), (False, "true"), (False, "SPAN_ONLY")])
def test_content_on_request(exporter, monkeypatch, content, variable):
    monkeypatch.setenv(CONTENT, variable)
    spans = spans_of(exporter, whole_run(text="private \udc80"), content=content)
    parts = [{"type": "text", "content": "private \udc80"}]
    prompt = spans["invoke_workflow run_team"].attributes["gen_ai.input.messages"]
    assert json.loads(prompt.encode()) == [{"role": "user", "parts": parts}]
    reply = spans["chat small"].attributes["gen_ai.output.messages"]
    assert json.loads(reply.encode()) == [{"role": "assistant", "parts": parts, "finish_reason": "stop"}]


def test_a_resumed_run_starts_its_span_when_it_resumes_and_ends_all_that_it_opened(exporter):
    _, routed, planned, task, call_started, *_ = whole_run()
    resumed = ev.RunResumed()
    events = [started(at=1.0), routed, planned, resumed, task, call_started, ev.RunFinished(status="cancelled")]
    spans = spans_of(exporter, events)
    run = spans["invoke_workflow run_team"]
    assert (run.start_time, run.attributes["pointsman.run.resumed"]) == (int(resumed.at * 1e9), True)
    assert len(spans) == 3


@pytest.mark.parametrize(
    ("before", "variables", "printed"),
    [
        ("", {}, "False False"),
        ("import opentelemetry.trace", {}, "False True"),
        ("", {"OTEL_PYTHON_TRACER_PROVIDER": "sdk_tracer_provider"}, "True True"),
    ],
)
def test_opentelemetry_is_loaded_only_for_an_application_that_traces(before, variables, printed):
    code = f"import sys\n{before}\nfrom pointsman.records.spans import span_sink\n"
    code += "print(bool(span_sink()), 'opentelemetry' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables, text=True).strip() == printed
    )


def test_every_span_carries_the_labels(exporter):
    spans_of(exporter, whole_run(labels={"customer": "acme"}))
    spans = spans_of(exporter, session("s", [{}], labels={"customer": "acme"}), content=True)
    assert "gen_ai.input.messages" not in spans["invoke_workflow gateway"].attributes
    assert spans["chat small"].parent == spans["invoke_workflow gateway"].context
    assert [span.attributes["pointsman.label.customer"] for span in exporter.get_finished_spans()] == ["acme"] * 6
