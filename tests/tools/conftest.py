import pytest

from pointsman.core.secrets import Redactor
from pointsman.tools.builtin import builtin
from pointsman.tools.contract import ToolContext


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def use(workspace):
    """Calls a built-in tool as the agent loop does."""
    context = ToolContext(workspace=workspace, redactor=Redactor((), ["OFFICE_LOGIN"]))

    async def call(name, **arguments):
        found = builtin(name)
        return await found.run(found.parse(arguments, context), context)

    return call
