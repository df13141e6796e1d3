"""Small NumPy models that many tests share."""

import numpy as np

import tracedmodule as tm

X = np.random.default_rng(0).standard_normal((4, 6), dtype="f4")


def weights(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype="f4")


class Block(tm.nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.project = tm.nn.Linear(6, 6)
        self.project.weight, self.project.bias = weights(6, 6, seed=seed), weights(6, seed=seed + 10)
        self.register_buffer("scale", weights(6, seed=seed + 20))

    def forward(self, x):
        return np.tanh(self.project(x)) * self.scale + x / x.shape[0]


class Net(tm.nn.Module):
    """A list of children, a child that is called twice, a tied weight, a constant and a nested result."""

    def __init__(self):
        super().__init__()
        self.blocks = [Block(1), Block(2)]
        self.head = self.blocks[0].project.weight
        self.register_buffer("offset", weights(6, seed=3), persistent=False)

    def forward(self, x, gain=2):
        for block in (*self.blocks, self.blocks[0]):
            x = block(x)
        return {"logits": x @ self.head * gain + self.offset, "rest": (x.sum(-1) + np.float32(1), None)}


def traced_net():
    return tm.trace_module(Net(), X)


def chain(length):
    def model(x):
        for _ in range(length):
            x = x + 1
        return x

    return model


def assert_same(got, want):
    from tracedmodule.runtime.comparison import difference

    assert difference(got, want) is None
