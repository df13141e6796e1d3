"""Models with state, made with the Builder, beside plain NumPy classes that do the same."""

import numpy as np

import tracedmodule as tm
from tracedmodule import functional as F
from tracedmodule.graph import finalize
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.edit import variants
from tracedmodule.graph.signature import Signature
from tracedmodule.nn.module import set_member
from tracedmodule.ops import dispatch
from tracedmodule.ops.types import INT, TensorType
from tracedmodule.runtime import state

ROWS, ROW = TensorType(np.dtype("f4"), (None, 2)), TensorType(np.dtype("f4"), (2,))
WEIGHT = np.float32([[1, -2], [0.5, 3]])
CHUNKS = [np.random.default_rng(rows).standard_normal((rows, 2), "f4") for rows in (3, 1, 4, 2)]


def build(module, function, arguments, hidden=None, method="forward"):
    """A graph of `function(builder, *arguments, *hidden)`, which gives the result and a list of further values.

    Returns the graph, its hidden inputs by name, and those values.
    """
    graph = tm.InternalGraph(module, method)
    builder = Builder(graph)
    given = [builder.input(name, type_) for name, type_ in arguments.items()]
    ports = {name: builder.input(name, type_) for name, type_ in (hidden or {}).items()}
    with dispatch.interpreting(builder):
        result, further = function(builder, *given, *ports.values())
    signature, _ = Signature.of(None, given, {})
    builder.finish(Signature(tuple(arguments), dict(zip(arguments, signature.arguments.values(), strict=True))), result)
    return graph, ports, further


class Stream:
    """The original model of `stream`."""

    def __init__(self, activation=np.tanh):
        self.level, self.history, self.count, self.activation = np.float32([1, 2]), None, 0, activation

    def __call__(self, x):
        assert x.max() < 100
        self.level = self.level * np.float32(0.5) + x.sum(0)
        y = (x - self.level) @ WEIGHT.T
        self.history = y if self.history is None else np.concatenate([self.history, y])
        self.count += 1
        return self.activation(y) + self.history.sum(0) / np.float32(self.count)


def answers(original=None, chunks=CHUNKS):
    return list(map(original or Stream(), chunks))


def stream():
    """A child's buffer, an attribute that starts as None and grows, and a counter in a helper object.

    `clear()` sets the last two back, and `level()` only reads.
    """
    model, smooth, project = tm.TracedModule("Stream"), tm.TracedModule("Smooth"), tm.nn.Linear(2, 2, bias=False)
    project.weight = WEIGHT.copy()
    set_member(smooth, "level", np.float32([1, 2]), "buffer")
    model.smooth, model.project = smooth, project

    def smoothing(builder, x, level):
        level = level * 0.5 + x.sum(0)
        return x - level, level

    inner, _, level = build(smooth, smoothing, {"x": ROWS}, {"level": ROW})
    inner.return_expr.set_inputs([*inner.outputs, level])

    def forward(builder, x, level, count, history=None):
        centred, (level,) = builder.call_graph(smooth, inner, (x,), {}, [level])
        y = builder.call_module(project, (centred,), {})
        history = y if history is None else F.concatenate([history, y], 0)
        count = count + 1
        F.guard(F.item(x.max()) < 100, "the trace assumed that x.max() < 100")
        return F.tanh(y) + history.sum(0) / count, {"smooth.level": level, "history": history, "clock.count": count}

    for path, first in {"smooth.level": smooth.level, "history": None, "clock.count": 0}.items():
        state.add_entry(model, path, first)
    always = {"smooth.level": ROW, "clock.count": INT}
    for hidden, expects in ((always, {"history": None}), (always | {"history": ROWS}, {})):
        graph, reads, writes = build(model, forward, {"x": ROWS}, hidden)
        state.declare(graph, reads=reads, writes=writes, expects=expects)
    variants.join(model._graphs)
    graph, *_ = build(model, lambda builder: (None, ()), {}, method="clear")
    state.declare(graph, writes={"history": None, "clock.count": 0})
    graph, reads, _ = build(model, lambda builder, level: (level, ()), {}, {"smooth.level": ROW}, method="level")
    state.declare(graph, reads=reads)
    finalize.finish_model(model)
    return model


def accumulator():
    """One graph, which returns the very Node that it keeps: `total += gain * x.sum(0)`. It counts its calls."""
    model = tm.TracedModule("Accumulator")
    set_member(model, "total", np.zeros(2, "f4"), "buffer")
    model.gain = np.float32([1, 2])

    def forward(builder, x, total, calls):
        total = total + x.sum(0) * model.gain
        return total, {"total": total, "calls": calls + 1}

    graph, reads, writes = build(model, forward, {"x": ROWS}, {"total": ROW, "calls": INT})
    state.add_entry(model, "total", model.total)
    state.add_entry(model, "calls", 0)
    state.declare(graph, reads=reads, writes=writes)
    finalize.finish_model(model)
    return model


TOTALS = list(np.cumsum([chunk.sum(0) * np.float32([1, 2]) for chunk in CHUNKS], 0))
