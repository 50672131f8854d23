"""Sessions: the calls that share a budget, and are recorded as one run."""

import asyncio
import logging
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

from pointsman.calls.budget import BudgetTracker
from pointsman.calls.call import CallContext
from pointsman.calls.client import ModelClient
from pointsman.config.schema import Config
from pointsman.config.snapshot import dump_redacted
from pointsman.core import events as ev
from pointsman.core.errors import PointsmanError
from pointsman.core.snapshot import RunSnapshot
from pointsman.gateway.recent import Recent
from pointsman.records.spans import span_sink
from pointsman.records.store import Store
from pointsman.records.writer import RunWriter
from pointsman.routing.run_spec import new_run_id

log = logging.getLogger("pointsman.gateway")

_FLUSH_SECONDS = 0.2
# A run ends after this long without a call, or at this many calls, so that it can be read and pruned.
_IDLE_SECONDS = 600
_MOST_CALLS = 10_000
_MOST_SESSIONS = 1_000
_MOST_BUDGETS = 20_000
_MOST_UNWRITTEN = 20_000


class Session:
    """Collects one run's events until they are written. No prompt or reply enters them."""

    def __init__(self, started: ev.RunStarted, sessions: "Sessions") -> None:
        self.started = started
        self.context: CallContext
        # What the gateway changed in the attempt that is under way, by the call's key.
        self.changes: dict[str, tuple[str, ...]] = {}
        self.calls = self.in_flight = 0
        self.used_at = time.monotonic()
        self.ending = False
        self._sessions = sessions
        self._finished: list[ev.StoredEvent] = []
        self._running: dict[str, ev.CallStarted] = {}
        self._writer: RunWriter | None = None
        self._spans = span_sink()
        if self._spans:
            self._spans(started)

    def emit(self, event: ev.Event) -> None:
        if isinstance(event, ev.CallStarted):
            self._running[event.call.key] = event
        elif isinstance(event, ev.CallFinished):
            call, event.reply = event.call, None
            call.changes = self.changes.pop(call.key, ())
            if call.error and call.error.startswith(("HTTP ", "the reply ")):
                # A server's words may quote the prompt. The client has had them.
                call.error = call.error.partition(":")[0]
            self._running.pop(call.key, None)
            self._finished.append(event)
        elif isinstance(event, ev.RunFinished):
            self._finished.append(event)
        if self._spans:
            self._spans(event)
        self._sessions.changed(self)

    def refuse(self, reason: str) -> None:
        self._sessions.refusal = reason
        self._sessions.refused += 1

    def take(self) -> list[ev.StoredEvent]:
        """A start is kept only for a call that is still in flight, which a killed gateway would otherwise lose."""
        events = [*self._finished, *self._running.values()]
        self._finished, self._running = [], {}
        return events

    def put_back(self, events: list[ev.StoredEvent]) -> None:
        self._finished[:0] = [event for event in events[-_MOST_UNWRITTEN:] if not isinstance(event, ev.CallStarted)]

    def write(self, store: Store, events: list[ev.StoredEvent]) -> None:
        """Runs in a thread. After a failure, the session goes on as a new run."""
        try:
            if self._writer is None:
                self._writer = store.begin(self.started)
                self._sessions.recorded(self.started.run_id)
            self._writer.extend(events)
        except PointsmanError:
            self._close()
            self.started.run_id = new_run_id()
            raise
        if events and isinstance(events[-1], ev.RunFinished):
            self._close()

    def _close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None


