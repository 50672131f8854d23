"""Carries out an approved plan on the ordinary runtime."""

from pointsman.coding.work.execution import UNFINISHED, ClarificationError, PlanRun, run_plan

__all__ = ["UNFINISHED", "ClarificationError", "PlanRun", "run_plan"]
