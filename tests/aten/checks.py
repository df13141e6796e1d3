"""Two ways to hold the adapters to torch: op by op on arrays, and through a whole trace."""

import torch
from torch.utils._pytree import tree_map_only

import tracedmodule as tm
from tracedmodule import aten
from tracedmodule.backends.torch.tensors import to_numpy, to_numpy_dtype
from tracedmodule.runtime.comparison import difference

DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
]


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *tensors):
        return self.function(*tensors)


def arrays(tree):
    return tree_map_only(torch.dtype, to_numpy_dtype, tree_map_only(torch.Tensor, to_numpy, tree))


def values(tree):
    return tree_map_only(aten.Tensor, lambda tensor: tensor.missing or tensor.value, tree)


def name_of(op):
    return f"{op._schema.name}.{op._overloadname}"


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def adapted(op, *args, **kwargs):
    """What the adapter of an ATen overload gives on arrays, and what torch gives."""
    expected = op(*args, **kwargs)
    return values(aten.call(name_of(op), arrays(args), arrays(kwargs))), arrays(expected)


def check_op(op, *args, tolerance=None, **kwargs):
    actual, expected = adapted(op, *args, **kwargs)
    problem = difference(actual, expected, tolerance)
    assert problem is None, problem


def trace(function, *tensors):
    """Trace without replay, which would turn a wrong adapter into a refusal."""
    return tm.trace(Function(function), tensors, {}, check=False)


def check_shapes(function, *cases):
    """Trace at the first case, and match torch at every one. A case is a shape or a tensor, or a list of those."""
    inputs = [
        [randn(*one) if isinstance(one, tuple) else one for one in (case if isinstance(case, list) else [case])]
        for case in cases
    ]
    traced = trace(function, *inputs[0])
    for tensors in inputs:
        problem = difference(traced(*arrays(tensors)), arrays(function(*tensors)))
        assert problem is None, f"{problem}, for {[tuple(x.shape) for x in tensors]}"
    return traced


def op_names(traced):
    """The ops that need a kernel, in order."""
    ops = (getattr(expr, "op", None) for expr in traced.graph.exprs())
    return [op.name for op in ops if op and not op.host]
