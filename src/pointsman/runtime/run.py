"""One run from end to end: route, plan, work, synthesise."""

import asyncio
from dataclasses import replace
from typing import Literal

from pointsman.config.schema import COORDINATOR
from pointsman.core import events as ev
from pointsman.core.decisions import RoutingDecision
from pointsman.core.errors import RoutingError
from pointsman.core.messages import Attachment, Message
from pointsman.core.results import TaskResult
from pointsman.core.tasks import ErrorInfo, Halt, RunStatus, TaskNode
from pointsman.routing.execution import fixed_graph, is_planned
from pointsman.routing.governance import conclude, with_revisions
from pointsman.runtime import answers, prompts
from pointsman.runtime.agent_loop import AgentLoop
from pointsman.runtime.conversation import Failed
from pointsman.runtime.execution_routing import choose_topology
from pointsman.runtime.history import without_tool_calls
from pointsman.runtime.invocation import AgentInvocation, AgentOutcome
from pointsman.runtime.planning import plan_schema
from pointsman.runtime.scheduler import GraphExecutor
from pointsman.runtime.structured_output import OutputSchema
from pointsman.runtime.task_runner import TaskRunner
from pointsman.runtime.transcript import add_turns

CANCELLED = ErrorInfo("CANCELLED", "the run was cancelled")


