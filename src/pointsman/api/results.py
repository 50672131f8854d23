"""Makes a run's result from its events, with what only this process can add: typed values, files and the state."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pointsman.core.errors import InputError
from pointsman.core.fold import RunFold
from pointsman.core.messages import Attachment
from pointsman.core.plain import as_json
from pointsman.core.results import Result
from pointsman.routing.execution import is_planned
from pointsman.runtime import answers
from pointsman.runtime.outputs import OutputFault, Shape
from pointsman.runtime.recorder import Recorder
from pointsman.runtime.setup import Setup


def result_of(setup: Setup, recorder: Recorder, recorded_setup: Callable[[], dict[str, Any]]) -> Result:
    fold = recorder.fold
    result = fold.result()
    _give_types(result, setup, fold)
    files = _with_data(setup.attachments)
    if files and fold.finished:
        added = (replace(each, attachments=files) if each.attachments else each for each in fold.finished.messages)
        result.messages = [each.to_dict() for each in (*setup.history, *added)]

    def write_state() -> dict[str, Any]:
        from pointsman.records.codec import FORMAT

        started = replace(fold.started, setup=fold.started.setup or recorded_setup(), attachments=files)
        return {"format": FORMAT, "events": as_json([started, *recorder.events[1:]])}

    result.write_state = None if result.status in ("ok", "planned") else write_state
    return result


def _give_types(result: Result, setup: Setup, fold: RunFold) -> None:
    """Events hold JSON; the caller gets instances of the types that it asked for."""
    if result.routing_decision is None or (result.data is None and all(task.data is None for task in result.tasks)):
        return
    synthesised = is_planned(result.routing_decision, setup.work)
    last = dict.fromkeys(() if synthesised else (node.id for node in answers.answering(fold.tasks)))
    for task in result.tasks:
        task.structured = _typed(setup.shape_for(task.node, answers=task.id in last), task.output, task.data)
    if synthesised:
        result.structured = _typed(setup.shape, result.output, result.data)
    elif result.data is not None:
        unapproved = answers.unapproved(fold.tasks)
        values = {name: fold.tasks[name].structured for name in last if name not in unapproved}
        result.structured = answers.structured_of(values)


def _typed(shape: Shape | None, text: str | None, data: Any) -> Any:
    if shape and text and data is not None:
        with suppress(OutputFault):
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
