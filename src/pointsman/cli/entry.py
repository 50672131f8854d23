"""The `pointsman` command's first step. The hook runs on every prompt, so it is dispatched before typer loads."""

import sys


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:2] == ["code", "hook"] and arguments[2:] != ["--help"]:
        from pointsman.coding.hook import main as hook

        sys.exit(hook(arguments[2:]))
    try:
        from pointsman.cli.app import dispatch
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(dispatch(arguments))
