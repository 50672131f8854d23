"""Turns a task of the graph into a conversation, and its ending into the task's result."""

from pointsman.calls.concurrency import Permit
from pointsman.core.events import TaskFinished
from pointsman.core.messages import Message
from pointsman.core.tasks import ErrorInfo, TaskNode
from pointsman.routing.forecast import routing_text_of
from pointsman.routing.governance import REJECTED
from pointsman.runtime import prompts
from pointsman.runtime.agent_loop import AgentInvocation, AgentLoop
from pointsman.runtime.answers import inputs_of
from pointsman.runtime.conversation import Failed
from pointsman.runtime.history import without_tool_calls


class TaskRunner:
    """`answers` names the tasks whose output is the run's answer."""

    def __init__(self, loop: AgentLoop, answers: set[str], *, single: bool) -> None:
        self._loop = loop
        self.answers = answers
        self.single = single
        self._history = list(loop.setup.history) if single else without_tool_calls(loop.setup.history)
        self.numbers = {name: number for number, name in enumerate(loop.recorder.state.tasks, 1)}

    async def __call__(self, node: TaskNode, permit: Permit) -> TaskFinished:
        ending = await self._loop.converse(self._job(node), permit)
        if isinstance(ending.step, Failed):
            return TaskFinished(task=node.id, status="failed", output=ending.step.text, error=ending.step.problem)
        finished = TaskFinished(task=node.id, status="completed", output=ending.step.text, structured=ending.data)
        if node.gate and not ending.value.approved:
            finished.status = "failed"
            finished.error = ErrorInfo(REJECTED, f"{node.assignee} rejected the work: {ending.value.reason}")
        return finished

    def _job(self, node: TaskNode) -> AgentInvocation:
        setup = self._loop.setup
        goal, agent = setup.spec.goal, setup.spec.agents[node.assignee]
        inputs = inputs_of(node.depends_on, self._loop.recorder.state.tasks)
        prompt = goal if self.single else prompts.task_prompt(goal, node, inputs)
        return AgentInvocation(
            scope=f"task{self.numbers[node.id]}",
            phase="short-circuit" if self.single else "worker",
            speaker=agent,
            name=agent.name,
            system=prompts.agent_system(agent),
            messages=[*self._history, Message("user", prompt, attachments=(*setup.attachments, *node.attachments))],
            subject=routing_text_of(node, goal),
            shape=setup.shape_for(node, answers=node.id in self.answers),
            # An answer that is no leaf has yet to pass a gate.
            final=node.id in self.answers and node.leaf,
            task=node.id,
            node=None if self.single else node,
        )
