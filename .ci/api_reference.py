"""Writes docs/api.md from the source's signatures, docstrings and field descriptions. A test keeps the page current."""

import ast
import inspect
import textwrap
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

import pointsman

PAGE = Path(__file__).resolve().parent.parent / "docs/api.md"
MODULES = ("pointsman", "pointsman.events", "pointsman.testing", "pointsman.coding")
INTRODUCTION = """# API reference

Every public name, as the source declares it. [The library](python.md) is the guide.
`python .ci/api_reference.py` writes this page.
"""


def definition(value):
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def summary(node):
    return " ".join((ast.get_docstring(node) or "").split())


def signature(node):
    parameters = ast.unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    if any("property" in ast.unparse(each) for each in node.decorator_list):
        return f"{node.name}{returns.replace(' ->', ':')}"
    return f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}{node.name}({parameters}){returns}"


def config_fields(model):
    yield "| Field | Default | Meaning |\n|---|---|---|"
    for name, field in model.model_fields.items():
        unset = field.default_factory or field.default in (None, (), "")
        default = "required" if field.is_required() else "" if unset else f"`{field.default!r}`"
        yield f"| `{name}` | {default} | {field.description} |"


def members(cls):
    """The fields and methods of a class, with those of its bases in this package."""
    bases = [getattr(base, "__origin__", base) for base in cls.__dict__.get("__orig_bases__", cls.__bases__)]
    own_bases = [base for base in bases if base.__module__.startswith("pointsman")]
    found = {name: line for base in own_bases for name, line in members(base).items()}
    for node in definition(cls).body:
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            found[node.target.id] = f"- `{node.target.id}: {ast.unparse(node.annotation)}`"
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "code":
            found["code"] = f"- `{ast.unparse(node)}`"
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and (
            node.name[0] != "_" or node.name == "__init__"
        ):
            found[node.name] = f"- `{signature(node)}` {summary(node)}".rstrip()
    return found


def entry(name, value):
    node = definition(value)
    if not inspect.isclass(value):
        details = f"`{signature(node)}`"
    else:
        details = "\n".join(config_fields(value) if issubclass(value, BaseModel) else members(value).values())
    return "\n\n".join(filter(None, [f"### {name}", summary(node), details]))


def page():
    parts = [INTRODUCTION.strip()]
    for module in map(import_module, MODULES):
        parts.append(f"## {module.__name__}")
        names = [*module.__all__, *(["Worker"] if module is pointsman else [])]
        for name in sorted(names, key=lambda name: (name != "Orchestrator", name.lower())):
            if inspect.isclass(value := getattr(module, name)) or inspect.isfunction(value):
                parts.append(entry(name, value))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
