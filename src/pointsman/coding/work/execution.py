"""Executes an approved plan: one coder, a planner and then its subtasks, or subtasks that exist."""

import logging
import re
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, get_args

from pointsman.api.orchestrator import Orchestrator
from pointsman.api.stream import RunStream
from pointsman.api.sync import run_blocking
from pointsman.calls.client import redactor_for
from pointsman.coding.context import find_context
from pointsman.coding.paths import find_root
from pointsman.coding.plan import CodingPlan, gather_context
from pointsman.coding.request.topics import topic
from pointsman.coding.tasks import changes
from pointsman.coding.tasks.board import Feature, Subtask, read_feature
from pointsman.coding.work import prompts
from pointsman.coding.work.attempt import gives_up
from pointsman.coding.work.breakdown import in_written_order, safe_dependencies, subtasks_of
from pointsman.coding.work.check import CHECK_SECONDS, Check
from pointsman.coding.work.excerpts import excerpts
from pointsman.coding.work.tracking import NO_LAST_REPLY, DirectTracker, SubtaskTracker
from pointsman.config.options import RunOptions, merge_config, normalize_options
from pointsman.config.schema import Agent, Config, Task
from pointsman.core.endpoints import KEY_REMOVED
from pointsman.core.errors import InputError
from pointsman.core.events import CallFinished, Event, RunFinished
from pointsman.core.results import Result, RunUsage
from pointsman.core.tasks import Priority, WorkValidator
from pointsman.core.threads import invoke
from pointsman.routing.text import words
from pointsman.runtime.prompts import joined

if TYPE_CHECKING:
    from pointsman.records.store import RecordedRun

# Consumes one run and returns its result. It is given a function that starts the run, and may pass it `on_approval`.
Drive = Callable[[Callable[..., RunStream]], Result]

_MOST_SUBTASKS = 99
# How often each model gets a failed check back.
_CHECK_CORRECTIONS = 2


class ClarificationError(InputError):
    """The request is too unclear to act on."""

    code = "NEEDS_CLARIFICATION"


def run_plan(
    plan: CodingPlan, orchestrator: Orchestrator, *, check: str | None = None, **options: Unpack[RunOptions]
) -> Result:
    """Does the work of a plan that the caller has approved. Each edit still goes to the `on_approval` given here.

    `check` is a shell command that must pass, by default the config's `coding.check`; "" turns that off.
    """
    on_event = options.pop("on_event", None)

    def drive(start: Callable[..., RunStream]) -> Result:
        stream = start()

        async def consume_stream() -> Result:
            async with stream:
                async for event in stream:
                    if on_event:
                        await invoke(on_event, event)
            return stream.result

        return run_blocking(consume_stream(), stream.cancel)

    return PlanRun(plan, orchestrator, logging.getLogger("pointsman").warning, check=check, **options).run(drive)


