"""Fits a model router to measured outcomes."""
