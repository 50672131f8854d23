"""Evaluations: of models on test cases, and of execution routing on labelled goals."""
