"""Runs each case on each model through the one call path, under one budget, and scores the replies."""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from pointsman.calls.call import FAILURE_CODES, CallFailed, ModelCall
from pointsman.calls.client import ModelClient
from pointsman.calls.concurrency import ConcurrencyLimiter, Permit
from pointsman.core.calls import CallRecord
from pointsman.core.endpoints import CallRoute, Target
from pointsman.core.events import CallFinished, Event
from pointsman.core.messages import Message, Usage
from pointsman.core.results import RunUsage
from pointsman.core.tasks import ErrorInfo, Halt, RunStatus
from pointsman.core.threads import invoke
from pointsman.learning.cases import JUDGE_SCHEMA, JUDGE_SYSTEM, Case, checked_score, judged_score
from pointsman.learning.lineup import Lineup
from pointsman.learning.logbook import Logbook, Outcome

# A prompt that is too long for a model, or that it refuses, is an outcome; an outage says nothing about the model.
_MODELS_OWN_FAULTS = (FAILURE_CODES["overflow"], FAILURE_CODES["filtered"])
_FATAL = (FAILURE_CODES["auth"], FAILURE_CODES["no-credit"], FAILURE_CODES["unavailable"])
_FAILURES_IN_A_ROW = 5


@dataclass(frozen=True, slots=True)
class ModelSummary:
    """One model on the finished cases. `unusable` counts replies that were cut off, empty or refused."""

    name: str
    quality: float
    cost: float | None
    seconds: float | None
    unusable: int


@dataclass(slots=True)
class Measurement:
    """`finished` counts cases scored on every model, earlier ones too. `usage` is what this invocation spent."""

    cases: int
    finished: int = 0
    status: RunStatus = "ok"
    error: ErrorInfo | None = None
    usage: RunUsage = field(default_factory=RunUsage)
    models: list[ModelSummary] = field(default_factory=list)


# Called with the replies scored so far, the number wanted, and the cost so far.
Progress = Callable[[int, int, float | None], object]


async def measure_cases(
    cases: Sequence[Case], lineup: Lineup, out: Path, on_progress: Progress | None = None
) -> Measurement:
    """Adds outcomes to `out`. What is already there is not asked for again."""
    if lineup.judge is None and (judged := next((case for case in cases if case.scorer is None), None)):
        raise judged.row.error("a judge scores this case; name its model with --judge")
    with Logbook.open(out) as logbook:
        return await _Measurer(cases, lineup, logbook, on_progress).run()


