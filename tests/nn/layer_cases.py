"""Settings and input shapes for every built-in layer."""

from typing import NamedTuple

import numpy as np

import tracedmodule as tm
from tracedmodule.graph import pytree
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.finalize import finish_model
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import dispatch
from tracedmodule.ops.types import TensorType


class LayerCase(NamedTuple):
    name: str
    args: tuple
    kwargs: dict
    inputs: tuple  # a list is the shape of a tensor of floats

    def __str__(self):
        return self.name


def layer(name, *args, **kwargs):
    return lambda *inputs: LayerCase(name, args, kwargs, inputs)


def draw_inputs(case, dtype="float32"):
    random = np.random.default_rng(0)

    def draw(item):
        if isinstance(item, list):
            return np.array(random.normal(0, 3, item), dtype)
        return tuple(map(draw, item)) if isinstance(item, tuple) else item

    return draw(case.inputs)


def model_of(leaf, inputs, dynamic):
    """A loaded model that calls `leaf`, on inputs of which it knows every size or none."""
    model = tm.TracedModule()
    model.leaf = leaf
    builder = Builder(tm.InternalGraph(model))
    signature, arrays = Signature.of(None, inputs, {})
    nodes = [builder.input("x", TensorType(x.dtype, (None,) * x.ndim if dynamic else x.shape)) for x in arrays]
    with dispatch.interpreting(builder):
        builder.finish(signature, leaf(*pytree.fill(pytree.flatten(inputs)[0], nodes)))
    finish_model(model)
    return tm.loads(tm.dumps(model))


def _spatial(n):
    batch, lone = [2, 4, *(7, 6, 5)[:n]], [4, *(7, 6, 5)[:n]]
    yield layer(f"Conv{n}d", 4, 6, 3, 2, 1, groups=2)(batch)
    yield layer(f"Conv{n}d", 4, 2, (4, 3, 2)[:n], padding="same", bias=False)(lone)
    yield layer(f"Conv{n}d", 4, 2, 2, padding="valid", dilation=2)(batch)
    for mode in ("reflect", "replicate", "circular"):
        yield layer(f"Conv{n}d", 4, 2, 3, padding=(2, 0, 1)[:n], padding_mode=mode)(batch)
    yield layer(f"Conv{n}d", 4, 2, 2, padding="same", dilation=3, padding_mode="circular")(lone)
    yield layer(f"ConvTranspose{n}d", 4, 6, 3, 2, 1, 1, groups=2)(batch)
    yield layer(f"ConvTranspose{n}d", 4, 2, 2, 3, dilation=2, bias=False)(lone, (22, 18, 17)[:n])
    yield layer(f"BatchNorm{n}d", 4)(batch)
    yield layer(f"BatchNorm{n}d", 4, 0.1, affine=False, track_running_stats=False)(batch)
    yield layer(f"InstanceNorm{n}d", 4)(batch)
    yield layer(f"InstanceNorm{n}d", 4, affine=True)(lone)
    yield layer(f"InstanceNorm{n}d", 4, affine=True, track_running_stats=True)(batch)
    yield layer(f"MaxPool{n}d", 2)(batch)
    yield layer(f"MaxPool{n}d", 3, 2, 1, 2, return_indices=True, ceil_mode=True)(lone)
    yield layer(f"AvgPool{n}d", 2)(lone)
    yield layer(f"AvgPool{n}d", 3, 2, 1, True, False)(batch)
    yield layer(f"AdaptiveAvgPool{n}d", 1)(batch)
    yield layer(f"AdaptiveAvgPool{n}d", (3, None, 2)[:n])(lone)
    yield layer(f"AdaptiveMaxPool{n}d", 3)(batch)
    yield layer(f"AdaptiveMaxPool{n}d", (4, None, 2)[:n], return_indices=True)(lone)


_PLAIN = "ReLU ReLU6 LeakyReLU PReLU ELU GELU SiLU Sigmoid Tanh Hardswish Hardsigmoid Softplus Softmax LogSoftmax"
CASES = [
    *(layer(name)([2, 3, 4]) for name in f"{_PLAIN} Dropout Identity Flatten".split()),
    *(layer(name)([]) for name in _PLAIN.split()),
    *(case for n in (1, 2, 3) for case in _spatial(n)),
    layer("LeakyReLU", 0.3)([9]),
    layer("PReLU", 3)([2, 3, 4]),
    layer("ELU", 0.5)([9]),
    layer("GELU", "tanh")([9]),
    layer("Softplus", 2, 1)([9]),
    layer("Softmax", -1)([2, 3]),
    layer("LogSoftmax")([2, 3]),
    layer("Flatten", 0, 1)([2, 3, 4]),
    layer("Flatten")([0, 3, 4]),
    layer("Linear", 4, 3)([2, 5, 4]),
    layer("Linear", 4, 3, False)([4]),
    layer("Embedding", 5, 3, -1)(np.array([[0, 4], [2, 2]])),
    layer("AvgPool2d", 2, divisor_override=3)([1, 2, 4, 4]),
    layer("BatchNorm1d", 4, bias=False)([3, 4]),
    layer("GroupNorm", 2, 4)([2, 4, 5]),
    layer("GroupNorm", 1, 4, 0.1, False)([2, 4]),
    layer("LayerNorm", 4)([2, 3, 4]),
    layer("LayerNorm", [3, 4], bias=False)([2, 3, 4]),
    layer("LayerNorm", (3, 4), 0.1, False)([3, 4]),
    layer("RMSNorm", 4)([2, 3, 4]),
    layer("RMSNorm", (3, 4), 0.1, False)([2, 3, 4]),
    layer("RNN", 4, 3)([5, 2, 4]),
    layer("RNN", 4, 3, 2, "relu", False, True, bidirectional=True)([2, 5, 4], [4, 2, 3]),
    layer("GRU", 4, 3, 2, dropout=0.5)([5, 2, 4], [2, 2, 3]),
    layer("GRU", 4, 3, batch_first=True, bidirectional=True)([5, 4], [2, 3]),
    layer("LSTM", 4, 3, bias=False)([5, 4]),
    layer("LSTM", 4, 3, 2, batch_first=True, bidirectional=True)([2, 5, 4]),
    layer("LSTM", 4, 3, 2, bidirectional=True, proj_size=2)([5, 2, 4], ([4, 2, 2], [4, 2, 3])),
    layer("LSTM", 4, 3, bias=False, proj_size=2)([5, 4], ([1, 2], [1, 3])),
]
