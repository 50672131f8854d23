"""Measures outcomes, and fits and scores routers."""
