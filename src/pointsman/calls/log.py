"""Logs on the `pointsman` logger."""

import logging

_logger = logging.getLogger("pointsman")


def log(level: int, message: str, *values: object) -> None:
    """Says nothing until the application has set up logging, where Python would print warnings on stderr."""
    if _logger.isEnabledFor(level) and _logger.hasHandlers():
        _logger.log(level, message, *values, stacklevel=2)
