"""Loads a model into mistral.rs, quantising a large one once and keeping the result."""

import hashlib
import os
import re
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from pointsman.providers.local.weights import Notify, download, named_folder, require_space, weight_files

# Below this size of weights, plain 32-bit arithmetic is both faster and more exact.
QUANTISE_ABOVE = 1_000_000_000
_QUANTISATION = "Q4K"


def load(model: str, notify: Notify, quantise_above: int = QUANTISE_ABOVE) -> tuple[Any, Path]:
    """The engine's runner, and the folder that has the model's tokenizer."""
    folder = named_folder(model)
    kept = _kept_copy(model, folder)
    if not kept.is_dir():
        source = folder or download(model, notify)
        size = sum(file.stat().st_size for file in weight_files(source))
        if size <= quantise_above:
            return _runner(source), source
        require_space(kept.parent, size // 2, f"quantise {model}")
        with _turn(kept, model, notify):
            if not kept.is_dir():
                notify(f"Quantising {model} into {kept.parent}. This happens once, and takes a minute or more.")
                _quantise(source, kept)
    return _runner(kept, from_uqff=[str(file) for file in sorted(kept.glob("*.uqff"))]), kept


def _kept_copy(model: str, folder: Path | None) -> Path:
    """A Hub model is known by its name, so that its download can be deleted. A folder is known by its files."""
    files = sorted(file for file in folder.iterdir() if file.is_file()) if folder else []
    state = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    identity = repr((state or model, _QUANTISATION, version("mistralrs").split(".")[:2]))
    label = re.sub(r"[^\w.-]", "-", folder.name if folder else model)[:60]
    named = os.environ.get("POINTSMAN_CACHE")
    cache = Path(named).expanduser().absolute() if named else user_cache_path("pointsman", appauthor=False)
    return cache / "models" / f"{label}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"


def _turn(kept: Path, model: str, notify: Notify) -> Any:
    lock = FileLock(f"{kept}.lock")
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        notify(f"Waiting for another process to quantise {model}.")
        return lock.acquire()


def _quantise(source: Path, kept: Path) -> None:
    """The copy gets its name only when it is whole. What an interrupted try left is cleared by the next."""
    draft = Path(f"{kept}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    _runner(source, _QUANTISATION, write_uqff=str(draft / "model.uqff"))
    for file in draft.iterdir():
        with open(file, "rb+") as written:
            os.fsync(written.fileno())
    draft.rename(kept)


def _runner(folder: Path, quantisation: str | None = None, **files: Any) -> Any:
    import mistralrs

    engine: Any = mistralrs
    # Sixteen bits halve the memory that quantising needs, but are several times slower to compute with.
    precision = engine.ModelDType.BF16 if quantisation else engine.ModelDType.F32
    which = engine.Which.Plain(str(folder), dtype=precision, **files)
    # Each cached prompt holds its whole attention state, which can be a gigabyte.
    return engine.Runner(which, in_situ_quant=quantisation, token_source="none", prefix_cache_n=2)
