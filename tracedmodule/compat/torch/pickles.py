"""Torch's pickles: tensors, plain data, and inert records of objects whose classes a TorchScript archive defines."""

from __future__ import annotations

import functools
from collections import OrderedDict
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from tracedmodule.compat.allowance import malformed, quoted
from tracedmodule.compat.torch.tensors import QuantizedTensor, Storage, Tensors, dtype_named, quantized
from tracedmodule.compat.torch.zip_archive import ZipArchive
from tracedmodule.compat.unpickler import Global, Unpickled, Unpickler
from tracedmodule.errors import FormatError
from tracedmodule.ops.dtypes import Array

_STORAGES = {
    "torch.BoolStorage": "bool",
    "torch.ByteStorage": "uint8",
    "torch.CharStorage": "int8",
    "torch.ShortStorage": "int16",
    "torch.IntStorage": "int32",
    "torch.LongStorage": "int64",
    "torch.HalfStorage": "float16",
    "torch.BFloat16Storage": "bfloat16",
    "torch.FloatStorage": "float32",
    "torch.DoubleStorage": "float64",
    "torch.ComplexFloatStorage": "complex64",
    "torch.ComplexDoubleStorage": "complex128",
    "torch.QInt8Storage": "qint8",
    "torch.QUInt8Storage": "quint8",
    "torch.QInt32Storage": "qint32",
    "torch.storage.UntypedStorage": "uint8",
}
# These give their first argument. The rest are a type's name, or what only training needs.
_WRAPPERS = {
    *(f"torch.jit._pickle.build_{kind}list" for kind in ("int", "double", "bool", "tensor")),
    "torch.jit._pickle.restore_type_tag",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
}
_SCRIPT_CLASSES = "__torch__."


@dataclass(eq=False)
class StoredObject:
    """An object of a class that the archive defines. `state` is its attributes, or what its `__setstate__` takes."""

    class_name: str
    state: Any = None


@dataclass(frozen=True, eq=False)
class StoredEnum:
    class_name: str
    value: int | float | str


@dataclass(frozen=True, eq=False)
class Device:
    name: str


def storage_dtype(storage_type: Any) -> np.dtype[Any]:
    return _storage_dtype(storage_type.name.replace(".cuda.", ".") if type(storage_type) is Global else "?")


@functools.cache
def _storage_dtype(name: str) -> np.dtype[Any]:
    if name not in _STORAGES:
        raise FormatError(f"it holds a storage of the type {quoted(name)}, which is not supported")
    return dtype_named(_STORAGES[name])


class TorchUnpickler(Unpickler):
    """A tensor is an array or a `QuantizedTensor`, and a dtype is a `Global`. Containers may contain themselves."""

    key_types = (Global, StoredEnum, Device)

    def __init__(self, data: bytes | IO[bytes], size: int, tensors: Tensors) -> None:
        super().__init__(data, size)
        self.tensors = tensors

    def persistent(self, identity: Any) -> Storage:
        match identity:
            case ("storage", storage_type, str(key), str(), int()):
                return self.tensors.storage(key, storage_dtype(storage_type))
        raise malformed("it refers to something outside itself that is not a storage")

    def call(self, name: str, args: tuple[Any, ...]) -> Any:
        if name in _WRAPPERS:
            return args[0]
        match name, args:
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2", _:
                return _with_flags(self.tensors.view(*args[:4]), args[6:])
            case "torch._utils._rebuild_tensor_v3", (storage, offset, shape, strides, _, _, Global(name=dtype), *flags):
                array = self.tensors.view(storage, offset, shape, strides, dtype_named(dtype.removeprefix("torch.")))
                return _with_flags(array, tuple(flags))
            case "torch._utils._rebuild_qtensor", (storage, offset, shape, strides, (Global(), *scheme), *_):
                return self._quantized(self.tensors.view(storage, offset, shape, strides), scheme)
            case "torch._tensor._rebuild_from_type_v2", (
                Global(name=rebuild),
                Global(name="torch.Tensor" | "torch.nn.parameter.Parameter"),
                tuple(parts),
                _,
            ) if rebuild.startswith("torch._utils."):  # a tensor with attributes
                return self.call(rebuild, parts)
            case "collections.OrderedDict", ():
                return OrderedDict()
            case "torch.device", (str(kind), *index) if all(type(part) is int for part in index):
                return Device(":".join([kind, *map(str, index)]))
            case "builtins.complex", (float(real), float(imaginary)):
                return complex(real, imaginary)
        if name.startswith(_SCRIPT_CLASSES):  # a NamedTuple
            return args
        raise self.unknown(name)

    def _quantized(self, integers: Array, scheme: list[Any]) -> QuantizedTensor:
        self.copying.spend(sum(len(part) for part in scheme if type(part) is list))
        return quantized(integers, *scheme)

    def call_on_value(self, name: str, value: Any) -> Any:
        if not (name.startswith(_SCRIPT_CLASSES) and type(value) in (int, float, str)):
            raise self.unknown(name)
        return StoredEnum(name, value)

    def instance(self, name: str, args: tuple[Any, ...]) -> Any:
        if args or not name.startswith(_SCRIPT_CLASSES):
            raise self.unknown(name)
        return StoredObject(name)

    def build(self, target: Any, state: Any) -> None:
        if type(target) is not StoredObject:
            return super().build(target, state)
        target.state = state


def _with_flags(array: Array, flags: tuple[Any, ...]) -> Array:
    """Torch can save a conjugate or a negative as the plain tensor and a flag."""
    match flags:
        case (dict(named),):
            conjugated = np.asarray(np.conj(array)) if named.get("conj") else array
            return np.asarray(-conjugated) if named.get("neg") else conjugated
    return array


def read_pickle(archive: ZipArchive, name: str = "data", reader: type[TorchUnpickler] = TorchUnpickler) -> Unpickled:
    """The value of `NAME.pkl`, whose storages are under `NAME/`. Raises only `FormatError`."""
    check_byte_order(archive)
    data = archive.read(f"{name}.pkl")
    return reader(data, len(data), Tensors(lambda key: archive.data(f"{name}/{key}"))).load()


def check_byte_order(archive: ZipArchive) -> None:
    if "byteorder" in archive and archive.read("byteorder") != b"little":
        raise FormatError("it was written on a big-endian machine. Load it with torch, and save it again")
