"""Finds or downloads a model and loads it into mistral.rs, quantising a large one once and keeping the result."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pointsman.providers.adapter import ProviderFailure
from pointsman.providers.listings import cache_folder

Notify = Callable[[str], None]

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json")
_OPTIONAL = ("generation_config.json", "chat_template.jinja", "chat_template.json", "model.safetensors.index.json")
_WEIGHTS = re.compile(r"model[\w.-]*\.safetensors")
# Below this size of weights, plain 32-bit arithmetic is both faster and more exact.
QUANTISE_ABOVE = 1_000_000_000
_QUANTISATION = "Q4K"


def named_folder(model: str) -> Path | None:
    """The folder that `model` names, or None if it is a name on the Hub."""
    folder = Path(os.path.expanduser(model))
    if model and os.path.isdir(folder):
        if missing := _missing_from(folder):
            raise ProviderFailure("unavailable", f"the model folder {model} has no {missing}")
        return folder.resolve()
    if not _HUB_NAME.fullmatch(model):
        raise ProviderFailure(
            "unavailable", f'"{model}" is neither a folder nor a Hugging Face name such as OWNER/MODEL; check it'
        )
    return None


def weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.safetensors"))


def download(model: str, notify: Notify) -> Path:
    """The model's folder in the Hugging Face cache. A model that is already there needs no network."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(model, "config.json")
    if isinstance(config, str) and not _missing_from(Path(config).parent):
        return Path(config).parent
    try:
        return _fetch(model, notify)
    except ProviderFailure:
        raise
    except Exception as error:  # The client raises its own errors, its HTTP library's and the system's.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            cause = f"HTTP {status}; check the name, and set HF_TOKEN if the model is gated or private"
        else:
            cause = f"{str(error).strip().partition(chr(10))[0][:200]}; check the network and try again"
        raise ProviderFailure("unavailable", f"cannot download {model}: {cause}") from None


def _fetch(model: str, notify: Notify) -> Path:
    from huggingface_hub import constants, hf_hub_download, model_info

    offered = [each.rfilename for each in model_info(model, timeout=30).siblings or ()]
    weights = [name for name in offered if _WEIGHTS.fullmatch(name)]
    if not weights or not set(_DESCRIPTIONS) <= set(offered):
        raise ProviderFailure(
            "unavailable", f"{model} is not a chat model with safetensors weights and a tokenizer.json; name another"
        )
    # Weights come last, so that a folder that has them all is complete.
    names = [name for name in (*_DESCRIPTIONS, *_OPTIONAL) if name in offered] + weights
    planned = (hf_hub_download(model, name, dry_run=True) for name in weights)
    size = sum(each.file_size or 0 for each in planned if each.will_download)
    cache = Path(constants.HF_HUB_CACHE)
    require_space(cache, size, f"download {model}")
    notify(f"Downloading {model} ({gigabytes(size)}) to {cache}. This happens once.")
    return [Path(hf_hub_download(model, name)) for name in names][0].parent  # noqa: RUF015


def require_space(folder: Path, size: int, purpose: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if (free := shutil.disk_usage(folder).free) < size:
        raise ProviderFailure(
            "unavailable", f"cannot {purpose}: it needs {gigabytes(size)}, and {folder} has {gigabytes(free)} free"
        )


def gigabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def _missing_from(folder: Path) -> str | None:
    names = list(_DESCRIPTIONS)
    with suppress(FileNotFoundError):
        names += json.loads((folder / "model.safetensors.index.json").read_bytes())["weight_map"].values()
    absent = next((name for name in names if not (folder / name).is_file()), None)
    return absent or (None if weight_files(folder) else "safetensors weights")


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
        with _lock(kept, model, notify):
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
    return cache_folder() / "models" / f"{label}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"


def _lock(kept: Path, model: str, notify: Notify) -> Any:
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
