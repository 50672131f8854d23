"""Runs each case on each model under one budget, and scores the replies."""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count, product
from pathlib import Path
from typing import Any

from pointsman.calls.call import FAILURE_CODES, CallFailed, ModelCall
from pointsman.calls.client import ModelClient
from pointsman.calls.preflight import preflight, price_list
from pointsman.config.inheritance import ResolvedModel, inherit
from pointsman.config.schema import Agent, Alternative, Config
from pointsman.core.calls import CallRecord
from pointsman.core.endpoints import CallRoute, Target
from pointsman.core.errors import InputError, did_you_mean
from pointsman.core.events import CallFinished, Event
from pointsman.core.messages import Message, Usage
from pointsman.core.results import RunUsage, total_cost
from pointsman.core.tasks import ErrorInfo, Halt, RunStatus
from pointsman.core.threads import invoke
from pointsman.evals.cases import JUDGE_SCHEMA, JUDGE_SYSTEM, Case, checked_score, judged_score
from pointsman.evals.results import Outcome, ResultsFile
from pointsman.learning.outcomes import MAX_MODELS
from pointsman.routing.model_router import ModelRouter
from pointsman.runtime.prompts import agent_system

# A prompt that is too long for a model, or that it refuses, is an outcome; an outage says nothing about the model.
_SCORED_AS_ZERO = (FAILURE_CODES["overflow"], FAILURE_CODES["filtered"])
_FATAL = (FAILURE_CODES["auth"], FAILURE_CODES["no-credit"], FAILURE_CODES["unavailable"])
_MAX_CONSECUTIVE_FAILURES = 5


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


