"""What a user's type checker, editor and `inspect` see of the public API."""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
import typing
from importlib import import_module
from pathlib import Path

import pytest
from pydantic import BaseModel

import pointsman
import pointsman.events
from pointsman.config.base import ConfigModel

ROOT = Path(__file__).parent.parent
# Only Pointsman itself calls these.
INTERNAL = {("RunStream", "__init__"), ("Store", "begin"), ("Store", "reopen"), ("Store", "catch_up")}
USAGE = ROOT / "tests/fixtures/typed_usage.txt"


def manual_programs():
    """Each page's Python blocks as the body of one coroutine, since they build on each other and await."""
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        if blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M):
            body = re.sub(r"(?m)^(?=.)", "    ", "\n".join(blocks))
            yield f"page_{page.stem.replace('-', '_')}.py", f"async def main() -> None:\n{body}"


def mypy_errors(folder):
    flags = ["--config-file=", "--check-untyped-defs", "--output=json", f"--cache-dir={ROOT / '.mypy_cache/manual'}"]
    found = map(json.loads, filter(None, run("mypy", *flags, ".", cwd=folder).splitlines()))
    return [(each["file"], each["line"], each["message"]) for each in found if each["severity"] == "error"]


def pyright_errors(folder):
    found = json.loads(run("pyright", "--outputjson", "--pythonpath", sys.executable, ".", cwd=folder))
    return [(each["file"], each["range"]["start"]["line"] + 1, each["message"]) for each in found["generalDiagnostics"]]


def run(*command, cwd):
    done = subprocess.run([sys.executable, "-m", *command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode in (0, 1) and done.stdout, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(600)
@pytest.mark.parametrize("errors_in", [mypy_errors, pyright_errors])
def test_the_manual_passes_and_each_mistake_fails(errors_in, tmp_path):
    examples = {path.name: path.read_text(encoding="utf-8") for path in (ROOT / "examples").glob("*.py")}
    usage = USAGE.read_text()
    for name, text in {**dict(manual_programs()), **examples, "usage.py": usage}.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    mistakes = {("usage.py", n): line for n, line in enumerate(usage.splitlines(), 1) if line.endswith("# wrong")}
    errors = {(Path(file).name, line): message for file, line, message in errors_in(tmp_path)}
    assert not [(place, message) for place, message in errors.items() if place not in mistakes]
    assert not [line for place, line in mistakes.items() if place not in errors]


def annotations_of(thing):
    """The types in a function's signature, or in a class's fields, constructor, public methods and properties."""
    if not inspect.isclass(thing):
        return typing.get_type_hints(thing).values()
    if issubclass(thing, BaseModel):
        return [field.annotation for field in thing.model_fields.values()]
    found = []
    if dataclasses.is_dataclass(thing) or typing.is_typeddict(thing) or issubclass(thing, tuple):
        found += [hint for name, hint in typing.get_type_hints(thing).items() if not name.startswith("_")]
    for name, member in vars(thing).items():
        function = getattr(member, "fget", None) or getattr(member, "__func__", None) or getattr(member, "func", member)
        if inspect.isfunction(function) and (name == "__init__" or not name.startswith("_")):
            found += annotations_of(function) if (thing.__name__, name) not in INTERNAL else ()
    return found


def classes_in(hint):
    for each in hint if isinstance(hint, list) else [typing.get_origin(hint) or hint]:
        if inspect.isclass(each) and each.__module__.startswith("pointsman."):
            yield each
        elif each is not hint:
            yield from classes_in(each)
    for argument in typing.get_args(hint):
        yield from classes_in(argument)


def test_every_type_in_a_public_signature_is_exported():
    public = [getattr(pointsman, name) for name in (*pointsman.__all__, "Worker")]
    public += [getattr(pointsman.events, name) for name in pointsman.events.__all__]
    missing = {
        f"{used.__module__}.{used.__name__}": thing.__name__
        for thing in public
        if inspect.isclass(thing) or inspect.isfunction(thing)
        for hint in annotations_of(thing)
        for used in classes_in(hint)
        if used not in public
    }
    assert not missing


def test_type_checkers_see_the_names_that_are_exported():
    stub = re.findall(r"^from (\S+) import (\w+) as", Path(pointsman.__file__ + "i").read_text(), re.M)
    assert sorted(name for _, name in stub) == sorted([*pointsman.__all__, "Worker"])
    assert all(getattr(import_module(module), name) is getattr(pointsman, name) for module, name in stub)


def test_a_signature_shows_the_fields_before_the_class_is_first_used():
    code = "import inspect, pointsman as p; p.Alternative(model='m'); print(*inspect.signature(p.Route).parameters)"
    names = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert names == list(pointsman.Route.model_fields)


def test_every_config_field_has_a_description():
    models = [each for each in vars(sys.modules[pointsman.Config.__module__]).values() if inspect.isclass(each)]
    fields = [field for each in models if issubclass(each, ConfigModel) for field in each.model_fields.items()]
    assert fields and not [name for name, field in fields if not field.description]
    schema = json.loads((ROOT / "docs/pointsman.schema.json").read_text())
    for section in (schema, *schema["$defs"].values()):
        assert not [name for name, key in section["properties"].items() if not key.get("description")]


def test_every_config_section_and_default_is_an_option():
    keys = {*pointsman.Config.model_fields, *pointsman.Defaults.model_fields, *pointsman.Budget.model_fields}
    assert keys <= pointsman.WorkerOptions.__optional_keys__ <= pointsman.OrchestratorOptions.__optional_keys__
