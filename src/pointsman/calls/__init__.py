"""The one path to a model: health, limits, budget, attempts and fallback."""
