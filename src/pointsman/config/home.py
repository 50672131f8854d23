"""Where Pointsman keeps its own data."""

import os
from pathlib import Path


def home() -> Path:
    """`POINTSMAN_HOME`, else the platform's user data folder. It is not created here."""
    if named := os.environ.get("POINTSMAN_HOME"):
        return Path(named).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("pointsman", appauthor=False)
