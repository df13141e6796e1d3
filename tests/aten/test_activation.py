import pytest
import torch

from tests.aten.checks import check_op
from tracedmodule import aten

ops = torch.ops.aten
CALLS = [
    *((op.default,) for op in (ops.hardswish, ops.hardsigmoid, ops.mish, ops.log_sigmoid, ops.relu6, ops.softplus)),
    (ops.softplus.default, 2.0, 1.0),
    (ops.elu.default, 1.5, 2.0, 0.5),
    (ops.hardtanh.default, -0.5, 2.0),
    (ops.softmax.int, 0, torch.float64),
]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("call", CALLS, ids=str)
def test_activations_over_a_wide_range(call, dtype):
    check_op(call[0], torch.linspace(-30, 30, 121).to(dtype), *call[1:])


def test_softmax_takes_rank_0():
    check_op(ops.softmax.int, torch.tensor(3.0), -1)


def test_dropout_is_refused_only_when_it_drops():
    check_op(ops.native_dropout.default, torch.ones(3), 0.5, False)
    with pytest.raises(aten.Random):
        check_op(ops.native_dropout.default, torch.ones(3), 0.5, True)
