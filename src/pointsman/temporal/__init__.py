"""Runs on Temporal.

A run's director is the ordinary runtime inside an activity, and each of its tasks is another. Both post their events
to their own workflow's history, so whoever takes over replays them as a resumed run does.
"""

from importlib.util import find_spec

from pointsman.core.errors import MissingExtraError

if find_spec("temporalio") is None:
    raise MissingExtraError("running on Temporal", "temporal")
