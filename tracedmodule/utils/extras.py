"""Importing the packages that are optional."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from tracedmodule.errors import BackendError

_EXTRA_OF = {
    "torch": "torch", "onnx": "onnx", "onnxruntime": "onnx", "transformers": "hub", "huggingface_hub": "hub",
    "safetensors": "hub", "tokenizers": "text", "minijinja": "text", "PIL": "image",
    "soundfile": "audio", "soxr": "audio",
}  # fmt: skip


def import_extra(package: str) -> Any:
    """An optional package, such as "torch", or a `BackendError` that says how to install it."""
    try:
        return import_module(package)
    except ImportError as error:
        raise BackendError(
            f"this needs {package}, which cannot be imported ({error}). "
            f"Install it with: pip install 'tracedmodule[{_EXTRA_OF[package.partition('.')[0]]}]'"
        ) from error
