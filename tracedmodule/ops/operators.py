"""The bases that let a proxy act as an array or a Python number.

They only hand each call to `numpy_api`, which is imported on first use because loading and running never need it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from tracedmodule.ops import dispatch, sizes
from tracedmodule.ops.dtypes import DType
from tracedmodule.ops.table import is_scalar
from tracedmodule.ops.types import Symbolic

_ARITHMETIC = "add sub mul truediv floordiv mod divmod pow matmul and or xor lshift rshift"
_COMPARISONS = "eq ne lt le gt ge"


def _spelling() -> Any:
    return import_module("tracedmodule.ops.numpy_api")


class Operable(Symbolic):
    """What tensors and scalars share: NumPy's protocols, and conversions that need the real value."""

    __slots__ = ()
    __hash__ = object.__hash__

    def _operate(self, method: str, *others: Any) -> Any:
        """Python's operator `method`, such as `"__radd__"`, on this value."""
        return _spelling().operator(method, self, *others)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _spelling().ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _spelling().function(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return _spelling().as_array(self, dtype)

    def __bool__(self) -> bool:
        return bool(dispatch.current().concretize(self, "bool()"))

    def __int__(self) -> int:
        return int(dispatch.current().concretize(self, "int()"))

    def __float__(self) -> float:
        return float(dispatch.current().concretize(self, "float()"))

    def __complex__(self) -> complex:
        return complex(dispatch.current().concretize(self, "complex()"))

    def __index__(self) -> int:
        index: int = dispatch.current().concretize(self, "an index").__index__()
        return index


class TensorLike(Operable):
    """A proxy with the operators, indexing, methods and attributes of an ndarray."""

    __slots__ = ()

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements."""
        dtype: DType = self.type.dtype
        return dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.type.shape)

    @property
    def shape(self) -> tuple[Any, ...]:
        return sizes.shape_of(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "type":
            raise AttributeError(name)
        return _spelling().attribute(self, name)

    def __getitem__(self, key: Any) -> Any:
        return _spelling().getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch.current().assign(self, _spelling().updated(self, key, value))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return int(sizes.dim(self, 0))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self.__len__()))


class ScalarLike(Operable):
    """A proxy for a Python bool, int or float, which like those does not widen an array's dtype."""

    __slots__ = ()

    def _operate(self, method: str, *others: Any) -> Any:
        if not all(is_scalar(other) and type(other) is not complex for other in others):
            return super()._operate(method, *others)
        name, operands = method.strip("_"), (self, *others)
        if name[0] == "r" and name[1:] in _ARITHMETIC.split():
            name, operands = name[1:], operands[::-1]
        if name in _DERIVED:
            return _DERIVED[name](*operands)
        return NotImplemented if name == "matmul" else sizes.compute(name, *operands)

    def __floor__(self) -> Any:
        return sizes.compute("floor", self)

    def __ceil__(self) -> Any:
        return sizes.compute("ceil", self)

    def __trunc__(self) -> Any:
        return sizes.compute("trunc", self)

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return sizes.compute("round", self)
        return round(dispatch.current().concretize(self, "round()"), digits)


_DERIVED: dict[str, Callable[..., Any]] = {
    "divmod": lambda a, b: (a // b, a % b),
    "lshift": lambda a, b: a * 2**b,
    "rshift": lambda a, b: a // 2**b,
    "invert": lambda a: -a - 1,
    "pos": lambda a: a + 0,
    "pow": lambda a, b: sizes.compute("pow", a, float(b) if type(b) is int and b < 0 else b),
}


def _install(cls: type, *methods: str) -> None:
    for method in methods:
        setattr(cls, method, lambda self, *others, _method=method: self._operate(_method, *others))


_install(Operable, *(f"__{form}{name}__" for name in _ARITHMETIC.split() for form in ("", "r")))
_install(Operable, *(f"__{name}__" for name in f"{_COMPARISONS} neg pos abs invert".split()))
