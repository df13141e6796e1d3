"""Models with loops, recorded from types alone, so that their tests need no tracer.

`while_loop`, `scan` and `cond` here take functions. On arrays they are plain Python, so a model is its own answer.
"""

import numpy as np

import tracedmodule as tm
from tests.models import weights
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.finalize import finish_model
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import dispatch
from tracedmodule.ops.types import TensorType, type_of

F = tm.functional


def loosened(value):
    found = type_of(value)
    return found.with_shape([None] * found.rank) if isinstance(found, TensorType) else found


def built(name, function, types, members=None):
    module = tm.TracedModule(name)
    vars(module).update(members or {})
    builder = Builder(tm.InternalGraph(module))
    nodes = [builder.input(f"in_{i}", found) for i, found in enumerate(types)]
    with dispatch.interpreting(builder):
        builder.finish(Signature.of(None, nodes, {})[0], function(*nodes))
    finish_model(module)
    return module


def recorded(function, *examples, members=None):
    """A model in which every size is dynamic."""
    return built("Model", function, list(map(loosened, examples)), members)


def _is_recording():
    return dispatch.current() is not dispatch.EAGER


def cond(test, if_true, if_false, operands):
    if not _is_recording():
        return (if_true if test else if_false)(*operands)
    sides = [built("Branch", side, list(map(loosened, operands))) for side in (if_true, if_false)]
    return F.cond(F.item(test) if isinstance(test, tm.TensorNode) else test, *sides, operands)


def while_loop(test, step, carried, captured=()):
    if _is_recording():
        types = list(map(loosened, (*carried, *captured)))
        test = built("Test", lambda *values, test=test: (test(*values),), types)
        return F.while_loop(test, built("Step", step, types), carried, captured)
    while test(*carried, *captured):
        carried = step(*carried, *captured)
    return tuple(carried)


def scan(step, carried, xs, captured=()):
    if _is_recording():
        rows = [TensorType(x.dtype, (None,) * (x.ndim - 1)) for x in xs]
        types = [*map(loosened, carried), *rows, *map(loosened, captured)]
        return F.scan(built("Step", step, types), carried, xs, captured)
    count, passes = len(carried), []
    for row in zip(*xs, strict=True):
        results = step(*carried, *row, *captured)
        carried = results[:count]
        passes.append(results[count:])
    return (*carried, *map(np.stack, zip(*passes, strict=True)))


def square_roots(x):
    return while_loop(
        lambda guess, count, x: F.max(F.abs(guess * guess / x - 1)) > 1e-3,
        lambda guess, count, x: ((guess + x / guess) / 2, count + 1),
        (x, 0),
        (x,),
    )


def collatz(start):
    def step(path):
        last = path[-1:]
        return (F.concatenate([path, *cond(last[0] % 2 == 0, lambda n: (n // 2,), lambda n: (3 * n + 1,), (last,))]),)

    return while_loop(lambda path: path[-1] != 1, step, (start,))


def smooth(x):
    """Writes into a carried value, which starts as the caller's own array."""

    def step(y, i):
        return F.set_slice(y, F.select(y, 0, i - 1) * 0.5 + F.select(y, 0, i), [0], [i], [i + 1], [1]), i + 1

    return while_loop(lambda y, i: i < F.size(y, 0), step, (x, 1))[:1]


CELL = tm.nn.Linear(3, 3)
CELL.load_state_dict({"weight": weights(3, 3) / 2, "bias": weights(3, seed=1)})


def recurrent(xs, gain):
    def step(hidden, x, gain):
        hidden = F.tanh(CELL(hidden) * F.exp(gain) + x)
        return hidden, hidden * 2, F.sum(x)

    return scan(step, (F.full((F.size(xs, 1), 3), 0, "float32"),), (xs,), (gain,))


def nested(xs):
    def step(total, passes, x):
        root, count = square_roots(x * x + 1)
        return total + root * 1j, passes + count, root

    return scan(step, (F.astype(xs[0] * 0, "complex64"), 0), (xs,))


# Each model with some inputs.
MODELS = {
    square_roots: [(np.float32([2, 3]),), (np.float32([9e4, 5, 0.5]),), (np.float32([1]),)],
    collatz: [(np.array([6]),), (np.array([27]),), (np.array([1]),)],
    smooth: [(weights(5, 2),), (weights(1, 3),)],
    recurrent: [(weights(5, 2, 3), np.float32([0.1])), (weights(1, 4, 3), np.float32([0, 1, -1]))],
    nested: [(weights(4, 2),), (weights(1, 1),)],
}


def model_of(function):
    return recorded(function, *MODELS[function][0], members={"cell": CELL} if function is recurrent else None)