class EvalRunner:
    """Each model is called alone, with no rule or fallback. `agent` gives its prompt and settings, but no tool."""

    def __init__(
        self,
        config: Config,
        cases: Sequence[Case],
        models: Sequence[str],
        out: Path,
        *,
        judge: str | None = None,
        agent: str | None = None,
        max_output_tokens: int | None = None,
    ) -> None:
        if not 1 <= len(models) <= MAX_MODELS:
            raise InputError(f"name 1 to {MAX_MODELS} models, as --models NAME:MODEL,NAME:MODEL")
        agents = {each.name: each for each in config.agents}
        if agent is not None and agent not in agents:
            raise InputError(f'there is no agent "{agent}"; {did_you_mean(agent, agents)}')
        persona = Agent(name="measure") if agent is None else agents[agent]
        router, defaults = ModelRouter(config), inherit(config.defaults, ResolvedModel(), config.endpoints)

        def target(name: str, parent: ResolvedModel, cap: int | None = None) -> Target:
            choice = Alternative.read({"model": name, "max_output_tokens": cap}, "option")
            return router.target(inherit(choice, parent, config.endpoints))

        own = inherit(persona, defaults, config.endpoints)
        self.models = {name: target(name, own, max_output_tokens) for name in models}
        # A cap that suits the answers could cut the verdict short.
        self._judge = None if judge is None else target(judge, defaults._replace(max_output_tokens=None))
        targets = [*self.models.values(), *filter(None, [self._judge])]
        preflight(config, targets)
        if judge is None and (judged := next((case for case in cases if case.scorer is None), None)):
            raise judged.row.error("a judge scores this case; name its model with --judge")

        self.prices = price_list(config)
        self._cases, self._system, self._concurrency = cases, agent_system(persona), config.defaults.max_concurrency
        self._file, self._result = ResultsFile(out), Measurement(len(cases))
        self._calls: list[CallRecord] = []
        self._last_attempts: dict[str, CallRecord] = {}
        self._cost: float | None = 0.0
        self._keys = count(1)
        self._failures: Counter[str] = Counter()
        self._halt: Halt | None = None
        self._client = ModelClient()
        self._context = self._client.context(config, targets, emit=self._record, check=self._check)
        self._digests = {
            name: _digest(self._system, dict(each.settings), each.max_output_tokens, each.name)
            for name, each in self.models.items()
        }

    async def run(self, on_progress: Callable[[int, int, float | None], object]) -> Measurement:
        """Adds the outcomes that `out` lacks. `on_progress` gets the replies scored, the total, and the cost so far."""
        with self._file.locked():
            return await self._run(on_progress)

    async def _run(self, on_progress: Callable[[int, int, float | None], object]) -> Measurement:
        names, result = list(self.models), self._result
        pairs = list(product(self._cases, names))
        waiting = [pair for pair in pairs if not self._is_scored(*pair)]
        queue, scored = iter(waiting), count(len(pairs) - len(waiting))
        on_progress(next(scored), len(pairs), self._cost)

        async def work() -> None:
            while not self._halt and (pair := next(queue, None)):
                if await self._evaluate(*pair):
                    on_progress(next(scored), len(pairs), self._cost)

        workers = [asyncio.create_task(work()) for _ in range(min(self._concurrency, len(waiting)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            for pair in pairs:
                self._fill_in_cost(*pair)
            finished = [case for case in self._cases if all(self._is_scored(case, name) for name in names)]
            self._file.flush(finished, names)
            await asyncio.gather(*workers, return_exceptions=True)
            await self._client.aclose()
        if self._halt:
            # The halt's own message says to resume a run, which does not apply here.
            spent = self._context.budget.ledger.exhausted if self._halt.status == "budget_exhausted" else None
            result.status = self._halt.status
            result.error = ErrorInfo(self._halt.problem.code, spent or self._halt.problem.message)
        result.finished, result.usage = len(finished), RunUsage.of(self._calls)
        result.models = [self._summary(name, finished) for name in names] if finished else []
        return result

    async def _evaluate(self, case: Case, name: str) -> bool:
        """Gets one model's reply to one case, and says whether it was scored."""
        try:
            outcome = self._saved_reply(case, name) or await self._ask(case, name)
            score = 0.0 if outcome.get("finish") != "ok" else await self._score(case, outcome["reply"])
        except Halt as halt:
            self._halt = self._halt or halt
        except CallFailed as failure:
            self._fail(name, case, failure.problem)
        else:
            self._file.put(case.prompt, name, {**outcome, "score": score, "scored": self._scoring_digest(case)})
            self._failures[name] = 0
            return True
        return False

    async def _ask(self, case: Case, name: str) -> Outcome:
        text, attempt = await self._call(self.models[name], self._system, case.prompt)
        outcome = {
            "score": None,
            "cost": attempt.cost,
            "seconds": round(attempt.seconds, 4),
            "finish": attempt.outcome,
            "reply": self._context.redactor.redact(text),
            "input_tokens": attempt.input_tokens,
            "output_tokens": attempt.output_tokens,
            "asked": self._digests[name],
        }
        self._file.put(case.prompt, name, outcome)
        return outcome

    async def _score(self, case: Case, reply: str) -> float:
        try:
            if case.scorer:
                return checked_score(await invoke(case.scorer, reply, case.row.fields))
            assert self._judge is not None
            verdict, _ = await self._call(self._judge, JUDGE_SYSTEM, case.judge_message(reply), JUDGE_SCHEMA)
            return judged_score(verdict)
        except (Halt, CallFailed):
            raise
        except Exception as error:
            message = self._context.redactor.redact(f"scoring failed with {type(error).__name__}: {error}")
            raise CallFailed(ErrorInfo("SCORER_FAILED", message)) from error

    async def _call(
        self, target: Target, system: str, prompt: str, schema: dict[str, Any] | None = None
    ) -> tuple[str, CallRecord]:
        key, route = f"measure#{next(self._keys)}", CallRoute((target,), "it is being measured")
        call = ModelCall(key, "short-circuit", "measure", None, route, system, [Message("user", prompt)], (), schema)
        try:
            text = (await self._client.call(self._context, call)).message.content
        except CallFailed as failure:
            if failure.problem.code not in _SCORED_AS_ZERO:
                raise
            text = ""
        return text, self._last_attempts.pop(key)

    def _fail(self, name: str, case: Case, problem: ErrorInfo) -> None:
        problem = ErrorInfo(problem.code, f"{case.row.place}: {problem.message}")
        self._result.status, self._result.error = "failed", self._result.error or problem
        self._failures[name] += 1
        if problem.code in _FATAL or self._failures[name] >= _MAX_CONSECUTIVE_FAILURES:
            self._halt = self._halt or Halt("failed", problem)

    def _fill_in_cost(self, case: Case, name: str) -> None:
        """Prices a saved reply whose model had no price then, so that it need not be asked for again."""
        outcome, target = self._saved_reply(case, name), self.models[name]
        if outcome and not outcome.get("cost"):
            usage = Usage(outcome.get("input_tokens", 0), outcome.get("output_tokens", 0))
            if (price := self.prices.of(target, usage.input_tokens)) and price.cost(usage) != outcome.get("cost"):
                self._file.put(case.prompt, name, {**outcome, "cost": price.cost(usage)})

    def _saved_reply(self, case: Case, name: str) -> Outcome | None:
        outcome = self._file.get(case.prompt, name)
        return outcome if outcome and outcome.get("asked") == self._digests[name] and "reply" in outcome else None

    def _is_scored(self, case: Case, name: str) -> bool:
        """An outcome that came from elsewhere has no digests, and is taken as it is."""
        outcome = self._file.get(case.prompt, name) or {}
        wanted = {"asked": self._digests[name], "scored": self._scoring_digest(case)}
        current = all(outcome.get(key, digest) == digest for key, digest in wanted.items())
        return current and isinstance(outcome.get("score"), int | float)

    def _scoring_digest(self, case: Case) -> str:
        return _digest(case.scoring, self._judge.name if self._judge and not case.scorer else None)

    def _summary(self, name: str, finished: Sequence[Case]) -> ModelSummary:
        outcomes = [self._file.get(case.prompt, name) or {} for case in finished]

        def mean(key: str) -> float | None:
            values: list[Any] = [outcome.get(key) for outcome in outcomes]
            return sum(values) / len(values) if all(isinstance(value, int | float) for value in values) else None

        unusable = sum(outcome.get("finish", "ok") != "ok" for outcome in outcomes)
        return ModelSummary(name, mean("score") or 0.0, mean("cost"), mean("seconds"), unusable)

    def _record(self, event: Event) -> None:
        if isinstance(event, CallFinished):
            self._calls.append(event.call)
            self._last_attempts[event.call.key] = event.call
            self._cost = total_cost((self._cost, event.call.cost))

    def _check(self) -> None:
        if self._halt:
            raise self._halt


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:12]
