"""What a client sends for a run. It is JSON, and holds no key, code or file name for a worker to use."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from pointsman.api.launch import Order
from pointsman.config.loading import load
from pointsman.config.snapshot import dump_redacted
from pointsman.core import events as ev
from pointsman.core.errors import InputError
from pointsman.core.messages import Attachment
from pointsman.core.serialization import as_json
from pointsman.runtime.structured_output import output_schema_of
from pointsman.temporal.connection import Record

FORMAT = 1
# The defaults that are a run's to choose. Those that it leaves unset are the worker's.
PACE = frozenset(("max_concurrency", "call_timeout", "max_turns"))


def write_order(order: Order, started: ev.RunStarted, workspace: str | None) -> Record:
    """What every worker of the run needs. Refuses an option that cannot reach one."""
    spec, options, defaults = order.spec, order.options, order.spec.config.defaults
    for name in ("prepare_messages", "stand_in"):
        if name in options:
            raise InputError(f"{name} is Python code, which cannot be sent through Temporal; give it to the Worker")
    types: list[Record] = []
    places: dict[int, int] = {}

    def place_of(output_type: Any) -> int | None:
        if output_type is not None and id(output_type) not in places:
            places[id(output_type)] = len(types)
            types.append(_described_type(load(output_type, order.folder)))
        return places.get(id(output_type))

    return {
        "format": FORMAT,
        "started": replace(started, attachments=with_data(started.attachments)).to_dict(),
        "config": dump_redacted(spec.config.model_copy(update={"agents": tuple(spec.team)})),
        "pace": {name: getattr(defaults, name) for name in PACE & defaults.model_fields_set},
        "choices": dump_redacted(spec.topology),
        "tasks": [
            dump_redacted(task) | {"attachments": [], "output_type": place_of(task.output_type)} for task in spec.tasks
        ],
        "output_type": place_of(options.get("output_type")),
        "types": types,
        "context": _as_it_is(options.get("context")),
        "workspace": workspace,
        "route_only": order.route_only,
        "resumed": order.past is not None,
        "retry_failed": bool(order.past and order.past.retry_failed),
        "asks": "on_approval" in options,
    }


def write_past(order: Order, opening: Iterable[ev.StoredEvent]) -> Record:
    """What only the director needs: the events after the first, and the files of tasks that are not yet planned."""
    earlier = order.past.events[1:] if order.past else ()
    return {
        "earlier": [_portable(event).to_dict() for event in earlier],
        "opening": [event.to_dict() for event in opening if not isinstance(event, ev.RunStarted)],
        "attachments": {node.id: as_json(with_data(node.attachments)) for node in order.spec.graph if node.attachments},
    }


def with_data(attachments: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
    if not attachments:
        return ()
    from pointsman.providers.attachments import encoded

    return tuple(replace(each, path=None, data=encoded(each)) for each in attachments)


def _portable(event: ev.StoredEvent) -> ev.StoredEvent:
    if not isinstance(event, ev.Planned):
        return event
    return replace(event, tasks=tuple(replace(node, attachments=with_data(node.attachments)) for node in event.tasks))


def _as_it_is(context: Any) -> Any:
    try:
        if json.loads(json.dumps(context, allow_nan=False)) == context:
            return context
    except (TypeError, ValueError, RecursionError):
        pass
    raise InputError(
        "the context must be plain JSON (dictionaries, lists, text, numbers) to be sent through Temporal; "
        "give any other object to the Worker"
    )


def _described_type(output_type: Any) -> Record:
    shape = output_schema_of(output_type)
    return {
        "name": getattr(output_type, "__name__", "output_type"),
        "schema": shape and shape.schema,
        "needs_code": bool(shape) and not isinstance(output_type, dict) and _needs_code(output_type),
    }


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
