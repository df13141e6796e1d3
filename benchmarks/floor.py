"""The least that a call on NumPy could take: its matrix products alone, as plain calls of `np.matmul`."""

import math
from collections.abc import Callable, Iterator

import numpy as np

import tracedmodule as tm
from tracedmodule.runtime.observers import Event

Shape = tuple[int, ...]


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


def matrix_products(call: Callable[[], object]) -> Callable[[], None]:
    """A function that does the products of the float32 models in `call()`, on BLAS's own threads, and nothing else."""
    pairs: list[list[np.ndarray]] = []
    ones: dict[Shape, np.ndarray] = {}

    def as_array(side: object) -> np.ndarray:
        return ones.setdefault(side, np.ones(side, "f4")) if type(side) is tuple else side

    def end(event: Event, _: object) -> None:
        pairs.extend([*map(as_array, sides)] for sides in _operands(event.name, event.inputs, event.outputs[0]))

    with tm.observe(None, end, scopes=["op"], needs_inputs=True, needs_outputs=True):
        call()

    def products() -> None:
        for x, y in pairs:
            np.matmul(x, y)

    return products
