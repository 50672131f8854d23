"""The command by which a host starts Pointsman."""

import re
import shutil
import sys
import sysconfig
from pathlib import Path

# -P keeps a folder named pointsman in the host's project from being imported in place of this package.
_AS_MODULE = ["-P", "-m", "pointsman"]


def launcher() -> list[str]:
    """An absolute command for this installation, because a host's PATH is seldom the shell's."""
    if script := shutil.which("pointsman", path=sysconfig.get_path("scripts")):
        return [Path(script).absolute().as_posix()]
    return [Path(sys.executable).as_posix(), *_AS_MODULE]


def own_arguments(command: list[str]) -> list[str] | None:
    """What follows the launcher of this or another installation; None for any other command."""
    if command and re.search(r"(?:^|[/\\])pointsman(?:\.exe)?$", command[0], re.IGNORECASE):
        return command[1:]
    return command[4:] if command[1:4] == _AS_MODULE else None
