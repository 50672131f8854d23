"""Where a run's events go."""

from collections.abc import Callable, Sequence

from pointsman.core import events as ev
from pointsman.core.errors import StoreError
from pointsman.core.fold import RunFold
from pointsman.core.halts import Halt
from pointsman.core.tasks import Problem
from pointsman.runtime.feed import Feed


def hook_problem(name: str, error: BaseException) -> Problem:
    return Problem("HOOK_FAILED", f"{name} raised {type(error).__name__}: {error}")


class Recorder:
    """Emitting never raises. A store or listener that fails stops the run before it spends or acts again."""

    def __init__(self, earlier: Sequence[ev.StoredEvent] = ()) -> None:
        self.events = list(earlier)
        self.fold = RunFold(earlier)
        self.store: Callable[[ev.StoredEvent], None] | None = None
        self.spans: Callable[[ev.Event], None] | None = None
        self.listeners: list[Callable[[ev.Event], object]] = []
        self.feeds: list[Feed] = []
        self.streams_text = True
        self.broken: Problem | None = None

    @property
    def wants_text(self) -> bool:
        return self.streams_text and bool(self.listeners or self.feeds)

    def emit(self, event: ev.Event) -> None:
        if not isinstance(event, ev.TextDelta | ev.TextWithdrawn):
            self.events.append(event)
            self.fold.apply(event)
            if self.store:
                try:
                    self.store(event)
                except StoreError as error:
                    self.store = None
                    self.broken = Problem(error.code, str(error))
        elif not self.streams_text:
            return
        self.announce(event)

    def announce(self, event: ev.Event) -> None:
        """Tells the listeners without recording, as for the route and plan of a run that is resumed."""
        if self.spans and not isinstance(event, ev.TextDelta | ev.TextWithdrawn):
            self.spans(event)
        for feed in self.feeds:
            feed.put(event)
        for listener in self.listeners:
            try:
                listener(event)
            except Exception as error:
                self.listeners = [each for each in self.listeners if each is not listener]
                self.broken = self.broken or hook_problem("on_event", error)

    def check(self) -> None:
        if self.broken:
            raise Halt("failed", self.broken)

    async def room(self) -> None:
        """Waits for slow readers to catch up."""
        for feed in self.feeds:
            await feed.room()
