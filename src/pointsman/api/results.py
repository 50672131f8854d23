"""Makes a run's result from its events, with what only this process can add: typed values, files and the state."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pointsman.core.errors import InputError
from pointsman.core.messages import Attachment
from pointsman.core.results import Result
from pointsman.core.serialization import as_json
from pointsman.core.snapshot import RunSnapshot
from pointsman.core.state import RunState
from pointsman.routing.execution import is_planned
from pointsman.runtime import answers
from pointsman.runtime.context import RunContext
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.structured_output import OutputSchema, OutputValidationError


def result_of(setup: RunContext, recorder: EventBus, recorded_setup: Callable[[], RunSnapshot]) -> Result:
    state = recorder.state
    result = state.result()
    _give_types(result, setup, state)
    files = _with_data(setup.attachments)
    if files and state.finished:
        added = (replace(each, attachments=files) if each.attachments else each for each in state.finished.messages)
        result.messages = [each.to_dict() for each in (*setup.history, *added)]

    def write_state() -> dict[str, Any]:
        from pointsman.records.codec import FORMAT

        started = replace(
            state.started,
            setup=state.started.setup if state.started.setup.options else recorded_setup(),
            attachments=files,
        )
        return {"format": FORMAT, "events": as_json([started, *recorder.events[1:]])}

    result.write_state = None if result.status in ("ok", "planned") else write_state
    return result


def _give_types(result: Result, setup: RunContext, state: RunState) -> None:
    """Events hold JSON; the caller gets instances of the types that it asked for."""
    if result.routing_decision is None or (result.data is None and all(task.data is None for task in result.tasks)):
        return
    synthesised = is_planned(result.routing_decision, setup.spec)
    last = dict.fromkeys(() if synthesised else (node.id for node in answers.answering(state.tasks)))
    for task in result.tasks:
        task.structured = _typed(setup.shape_for(task.node, answers=task.id in last), task.output, task.data)
    if synthesised:
        result.structured = _typed(setup.shape, result.output, result.data)
    elif result.data is not None:
        unapproved = answers.unapproved(state.tasks)
        values = {name: state.tasks[name].structured for name in last if name not in unapproved}
        result.structured = answers.structured_of(values)


def _typed(shape: OutputSchema | None, text: str | None, data: Any) -> Any:
    if shape and text and data is not None:
        with suppress(OutputValidationError):
            return shape.read(text)[0]
    return data


def _with_data(attachments: Sequence[Attachment]) -> tuple[Attachment, ...]:
    """The files' bytes in place of their paths, since the next turn may be served elsewhere or after they are gone."""
    kept = []
    for each in attachments:
        from pointsman.providers.attachments import encoded

        with suppress(InputError):
            kept.append(replace(each, path=None, data=encoded(each)))
    return tuple(kept)
