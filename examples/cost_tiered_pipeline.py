"""Runs a four-stage pipeline twice, all on the flagship and then tiered, and prints what each model cost.

python examples/cost_tiered_pipeline.py          scripted replies at real prices; needs no key
python examples/cost_tiered_pipeline.py --live   calls Anthropic with ANTHROPIC_API_KEY
"""

import sys
from collections import defaultdict

from pointsman import Agent, Orchestrator, Rule, Task
from pointsman.testing import ScriptedModel

GOAL = "Brief a small team on whether to move its nightly jobs from cron to a queue."
TEAM = [
    Agent(name="researcher", system_prompt="List the facts that bear on the question."),
    Agent(name="sorter", system_prompt="Group the facts by theme."),
    Agent(name="writer", system_prompt="Write a one-page brief."),
    Agent(name="editor", system_prompt="Correct the brief, and return it ready to send."),
]
STAGES = [
    Task(title="Gather", assignee="researcher", role="routine"),
    Task(title="Sort", assignee="sorter", role="routine", depends_on=["Gather"]),
    Task(title="Draft", assignee="writer", depends_on=["Sort"]),
    Task(title="Edit", assignee="editor", depends_on=["Draft"]),
]
POLICIES = {
    "All on the flagship": [],
    "Tiered": [
        Rule(match={"task_role": "routine"}, route={"model": "claude-haiku-5-5"}),
        Rule(match={"leaf": False}, route={"model": "claude-sonnet-5-5"}),
    ],
}


def run(orchestrator, name, rules):
    result = orchestrator.run_tasks_sync(TEAM, STAGES, GOAL, model_routing=rules)
    if not result.ok:
        sys.exit(result.error.message)
    by_model = defaultdict(list)
    for call in result.calls:
        by_model[call.model].append(call)
    print(name)
    for model, calls in by_model.items():
        read, written = sum(call.input_tokens for call in calls), sum(call.output_tokens for call in calls)
        print(f"  {model:<20}{read:>7,} in{written:>7,} out  ${sum(call.cost for call in calls):.4f}")
    assert result.usage.cost is not None  # Under max_cost, every model must have a price.
    return result.usage.cost


def main():
    stand_in = None if "--live" in sys.argv else ScriptedModel(lambda request: "A sentence of the work. " * 80)
    with Orchestrator(model="anthropic:claude-opus-5-5", stand_in=stand_in, max_cost=1.00) as orchestrator:
        flagship, tiered = (run(orchestrator, name, rules) for name, rules in POLICIES.items())
    print(f"Tiered costs ${tiered:.4f} against ${flagship:.4f}, which is {1 - tiered / flagship:.0%} less.")


if __name__ == "__main__":
    main()
