"""Products with quantised weights on ONNX Runtime's own kernels, which keep them small. The arithmetic is float32.

Left to itself, ONNX Runtime would fold the decomposition into a float32 copy of the weight.
"""

from __future__ import annotations

import numpy as np

from tracedmodule.backends.onnx.graph import Value, check, current, emit_all
from tracedmodule.backends.program import Program, Step, Var, new_var
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT32, Array
from tracedmodule.ops.sizes import dim
from tracedmodule.ops.types import TensorType, type_of

DOMAIN = "com.microsoft"
_GROUPS = (256, 128, 64, 32, 16)  # the sizes that `MatMulNBits` takes
_LARGEST_SCALE = 1e30  # so that half of a value cannot overflow where the whole does not
_IN_FLOAT32 = 1  # its accuracy level; others round the activations


class SmallWeights:
    """Translates the steps of one program. Give it each step in order."""

    def __init__(self, program: Program, *, is_decoding: bool) -> None:
        self._arrays = {id(var): var.constant for var in program.constants}
        self._is_decoding = is_decoding

    def product(self, step: Step, args: tuple[Value, ...]) -> Value | None:
        """The result of a step that is such a product, or else None."""
        if step.op is F.transpose and (array := self._array(step.args[0])) is not None:
            self._arrays[id(step.outputs[0])] = array.transpose(step.argument("axes"))
        if step.op is not F.quantized_linear:
            return None
        x, bias = args[0], args[4]
        weight, scale, zero = map(self._array, step.args[1:4])
        if x.dtype != FLOAT32 or weight is None or scale is None or not weight.size or x.ndim < 2:
            return None
        if (zero is None and step.args[3] is not None) or not abs(scale).max() < _LARGEST_SCALE:
            return None
        result = self._product(x, weight, scale, zero)
        if result is None or bias is None:
            return result
        check(dim(bias, 0) == len(weight))
        return result + bias

    def _array(self, var: Var | None) -> Array | None:
        return self._arrays.get(id(var))

    def _product(self, x: Value, weight: Array, scale: Array, zero: Array | None) -> Value | None:
        if zero is not None:
            fits = zero.max() < 16 and 2 * weight.shape[1] // scale.shape[1] in _GROUPS
            return _with_int4(x, weight, scale, zero) if fits else None
        group = next((size for size in _GROUPS if weight.shape[1] % size == 0), None)
        return _in_halves(x, weight, scale, group) if group and self._has_few_rows(x) else _widened(x, weight, scale)

    def _has_few_rows(self, x: Value) -> bool:
        """While decoding, one dynamic axis is the batch, and a second would be a prompt's length."""
        long_axes = [size for size in x.type.shape[:-1] if size != 1]
        return not long_axes or (self._is_decoding and long_axes == [None])


def _stored(array: Array) -> Value:
    return new_var(type_of(array), current().initializer(np.ascontiguousarray(array), "packed"))


def _result_type(x: Value, count: int) -> list[TensorType]:
    return [x.type.with_shape((*x.type.shape[:-1], count))]


def _packed(values: Array) -> Array:
    """Two values of four bits in each byte, the first in the low bits."""
    pairs = np.pad(values, ((0, 0), (0, 1))) if values.shape[1] % 2 else values
    packed: Array = pairs[:, 0::2] | pairs[:, 1::2] << 4
    return packed


def _with_int4(x: Value, packed: Array, scale: Array, zero: Array) -> Value:
    (count, groups), width = scale.shape, 2 * packed.shape[1]
    check(dim(x, -1) == width)
    inputs = [x, *map(_stored, (packed.reshape(count, groups, -1), scale, _packed(zero)))]
    sizes = {"K": width, "N": count, "bits": 4, "block_size": width // groups}
    return emit_all("MatMulNBits", inputs, _result_type(x, count), domain=DOMAIN, accuracy_level=_IN_FLOAT32, **sizes)[
        0
    ]


def _in_halves(x: Value, weight: Array, scale: Array, group: int) -> Value:
    """An int8 is 16 times its high four bits plus its low four. Only for four bits is there a quick float32 kernel."""
    count, groups = len(weight), weight.shape[1] // group
    unsigned = weight.view(np.uint8) ^ 0x80  # which adds 128, and so 8 to the high bits
    packed = np.concatenate([_packed(unsigned >> 4), _packed(unsigned & 15)])
    scales = np.concatenate([16 * scale, scale]).repeat(groups, 1)
    zeros = np.repeat(np.array([[8] * groups, [0] * groups], np.uint8), count, 0)
    both = _with_int4(x, packed, scales, zeros)
    high, low = emit_all("Split", [both], _result_type(x, count) * 2, axis=-1, num_outputs=2)
    return high + low


def _widened(x: Value, weight: Array, scale: Array) -> Value:
    """With many rows, widening the weight in each call is a small part of the work.

    A `MatMul` here would be fused with the widening, into a kernel that rounds the activations.
    """
    floats = [TensorType(FLOAT32, weight.shape)]
    (wide,) = emit_all("DequantizeLinear", [_stored(weight), _stored(scale[:, 0])], floats, axis=0)
    return emit_all("FusedMatMul", [x, wide], _result_type(x, len(weight)), domain=DOMAIN, transB=1)[0]
