import pytest
import torch

import tracedmodule as tm
from tests.aten.checks import check_op, check_shapes, randn

ops = torch.ops.aten


def test_writes_through_views_follow_dynamic_sizes():
    def model(x):
        y = x * 2
        y[:, 1::2] += 1
        y[-1] = x[0]
        y[1, :2] = 7
        y.t()[0].mul_(3)
        y.diagonal().neg_()
        y[y > 4] = 4
        y.view(-1)[1:3] = 0
        return y

    check_shapes(model, (4, 5), (7, 4), (3, 8))


def test_scatters_follow_dynamic_sizes():
    def model(x):
        best = x.argmax(1, keepdim=True)
        return {
            "scatter": (x.scatter(1, best, 9), x.scatter_add(1, best[:2], x)),
            "rows": (x.index_add(1, best[:, 0], x @ x.t(), alpha=2), x.index_fill(1, best[:, 0], -1)),
            "masked": x.masked_scatter(x > 0, x * 3),
        }

    check_shapes(model, (4, 5), (7, 3), (3, 8))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
def test_reductions_leave_untouched_places_alone(reduce, include_self, dtype):
    x, source = (randn(4, 2) * 9).to(dtype), (randn(3, 2) * 9).to(dtype)
    indices = torch.tensor([[0, 1], [0, 3], [2, 3]])
    check_op(ops.scatter_reduce.two, x, 0, indices, source, reduce, include_self=include_self)


def test_a_write_past_the_end_raises():
    traced = check_shapes(lambda x: x.select_scatter(x[0], 0, 3), (5, 2))
    with pytest.raises(tm.GuardError):
        traced(randn(3, 2).numpy())
