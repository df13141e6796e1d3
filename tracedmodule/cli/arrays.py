"""Arrays in .npy and .npz files."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tracedmodule.cli.console import CommandError, escaped
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.types import type_of
from tracedmodule.utils.atomic_write import atomic_write

Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]

_INTEGER = re.compile(r"[-+]?\d{1,100}", re.ASCII)
_FLOAT = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|nan)", re.ASCII | re.IGNORECASE)
_BOOLS = {"true": True, "false": False}
_MAGIC = (np.lib.format.MAGIC_PREFIX, b"PK")


def _split(option: str) -> tuple[str | None, Path]:
    """The two parts of `[NAME=]FILE`. A file's own name may have a `=` in it."""
    name, _, file = option.partition("=")
    return (name, Path(file)) if name and file and not Path(option).exists() else (None, Path(option))


def files_of(options: Iterable[str]) -> list[Path]:
    return [_split(option)[1] for option in options]


def read(options: Iterable[str]) -> Arguments:
    """The arrays and numbers that `--input` options give by position and by name. Nothing is unpickled."""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for given_name, path in map(_split, options):
        number = None if path.exists() else _number(str(path))
        entries: list[tuple[str | None, Any]] = _entries(path) if number is None else [(None, number)]
        if given_name is not None:
            if len(entries) != 1:
                raise CommandError(f"{escaped(str(path))} holds {len(entries)} arrays, so it cannot be one input")
            entries = [(given_name, entries[0][1])]
        for name, array in entries:
            if name is None:
                args.append(array)
            elif name in kwargs:
                raise CommandError(f"the input {name!r} is given twice")
            else:
                kwargs[name] = array
    return tuple(args), kwargs


def _number(text: str) -> bool | int | float | None:
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else _BOOLS.get(text.lower())


def _entries(path: Path) -> list[tuple[str | None, Array]]:
    """A file's arrays, each with its name if it has one. `np.savez` calls those without one arr_0, arr_1, ..."""
    with path.open("rb") as stream:
        try:
            stored = _stored(stream)
        except Exception as error:  # damage surfaces in zipfile, zlib, NumPy or the parser of its headers
            raise CommandError(f"cannot read {escaped(str(path))}: {error}") from error
    unnamed: list[tuple[str | None, Array]] = []
    while (key := f"arr_{len(unnamed)}") in stored:
        unnamed.append((None, stored.pop(key)))
    return [*unnamed, *stored.items()]


def _stored(stream: io.BufferedReader) -> dict[str, Array]:
    if not stream.peek().startswith(_MAGIC):  # NumPy would take it for a pickle, and suggest loading it
        raise ValueError("it is not an .npy or .npz file")
    loaded = np.load(stream if stream.seekable() else io.BytesIO(stream.read()), allow_pickle=False)
    stored = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    if not stored:
        raise ValueError("it holds no arrays")
    return {name: _tensor(array) for name, array in stored.items()}


def _tensor(stored: Any) -> Array:
    if not isinstance(stored, np.ndarray):
        raise ValueError("it is a zip archive, but not of arrays")
    if stored.dtype == np.dtype("V2"):  # what `np.save` makes of bfloat16
        return stored.view(dtypes.from_name("bfloat16"))
    return stored.astype(dtypes.as_dtype(stored.dtype), copy=False)


def described(given: Arguments) -> str:
    """Arrays as they stand in a call, such as `(float32[2, 3], mask=bool[2])`."""
    args, kwargs = given
    parts = [*(str(type_of(array)) for array in args), *(f"{name}={type_of(array)}" for name, array in kwargs.items())]
    return escaped(f"({', '.join(parts)})")


def portable(array: Array) -> Array:
    """The array in a dtype that NumPy knows by itself: bfloat16 becomes float32, which loses nothing."""
    return array.astype(np.float32) if dtypes.name_of(array.dtype) == "bfloat16" else array


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write an .npz file. (`np.savez` would take arrays called "file" and "allow_pickle" for its own arguments.)"""
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, portable(array), allow_pickle=False)
