import itertools

import pytest
import torch

from tests.aten.checks import check_op, check_shapes, randn
from tests.aten.programs import check_program, check_rejected
from tests.torch_versions import needs_torch

ops = torch.ops.aten


@needs_torch("2.13")  # 2.4 puts a mask on the wrong axis if None follows it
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


INDEXED = {
    "gather": lambda a, x, i: a.gather(x, 1, a.unsqueeze(i, 0)),
    "index_select": lambda a, x, i: a.index_select(x, 1, i),
    "embedding": lambda a, x, i: a.embedding(x, i),
    "embedding_bag": lambda a, x, i: a.embedding_bag(x, i, torch.tensor([0]))[0],
    "one_hot": lambda a, x, i: a.one_hot(i, 3),
    "scatter": lambda a, x, i: a.scatter(x, 1, a.unsqueeze(i, 0), 1.0),
    "scatter_add": lambda a, x, i: a.scatter_add(x, 1, a.unsqueeze(i, 0), x),
    "scatter_reduce": lambda a, x, i: a.scatter_reduce(x, 1, a.unsqueeze(i, 0), x, "amax"),
    "index_add": lambda a, x, i: a.index_add(x, 0, i, a.slice(x, 0, 0, 2)),
    "index_copy": lambda a, x, i: a.index_copy(x, 0, i, a.slice(x, 0, 0, 2)),
    "index_reduce": lambda a, x, i: a.index_reduce(x, 0, i, a.slice(x, 0, 0, 2), "prod"),
    "max_unpool": lambda a, x, i: a.max_unpool2d(
        a.getitem(x, (None, slice(1), slice(2))), a.view(i, [1, 1, 2]), [1, 3]
    ),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("name", INDEXED)
def test_indices_that_torch_rejects_raise(name):
    good, negative, large = ([(3, 3), torch.tensor([0, index])] for index in (2, -1, 3))
    check_rejected(INDEXED[name], good, negative, large)


def test_the_ops_that_count_from_the_end_still_do():
    def program(a, x, i):
        return a.take(x, i), a.index_fill(x, 0, i, 5), a.put(x, i, torch.ones(2)), a.index(x, [None, i])

    check_program(program, [(3, 3), torch.tensor([0, -1])])


def test_gather_does_not_broadcast():
    indices = torch.zeros(3, 2, dtype=torch.int64)
    check_rejected(lambda a, x, i: a.gather(x, 1, i), [(3, 2), indices], [(1, 2), indices])
