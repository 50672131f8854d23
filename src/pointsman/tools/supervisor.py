"""Runs a command, and kills all that it started when it ends, when its time is up, or when Pointsman has died.

It is a process of its own, since a killed Pointsman can clean up nothing. It imports little, to start quickly.
"""

import os
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.1


def supervise(parent: int, seconds: float, command: list[str]) -> int:
    """The command's exit status. If its time ran out, this process ends by SIGALRM instead."""
    if sys.platform == "linux":
        import ctypes

        # Orphans then become this process's children, even those that left the group.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    deadline, late = time.monotonic() + seconds, False

    def check(number: int, _: object) -> None:
        nonlocal late
        late = time.monotonic() >= deadline
        if late or number != signal.SIGALRM or os.getppid() != parent:
            _kill(-child)

    watched = (signal.SIGALRM, signal.SIGTERM, signal.SIGHUP)
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    # Python ignores the last two, and its children would inherit that.
    defaults = (*watched, signal.SIGPIPE, signal.SIGXFSZ)
    child = os.posix_spawn(command[0], command, os.environ, setpgroup=0, setsigmask=(), setsigdef=defaults)
    for number in watched:
        signal.signal(number, check)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, _POLL_SECONDS), _POLL_SECONDS)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, watched)
    while (ended := os.wait())[0] != child:
        pass
    signal.setitimer(signal.ITIMER_REAL, 0)
    _kill(-child)
    _kill_orphans()
    if late:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGALRM)
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:
        return False
    return True


def _kill_orphans() -> None:
    """A generation at a time: the children of each one killed are adopted in turn."""
    try:
        os.waitpid(-1, os.WNOHANG)  # Raises if there is no child, which is the usual case.
        while killed := [pid for pid in os.listdir("/proc") if _is_child(pid) and _kill(int(pid))]:
            for pid in killed:
                os.waitpid(int(pid), 0)
    except OSError:
        return


def _is_child(pid: str) -> bool:
    try:
        with open(f"/proc/{int(pid)}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[1]) == os.getpid()
    except (OSError, ValueError, IndexError):
        return False


if __name__ == "__main__":
    sys.exit(supervise(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]))
