"""Turns a task of the graph into a conversation, and its ending into the task's result."""

from pointsman.calls.concurrency import Permit
from pointsman.core.events import TaskFinished
from pointsman.core.messages import Message
from pointsman.core.tasks import TaskNode
from pointsman.routing.forecast import routing_text_of
from pointsman.routing.governance import rejection
from pointsman.runtime import prompts
from pointsman.runtime.agent_loop import AgentLoop
from pointsman.runtime.answers import inputs_of
from pointsman.runtime.conversation import Failed
from pointsman.runtime.history import without_tool_calls
from pointsman.runtime.invocation import AgentInvocation


class TaskRunner:
    """`answers` names the tasks whose output is the run's answer."""

    def __init__(self, loop: AgentLoop, answers: set[str], *, single: bool) -> None:
        self._loop = loop
        self.answers = answers
        self.single = single
        self._history = list(loop.loaded.spec.history) if single else without_tool_calls(loop.loaded.spec.history)
        self.numbers = {name: number for number, name in enumerate(loop.bus.state.tasks, 1)}

    async def __call__(self, node: TaskNode, permit: Permit) -> TaskFinished:
        if self._loop.bus.state.revised:
            self._loop.catch_up()
        outcome = await self._loop.run(self._invocation(node), permit)
        if isinstance(outcome.step, Failed):
            return TaskFinished(task=node.id, status="failed", output=outcome.step.text, error=outcome.step.problem)
        finished = TaskFinished(task=node.id, status="completed", output=outcome.step.text, structured=outcome.data)
        if node.gate and not outcome.value.approved:
            finished.status, finished.error = "failed", rejection(node, outcome.value.reason)
        return finished

    def _invocation(self, node: TaskNode) -> AgentInvocation:
        loaded = self._loop.loaded
        goal, agent = loaded.spec.goal, loaded.spec.agents[node.assignee]
        inputs = inputs_of(node.depends_on, self._loop.bus.state.tasks)
        prompt = goal if self.single else prompts.task_prompt(goal, node, inputs)
        # Work that is sent back goes on with its conversation, but a gate judges each version afresh.
        version = self._loop.journal.reopenings[node.id] if node.gate else 0
        answers = node.id in self.answers
        return AgentInvocation(
            key_prefix=f"task{self.numbers[node.id]}" + (f"v{version + 1}" if version else ""),
            phase="short-circuit" if self.single else "worker",
            agent_settings=agent,
            name=agent.name,
            system=prompts.agent_system(agent),
            messages=[
                *self._history,
                Message("user", prompt, attachments=(*loaded.spec.attachments, *node.attachments)),
            ],
            routing_text=goal if node.whole_goal else routing_text_of(node, goal),
            output_schema=loaded.schema_for(node, answers=answers),
            # An answer that is no leaf has yet to pass a gate.
            final=answers and node.leaf,
            tools=loaded.tools[agent.name],
            validators=loaded.validators_for(node, answers=answers),
            task=node.id,
            node=None if self.single else node,
        )
