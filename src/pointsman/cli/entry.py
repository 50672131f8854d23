"""The `pointsman` entry point. The hook runs on every prompt, so it is dispatched before typer loads."""

import sys


def main() -> None:
    arguments = sys.argv[1:]
    words = [argument for argument in arguments if not argument.startswith("-")]
    if words[:2] == ["code", "hook"] and arguments[2:] != ["--help"]:
        from pointsman.coding.hook import main as hook

        sys.exit(hook(arguments[arguments.index("hook") + 1 :]))
    try:
        from pointsman.cli.app import dispatch
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(dispatch(arguments))
