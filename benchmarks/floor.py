"""The least that a call on NumPy could take: its matrix products alone, as plain calls of `np.matmul`."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

import tracedmodule as tm
from tracedmodule.runtime.observers import Event

_BLOCK = 2**16  # elements, for each row on the left


def _operands(name: str, inputs: tuple[np.ndarray, ...], result: np.ndarray) -> Iterator[tuple[object, object]]:
    """The two sides of each of an op's products: a weight as itself, and anything else as its shape."""
    if name in ("linear", "matmul"):
        x, y = inputs[0], inputs[1].T if name == "linear" else inputs[1]
        yield ((math.prod(x.shape[:-1]), x.shape[-1]), y) if y.ndim == 2 else (x.shape, y.shape)
    elif name == "conv" and inputs[1].shape[1] == inputs[0].shape[1]:  # a depthwise one is no matrix product
        filters = inputs[1].reshape(len(inputs[1]), -1)
        yield filters, (len(result), filters.shape[1], math.prod(result.shape[2:]))
    elif name == "attention":
        (*heads, length, width), keys = inputs[0].shape, inputs[1].shape[-2]
        yield (*heads, length, width), (*heads, width, keys)
        yield (*heads, length, keys), (*heads, keys, result.shape[-1])


def _with_bfloat16(x: np.ndarray, y: np.ndarray) -> None:
    """`x @ y`, where a shift of its bits first widens each block of `y`, into a buffer that stays in the cache."""
    step = max(1, _BLOCK * len(x) // len(y))
    buffer = np.empty((min(step, y.shape[1]), len(y)), np.uint32)
    for start in range(0, y.shape[1], step):
        bits = buffer[: y.shape[1] - start]
        np.copyto(bits, y.T[start : start + step].view(np.uint16))
        bits <<= 16
        np.matmul(x, bits.view(np.float32).T)


def matrix_products(call: Callable[[], object]) -> Callable[[], None]:
    """A function that does the products of the models in `call()` in float32, on BLAS's threads, and nothing else."""
    pairs: list[list[np.ndarray]] = []
    ones = functools.cache(lambda shape: np.ones(shape, "f4"))

    def end(event: Event, _: object) -> None:
        for sides in _operands(event.name, event.inputs, event.outputs[0]):
            pairs.append([ones(side) if type(side) is tuple else side for side in sides])

    with tm.observe(None, end, scopes=["op"], needs_inputs=True, needs_outputs=True):
        call()

    def products() -> None:
        for x, y in pairs:
            (np.matmul if y.itemsize == 4 else _with_bfloat16)(x, y)

    return products
