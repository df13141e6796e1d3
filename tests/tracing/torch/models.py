"""Small torch models for the torch tracer's tests, and the comparison that they all make."""

import inspect
import re

import torch

import tracedmodule as tm
from tracedmodule.graph.module_base import all_modules, graphs_of
from tracedmodule.runtime.comparison import difference


class Net(torch.nn.Module):
    """A module in eval mode whose forward is `function(self, ...)`, with the other arguments as its members."""

    def __new__(cls, function, **members):
        return super().__new__(type("Net", (cls,), {"forward": function}))

    def __init__(self, function, **members):
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)
        self.eval()


def rand(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def trace(model, /, *args, **kwargs):
    """The trace, after a round trip through its file."""
    return tm.loads(tm.dumps(tm.trace_module(model, *args, **kwargs)))


def assert_same(traced, model, /, *args, **kwargs):
    with torch.no_grad():
        assert difference(traced(*args, **kwargs), model(*args, **kwargs)) is None


def ops(traced):
    """The names of the ops in all of a model's graphs."""
    exprs = (expr for module in all_modules(traced) for graph in graphs_of(module) for expr in graph.body)
    return [expr.op.name for expr in exprs if getattr(expr, "op", None)]


def line_with(text, function):
    """A pattern for `file:line` of the first line of a function that holds this text."""
    lines, first = inspect.getsourcelines(function)
    number = next(number for number, line in enumerate(lines, first) if text in line)
    return re.escape(f"{function.__module__.rpartition('.')[2]}.py:{number}")
