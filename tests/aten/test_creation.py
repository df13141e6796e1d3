import pytest
import torch

from tests.aten.checks import check_op, check_shapes, op_names, randn, trace

ops = torch.ops.aten


def test_new_tensors_follow_dynamic_sizes():
    def model(x):
        m, n = x.shape
        return {
            "arange": (torch.arange(n), torch.arange(m, -n, -2), torch.arange(0, n, 0.5)),
            "full": (torch.full((m, 2), n), x.new_ones(n, dtype=torch.bool), torch.full_like(x, n / 2)),
            "eye": torch.eye(m, n),
            "copy": torch.empty(m, n, dtype=torch.int32).copy_(x[:1] * 5),
            "scalar": torch.scalar_tensor(m),
        }

    check_shapes(model, (3, 4), (5, 2), (1, 1))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32])
@pytest.mark.parametrize("bounds", [(0.5, 6.2, 1.5), (-1.5, 3.5, 1), (5, 0, -2)])
def test_arange_with_fractions(bounds, dtype):
    check_op(ops.arange.start_step, *bounds, dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float16, torch.complex64])
@pytest.mark.parametrize("steps", [0, 1, 2, 7, 50])
def test_linspace(steps, dtype):
    check_op(ops.linspace.default, -2.5, 30, steps, dtype=dtype)


def test_detach_is_kept():
    assert op_names(trace(lambda x: x.detach() + x, randn(2))) == ["detach", "add"]
