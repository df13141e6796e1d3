"""The weights and children that a loop uses stay those of the model, also once the loop has moved to another graph."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.editing.checks import assert_gives, reloaded, unchanged
from tests.models import assert_same

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, dtype="float32")


class Cell(tm.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.fc, self.act = normal(4), tm.nn.Linear(4, 4), tm.nn.Tanh()

    def forward(self, x):
        def step(total, row):
            mixed = tm.cond(row.sum() > -100, lambda: self.fc(total), lambda: total)
            return np.tanh(mixed + row * np.tanh(self.gain)), None

        return self.act(x + tm.scan(step, x[0], x)[0])


class Net(tm.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.out = Cell(), tm.nn.Linear(4, 2)

    def forward(self, x):
        return {"out": self.out(self.cell(self.cell(x)))}


X = normal(3, 4)
REWRITES = {
    "flatten": tm.TracedModule.flatten,
    "flatten and reload": lambda traced: reloaded(traced.flatten()),
    "extract": lambda traced: tm.extract(traced, ["out"]),
    "extract, with one of two calls inlined": lambda traced: tm.extract(traced, ["cell.act", "out"]),
}
FC = tm.nn.Linear(4, 4)
CHANGES = {
    "a weight": lambda model: setattr(model.cell, "gain", np.ones(4, "float32")),
    "a child": lambda model: setattr(model.cell, "fc", FC),
    "a child's weight": lambda model: setattr(model.cell.fc, "bias", np.ones(4, "float32")),
    "a child's state dict": lambda model: model.cell.load_state_dict(
        {key: value * 2 for key, value in model.cell.state_dict().items()}
    ),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_replacement_reaches_the_loop(rewrite, change):
    original = Net()
    traced = tm.trace_module(original, X)
    with unchanged(traced):
        rewritten = REWRITES[rewrite](traced)
        assert list(rewritten.state_dict()) == list(original.state_dict())
        for model in (rewritten, original):
            CHANGES[change](model)
    for model in (rewritten, reloaded(rewritten)):
        assert_same(model(X)["out"], original(X)["out"])


def test_a_weight_that_is_folded_in_a_loop_no_longer_loads():
    original = Net()
    optimized = tm.optimize(tm.trace_module(original, X))
    assert_gives(optimized, original(X), X)
    with pytest.raises(tm.GraphError, match=r"cell\.gain"):
        optimized.load_state_dict(original.state_dict())