class PlanRun:
    """One execution of a plan."""

    def __init__(
        self,
        plan: CodingPlan,
        orchestrator: Orchestrator,
        warn: Callable[[str], None],
        *,
        check: str | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        if plan.question:
            raise ClarificationError(f"{plan.decision.reason}. {plan.question}")
        self._plan = plan
        self._warn = warn
        self._orchestrator = orchestrator
        self._options: dict[str, Any] = {**normalize_options(options), "workspace": plan.root}
        self._config = config = merge_config(orchestrator.config, self._options)
        self._began = time.monotonic()
        self.feature: Feature | None = None
        """The task folder that the work belongs to, as it was before the work."""
        self._check_was_given = check is not None
        self.check: Check | None = None
        if command := ((config.coding.check or "") if check is None else check).strip():
            self.check = Check(command, plan.root, config, orchestrator.agents)

    def run(self, drive: Drive) -> Result:
        plan, decision = self._plan, self._plan.decision
        self._began = time.monotonic()
        if check := self.check:
            seconds = min(self._options.get("timeout") or CHECK_SECONDS, CHECK_SECONDS)
            run_blocking(check.run_before(seconds))
            if check.failure_before:
                ending = check.failure_before.partition("\n")[0]
                self._warn(f"Note: {check.name} already failed before the work began {ending}. The work goes on.")
        if plan.subtasks:
            self.feature = read_feature(plan.root, plan.subtasks[0].feature)
            context = [path for path in decision.context_files if all(path != one.path for one in plan.subtasks)]
            return self._run_subtasks(drive, self.feature, plan.subtasks, context, {})
        context = list(decision.context_files)
        if "use_contextscout" in decision.pre_actions:
            context += gather_context(plan.request, plan.root)
        if decision.routing == "execute_direct":
            return self._run_direct(drive, context)
        return self._plan_and_run(drive, list(dict.fromkeys(context)))

    @property
    def resumable(self) -> bool:
        """Whether `pointsman resume` can go on with it. That command knows nothing of task folders."""
        return self._plan.decision.routing == "execute_direct" and not self._plan.subtasks

    def progress_note(self) -> str:
        """How far the feature has come, and how to go on with it."""
        if self.feature is None:
            return ""
        now = read_feature(self._plan.root, self.feature.slug)
        done = f"{now.slug}: {len(now.having('completed'))} of {len(now.subtasks)} subtasks completed."
        elsewhere = [] if self._plan.root == find_root() else ["--root", str(self._plan.root)]
        # A check that failed from the start may never pass on the next subtask alone.
        together = ["--all"] if self.check and self.check.failure_before and len(now.remaining) > 1 else []
        checked = ["--check", self.check.redacted if self.check else ""] if self._check_was_given else []
        command = shlex.join(["pointsman", "code", "run", f"continue {now.slug}", *together, *checked, *elsewhere])
        if now.live and not now.remaining:
            return f"{done} The rest is blocked; see: pointsman code tasks blocked {shlex.quote(now.slug)}"
        return f"{done} Go on with: {command}" if now.live else done

    def _run_direct(self, drive: Drive, context: list[str]) -> Result:
        root, request, check, agents = self._plan.root, self._plan.request, self.check, self._orchestrator.agents
        if failure := (check and check.failure_before) or "":
            # A request may say no more than "make the tests pass".
            context = list(dict.fromkeys([*context, *find_context(f"{request}\n{failure}", root=root, limit=3)]))
        quoted = []
        if any(tool in ("file_read", "bash") for tool in prompts.coder(agents).tools):
            quoted = excerpts(root, context, request, failure, redactor_for(self._config, (), agents))
        tracker = DirectTracker(root, request, check, has_read=bool(quoted))
        recorded = {"check": check.redacted if check else "", "failure": failure, "has_read": "yes" if quoted else ""}
        coder = self._coder(prompts.direct_prompt(request, root, context, check, quoted))
        work = (self._orchestrator.stream_agent, coder, request)
        validator = _direct_validator(tracker, check, recorded)
        result = None
        try:
            return (result := drive(partial(self._start, *work, tracker=tracker, validator=validator)))
        finally:
            if not (result and result.ok):
                for note in filter(None, (tracker.attempt.refusal_note, tracker.attempt.edits.keep_copies("change"))):
                    self._warn(note)

    def _plan_and_run(self, drive: Drive, context: list[str]) -> Result:
        plan, config = self._plan, self._config
        independent = plan.decision.routing == "batch_delegate_coder"
        prompt = prompts.planner_prompt(plan.request, plan.root, context, independent=independent)
        coordinator = config.coordinator.model_copy(
            update={
                "system_prompt": joined(config.coordinator.system_prompt, prompt),
                "max_tasks": min(config.coordinator.max_tasks, _MOST_SUBTASKS),
            }
        )
        replies = [""]

        def keep_reply(event: Event) -> None:
            if isinstance(event, CallFinished) and event.reply:
                replies.append(event.reply.message.content)

        planning: dict[str, Any] = {"mode": "team", "plan_only": True, "coordinator": coordinator, "watch": keep_reply}
        team = [self._coder(prompts.feature_prompt(plan.request, plan.root, context, self.check))]
        planned = drive(partial(self._start, self._orchestrator.stream_team, team, plan.request, **planning))
        nodes = [task.node for task in planned.tasks] if planned.status == "planned" else []
        if planned.error and planned.error.code == "INVALID_PLAN":
            nodes = in_written_order(replies[-1], coordinator.max_tasks)
        if not nodes:
            return planned

        subtasks = subtasks_of(nodes, independent=independent)
        objective = " ".join(plan.request[:1000].split())
        name = _name(objective) or _name(subtasks[0]["title"]) or objective
        self.feature = changes.create(name, objective, subtasks, root=plan.root, context_files=context)
        left = planned.usage.remaining(config.budget.max_tokens, config.budget.max_cost)
        result = self._run_subtasks(drive, self.feature, self.feature.subtasks, context, left, goal=plan.request)
        calls = [*planned.calls, *result.calls]
        return replace(result, calls=calls, usage=RunUsage.of(calls))

    def _run_subtasks(
        self,
        drive: Drive,
        feature: Feature,
        subtasks: Sequence[Subtask],
        context: Sequence[str],
        options: dict[str, Any],
        goal: str | None = None,
    ) -> Result:
        root = self._plan.root
        dependencies = safe_dependencies(subtasks)
        tracker = SubtaskTracker(root, self._plan.request, subtasks, dependencies, self.check, self._warn)
        tasks = [
            Task(
                id=subtask.seq,
                title=" ".join(subtask.title.split())[:100],
                description=prompts.subtask_prompt(subtask, root),
                assignee=prompts.CODER,
                depends_on=dependencies[subtask.seq],
                validator=_validator(partial(tracker.validate, subtask.seq), self.check),
                **_routing_fields(subtask),
            )
            for subtask in subtasks
        ]
        goal = goal or joined(f"{feature.name}: {feature.objective}", f"The user asks: {self._plan.request}")
        context = [*context, *(path for subtask in subtasks for path in subtask.files)]
        team = [self._coder(prompts.feature_prompt(self._plan.request, root, context, self.check))]
        stream = self._orchestrator.stream_tasks
        with changes.lock_feature(feature.slug, root=root):
            _check_unchanged(read_feature(root, feature.slug), subtasks)
            try:
                return drive(partial(self._start, stream, team, tasks, goal, tracker=tracker, **options))
            finally:
                tracker.release_all()

    def _coder(self, prompt: str) -> Agent:
        agent = prompts.coder(self._orchestrator.agents)
        return agent.model_copy(update={"system_prompt": joined(agent.system_prompt, prompt)})

    def _start(
        self,
        stream: Callable[..., RunStream],
        *work: Any,
        tracker: DirectTracker | SubtaskTracker | None = None,
        watch: Callable[[Event], None] | None = None,
        **options: Any,
    ) -> RunStream:
        options = self._options | normalize_options(options) | normalize_options({"on_event": watch})
        if timeout := options.get("timeout"):
            options["timeout"] = max(timeout - (time.monotonic() - self._began), 1e-3)
        return _tracked(tracker, stream, *work, **options) if tracker else stream(*work, **options)


def judged_again(
    resume: Callable[..., RunStream], run: "RecordedRun", root: Path, config: Config, command: str | None = None
) -> Callable[..., RunStream]:
    """`resume`, made to judge the work and run its check as before if the run is a direct change.

    A record holds no secret, so a check that had one needs its `command` again.
    """
    started = run.state.started
    recorded = started.setup.options.get("validator")
    if command is not None and not (isinstance(recorded, dict) and recorded["check"]):
        raise InputError("the run had no check; --check only gives a direct change its own check again")
    if not isinstance(recorded, dict):
        return resume
    check = None
    if was := recorded["check"]:
        check = Check((command or was).strip(), root, config, config.agents)
        if KEY_REMOVED in check.command:
            raise InputError(f"{check.name} held a secret, which is not recorded; give it again with resume --check")
        if command is not None and not re.fullmatch(".+".join(map(re.escape, was.split(KEY_REMOVED))), check.command):
            raise InputError(f"--check differs from the run's check, which was `{was}`")
        check.failure_before = recorded.get("failure") or None
    tracker = DirectTracker(root, started.goal, check, run.events, has_read=bool(recorded.get("has_read")))
    is_over = any(isinstance(event, RunFinished) and event.status == "ok" for event in run.events)
    if not is_over and (test := tracker.attempt.test_in_doubt(run.events)):
        raise InputError(
            f"a command of the coder changed {test}, and resume cannot compare it with its earlier text; "
            "put it back, or read the change and start a new `code run`"
        )
    return partial(_tracked, tracker, resume, validator=_direct_validator(tracker, check, recorded))


def _tracked(
    tracker: DirectTracker | SubtaskTracker, stream: Callable[..., RunStream], *work: Any, **options: Any
) -> RunStream:
    options |= {"on_event": tracker.watch, "on_approval": partial(tracker.approve, options.get("on_approval"))}
    return stream(*work, **options)


def _validator(validate: Callable[[str], Any], check: Check | None) -> WorkValidator:
    no_reply = NO_LAST_REPLY if check else None
    return WorkValidator(validate, _CHECK_CORRECTIONS if check else 1, "WORK_UNFINISHED", no_reply=no_reply)


def _direct_validator(tracker: DirectTracker, check: Check | None, recorded: dict[str, str]) -> WorkValidator:
    return replace(_validator(tracker.validate, check), gives_up=gives_up, recorded=recorded)


def _check_unchanged(feature: Feature, planned: Sequence[Subtask]) -> None:
    """Approval takes time, in which another agent may have taken or finished a subtask."""
    for subtask in planned:
        now = feature.subtask(subtask.seq)
        if now.status != subtask.status:
            owner = f" with {now.fields['agent_id']}" if now.fields.get("agent_id") else ""
            raise changes.ClaimError(f"{now.key} has become {now.status}{owner} since the plan was made; plan again")


def _routing_fields(subtask: Subtask) -> dict[str, Any]:
    """The role and priority for model rules to match, where the subtask's file has usable ones."""
    role, priority = subtask.fields.get("role"), subtask.fields.get("priority")
    return {
        "role": " ".join(role.split())[:100] or None if isinstance(role, str) else None,
        "priority": priority if priority in get_args(Priority) else "normal",
    }


def _name(text: str) -> str:
    """The text's first few subject words, which also become the folder's name."""
    subject = [word for word in words(text) if word.isascii() and topic(word)]
    return " ".join(subject[:4]).capitalize()
