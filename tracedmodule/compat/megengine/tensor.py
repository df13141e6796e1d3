"""What the adapters know of one of MegEngine's tensors while a graph is converted."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import attrs
import numpy as np

from tracedmodule.compat.megengine.errors import Unsupported, supported
from tracedmodule.compat.pickled_arrays import Quantised
from tracedmodule.ops import catalog as F
from tracedmodule.ops import sizes
from tracedmodule.ops.dtypes import FLOAT32, Array, DType
from tracedmodule.ops.types import Shape, Symbolic, TensorType, type_of

INT32: DType = np.dtype("int32")
MAX_SIZES = 8  # MegEngine's tensors have at most 7 axes
_MAX_NAMES = 100


class QParams(NamedTuple):
    """The grid to which a float tensor is rounded in quantisation-aware training."""

    scale: float
    zero_point: float
    qmin: int
    qmax: int
    symmetric_int8: bool


@attrs.define(eq=False)
class _Identity:
    """What the `Tensor`s that are one object to MegEngine have in common."""

    names: list[Tensor]
    is_state: bool = False
    written: bool = False


class Tensor:
    """An array or a Node, with what MegEngine keeps beside it. It is mutable, as `+=` needs.

    MegEngine computes with sizes as int32 tensors. Here such a tensor holds `sizes`, each an int or a size Node, and
    becomes a real tensor only if something needs one.
    """

    def __init__(self, stored: Any, quantised: Quantised | None = None) -> None:
        self._stored, self.quantised = stored, quantised
        self.type: TensorType = TensorType(INT32, ()) if stored is None else type_of(stored)
        self.sizes: tuple[Any, ...] | None = None
        self.qparams: QParams | None = None
        self.example: tuple[int, ...] | None = None  # its shape when MegEngine traced it
        self.identity = _Identity([self])

    @staticmethod
    def of_sizes(values: Iterable[Any], rank: int = 1) -> Tensor:
        """An int32 vector of sizes, or with `rank=0` a single one."""
        tensor = Tensor(None)
        tensor.sizes = tuple(v if isinstance(v, Symbolic) else wrapped(v, INT32) for v in values)
        tensor.type = TensorType(INT32, (len(tensor.sizes),) * rank)
        return tensor

    @staticmethod
    def constant(array: Array, quantised: Quantised | None = None) -> Tensor:
        """A tensor that no edit of the weights can change. 64-bit values become 32-bit ones."""
        if array.dtype.itemsize == 8 and array.dtype.kind in "iuf":
            array = array.astype(FLOAT32 if array.dtype.kind == "f" else INT32)
        tensor = Tensor(array, quantised)
        if array.dtype == INT32 and array.ndim <= 1 and array.size <= MAX_SIZES and not quantised:
            tensor.sizes = tuple(array.ravel().tolist())
        return tensor

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def static_shape(self) -> Shape:
        return self.type.shape

    @property
    def stored(self) -> Any:
        """The elements as they are stored: for a quantised tensor, the integers."""
        if self._stored is None:
            self._stored = _from_sizes(self.sizes, self.rank)
        return self._stored

    @property
    def value(self) -> Any:
        """The elements, for an adapter that does not know about quantised dtypes."""
        supported(self.quantised is None, "it is given a quantised tensor")
        return self.stored

    def to(self, dtype: DType) -> Any:
        """`value` in another dtype."""
        if self.sizes is not None and self._stored is None and self.rank == 0 and dtype.kind == "f":
            return F.full((), self.sizes[0], dtype)
        return cast(self.value, dtype)

    def dim(self, axis: int) -> Any:
        known = self.static_shape[axis]
        return sizes.dim(self.stored, axis) if known is None else known

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self.dim, range(self.rank)))

    def like(self, stored: Any) -> Tensor:
        """A tensor of this one's dtype, quantised or not, with other elements."""
        return Tensor(stored, self.quantised)

    def copy(self) -> Tensor:
        """An equal tensor that later writes to this one leave alone."""
        other = Tensor(None)
        other._take(self)
        return other

    def reset(self, other: Tensor) -> Tensor:
        """Hold `other`'s elements from now on, under every name that this tensor has."""
        supported(not self.identity.is_state, "it writes to a module's weight or buffer, which a call never does here")
        supported(len(self.identity.names) <= _MAX_NAMES, "it writes to a tensor that has too many names")
        for name in self.identity.names:
            name._take(other)
        self.identity.written = True
        return self

    def renamed(self, stored: Any) -> Tensor:
        """This very tensor, as the result `stored` of a module that returns its input."""
        other = self.like(stored)
        other.qparams, other.identity = self.qparams, self.identity
        self.identity.names.append(other)
        return other

    def _take(self, other: Tensor) -> None:
        self._stored, self.quantised, self.type = other._stored, other.quantised, other.type
        self.sizes, self.example = other.sizes, other.example

    def as_sizes(self) -> tuple[Any, ...]:
        """Each element of a scalar or a short vector as a size."""
        if self.sizes is not None:
            return self.sizes
        supported(self.rank <= 1, "sizes are given as a matrix")
        integers = self.to(INT32)
        if self.rank == 0:
            return (F.item(integers),)
        count = self.traced_dim(0)
        supported(count <= MAX_SIZES, "it is given too many sizes")
        sizes.assume(sizes.compute("eq", self.dim(0), count), f"a vector of sizes had {count} elements when traced")
        return tuple(F.item(F.select(integers, 0, index)) for index in range(count))

    def traced_dim(self, axis: int) -> int:
        """The size that an axis has always, or else the one that it had when traced."""
        known = self.static_shape[axis]
        if known is not None:
            return known
        if self.example is None or len(self.example) != self.rank:
            raise Unsupported("the rank of its result depends on a size that the file does not record")
        return self.example[axis]


def _from_sizes(values: tuple[Any, ...] | None, rank: int) -> Any:
    if values is None:
        raise Unsupported("it uses a by-product of one of MegEngine's kernels")
    if not any(isinstance(value, Symbolic) for value in values):
        return np.array(values if rank else values[0], INT32)
    parts = [F.full((), value, INT32) for value in values]
    return F.stack(parts) if rank else parts[0]


def wrapped(number: int, dtype: DType) -> int:
    """An integer as C converts it to an integer dtype."""
    bounds = np.iinfo(dtype)
    return int((number - bounds.min) % 2**bounds.bits + bounds.min)


def cast(value: Any, dtype: DType) -> Any:
    return value if type_of(value).dtype == dtype else F.astype(value, dtype)


def promoted(dtypes: Iterable[DType]) -> DType:
    """The dtype in which MegEngine's operators combine tensors: the widest of one kind, and otherwise float32."""
    given = set(dtypes)
    kinds = {dtype.kind for dtype in given}
    supported(kinds != {"i", "u"}, "it mixes signed and unsigned integers")
    if len(kinds) == 1 or "c" in kinds:
        return max(given, key=lambda dtype: dtype.itemsize)
    return FLOAT32


def together(*tensors: Tensor) -> list[Any]:
    """The values of tensors, in their promoted dtype."""
    dtype = promoted(tensor.dtype for tensor in tensors)
    return [tensor.to(dtype) for tensor in tensors]
