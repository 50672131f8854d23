"""File locks that mark the runs in progress, in any process of this machine.

A run's lock is one byte of one empty file. The system frees it when its process dies, however that happens, so there
is nothing to clean up, and a thousand runs at once need one file descriptor.
"""

import os
import sys
import threading
from hashlib import blake2b
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    _lock_bytes, _TAKE, _FREE, _TEST = msvcrt.locking, msvcrt.LK_NBLCK, msvcrt.LK_UNLCK, msvcrt.LK_NBLCK
else:
    _lock_bytes, _TAKE, _FREE, _TEST = os.lockf, os.F_TLOCK, os.F_ULOCK, os.F_TEST


class RunLocks:
    """The locks in one file. Get it with `of`: closing a second descriptor would drop all that the process holds."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._held: set[str] = set()
        self._mutex = threading.Lock()

    @staticmethod
    def of(path: Path) -> "RunLocks":
        real = os.path.realpath(path)
        return _FILES.setdefault(real, RunLocks(real))

    def take(self, run_id: str) -> bool:
        """Takes the run's lock, unless it is held, by this process or another."""
        with self._mutex:
            if run_id in self._held or not self._try(_TAKE, run_id):
                return False
            self._held.add(run_id)
            return True

    def release(self, run_id: str) -> None:
        with self._mutex:
            if run_id in self._held:
                self._held.remove(run_id)
                self._try(_FREE, run_id)

    def held(self, run_id: str) -> bool:
        with self._mutex:
            if run_id in self._held or not self._try(_TEST, run_id):
                return True
            if _TEST == _TAKE:
                self._try(_FREE, run_id)
            return False

    def close_if_idle(self) -> None:
        with self._mutex:
            if self._descriptor is not None and not self._held:
                os.close(self._descriptor)
                self._descriptor = None

    def _try(self, action: int, run_id: str) -> bool:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        # 40 bits make a clash unlikely, and stay within the offsets that file systems allow.
        os.lseek(self._descriptor, int.from_bytes(blake2b(run_id.encode(), digest_size=5).digest()), os.SEEK_SET)
        try:
            _lock_bytes(self._descriptor, action, 1)
        except (BlockingIOError, PermissionError):
            return False
        return True


_FILES: dict[str, RunLocks] = {}


def _forget_inherited() -> None:
    for locks in _FILES.values():
        locks._held, locks._mutex = set(), threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_inherited)
