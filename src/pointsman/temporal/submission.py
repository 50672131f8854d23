"""Turns a run's spec into what a client sends to Temporal."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from pointsman.config.loading import load
from pointsman.config.snapshot import dump_redacted
from pointsman.core import events as ev
from pointsman.core.errors import InputError
from pointsman.core.messages import Attachment
from pointsman.routing.run_spec import LIMITS, RunSpec
from pointsman.runtime.history import with_data
from pointsman.runtime.structured_output import output_schema_of
from pointsman.temporal.messages import OutputType, RunBacklog, RunSubmission

# The defaults that are a run's to choose. Those that it leaves unset are the worker's.
RUN_LIMITS = frozenset((*LIMITS, "max_turns"))


def submission_of(spec: RunSpec, started: ev.RunStarted, workspace: str | None) -> RunSubmission:
    """Refuses an option that cannot reach a worker."""
    for name in ("prepare_messages", "stand_in"):
        if getattr(spec.hooks, name) is not None:
            raise InputError(f"{name} is Python code, which cannot be sent through Temporal; give it to the Worker")
    defaults, snapshot = spec.config.defaults, spec.snapshot()
    given = (*(task.output_type for task in spec.tasks), spec.output_type)
    types = {id(each): each for each in given if each is not None}
    positions = {key: position for position, key in enumerate(types)}
    return RunSubmission(
        format=_format_for(spec),
        started=replace(started, attachments=_inlined(started.attachments)),
        config=snapshot.config,
        pace={name: getattr(defaults, name) for name in RUN_LIMITS & defaults.model_fields_set},
        choices=dump_redacted(spec.topology),
        tasks=[
            described | {"attachments": [], "output_type": positions.get(id(task.output_type))}
            for task, described in zip(spec.tasks, snapshot.options["tasks"], strict=True)
        ],
        output_type=positions.get(id(spec.output_type)),
        types=[_output_type(load(each, spec.folder)) for each in types.values()],
        context=_plain_json(spec.hooks.context),
        workspace=workspace,
        route_only=spec.route_only,
        resumed=spec.resume is not None,
        retry_failed=bool(spec.resume and spec.resume.retry_failed),
        asks=spec.hooks.on_approval is not None,
        validator=snapshot.options["validator"],
    )


def _format_for(spec: RunSpec) -> int:
    """A worker of format 1 would ignore these, and would replay a record as it no longer runs."""
    revises = spec.topology.max_revisions or any(task.max_revisions for task in spec.tasks)
    compacted = any(message.summary or message.cleared for message in spec.history)
    return 2 if spec.labels or spec.validator or spec.resume or revises or compacted else 1


def backlog_of(spec: RunSpec, opening: Iterable[ev.StoredEvent]) -> RunBacklog:
    earlier = [
        replace(event, tasks=tuple(replace(node, attachments=_inlined(node.attachments)) for node in event.tasks))
        if isinstance(event, ev.Planned)
        else event
        for event in (spec.resume.events[1:] if spec.resume else ())
    ]
    files = {node.id: _inlined(node.attachments) for node in spec.graph if node.attachments}
    return RunBacklog(earlier, [event for event in opening if not isinstance(event, ev.RunStarted)], files)


def _inlined(attachments: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
    return tuple(map(with_data, attachments))


def _plain_json(context: Any) -> Any:
    try:
        if json.loads(json.dumps(context, allow_nan=False)) == context:
            return context
    except (TypeError, ValueError, RecursionError):
        pass
    raise InputError(
        "the context must be plain JSON (dictionaries, lists, text, numbers) to be sent through Temporal; "
        "give any other object to the Worker"
    )


def _output_type(output_type: Any) -> OutputType:
    found = output_schema_of(output_type)
    needs_code = bool(found) and not isinstance(output_type, dict) and _needs_code(output_type)
    return OutputType(getattr(output_type, "__name__", "output_type"), found and found.schema, needs_code)


@cache
def _needs_code(output_type: Any) -> bool:
    """Whether the type checks more than its JSON Schema does: it has validators, or formats such as dates."""
    adapter: TypeAdapter[Any] = TypeAdapter(output_type)
    coded = any(
        str(part.get("type")).startswith("function-") or part.get("post_init") for part in _tables(adapter.core_schema)
    )
    return coded or any(isinstance(part.get("format"), str) for part in _tables(adapter.json_schema()))


def _tables(value: Any) -> Iterable[Mapping[str, Any]]:
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _tables(item)
