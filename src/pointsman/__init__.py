"""Runs AI agents and routes their work. Names load on first use, so importing the package costs nothing."""
