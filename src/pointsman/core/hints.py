"""Helps an error message name the fix."""

from collections.abc import Iterable


def did_you_mean(wrong: str, valid: Iterable[str]) -> str:
    """A closing clause that names the nearest valid spelling, or the choices when none is near."""
    from difflib import get_close_matches

    choices = list(valid)
    if near := get_close_matches(wrong[:100].lower(), choices, n=1, cutoff=0.55):
        return f'did you mean "{near[0]}"?'
    if not choices:
        return "none is defined"
    return f"choose from {', '.join(choices[:20])}{', ...' if len(choices) > 20 else ''}"
