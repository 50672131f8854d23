"""Reads a coding request: its orders, its scope, and the planned work that it refers to."""
