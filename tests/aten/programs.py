"""Programs that call ATen ops by name, run by torch and by `aten.call`: eagerly, and recorded with dynamic sizes.

A program takes its ops as its first argument, and then its tensors.
"""

import functools
import importlib.util
import operator

import pytest
import torch
from torch.utils._pytree import tree_map_only

import tracedmodule as tm
from tests.aten.checks import arrays, randn, values
from tracedmodule import aten
from tracedmodule.runtime.comparison import difference

BACKENDS = ["numpy", "torch", *(["onnxruntime"] if importlib.util.find_spec("onnxruntime") else [])]


class Torch:
    getitem, setitem = staticmethod(operator.getitem), staticmethod(operator.setitem)

    def __getattr__(self, name):
        return getattr(torch.ops.aten, name)


class Ours:
    def getitem(self, x, key):
        return aten.getitem(x, arrays(key))

    def setitem(self, x, key, value):
        aten.setitem(x, arrays(key), arrays(value))

    def __getattr__(self, name):
        return lambda *args, **kwargs: aten.call(name, arrays(args), arrays(kwargs))


def run(program, *inputs):
    handles = [aten.Tensor(x, frozen="it writes to an input", contiguous=True) for x in inputs]
    return values(program(Ours(), *handles))


def tensors_of(case):
    """A case is a shape or a tensor, or a list of those."""
    return [randn(*one) if isinstance(one, tuple) else one for one in (case if isinstance(case, list) else [case])]


def record(program, case):
    """A traced module, through NumPy's front end, whose proxies answer `bool()` and `int()` with a guard."""

    def model(*inputs):
        return run(program, *inputs)

    return tm.trace(model, tuple(arrays(tensors_of(case))), {}, check=False)


def check_program(program, *cases):
    """Record at the first case. The record and an eager run must both match torch at every case."""
    traced = record(program, cases[0])
    for tensors in map(tensors_of, cases):
        expected = arrays(tree_map_only(torch.Tensor, torch.clone, program(Torch(), *tensors)))
        for function in (functools.partial(run, program), traced):
            problem = difference(function(*arrays(tensors)), expected)
            assert problem is None, f"{problem}, for {[tuple(x.shape) for x in tensors]}"
    return traced


def check_rejected(program, good, *bad_cases, match=None):
    """Where torch raises, a record of the good case raises too, on every backend."""
    traced = check_program(program, good)
    models = [traced.with_backend(backend) for backend in BACKENDS]
    for tensors in map(tensors_of, bad_cases):
        with pytest.raises((RuntimeError, IndexError, ValueError)):
            program(Torch(), *tensors)
        for model in models:
            with pytest.raises((tm.TracedModuleError, IndexError), match=match):
                model(*arrays(tensors))
