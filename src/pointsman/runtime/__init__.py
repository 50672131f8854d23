"""Runs a task graph: agent turns, delegation, planning and scheduling."""
