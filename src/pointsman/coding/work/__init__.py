"""Carries out an approved plan on the ordinary runtime."""

from pointsman.coding.work.execution import ClarificationError, PlanRun, run_plan

__all__ = ["ClarificationError", "PlanRun", "run_plan"]