class _Measurer:
    def __init__(self, cases: Sequence[Case], lineup: Lineup, logbook: Logbook, on_progress: Progress | None) -> None:
        self._cases, self._lineup, self._logbook, self._on_progress = cases, lineup, logbook, on_progress
        self._result = Measurement(len(cases))
        self._calls: list[CallRecord] = []
        self._last_attempts: dict[str, CallRecord] = {}
        self._cost: float | None = 0.0
        self._keys = count(1)
        self._failures: Counter[str] = Counter()
        self._halt: Halt | None = None
        self._scored = 0
        self._client = ModelClient()
        self._context = lineup.context(self._client, self._record, self._check)
        self._slots = ConcurrencyLimiter(lineup.concurrency)
        self._asked = {
            name: _digest(lineup.system, dict(target.settings), target.max_output_tokens, target.name)
            for name, target in lineup.models.items()
        }

    async def run(self) -> Measurement:
        names, result = list(self._lineup.models), self._result
        waiting = [(case, name) for case in self._cases for name in names if not self._is_scored(case, name)]
        self._scored = len(self._cases) * len(names) - len(waiting)
        self._report()
        queue = iter(waiting)
        workers = [asyncio.create_task(self._work(queue)) for _ in range(min(self._lineup.concurrency, len(waiting)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            for case in self._cases:
                for name in names:
                    self._fill_in_cost(case, name)
            finished = [case for case in self._cases if all(self._is_scored(case, name) for name in names)]
            self._logbook.file(finished, names)
            await asyncio.gather(*workers, return_exceptions=True)
            await self._client.aclose()
        if self._halt:
            # A run's advice, to resume, is not a measurement's.
            spent = self._context.budget.ledger.exhausted if self._halt.status == "budget_exhausted" else None
            result.status = self._halt.status
            result.error = ErrorInfo(self._halt.problem.code, spent or self._halt.problem.message)
        result.finished, result.usage = len(finished), RunUsage.of(self._calls)
        result.models = [self._summary(name, finished) for name in names] if finished else []
        return result

    async def _work(self, queue: Iterator[tuple[Case, str]]) -> None:
        while not self._halt and (pair := next(queue, None)):
            case, name = pair
            try:
                outcome = self._reply_on_file(case, name) or await self._ask(case, name)
                score = 0.0 if outcome.get("finish") != "ok" else await self._score(case, outcome["reply"])
            except Halt as halt:
                self._halt = self._halt or halt
            except CallFailed as failure:
                self._fail(name, case, failure.problem)
            else:
                self._logbook.put(case.prompt, name, {**outcome, "score": score, "scored": self._scoring(case)})
                self._failures[name] = 0
                self._scored += 1
                self._report()

    async def _ask(self, case: Case, name: str) -> Outcome:
        text, attempt = await self._call(self._lineup.models[name], self._lineup.system, case.prompt)
        outcome = {
            "score": None,
            "cost": attempt.cost,
            "seconds": round(attempt.seconds, 4),
            "finish": attempt.outcome,
            "reply": self._context.redactor.redact(text),
            "input_tokens": attempt.input_tokens,
            "output_tokens": attempt.output_tokens,
            "asked": self._asked[name],
        }
        self._logbook.put(case.prompt, name, outcome)
        return outcome

    async def _score(self, case: Case, reply: str) -> float:
        try:
            if case.scorer:
                return checked_score(await invoke(case.scorer, reply, case.row.fields))
            assert self._lineup.judge is not None
            verdict, _ = await self._call(self._lineup.judge, JUDGE_SYSTEM, case.judge_message(reply), JUDGE_SCHEMA)
            return judged_score(verdict)
        except (Halt, CallFailed):
            raise
        except Exception as error:
            message = self._context.redactor.redact(f"scoring failed with {type(error).__name__}: {error}")
            raise CallFailed(ErrorInfo("SCORER_FAILED", message)) from error

    async def _call(
        self, target: Target, system: str, prompt: str, schema: dict[str, Any] | None = None
    ) -> tuple[str, CallRecord]:
        route, permit = CallRoute((target,), "it is being measured"), Permit(self._slots)
        key = f"measure#{next(self._keys)}"
        call = ModelCall(key, "short-circuit", "measure", None, route, system, [Message("user", prompt)], (), schema)
        try:
            text = (await self._client.call(self._context, call, permit)).message.content
        except CallFailed as failure:
            if failure.problem.code not in _MODELS_OWN_FAULTS:
                raise
            text = ""
        finally:
            permit.release()
        return text, self._last_attempts.pop(key)

    def _fail(self, name: str, case: Case, problem: ErrorInfo) -> None:
        problem = ErrorInfo(problem.code, f"{case.row.place}: {problem.message}")
        self._result.status, self._result.error = "failed", self._result.error or problem
        self._failures[name] += 1
        if problem.code in _FATAL or self._failures[name] >= _FAILURES_IN_A_ROW:
            self._halt = self._halt or Halt("failed", problem)

    def _fill_in_cost(self, case: Case, name: str) -> None:
        """A price that was added after the call spares asking again."""
        outcome, target = self._reply_on_file(case, name), self._lineup.models[name]
        if outcome and not outcome.get("cost"):
            usage = Usage(outcome.get("input_tokens", 0), outcome.get("output_tokens", 0))
            if (price := self._lineup.price(target, usage.input_tokens)) and price.cost(usage) != outcome.get("cost"):
                self._logbook.put(case.prompt, name, {**outcome, "cost": price.cost(usage)})

    def _reply_on_file(self, case: Case, name: str) -> Outcome | None:
        outcome = self._logbook.get(case.prompt, name)
        return outcome if outcome and outcome.get("asked") == self._asked[name] and "reply" in outcome else None

    def _is_scored(self, case: Case, name: str) -> bool:
        """An outcome that came from elsewhere has no digests, and is taken as it is."""
        outcome = self._logbook.get(case.prompt, name) or {}
        wanted = {"asked": self._asked[name], "scored": self._scoring(case)}
        current = all(outcome.get(key, digest) == digest for key, digest in wanted.items())
        return current and isinstance(outcome.get("score"), int | float)

    def _scoring(self, case: Case) -> str:
        return _digest(case.scoring, self._lineup.judge.name if self._lineup.judge and not case.scorer else None)

    def _summary(self, name: str, finished: Sequence[Case]) -> ModelSummary:
        outcomes = [self._logbook.get(case.prompt, name) or {} for case in finished]

        def mean(key: str) -> float | None:
            values: list[Any] = [outcome.get(key) for outcome in outcomes]
            return sum(values) / len(values) if all(isinstance(value, int | float) for value in values) else None

        unusable = sum(outcome.get("finish", "ok") != "ok" for outcome in outcomes)
        return ModelSummary(name, mean("score") or 0.0, mean("cost"), mean("seconds"), unusable)

    def _record(self, event: Event) -> None:
        if isinstance(event, CallFinished):
            self._calls.append(event.call)
            self._last_attempts[event.call.key] = event.call
            self._cost = None if self._cost is None or event.call.cost is None else self._cost + event.call.cost

    def _check(self) -> None:
        if self._halt:
            raise self._halt

    def _report(self) -> None:
        if self._on_progress:
            self._on_progress(self._scored, len(self._cases) * len(self._lineup.models), self._cost)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:12]
