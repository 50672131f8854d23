"""What sets work aside without failing it. These never leave a run: they become its status."""

from pointsman.core.tasks import Problem, RunStatus


class Halt(Exception):
    def __init__(self, status: RunStatus, problem: Problem) -> None:
        super().__init__(problem.message)
        self.status = status
        self.problem = problem


def budget_stop(why: str) -> Halt:
    return Halt("budget_exhausted", Problem("BUDGET_EXHAUSTED", f"{why}; raise the cap to go on"))


def approval_stop() -> Halt:
    return Halt("awaiting_approval", Problem("APPROVAL_REQUIRED", "a consequential tool call waits for a decision"))
