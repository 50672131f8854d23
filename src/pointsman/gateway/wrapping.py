"""Runs a program through a gateway of its own."""

import asyncio
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pointsman.config.schema import Config, ModelRouting, Rule
from pointsman.gateway.programs import Launch

CHEAP_PHASES = ("delegated", "background")
_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")


def with_cheap_model(config: Config, model: str) -> Config:
    """The config with rules, ahead of its own, that send subagents and chores to `model`."""
    rules = (Rule.read({"match": {"phase": phase}, "route": {"model": model}}, "--cheap") for phase in CHEAP_PHASES)
    return config.model_copy(update={"model_routing": ModelRouting(rules=(*rules, *config.model_routing.rules))})


async def run_program(launch: Launch, executable: str) -> int:
    """The program's exit status, as a shell gives it. It shares this process's terminal and open files."""
    program = await asyncio.create_subprocess_exec(executable, *launch.command[1:], env=launch.env, close_fds=False)
    with _forwarding_signals(program):
        status = await program.wait()
    return status if status >= 0 else 128 - status


@contextmanager
def _forwarding_signals(program: asyncio.subprocess.Process) -> Iterator[None]:
    loop = asyncio.get_running_loop()

    def forward(number: int) -> None:
        # The terminal has sent these to the program too, and many programs take a second one as an order to quit.
        if not (signal.Signals(number).name in _FROM_KEYBOARD and _in_foreground()):
            with suppress(ProcessLookupError, ValueError):
                program.send_signal(number)

    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    before = {each: signal.signal(each, lambda got, _: loop.call_soon_threadsafe(forward, got)) for each in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    if not hasattr(os, "tcgetpgrp"):
        return True
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
