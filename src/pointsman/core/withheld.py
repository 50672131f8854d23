"""What a run's record leaves out."""

from typing import Any

# Stands for a secret or a Python object, which only the caller can give again.
WITHHELD = "<withheld>"


def has_withheld(described: Any) -> bool:
    if isinstance(described, dict):
        return any(map(has_withheld, described.values()))
    if isinstance(described, list):
        return any(map(has_withheld, described))
    return isinstance(described, str) and described.startswith(WITHHELD)


def needs_python(setup: dict[str, Any]) -> bool:
    """Whether a run with this recorded setup had objects that the command cannot give it again."""
    config = setup.get("config", {})
    own = config.get("agents") if setup.get("config_file") else config
    return bool(setup.get("needs")) or has_withheld([own, setup.get("options")])
