"""Finds the files and the standards that a coding request needs, with no model and no index."""

from pointsman.coding.context.search import find_context
from pointsman.coding.context.standards import find_standards

__all__ = ["find_context", "find_standards"]
