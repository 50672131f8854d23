"""Loads the heavy libraries, each when a route first needs it."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """An SDK's import builds thousands of lasting classes, which the collector would scan again and again."""
    enabled, loaded = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > loaded and not gc.get_freeze_count():
            # The pair moves them to the oldest generation, unscanned.
            gc.freeze()
            gc.unfreeze()
        if enabled:
            gc.enable()