class Sessions:
    """With a `title`, every call belongs to one session of that name, as under `wrap`."""

    def __init__(self, config: Config, client: ModelClient, store: Store, title: str | None = None) -> None:
        self._config = config
        self._client = client
        self._store = store
        self._title = title
        self._setup = RunSnapshot(config=dump_redacted(config))
        self._workspace = os.getcwd()
        self._capped = config.budget.max_cost is not None or config.budget.max_tokens is not None
        self._open: dict[object, Session] = {}
        self._budgets: Recent[object, BudgetTracker] = Recent(_MOST_BUDGETS)
        self._changed: dict[Session, None] = {}
        self._wake = asyncio.Event()
        self._closing = False
        self._numbers = count(1)
        self._writing = asyncio.create_task(self._keep_writing())
        # The runs of the one session, if there is a `title`.
        self.run_ids: list[str] = []
        # Why calls are not being recorded, and why a cap last refused one.
        self.failure: PointsmanError | None = None
        self.refusal: str | None = None
        self.refused = 0

    def enter(
        self, client: str, agent: str, name: str | None, labels: Mapping[str, str]
    ) -> tuple[Session, CallContext]:
        """The session of a request from the holder of the key `client`. `leave` must follow."""
        identity = () if self._title else (client, name, None if name else agent)
        key = (identity, *sorted(labels.items()))
        session = self._open.pop(key, None)
        if session and session.calls >= _MOST_CALLS:
            self._end(session)
            session = None
        if session is None:
            title = self._title or (f"{agent} session {name}" if name else f"{agent} calls through the gateway")
            session = self._begin(title, labels)
            if self._capped and (name or self._title):
                session.context.budget = self._budgets[identity] = self._budgets.get(identity, session.context.budget)
        self._open[key] = session
        if len(self._open) > _MOST_SESSIONS:
            self._end(self._open.pop(next(iter(self._open))))
        session.calls += 1
        session.in_flight += 1
        if self._capped and not (name or self._title):
            # Requests that name no session have nothing to do with each other, so each gets the whole budget.
            return session, self._client.context(self._config, (), emit=session.emit, labels=labels)
        return session, session.context

    def leave(self, session: Session) -> None:
        session.in_flight -= 1
        session.used_at = time.monotonic()
        if session.ending:
            self._end(session)

    def call_key(self, conversation: str) -> str:
        return f"{conversation}#{next(self._numbers)}"

    def changed(self, session: Session) -> None:
        self._changed[session] = None
        self._wake.set()

    def recorded(self, run_id: str) -> None:
        if self._title:
            self.run_ids.append(run_id)

    async def aclose(self) -> None:
        for session in self._open.values():
            self._end(session)
        self._closing = True
        self._wake.set()
        await self._writing

    def _begin(self, title: str, labels: Mapping[str, str]) -> Session:
        caps = self._config.budget
        started = ev.RunStarted(
            run_id=new_run_id(),
            kind="gateway",
            goal=title,
            workspace=self._workspace,
            grants={},
            max_tokens=caps.max_tokens,
            max_cost=caps.max_cost,
            labels=dict(labels),
            setup=self._setup,
        )
        session = Session(started, self)
        session.context = self._client.context(self._config, (), emit=session.emit, labels=labels)
        session.context.budget.unseen_peers = True
        return session

    def _end(self, session: Session) -> None:
        """A session with calls in flight ends when the last of them does."""
        session.ending = True
        if not session.in_flight:
            session.emit(ev.RunFinished(status="ok"))

    async def _keep_writing(self) -> None:
        """Writes in batches and in a thread, so that a request never waits for the store."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_SECONDS / 10):
                    await self._wake.wait()
            if not (last := self._closing):
                await asyncio.sleep(_FLUSH_SECONDS * (10 if self.failure else 1))
                self._end_idle()
                last = self._closing
            self._wake.clear()
            batch, self._changed = {session: session.take() for session in self._changed}, {}
            errors = await asyncio.to_thread(self._write, batch) if batch else {}
            for session in list(errors)[-_MOST_SESSIONS:]:
                session.put_back(batch[session])
                self._changed[session] = None
            known, self.failure = self.failure, next(iter(errors.values()), None)
            if self.failure and not known:
                log.warning("calls are not being recorded: %s", self.failure)
            if last:
                return

    def _write(self, batch: dict[Session, list[ev.StoredEvent]]) -> dict[Session, PointsmanError]:
        errors = {}
        for session, events in batch.items():
            try:
                session.write(self._store, events)
            except PointsmanError as error:
                errors[session] = error
        return errors

    def _end_idle(self) -> None:
        since = time.monotonic() - _IDLE_SECONDS
        while self._open and not self._title and not self._closing:
            key, oldest = next(iter(self._open.items()))
            if oldest.used_at > since:
                return
            self._end(self._open.pop(key))
