"""Reads and writes the files that users keep."""

import os
from pathlib import Path

from pointsman.core.errors import InputError

MEGABYTE = 1_000_000
_FIRST_READ = 32_768


def read_text(path: str | os.PathLike[str], *, limit: int) -> str:
    """The file's UTF-8 text without a byte order mark. A file of more than `limit` bytes is refused."""
    try:
        with open(path, "rb") as file:
            # A read sets aside all the room that it asks for, which costs more than reading a small file does.
            data = file.read(min(limit + 1, _FIRST_READ))
            if len(data) == _FIRST_READ:
                data += file.read(limit + 1 - _FIRST_READ)
        if len(data) > limit:
            raise InputError(f"{path} is larger than the limit of {limit / MEGABYTE:g} MB")
        return data.decode("utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist; check the path") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def write_text(path: str | os.PathLike[str], text: str, *, private: bool = False) -> None:
    """Replaces the file in one step, so that a reader or a crash never sees half of it.

    Its mode is kept, unless it is `private`: then only its owner can read it.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        try:
            with open(
                draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)
            ) as file:
                if target.exists() and not private:
                    draft.chmod(target.stat().st_mode)
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def home() -> Path:
    """`POINTSMAN_HOME`, else the platform's user data folder. It is not created here."""
    if named := os.environ.get("POINTSMAN_HOME"):
        return Path(named).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("pointsman", appauthor=False)