class Run:
    """The bus must already have the run's first event. `execute` always records its last."""

    def __init__(self, loop: AgentLoop) -> None:
        self._loop = loop
        self._loaded = loop.loaded
        self._spec = loop.loaded.spec
        self._state = loop.bus.state
        self._scope: asyncio.Timeout | None = None
        self._cancelled = False

    def cancel(self) -> None:
        """Stops every call and tool. `execute` then returns as usual."""
        self._cancelled = True
        if self._scope and not self._scope.expired():
            self._scope.reschedule(0)

    async def execute(self) -> None:
        timeout = self._spec.topology.timeout
        try:
            async with asyncio.timeout(timeout) as self._scope:
                end = self._stopped("cancelled", CANCELLED) if self._cancelled else await self._execute()
        except TimeoutError:
            late = ErrorInfo("RUN_TIMEOUT", f"the run reached its timeout of {timeout or 0:g} s")
            end = self._stopped("cancelled", CANCELLED if self._cancelled else late)
        except Halt as halt:
            end = self._stopped(halt.status, halt.problem)
        except RoutingError as error:
            self._finish(self._stopped("failed", ErrorInfo(error.code, str(error))))
            raise
        except Exception as error:
            cause = self._loop.effects.calls.redactor.redact_error(f"{type(error).__name__}: {error}")
            end = self._stopped("failed", ErrorInfo("RUN_ERROR", cause))
        except asyncio.CancelledError:
            self._finish(self._stopped("cancelled", CANCELLED))
            raise
        finally:
            self._scope = None
        self._finish(end)

    async def run_graph(self, run_task: TaskRunner) -> None:
        loop = self._loop
        retry, redact = loop.journal.retry_failed, loop.effects.calls.redactor.redact_error
        await GraphExecutor(loop.bus, loop.limiter, run_task, retry_failed=retry, redact=redact).run()

    async def _execute(self) -> ev.RunFinished:
        if self._spec.kind == "complete":
            return await self._complete()
        decision = self._recorded_decision() or await choose_topology(self._loop)
        if self._spec.route_only:
            return ev.RunFinished(status="planned")
        if not self._state.tasks:
            nodes = fixed_graph(decision, self._spec) or await self._plan()
            self._loop.bus.emit(ev.Planned(tasks=with_revisions(nodes, self._spec.topology)))
        if self._spec.topology.plan_only:
            return ev.RunFinished(status="planned")
        tasks = self._state.tasks
        synthesised = answers.is_synthesised(is_planned(decision, self._spec), tasks)
        last = [] if synthesised else [tasks[node.id] for node in answers.answering(tasks)]
        await self.run_graph(TaskRunner(self._loop, {task.id for task in last}, single=decision.mode == "single"))
        if stranded := next((task for task in tasks.values() if task.status in ("pending", "running")), None):
            raise RuntimeError(f'the task "{stranded.title}" was cancelled from within')
        end = await self._synthesise() if synthesised else self._answer_with(last)
        if problem := answers.failure_of(tasks):
            end.status, end.error = "failed", problem
        return end

    async def _complete(self) -> ev.RunFinished:
        """One routed call, with no topology, task or scheduler."""
        spec, [caller] = self._spec, self._spec.team
        messages = [*spec.history, *spec.request]
        asked = next((each.content for each in reversed(messages) if each.role == "user" and each.content), "")
        invocation = AgentInvocation("call", "direct", caller, caller.name, caller.system_prompt, messages, asked)
        invocation.output_schema, invocation.final = self._loaded.output_schema, True
        invocation.validators = self._loaded.run_validators
        outcome = await self._loop.run_unscheduled(invocation)
        if isinstance(outcome.step, Failed):
            return ev.RunFinished(status="failed", output=outcome.step.text, error=outcome.step.problem)
        return ev.RunFinished(status="ok", output=outcome.step.text, structured=outcome.data)

    def _answer_with(self, last: list[TaskResult]) -> ev.RunFinished:
        unapproved = answers.unapproved(self._state.tasks)
        last = [task for task in last if task.id not in unapproved]
        for task in last:
            if not task.node.leaf and task.output:
                passed = ev.TextDelta(key=task.id, agent=task.assignee, task=task.id, text=task.output, final=True)
                self._loop.bus.emit(passed)
        structured = answers.structured_of({task.id: task.data for task in last})
        return ev.RunFinished(status="ok", output=answers.output_of(last), structured=structured)

    def _recorded_decision(self) -> RoutingDecision | None:
        """A resumed run keeps its topology once anything has been done under it."""
        acted = self._state.tasks or any(call.phase != "profiler" for call in self._state.calls)
        return self._state.routed.decision if self._state.routed and acted else None

    async def _plan(self) -> tuple[TaskNode, ...]:
        spec = self._spec
        system = prompts.planning_system(spec.config, spec.team)
        output_schema = plan_schema(spec.agents, spec.config.coordinator.max_tasks)
        outcome = await self._coordinate(
            "plan", "coordinator", system, spec.goal, output_schema, self._spec.attachments
        )
        if isinstance(outcome.step, Failed):
            problem = outcome.step.problem
            raise Halt("failed", ErrorInfo(problem.code, f"the coordinator gave no usable plan: {problem.message}"))
        nodes: tuple[TaskNode, ...] = outcome.value
        return (replace(nodes[0], whole_goal=True),) if len(nodes) == 1 else nodes

    async def _synthesise(self) -> ev.RunFinished:
        tasks = self._state.tasks
        system = prompts.joined(self._spec.config.coordinator.system_prompt, prompts.SYNTHESIS)
        prompt = prompts.synthesis_prompt(self._spec.goal, tasks.values())
        # A resumed run that has completed more tasks needs a new answer, so the count is part of the key.
        scope = f"synthesis{sum(task.status == 'completed' for task in tasks.values())}"
        outcome = await self._coordinate(scope, "synthesis", system, prompt, self._loaded.output_schema)
        if isinstance(outcome.step, Failed):
            problem = outcome.step.problem
            return self._stopped("failed", ErrorInfo(problem.code, f"synthesis failed: {problem.message}"))
        return ev.RunFinished(status="ok", output=outcome.step.text, structured=outcome.data)

    async def _coordinate(
        self,
        scope: str,
        phase: Literal["coordinator", "synthesis"],
        system: str,
        prompt: str,
        output_schema: OutputSchema | None,
        attachments: tuple[Attachment, ...] = (),
    ) -> AgentOutcome:
        messages = [*without_tool_calls(self._spec.history), Message("user", prompt, attachments=attachments)]
        coordinator, goal = self._spec.config.coordinator, self._spec.goal
        invocation = AgentInvocation(scope, phase, coordinator, COORDINATOR, system, messages, goal, output_schema)
        if phase == "synthesis":
            invocation.final, invocation.validators = True, self._loaded.run_validators
        return await self._loop.run_unscheduled(invocation)

    def _stopped(self, status: RunStatus, problem: ErrorInfo) -> ev.RunFinished:
        output = None if status == "awaiting_approval" else answers.furthest_work(self._state.tasks)
        return ev.RunFinished(status=status, output=output, error=problem)

    def _finish(self, end: ev.RunFinished) -> None:
        bus = self._loop.bus
        if bus.failure:
            cause = self._loop.effects.calls.redactor.redact_error(bus.failure.message)
            end.status, end.error = "failed", replace(bus.failure, message=cause)
        end.governance = conclude(self._spec.topology, end.status, self._state.tasks)
        add_turns(end, self._loaded, bus)
        bus.emit(end)
