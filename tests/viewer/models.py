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


def branching():
    branches = [tm.trace_module(function, X) for function in (lambda x: (np.sin(x),), lambda x: (np.cos(x),))]
    return tm.trace_module(lambda x: tm.functional.cond(tm.functional.item(x.sum() > 0), *branches, [x]), X)
