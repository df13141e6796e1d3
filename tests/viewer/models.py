"""Models for the viewer's tests."""

import numpy as np

import tracedmodule as tm
from tests.models import X

HOSTILE = (
    "</script></title><!--<script>window.broken = 1</script><img src=x onerror='window.broken = 1'>"
    "\"'&amp;$script ${title}\u2028\x00"
)


def hostile():
    """A loaded model with markup in every text that a file can hold."""
    wrapped = tm.wrap(lambda x, text: x * 2, name=HOSTILE)

    def forward(self, x):
        tm.functional.guard(x.shape[0] > 0, HOSTILE)
        return {HOSTILE: wrapped(x, text=HOSTILE) + getattr(self, HOSTILE)}

    inner = type(HOSTILE[:-1], (tm.nn.Module,), {"forward": forward})()
    setattr(inner, HOSTILE, X[0])
    outer = type(HOSTILE[:-1], (tm.nn.Sequential,), {})({HOSTILE: inner})
    return tm.loads(tm.dumps(tm.trace_module(outer, X), metadata={HOSTILE: HOSTILE, "__proto__": "x"}))


class Masked(tm.nn.Module):
    """Builds a mask from positions, and hands it to every layer."""

    class Layer(tm.nn.Module):
        def forward(self, x, mask):
            return x + np.where(mask, np.tanh(x), 0)

    def __init__(self, layers=3):
        self.layers = [self.Layer() for _ in range(layers)]

    def forward(self, x):
        rows, columns = np.arange(x.shape[0]), np.arange(x.shape[1])
        mask = (rows[:, None] >= columns[None] - 1) & (x > 0)
        for layer in self.layers:
            x = layer(x, mask=mask)
        return x


class Wide(tm.nn.Module):
    """Its last child is much wider than any screen when it is open, and its input stands far to one side."""

    class Fan(tm.nn.Module):
        def forward(self, x):
            return np.stack([np.sin(x + number) for number in range(14)]).sum(0)

    def __init__(self):
        self.first, self.fan = Masked(layers=8), self.Fan()

    def forward(self, x):
        return self.fan(self.first(x))


def lopsided(x):
    """The input feeds only the last of many branches."""
    return np.stack([*(tm.functional.arange(number, number + 6, 1, "float32") for number in range(14)), x[0]])


class Staged(tm.nn.Module):
    """Sixty blocks under a long path, with a guard in each. The last stage runs twice."""

    class Block(tm.nn.Module):
        def forward(self, x):
            tm.functional.guard(tm.functional.item(x.max()) < 1e30, "the values are bounded")
            return np.tanh(x) + x

    def __init__(self):
        stages = [tm.nn.Sequential(*(self.Block() for _ in range(20))) for _ in range(3)]
        self.a_backbone_whose_name_is_longer_than_any_row = {"stages": stages}

    def forward(self, x):
        stages = self.a_backbone_whose_name_is_longer_than_any_row["stages"]
        for stage in (*stages, stages[-1]):
            x = stage(x)
        return x


def looping(x):
    return tm.while_loop(lambda y, passes: y.max() < 50, lambda y, passes: (np.exp(y), passes + 1), (x, 0))


class Quantised(tm.nn.Module):
    class Packed(tm.nn.Module):
        def __init__(self):
            self.weight, self.weight_scale = np.ones((6, 6), "int8"), np.ones(6, "float32")

        def forward(self, x):
            return x @ (self.weight * self.weight_scale)

    def __init__(self):
        self.packed = self.Packed()

    def forward(self, x):
        return self.packed(x)


def branching():
    branches = [tm.trace_module(function, X) for function in (lambda x: (np.sin(x),), lambda x: (np.cos(x),))]
    return tm.trace_module(lambda x: tm.functional.cond(tm.functional.item(x.sum() > 0), *branches, [x]), X)
