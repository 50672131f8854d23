from support.teams import STAGED, team

from pointsman import Orchestrator
from pointsman.providers.local.plans import MAX_TASKS, with_planning_help
from pointsman.testing import ScriptedModel


async def test_only_the_coordinators_request_is_marked_and_its_schema_can_be_narrowed():
    plan = {"tasks": [{"title": "Do it", "description": "Do all of it."}]}
    model = ScriptedModel(lambda request: plan if request.planning else "Done.")
    assert (await Orchestrator(model=model, store=False).run_team(team(), STAGED)).ok
    first, *rest = model.requests
    assert [request.planning for request in rest] == [False] * len(rest)
    assert len(with_planning_help(first).output_schema["properties"]["tasks"]["prefixItems"]) == MAX_TASKS
