"""Labels as the store holds them: a JSON pair on each line, so that a search for a line is exact."""

import json
from collections.abc import Mapping
from contextlib import suppress


def labels_text(labels: Mapping[str, str]) -> str:
    return "\n" + "".join(f"{json.dumps(pair)}\n" for pair in sorted(labels.items())) if labels else ""


def read_labels(text: str) -> dict[str, str]:
    with suppress(ValueError, TypeError):
        return dict(map(json.loads, text.split("\n")[1:-1]))
    return {}


def has_labels(wanted: Mapping[str, str] | None) -> tuple[str, list[str]]:
    """An SQL condition on a column `labels`, with its values."""
    lines = [labels_text({name: value}) for name, value in (wanted or {}).items()]
    return " AND ".join(["instr(labels, ?)"] * len(lines)) or "1", lines


def label_value(name: str) -> tuple[str, list[str]]:
    """An SQL expression for one label's value as JSON, or NULL without that label, with its values."""
    opening = f"\n[{json.dumps(name)}, "
    rest = f"substr(labels, nullif(instr(labels, ?), 0) + {len(opening)})"
    return f"substr({rest}, 1, instr({rest}, char(10)) - 2)", [opening, opening]
