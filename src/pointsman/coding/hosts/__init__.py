"""Adds Pointsman to the coding agents that people already use, and takes it out again."""

from pointsman.coding.hosts.installing import HOSTS, Edit, apply, plan

__all__ = ["HOSTS", "Edit", "apply", "plan"]
