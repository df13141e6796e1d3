"""The attributes and methods of an ndarray, most of which are NumPy functions by another name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch, dtypes, shaping
from tracedmodule.ops.methods import METHODS
from tracedmodule.ops.numpy_api import indexing, shapes, ufuncs, values
from tracedmodule.ops.numpy_api.registry import FUNCTIONS, call, only, unsupported

_PROPERTIES: dict[str, Callable[[Any], Any]] = {
    "T": shapes.transpose,
    "mT": shapes.matrix_transpose,
    "real": lambda x: FUNCTIONS[np.real](x),
    "imag": lambda x: FUNCTIONS[np.imag](x),
    "size": values.count,
    "itemsize": lambda x: x.dtype.itemsize,
    "nbytes": lambda x: values.count(x) * x.dtype.itemsize,
    "strides": shapes.strides,
    "device": lambda x: "cpu",
}
_LIKE_FUNCTIONS = (
    "all any argmax argmin argpartition argsort choose clip cumprod cumsum diagonal dot max mean min nonzero prod put "
    "ravel repeat round searchsorted squeeze std sum swapaxes take trace var copy"
)


def _one_or_many(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


def _astype(x: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True) -> Any:
    if not np.can_cast(x.dtype, dtypes.as_dtype(dtype), casting):
        only("casting", casting, "unsafe")
    return values.tensor(x, dtypes.as_dtype(dtype))


def _view(x: Any, dtype: Any = None) -> Any:
    return x if dtype is None else F.bitcast(x, dtype)


def _item(x: Any, *index: Any) -> Any:
    return F.item(indexing.getitem(shaping.flatten(x) if len(index) == 1 else x, _one_or_many(index)))


def _tolist(x: Any) -> Any:
    return [_tolist(part) for part in x] if x.ndim else F.item(x)


def _sort(x: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    dispatch.current().assign(x, FUNCTIONS[np.sort](x, axis, kind, stable=stable))


_METHODS: dict[str, Callable[..., Any]] = {
    "astype": _astype,
    "compress": lambda x, condition, axis=None: indexing.compress(condition, x, axis),
    "conj": ufuncs.conj,
    "conjugate": ufuncs.conj,
    "fill": lambda x, value: dispatch.current().assign(x, values.fitted(value, x)),
    "flatten": shapes.ravel,
    "item": _item,
    "reshape": lambda x, *shape, order="C": shapes.reshape(x, _one_or_many(shape), order),
    "sort": _sort,
    "tolist": _tolist,
    "transpose": lambda x, *axes: shapes.transpose(x, _one_or_many(axes) if axes else None),
    "view": _view,
}


def is_method(name: str) -> bool:
    return name in _METHODS or name in _LIKE_FUNCTIONS.split()


def is_property(name: str) -> bool:
    return name in _PROPERTIES


def method(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`x.name(*args, **kwargs)`."""
    adapter = _METHODS.get(name) or FUNCTIONS[getattr(np, name)]
    if name not in METHODS:
        return call(f"ndarray.{name}", adapter, (x, *args), kwargs)
    with dispatch.spelled_as(name):
        return call(f"ndarray.{name}", adapter, (x, *args), kwargs)


def attribute(x: Any, name: str) -> Any:
    """`x.name`, for a tensor."""
    if is_method(name):
        return partial(method, name, x)
    if name in _PROPERTIES:
        return _PROPERTIES[name](x)
    if hasattr(np.ndarray, name):
        raise unsupported(f"ndarray.{name}")
    raise AttributeError(f"a tensor has no attribute {name!r}")


def as_array(value: Any, dtype: Any) -> Any:
    """The real array that C code asks a proxy for."""
    return np.asarray(dispatch.current().concretize(value, "conversion to a real array"), dtype)
