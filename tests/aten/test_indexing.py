import itertools

import torch

from tests.aten.checks import check_op, check_shapes, randn

ops = torch.ops.aten


def test_advanced_indices_in_every_position():
    x, choices = (
        randn(3, 3, 3, 3),
        [None, torch.tensor([[0], [-1]]), torch.tensor(1), torch.tensor([True, False, True])],
    )
    for items in itertools.product(choices, repeat=3):
        if any(item is not None for item in items):
            check_op(ops.index.Tensor, x, list(items))
            values = randn(*ops.index.Tensor(x, list(items)).shape)
            check_op(ops.index_put.default, x, list(items), values, True)
            check_op(ops.index_put.default, x, list(items), torch.tensor(5.0))


def test_lookups_follow_dynamic_sizes():
    def model(x):
        m, n = x.shape
        best = x.argmax(1)
        return {
            "slices": (x[:, : n // 2], x[-1], x[m - 1, 1::2], x[:, -2:]),
            "advanced": (x[torch.arange(m), best], x[:, best], x.index_select(1, best), x.take(best)),
            "gather": (x.gather(1, best[:, None]), x.gather(1, best[:1, None])),
            "diagonals": (x.diagonal(), x.diagonal(1), x.diagonal(-2)),
            "repeated": x.repeat_interleave(n, 0),
        }

    check_shapes(model, (4, 5), (7, 3), (3, 8))


def test_sizes_that_depend_on_values():
    def model(x):
        return {
            "masked": (x[x > 0], x[x[:, 0] > 0].sum(0), x.masked_select(x[:1] > 0)),
            "nonzero": (x.relu().nonzero(), torch.where(x > 1)),
            "repeated": x.repeat_interleave((x[:, 0] > 0) * 2, 0),
        }

    check_shapes(model, (4, 5), (7, 3), -torch.ones(2, 2))
