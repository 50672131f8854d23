"""Parses a coding request: its intent, its size, and the task folder that it refers to."""
