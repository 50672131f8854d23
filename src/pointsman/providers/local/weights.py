"""Finds or downloads a model's files."""

import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pointsman.providers.adapter import ProviderFailure

Notify = Callable[[str], None]

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json")
_OPTIONAL = ("generation_config.json", "chat_template.jinja", "chat_template.json", "model.safetensors.index.json")
_WEIGHTS = re.compile(r"model[\w.-]*\.safetensors")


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
