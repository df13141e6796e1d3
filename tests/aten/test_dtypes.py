import itertools

import numpy as np
import pytest
import torch

from tests.aten.checks import DTYPES, adapted, arrays, check_op, check_shapes, op_names, randn, trace
from tracedmodule.aten.dtypes import result_type
from tracedmodule.backends.torch.tensors import to_torch_dtype

ops = torch.ops.aten


def test_promotion_is_torchs_for_every_pair_of_operands():
    operands = [True, 2, 2.5, 2j, *(torch.ones(shape, dtype=dtype) for dtype in DTYPES for shape in [(), (1,)])]
    for x, y in itertools.product(operands, repeat=2):
        expected = torch.result_type(x, y)
        if expected != torch.complex32:
            assert to_torch_dtype(result_type(*arrays([x, y]))) == expected, (x, y)


@pytest.mark.parametrize("op", [ops.add.Tensor, ops.mul.Tensor, ops.div.Tensor, ops.eq.Tensor], ids=str)
def test_mixed_dtypes_give_torchs_values(op):
    for first, second in itertools.product(DTYPES, repeat=2):
        check_op(op, torch.tensor([0, 1, 100]).to(first), torch.tensor([3, 1, 7]).to(second))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("op", [ops.mul.Tensor, ops.div.Tensor, ops.add.Tensor, ops.sub.Tensor], ids=str)
@pytest.mark.parametrize("scalar", [0.1, 1e5, torch.tensor(1e-9)], ids=str)
def test_half_precision_rounds_a_scalar_where_torch_does(dtype, op, scalar):
    actual, expected = adapted(op, (randn(64) * torch.logspace(-4, 4, 64)).to(dtype), scalar)
    np.testing.assert_array_equal(actual.astype("float32"), expected.astype("float32"))


@pytest.mark.parametrize("number", [-1, 300])
def test_an_integer_that_does_not_fit_wraps(number):
    check_op(ops.add.Tensor, torch.tensor([1, 200], dtype=torch.uint8), number)


def test_a_size_is_as_weak_as_a_number():
    def model(x):
        n = x.shape[0]
        return x.half() / n, x.to(torch.int8) + n, x.long() * (n / 2), (x > 0) * n, x.half() * n**-0.5

    check_shapes(model, (3, 2), (200, 2))


def test_nothing_is_cast_or_copied_needlessly():
    def model(x):
        return torch.nn.functional.dropout(x.half().clone().contiguous().half() * 0.5, training=False)[:]

    assert op_names(trace(model, randn(2, 3))) == ["astype", "multiply"]
