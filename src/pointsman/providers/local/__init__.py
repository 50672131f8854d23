"""A Hugging Face model or folder, run on this machine with no key and no server."""

from pointsman.providers.local.adapter import LocalAdapter

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

__all__ = ["DEFAULT_MODEL", "LocalAdapter"]
