"""Makes a run's result from its events, with what only this process can add: typed values, files and the state."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pointsman.core.errors import InputError
from pointsman.core.messages import Attachment
from pointsman.core.results import Result
from pointsman.core.serialization import as_json
from pointsman.core.state import RunState
from pointsman.routing.execution import is_planned
from pointsman.runtime import answers
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.history import with_data
from pointsman.runtime.loading import LoadedRun
from pointsman.runtime.structured_output import OutputSchema, OutputValidationError


def result_of(loaded: LoadedRun, bus: EventBus) -> Result:
    state = bus.state
    result = state.result()
    _give_types(result, loaded, state)
    files = _readable_files(loaded.spec.attachments)
    if files and state.finished and state.finished.messages and loaded.spec.request:
        asked = len(state.started.history)
        result.messages[asked] = replace(state.conversation()[asked], attachments=files).to_dict()

    def write_state() -> dict[str, Any]:
        from pointsman.records.codec import FORMAT

        started = replace(
            state.started,
            setup=state.started.setup if state.started.setup.options else loaded.spec.snapshot(),
            attachments=files,
        )
        return {"format": FORMAT, "events": as_json([started, *bus.events[1:]])}

    result.write_state = None if state.done else write_state
    return result


def _give_types(result: Result, loaded: LoadedRun, state: RunState) -> None:
    """Events hold JSON; the caller gets instances of the types that it asked for."""
    if result.data is None and all(task.data is None for task in result.tasks):
        return
    planned = result.routing_decision is None or is_planned(result.routing_decision, loaded.spec)
    synthesised = answers.is_synthesised(planned, state.tasks)
    last = dict.fromkeys(() if synthesised else (node.id for node in answers.answering(state.tasks)))
    for task in result.tasks:
        task.structured = _typed(loaded.schema_for(task.node, answers=task.id in last), task.output, task.data)
    if synthesised:
        result.structured = _typed(loaded.output_schema, result.output, result.data)
    elif result.data is not None:
        unapproved = answers.unapproved(state.tasks)
        values = {name: state.tasks[name].structured for name in last if name not in unapproved}
        result.structured = answers.structured_of(values)


def _typed(output_schema: OutputSchema | None, text: str | None, data: Any) -> Any:
    if output_schema and text and data is not None:
        with suppress(OutputValidationError):
            return output_schema.read(text)[0]
    return data


def _readable_files(attachments: Sequence[Attachment]) -> tuple[Attachment, ...]:
    """The files that are still there, with their bytes, since the next turn may be served elsewhere."""
    kept = []
    for each in attachments:
        with suppress(InputError):
            kept.append(with_data(each))
    return tuple(kept)
