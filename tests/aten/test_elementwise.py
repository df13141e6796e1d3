import math

import pytest
import torch

from tests.aten.checks import check_op

ops = torch.ops.aten
EDGES = torch.tensor([-math.inf, -2.5, -1.0, -0.0, 0.0, 0.5, 1.0, 3.5, math.inf, math.nan])
INTEGERS = torch.tensor([-7, -2, -1, 1, 2, 12])


@pytest.mark.parametrize("name", ["sign", "signbit", "isfinite", "round", "angle", "reciprocal", "exp2", "rsqrt"])
def test_one_operand_at_the_edges(name):
    check_op(getattr(ops, name).default, EDGES)


@pytest.mark.parametrize(
    "op", [ops.fmax.default, ops.fmin.default, ops.maximum.default, ops.pow.Tensor_Tensor], ids=str
)
def test_two_operands_at_the_edges(op):
    check_op(op, EDGES[:, None], EDGES)


@pytest.mark.parametrize("exponent", [0.5, -0.5, 2, -1, 0])
def test_powers_at_the_edges(exponent):
    check_op(ops.pow.Tensor_Scalar, EDGES, exponent)


@pytest.mark.parametrize("op", [ops.pow.Tensor_Tensor, ops.remainder.Tensor, ops.fmod.Tensor, ops.gcd.default], ids=str)
def test_integers_of_either_sign(op):
    check_op(op, INTEGERS[:, None], INTEGERS)


@pytest.mark.parametrize("mode", [None, "floor", "trunc"])
def test_integer_division_is_exact(mode):
    check_op(ops.div.Tensor_mode, INTEGERS[:, None] * (2**58 + 1), INTEGERS, rounding_mode=mode)


def test_gcd_takes_the_longest_chain():
    check_op(ops.gcd.default, torch.tensor([4660046610375530309]), torch.tensor([7540113804746346429]))


def test_clamp_promotes_and_lets_the_upper_bound_win():
    check_op(ops.clamp.default, INTEGERS, 0.5, None)
    check_op(ops.clamp.default, EDGES, 2, 1)
