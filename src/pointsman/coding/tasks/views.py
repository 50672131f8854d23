"""The read-only task operations, as JSON-ready data. `errors` is present when a folder has a fault."""

from collections.abc import Iterable, Iterator
from typing import Any

from pointsman.coding.paths import Root
from pointsman.coding.tasks.board import Feature, Subtask, batch_of, read_board

View = dict[str, Any]


def status(feature: str | None = None, *, root: Root = None) -> View:
    """Progress of each feature, counted from its subtask files."""
    features = read_board(root).select(feature)
    return _with_errors({"features": [_progress(one) for one in features]}, features)


def ready(feature: str | None = None, *, root: Root = None) -> View:
    """The pending subtasks whose dependencies are completed, as `feature/NN`."""
    features = read_board(root, open_only=True).select(feature)
    return _with_errors({"ready": [subtask.key for one in features for subtask in one.ready]}, features)


def parallel(feature: str | None = None, *, root: Root = None) -> View:
    """The ready subtasks marked parallel, and the `batch` of them in which no two share a file."""
    features = read_board(root, open_only=True).select(feature)
    marked = [subtask for one in features for subtask in one.ready if subtask.parallel]
    view = {"parallel": [subtask.key for subtask in marked], "batch": [subtask.key for subtask in batch_of(marked)]}
    return _with_errors(view, features)


def deps(feature: str, seq: str | int, *, root: Root = None) -> View:
    """A subtask and all that it depends on, depth first, each listed once."""
    found = read_board(root).feature(feature)
    subtask = found.subtask(seq)
    rows: list[View] = []
    seen = {subtask.seq}
    stack = [(one, 1) for one in reversed(subtask.depends_on)]
    while stack:
        number, depth = stack.pop()
        if number in seen:
            continue
        seen.add(number)
        if dependency := found.by_seq.get(number):
            rows.append({**describe(dependency), "depth": depth})
            stack += [(one, depth + 1) for one in reversed(dependency.depends_on)]
        else:
            rows.append({"subtask": f"{feature}/{number}", "title": "", "status": "missing", "depth": depth})
    return _with_errors({**describe(subtask), "dependencies": rows}, [found])


def blocked(feature: str | None = None, *, root: Root = None) -> View:
    """The subtasks marked blocked, and the pending ones with what they wait for."""
    features = read_board(root, open_only=True).select(feature)
    rows = [
        {**describe(subtask), "waiting_for": one.waits_for(subtask)}
        for one in features
        for subtask in one.subtasks
        if subtask.status == "blocked" or (subtask.status == "pending" and one.waits_for(subtask))
    ]
    return _with_errors({"blocked": rows}, features)


def validate(feature: str | None = None, *, root: Root = None) -> View:
    """Errors are what OpenAgentsControl also refuses; warnings are the other deviations from its schema."""
    features = read_board(root).select(feature)
    errors = [error for one in features for error in (*one.faults, *_schema_errors(one))]
    warnings = [warning for one in features for warning in _deviations(one)]
    return {"valid": not errors, "errors": errors, "warnings": warnings}


def describe(subtask: Subtask) -> View:
    return {
        "subtask": subtask.key,
        "title": subtask.title,
        "status": subtask.status,
        "depends_on": list(subtask.depends_on),
        "parallel": subtask.parallel,
        "deliverables": list(subtask.deliverables),
        "path": subtask.path,
    }


def _progress(feature: Feature) -> View:
    counts = {one: len(feature.having(one)) for one in ("pending", "in_progress", "completed", "blocked")}
    total = len(feature.subtasks)
    return {
        "feature": feature.slug,
        "name": feature.name,
        "status": feature.status,
        "total": total,
        **counts,
        "percent": round(100 * counts["completed"] / total) if total else 0,
        "subtasks": [describe(subtask) for subtask in feature.subtasks],
    }


def _with_errors(view: View, features: Iterable[Feature]) -> View:
    errors = [fault for feature in features for fault in feature.faults]
    return {**view, "errors": errors} if errors else view


def _miscount(feature: Feature, key: str, actual: int) -> Iterator[str]:
    if feature.fields and not feature.unreadable and feature.fields.get(key, actual) != actual:
        yield f"{feature.path} has {key} {feature.fields[key]}, but the files give {actual}"


def _schema_errors(feature: Feature) -> Iterator[str]:
    if feature.fields is None and not any(feature.path in fault for fault in feature.unreadable):
        yield f"{feature.path} does not exist"
    yield from _miscount(feature, "subtask_count", len(feature.subtasks))
    for subtask in feature.subtasks:
        if not str(subtask.fields.get("id")).startswith(feature.slug):
            yield f'{subtask.path} should have the id "{feature.slug}-{subtask.seq}"'


def _deviations(feature: Feature) -> Iterator[str]:
    done = len(feature.having("completed"))
    yield from _miscount(feature, "completed_count", done)
    if feature.status == "completed" and done < len(feature.subtasks):
        yield f"{feature.path} is completed with {len(feature.subtasks) - done} of its subtasks left"
    for subtask in feature.subtasks:
        written = subtask.fields
        checks = {
            f"is not named subtask_{subtask.seq}.json": not subtask.path.endswith(f"/subtask_{subtask.seq}.json"),
            f'should have the seq "{subtask.seq}"': written.get("seq") != subtask.seq,
            f'should spell its status "{subtask.status}"': written.get("status") != subtask.status,
            "should list depends_on as two-digit strings": written.get("depends_on") != list(subtask.depends_on),
            "is completed before a dependency": subtask.status == "completed" and bool(feature.waits_for(subtask)),
            "has no acceptance criteria": not subtask.acceptance_criteria,
            "has no deliverables": not subtask.deliverables,
        }
        yield from (f"{subtask.path} {problem}" for problem, found in checks.items() if found)
