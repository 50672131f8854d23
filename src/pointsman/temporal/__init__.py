"""Runs on Temporal.

A run is the ordinary runtime inside one activity, and each of its tasks is another. Both append their events to their
own workflow's history, so whoever takes over replays them as a resumed run does.
"""

from importlib.util import find_spec

from pointsman.core.errors import MissingExtraError

if find_spec("temporalio") is None:
    raise MissingExtraError("running on Temporal", "temporal")
