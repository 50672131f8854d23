"""The messages that go through Temporal. They stay in its histories, so their field names are a stored format."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

from pydantic import Field, TypeAdapter

from pointsman.calls.budget import Reservation
from pointsman.core import events as ev
from pointsman.core.messages import Attachment
from pointsman.core.serialization import as_json
from pointsman.core.tasks import ErrorInfo, RunStatus

T = TypeVar("T")
# A submission names the oldest format that can carry it, and a worker refuses one that is newer than its own.
FORMAT = 2
_Stored = Annotated[ev.StoredEvent, Field(discriminator="type")]


@dataclass
class RunRef:
    """A run's workflow, and its `first` execution, whose input is the submission."""

    id: str
    first: str


@dataclass
class OutputType:
    """An output type as a worker can recognise it. `needs_code` if it checks more than its schema does."""

    name: str
    schema: Any
    needs_code: bool


@dataclass
class RunSubmission:
    """What every worker of a run needs. It holds no key, code or file name for a worker to use."""

    format: int
    started: ev.RunStarted
    config: dict[str, Any]
    # The limits that the run sets for itself, and its topology options.
    pace: dict[str, Any]
    choices: dict[str, Any]
    # An output type is a position in `types`, here and in a task.
    tasks: list[dict[str, Any]]
    output_type: int | None
    types: list[OutputType]
    context: Any
    workspace: str | None
    route_only: bool
    resumed: bool
    retry_failed: bool
    # Whether the client answers requests for approval.
    asks: bool
    # From format 2 on.
    validator: str | None = None


@dataclass
class RunBacklog:
    """What only the run activity needs: the events after the first, and the files of tasks that are not yet planned."""

    earlier: list[_Stored]
    opening: list[_Stored]
    attachments: dict[str, tuple[Attachment, ...]]


@dataclass
class TaskInput:
    """One attempt at a task. `graph` has the task and its inputs, and `journal` what earlier attempts did."""

    run: RunRef
    task: str
    number: int
    answers: bool
    single: bool
    retry_failed: bool
    graph: list[_Stored]
    journal: list[_Stored]


@dataclass
class RunEvent:
    """An event. `task` marks a copy from that task's history, and `tell` is the workflow that waits for a decision."""

    event: Annotated[ev.Event, Field(discriminator="type")]
    task: str | None = None
    tell: str | None = None


@dataclass
class RunAccepted:
    """A worker took the run, and grants these tools to each agent."""

    accepted: dict[str, list[str]]
    at: float


@dataclass
class RunRefused:
    refused: ErrorInfo


class AttemptRef(NamedTuple):
    """The `number`th time that a task was dispatched. `losses` counts the workers in a row that died with it."""

    task: str
    number: int
    workflow: str
    losses: int


@dataclass
class TaskDispatched:
    turn: AttemptRef


@dataclass
class Reserve:
    """A task asks the run's budget for a reservation, and gives it a name."""

    reserve: str
    need: Reservation


@dataclass
class Release:
    release: str
    exhausted: str | None


@dataclass
class AttemptOutcome:
    """The task finished with `event`, was set aside with `halt` and `problem`, or goes on with another worker."""

    event: ev.TaskFinished | None = None
    halt: RunStatus | None = None
    problem: ErrorInfo | None = None
    handover: bool | None = None


@dataclass
class AttemptEnded:
    ending: AttemptOutcome


@dataclass
class Answer:
    """Answers a reservation with `held` or `problem`, or a request for approval with `approved`."""

    answer: str
    approved: bool | None
    held: Reservation | None = None
    problem: ErrorInfo | None = None
    # Why a call was denied.
    reason: str | None = None


# The name of a signal's first field is its tag.
Signal = RunEvent | RunAccepted | RunRefused | TaskDispatched | Reserve | Release | AttemptEnded | Answer
_SIGNALS: dict[str, type[Signal]] = {fields(kind)[0].name: kind for kind in get_args(Signal)}
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def encode(message: Any) -> Any:
    """A message, or a list of them, as JSON. Optional fields that are not set are left out."""
    if isinstance(message, list):
        return [encode(each) for each in message]
    values = ((each, getattr(message, each.name)) for each in fields(message))
    return {
        each.name: encode(value) if isinstance(value, AttemptOutcome) else as_json(value)
        for each, value in values
        if value is not None or each.default is MISSING
    }


def decode(kind: type[T], data: Any) -> T:
    """Raises a ValueError for anything else."""
    message: T = _adapter(kind).validate_python(data)
    return message


def decode_signal(data: dict[str, Any]) -> Signal:
    return decode(_SIGNALS[next(iter(data))], {"approved": None, **data})
