"""`convert --load-weights`: new weights from a safetensors file or a torch checkpoint."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tracedmodule.cli.console import CommandError, escaped, listed
from tracedmodule.compat.torch import load_weights
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.serialization.bare_safetensors import is_safetensors, read_tensors
from tracedmodule.utils import byte_streams

_WRAPPER_PREFIXES = ("module.", "_orig_mod.")  # what DataParallel and torch.compile put before every key


def load_into(model: TracedModule, path: Path) -> None:
    """Give the model the file's weights. A tied weight needs only one of its names."""
    current = model.state_dict()
    given = _state_dict(_read(path), current.keys(), path)
    covered = {id(current[key]) for key in given if key in current}
    missing = [key for key, array in current.items() if id(array) not in covered]
    unknown = [key for key in given if key not in current]
    if missing or unknown:
        faults = {"missing from the file": missing, "not in the model": unknown}
        lines = [f"  {fault}: {listed(keys)}" for fault, keys in faults.items() if keys]
        raise CommandError("\n".join([f"the keys of {escaped(str(path))} are not the model's.", *lines]))
    model.load_state_dict(given, strict=False)


def _read(path: Path) -> Any:
    with byte_streams.opened(path) as source:
        if is_safetensors(source):
            return read_tensors(source)
    return load_weights(path)


def _state_dict(checkpoint: Any, keys: Collection[str], path: Path) -> dict[str, Array]:
    """The checkpoint itself, or the one dict of tensors in it that shares keys with the model."""
    if _holds_tensors(checkpoint):
        return _unwrapped(checkpoint, keys)
    parts = checkpoint.items() if isinstance(checkpoint, dict) else ()
    found = {name: _unwrapped(part, keys) for name, part in parts if _holds_tensors(part)}
    fitting = {name: part for name, part in found.items() if any(key in keys for key in part)} or found
    if len(fitting) != 1:
        has = f"several sets of weights ({escaped(', '.join(map(str, fitting)))})" if fitting else "no state_dict"
        raise CommandError(f"{escaped(str(path))} holds {has}. Save just the model's state_dict in a file of its own")
    return next(iter(fitting.values()))


def _holds_tensors(value: object) -> bool:
    items = value.items() if isinstance(value, dict) else ()
    return bool(items) and all(type(key) is str and isinstance(array, np.ndarray) for key, array in items)


def _unwrapped(state: Mapping[str, Array], keys: Collection[str]) -> dict[str, Array]:
    for prefix in _WRAPPER_PREFIXES:
        if all(key.startswith(prefix) and key not in keys for key in state):
            return _unwrapped({key.removeprefix(prefix): array for key, array in state.items()}, keys)
    return dict(state)
