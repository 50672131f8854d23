"""Finds the project that a request is about."""

import os
from pathlib import Path

from pointsman.core.errors import InputError

Root = str | os.PathLike[str] | None


def find_root(start: str | os.PathLike[str] = ".") -> Path:
    """The nearest folder upwards with task folders or a repository, else with a package.json, else `start`."""
    here = Path(os.path.abspath(start))
    package = None
    for folder in (here, *here.parents):
        is_package = os.path.exists(folder / "package.json")
        has_tasks = os.path.isdir(folder / ".tmp" / "tasks")
        if os.path.exists(folder / ".git") or (has_tasks and (package is None or is_package)):
            return folder
        if is_package and package is None:
            package = folder
    return package or here


def project_root(root: Root) -> Path:
    """The folder that the caller named, or the project around the current one."""
    if root is None:
        return find_root()
    if not os.path.isdir(root):
        raise InputError(f"{root} is not a folder; give the project's root")
    return Path(os.path.abspath(root))
