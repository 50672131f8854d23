"""Finds and reads config and tasks files, and imports the Python objects that they name."""

import json
import os
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from pointsman.config.base import sections_in
from pointsman.config.schema import Config, ConnectionSettings, ModelRouting, Plan, Task
from pointsman.core.errors import ConfigError, InputError
from pointsman.core.files import MEGABYTE, read_text
from pointsman.core.results import PLAN_FORMAT

CONFIG_NAME = "pointsman.toml"
MAX_CONFIG_BYTES = 10 * MEGABYTE
MAX_TASKS_BYTES = 100 * MEGABYTE


def find_config(start: Path) -> Path | None:
    """The config in this folder or a parent, up to the repository's root."""
    for folder in (start, *start.parents):
        if (folder / CONFIG_NAME).is_file():
            return folder / CONFIG_NAME
        if (folder / ".git").exists():
            break
    return None


def read_config(path: str | os.PathLike[str]) -> Config:
    config = Config.read(_read_data(Path(path), MAX_CONFIG_BYTES), str(path))
    for where, section in sections_in(config):
        if isinstance(section, ConnectionSettings) and section.api_key is not None:
            raise ConfigError(f"{path}: {where}.api_key: a file must hold no key; name its variable in api_key_env")
    folder = Path(path).absolute().parent
    rules = [
        rule.model_copy(update={"route": rule.route.model_copy(update={"learned": str(folder / rule.route.learned)})})
        if rule.route.learned
        else rule
        for rule in config.model_routing.rules
    ]
    return config.model_copy(update={"model_routing": ModelRouting(rules=tuple(rules))})


def read_plan(path: str | os.PathLike[str]) -> Plan:
    """A tasks file, or the `--json` result of a `--plan-only` run. Attachments are relative to the file."""
    data = _read_data(Path(path), MAX_TASKS_BYTES)
    if isinstance(data, dict):
        if isinstance(data.get("format"), int) and data["format"] > PLAN_FORMAT:
            raise InputError(f"{path} has format {data['format']}, from a newer Pointsman; upgrade to read it")
        if "run_id" in data:
            data = _plan_in_result(data)
    plan = Plan.read(data, str(path))
    folder = Path(path).absolute().parent
    tasks = [
        task.model_copy(update={"attachments": tuple(folder / str(name) for name in task.attachments)})
        if task.attachments
        else task
        for task in plan.tasks
    ]
    return plan.model_copy(update={"tasks": tuple(tasks)})


def config_schema() -> dict[str, Any]:
    schema = Config.model_json_schema()
    for section in schema["$defs"].values():
        section["properties"].pop("api_key", None)
    schema["properties"]["$schema"] = {"type": "string", "description": "The address of this schema, for editors."}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "Pointsman config"}


def _plan_in_result(result: dict[str, Any]) -> dict[str, Any]:
    tasks = result.get("tasks")
    if isinstance(tasks, list) and all(isinstance(task, dict) for task in tasks):
        tasks = [{key: value for key, value in task.items() if key in Task.model_fields} for task in tasks]
    return {"goal": result.get("goal"), "tasks": tasks}


def _read_data(path: Path, limit: int) -> Any:
    text = read_text(path, limit=limit)
    suffix = path.suffix.lower()
    if suffix not in (".json", ".toml"):
        raise InputError(f"{path} should end in .toml or .json, which says how to read it")
    try:
        if suffix == ".json":
            data = json.loads(text, object_pairs_hook=_without_repeats)
        else:
            import tomllib

            data = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid {suffix[1:].upper()}: {error}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply; the limit is a few hundred levels") from None
    if isinstance(data, dict):
        data.pop("$schema", None)
    return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f'the key "{key[:60]}" is given twice in one object')
        table[key] = value
    return table


def load(value: Any, folder: Path | None) -> Any:
    """The object at the import path "module:name"; any other kind of value is returned as it is.

    The module may be installed, or lie in `folder`, which is the config's.
    """
    if not isinstance(value, str):
        return value
    module, _, name = value.partition(":")
    if not module or not name:
        raise ConfigError(f'"{value}" is not an import path; write "module:name"')
    if folder and str(folder) not in sys.path:
        # Last, so that a file there cannot stand in for an installed module.
        sys.path.append(str(folder))
    try:
        return reduce(getattr, name.split("."), import_module(module))
    except (Exception, SystemExit) as error:
        raise ConfigError(f'cannot import "{value}": {type(error).__name__}: {error}') from error


def load_instance(value: Any, folder: Path | None, method: str) -> Any:
    """An object that has `method`, such as a router. A class is made into one, with no arguments."""
    if value is None:
        return None
    found = load(value, folder)
    if not callable(getattr(found, method, None)):
        raise ConfigError(f"{value if isinstance(value, str) else type(value).__name__} has no {method}() method")
    try:
        return found() if isinstance(found, type) else found
    except Exception as error:
        raise ConfigError(f"cannot make a {found.__name__}: {type(error).__name__}: {error}") from error
