"""Carries out an approved plan on the ordinary runtime."""
