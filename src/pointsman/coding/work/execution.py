"""Executes an approved plan: one coder, a planner and then its subtasks, or subtasks that exist."""

import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack, get_args

from pointsman.api.orchestrator import Orchestrator
from pointsman.api.stream import RunStream
from pointsman.api.sync import run_blocking
from pointsman.coding.paths import find_root
from pointsman.coding.plan import CodingPlan, gather_context
from pointsman.coding.request.topics import topic
from pointsman.coding.tasks import changes
from pointsman.coding.tasks.board import Feature, Subtask, read_feature
from pointsman.coding.work import prompts
from pointsman.coding.work.breakdown import in_written_order, subtasks_of
from pointsman.coding.work.tracking import Tracker, gives_up
from pointsman.config.options import RunOptions, merge_config, normalize_options
from pointsman.config.schema import Agent, Task
from pointsman.core.errors import InputError
from pointsman.core.events import ApprovalRequested, CallFinished, Event
from pointsman.core.results import Result, RunUsage
from pointsman.core.tasks import ErrorInfo, Priority
from pointsman.core.threads import invoke
from pointsman.routing.text import words
from pointsman.runtime.prompts import joined

# Consumes one run and returns its result. It is given a function that starts the run, and may pass it `on_approval`.
Drive = Callable[[Callable[..., RunStream]], Result]

_MOST_SUBTASKS = 99
UNFINISHED = "WORK_UNFINISHED"


class ClarificationError(InputError):
    """The request is too unclear to act on."""

    code = "NEEDS_CLARIFICATION"


def run_plan(plan: CodingPlan, orchestrator: Orchestrator, **options: Unpack[RunOptions]) -> Result:
    """Does the work of a plan that the caller has approved. Each edit still goes to the `on_approval` given here."""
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

    return PlanRun(plan, orchestrator, **options).run(drive)


class PlanRun:
    """One execution of a plan."""

    def __init__(self, plan: CodingPlan, orchestrator: Orchestrator, **options: Unpack[RunOptions]) -> None:
        if plan.question:
            raise ClarificationError(f"{plan.decision.reason}. {plan.question}")
        self._plan = plan
        self._orchestrator = orchestrator
        self._options: dict[str, Any] = {**normalize_options(options), "workspace": plan.root}
        self.feature: Feature | None = None
        """The task folder that the work belongs to, as it was before the work."""

    def run(self, drive: Drive) -> Result:
        plan, decision = self._plan, self._plan.decision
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
        """Whether `resume` can go on with the run. It would neither write a task folder nor keep one up."""
        return self._plan.decision.routing == "execute_direct" and not self._plan.subtasks

    def progress_note(self) -> str:
        """How far the feature has come, and how to go on with it."""
        if self.feature is None:
            return ""
        now = read_feature(self._plan.root, self.feature.slug)
        done = f"{now.slug}: {len(now.having('completed'))} of {len(now.subtasks)} subtasks completed."
        elsewhere = [] if self._plan.root == find_root() else ["--root", str(self._plan.root)]
        command = shlex.join(["pointsman", "code", "run", f"continue {now.slug}", *elsewhere])
        return f"{done} Go on with: {command}" if now.live else done

    def _run_direct(self, drive: Drive, context: list[str]) -> Result:
        result = drive(partial(self._start, self._orchestrator.stream_agent, self._coder(context), self._plan.request))
        if result.ok and gives_up(result.output or ""):
            return replace(result, status="failed", error=ErrorInfo(UNFINISHED, "the coder could not make the change"))
        return result

    def _plan_and_run(self, drive: Drive, context: list[str]) -> Result:
        plan, began = self._plan, time.monotonic()
        independent = plan.decision.routing == "batch_delegate_coder"
        config = merge_config(self._orchestrator.config, self._options)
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
        team = [self._coder(context)]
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
        if timeout := self._options.get("timeout"):
            left["timeout"] = max(timeout - (time.monotonic() - began), 1e-3)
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
        tracker = Tracker(root, subtasks)
        numbers = {subtask.seq for subtask in subtasks}
        tasks = [
            Task(
                id=subtask.seq,
                title=" ".join(subtask.title.split())[:100],
                description=prompts.subtask_prompt(subtask),
                assignee=prompts.CODER,
                depends_on=tuple(seq for seq in subtask.depends_on if seq in numbers),
                validator=partial(tracker.validate, subtask.seq),
                **_routing_fields(subtask),
            )
            for subtask in subtasks
        ]
        goal = goal or joined(f"{feature.name}: {feature.objective}", f"The user asks: {self._plan.request}")
        team = [self._coder([*context, *(path for subtask in subtasks for path in subtask.files)])]
        stream = self._orchestrator.stream_tasks
        with changes.lock_feature(feature.slug, root=root):
            _check_unchanged(read_feature(root, feature.slug), subtasks)
            try:
                return drive(partial(self._start, stream, team, tasks, goal, tracker=tracker, **options))
            finally:
                tracker.release_all()

    def _coder(self, context: Sequence[str]) -> Agent:
        return prompts.coder(self._orchestrator.agents, self._plan.request, self._plan.root, context)

    def _start(
        self,
        stream: Callable[..., RunStream],
        *work: Any,
        tracker: Tracker | None = None,
        watch: Callable[[Event], None] | None = None,
        **options: Any,
    ) -> RunStream:
        options = self._options | normalize_options(options) | normalize_options({"on_event": watch})
        return stream(*work, **(options | _tracked(tracker, options.get("on_approval")) if tracker else options))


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


def _tracked(tracker: Tracker, on_approval: Any) -> dict[str, Any]:
    async def approve(request: ApprovalRequested) -> Any:
        if not tracker.may_write(request):
            return False
        return await invoke(on_approval, request) if on_approval else None

    return {"on_event": tracker.watch, "on_approval": approve}


def _name(text: str) -> str:
    """The text's first few subject words, which also become the folder's name."""
    subject = [word for word in words(text) if word.isascii() and topic(word)]
    return " ".join(subject[:4]).capitalize()
