import math

import pytest
import torch

from tests.aten.checks import check_op, randn

ops = torch.ops.aten
EDGES = torch.tensor([-math.inf, -2.5, -1.0, 0.0, 0.25, 1.0, 3.5, math.inf, math.nan])
UNARY = "square frac deg2rad isposinf isneginf isreal logit nan_to_num special_entr sinc selu celu hardshrink"


@pytest.mark.parametrize("name", UNARY.split())
def test_one_operand_at_the_edges(name):
    check_op(getattr(ops, name).default, EDGES)


@pytest.mark.parametrize(
    "op", [ops.xlogy.Tensor, ops.special_xlog1py.default, ops.logaddexp2.default, ops.isclose.default], ids=str
)
def test_two_operands_at_the_edges(op):
    check_op(op, EDGES[:, None], EDGES)


@pytest.mark.parametrize("op", [ops.addcmul.default, ops.addcdiv.default, ops.lerp.Tensor], ids=str)
def test_three_operands(op):
    check_op(op, randn(3, 1), randn(4), randn(3, 4))


def test_fake_quantisation_is_exact():
    x, scales, zeros = randn(3, 500) * 9, torch.tensor([0.1, 0.03, 1.0]), torch.tensor([0, 5, -9], dtype=torch.int32)
    check_op(ops.fake_quantize_per_tensor_affine.default, x, 0.1, 3, 0, 255, tolerance=0)
    check_op(ops.fake_quantize_per_tensor_affine.tensor_qparams, x, scales[1:2], zeros[1:2], 0, 255, tolerance=0)
    check_op(ops.fake_quantize_per_channel_affine.default, x, scales, zeros, 0, -128, 127, tolerance=0)
