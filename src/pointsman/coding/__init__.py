"""Routes coding requests."""
