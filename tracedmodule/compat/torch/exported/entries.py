"""Where each release of torch puts a program, its weights and its extra files."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracedmodule.compat.allowance import malformed, quoted
from tracedmodule.compat.torch.exported import schema
from tracedmodule.compat.torch.exported.schema import Json, typed
from tracedmodule.compat.torch.pickles import check_byte_order, read_pickle
from tracedmodule.compat.torch.tensors import Tensors
from tracedmodule.compat.torch.zip_archive import ZipArchive
from tracedmodule.errors import FormatError
from tracedmodule.ops.dtypes import Array

_OLD_PROGRAM = "serialized_exported_program.json"


class Contents(NamedTuple):
    program: Json
    weights: dict[str, Array]  # the `state_dict`
    constants: dict[str, Array]  # all other tensors
    extra_files: dict[str, bytes]


def read_contents(archive: ZipArchive) -> Contents:
    if _OLD_PROGRAM in archive:
        program = _program(archive, _OLD_PROGRAM)
        weights, constants = (_pickled(archive, f"serialized_{part}.pt") for part in ("state_dict", "constants"))
        return Contents(program, weights, constants, archive.files("extra_files/"))
    check_byte_order(archive)
    model = _model_name(archive)
    program = _program(archive, f"models/{model}.json")
    weights, constants = (_payloads(archive, part, model) for part in ("weights", "constants"))
    return Contents(program, weights, constants, archive.files("extra/"))


def _program(archive: ZipArchive, name: str) -> Json:
    program = schema.parse(archive.read(name))
    schema.check_version(program)
    return program


def _model_name(archive: ZipArchive) -> str:
    names = [name.removeprefix("models/").removesuffix(".json") for name in archive.names("models/")]
    if not names:
        raise FormatError(
            "it holds no exported program, perhaps only AOTInductor's machine code. Use torch.export.save"
        )
    if len(names) > 1 and "model" not in names:
        listed = ", ".join(map(quoted, names[:5]))
        raise FormatError(f"it holds several programs ({listed}). Save the one that you need with torch.export.save")
    return names[0] if len(names) == 1 else "model"


def _dense(name: object, value: object) -> Array:
    if not isinstance(value, np.ndarray):
        raise FormatError(f"its weight {quoted(str(name))} is not a plain tensor, and only those are supported")
    return value


def _pickled(archive: ZipArchive, name: str) -> dict[str, Array]:
    """A dict of tensors that `torch.save` wrote. An empty one may be an empty entry."""
    if not archive.size_of(name):
        return {}
    tensors = read_pickle(archive.nested(name)).value
    if not isinstance(tensors, dict):
        raise malformed(f"{quoted(name)} holds no dict of tensors")
    return {typed(path, str): _dense(path, value) for path, value in tensors.items()}


def _payloads(archive: ZipArchive, part: str, model: str) -> dict[str, Array]:
    folder = f"data/{part}"
    if f"{folder}/{model}.pt" in archive:  # torch 2.8
        return _pickled(archive, f"{folder}/{model}.pt")
    tensors = Tensors(lambda key: archive.data(f"{folder}/{key}"))
    config = schema.parse(archive.read(f"{folder}/{model}_{part}_config.json"))["config"]
    return {path: _dense(path, _payload(tensors, payload)) for path, payload in config.items()}


def _payload(tensors: Tensors, payload: Json) -> Array | None:
    recorded = payload["tensor_meta"]
    if payload["use_pickle"] or recorded["layout"] != schema.STRIDED:  # a subclass, or an object of a C++ class
        return None
    storage = tensors.storage(typed(payload["path_name"], str), schema.dtype_of(recorded["dtype"]))
    shape, strides = ([size["as_int"] for size in recorded[key]] for key in ("sizes", "strides"))
    return tensors.view(storage, recorded["storage_offset"]["as_int"], shape, strides)
