"""Every kernel against its op's contract, and the structural ones against plain NumPy."""

import math
import random

import numpy as np
import pytest

import tracedmodule as tm
from tests.backends.numpy.checks import assert_close, call_as_kernel
from tests.backends.numpy.numpy_reference import REFERENCE
from tracedmodule import functional as F
from tracedmodule.backends.numpy import BACKEND
from tracedmodule.backends.program import Step, new_var
from tracedmodule.ops.dtypes import as_dtype
from tracedmodule.ops.table import OPS
from tracedmodule.ops.types import TensorType, admits, type_of
from tracedmodule.testing.op_suite import cases

NAMES = [name for name, op in OPS.items() if not op.host]


def run_step(op, args):
    """The results of the kernel that a plan would bind."""
    step = Step(op, op.map_values(args, lambda x: new_var(type_of(x))), (), None, "")
    return call_as_kernel(BACKEND._bind(step), op, args)


def awkward(x):
    """The same values as a NumPy scalar, or in a read-only array with gaps and with reversed axes."""
    if x.ndim == 0:
        return x[()]
    spread = np.zeros([2 * size for size in x.shape], x.dtype).T.copy().T[(slice(None, None, -2),) * x.ndim]
    spread[...] = x
    spread.flags.writeable = False
    return spread


@pytest.mark.parametrize("name", NAMES)
def test_results_have_the_rules_types_and_their_own_memory(name):
    for case in cases(name):
        args = case.op.with_tensor_operands(case.args)
        before = [x.tobytes() for x in case.inputs()]
        results = run_step(case.op, args)
        for inferred, result in zip(case.op.infer(args), results, strict=True):
            assert admits(inferred, type_of(result)), case.id
            if not case.op.view:
                assert not any(np.shares_memory(result, x) for x in case.inputs()), case.id
                assert np.isscalar(result) or result.flags.writeable, case.id
        assert [x.tobytes() for x in case.inputs()] == before, case.id


@pytest.mark.parametrize("name", NAMES)
def test_layout_in_memory_changes_nothing(name):
    for case in cases(name):
        results = run_step(case.op, case.op.map_values(case.op.with_tensor_operands(case.args), awkward))
        expected = case.expected()
        assert [result.dtype for result in results] == [result.dtype for result in expected], case.id
        assert_close(results, expected)


@pytest.mark.parametrize("name", REFERENCE)
def test_agrees_with_numpy(name):
    for case in cases(name):
        assert_close(case.expected(), call_as_kernel(REFERENCE[name], case.op, case.op.with_tensor_operands(case.args)))


def test_a_plain_step_binds_numpys_own_function():
    x = new_var(TensorType(np.dtype("float32"), (None, 3)))
    assert BACKEND._bind(Step(F.add, (x, x), (), None, "")) is np.add


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "max", "min", "cumsum", "cumprod"])
def test_reductions_give_numpys_bits(name, dtype):
    x = np.random.default_rng(0).normal(1, 0.1, (300, 200)).astype(dtype)
    for axis in (0, 1):
        np.testing.assert_array_equal(getattr(F, name)(x, axis), getattr(np, name)(x, axis), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_rounds_once(dtype):
    ones = np.ones((4096, 2), as_dtype(dtype))
    assert F.sum(ones, 0).tolist() == F.matmul(ones.T, ones)[0].tolist() == F.cumsum(ones, 0)[-1].tolist() == [4096] * 2
    assert F.index_put(ones[0] - ones[0], [np.zeros(4096, int)], ones[:, 0], "add").tolist() == [4096, 0]


@pytest.mark.parametrize("name", ["erf", "erfc", "lgamma"])
def test_special_functions_agree_with_math(name):
    x = np.linspace(-9.05, 9, 2001)
    expected = np.vectorize(getattr(math, name))
    assert_close([getattr(F, name)(x)], [expected(x)])
    assert_close([getattr(F, name)(x.astype("float32"))], [expected(x.astype("float32"))])


def test_erfinv_undoes_erf_up_to_the_last_float_below_one():
    near = np.geomspace(1e-300, 0.5, 200)
    np.testing.assert_allclose([math.erf(y) for y in F.erfinv(near)], near, rtol=1e-14)
    gaps = 0.5 ** np.arange(1, 54)
    np.testing.assert_allclose([math.erfc(y) for y in F.erfinv(1 - gaps)], gaps, rtol=1e-13)


def test_fitted_functions_hold_for_the_largest_floats():
    large = np.geomspace(7, 3e38, 5000).astype("float32")
    for approximate in ("none", "tanh"):
        np.testing.assert_array_equal(F.gelu(large, approximate), large)
        assert abs(F.gelu(-large, approximate)).max() < 1e-9
    np.testing.assert_array_equal([F.erf(large), -F.erf(-large)], 1)


def test_the_last_of_repeated_indices_wins_in_any_layout():
    indices = np.asfortranarray([[0, 1], [1, 2]])
    values = np.asfortranarray([[1, 2], [3, 4]])
    assert F.index_put(np.zeros(3, int), [indices], values).tolist() == [1, 3, 4]


def test_sizes_are_checked_again_after_a_good_call():
    model = cases("layer_norm")[0].module(dynamic=True)
    x = np.ones((1, 2, 3), "float32")
    model(x, x[0, 0])
    for _ in range(2):
        with pytest.raises(tm.GuardError, match="must agree"):
            model(x, x[0, 0, :1])


def test_long_rows_keep_their_digits():
    x = np.random.default_rng(0).normal(3, 1, (1, 1, 2**22)).astype("float32")
    assert_close([F.group_norm(x)], [(x - x.mean(dtype=float)) / np.sqrt(x.var(dtype=float) + 1e-5)])


@pytest.mark.parametrize("dtype", ["int8", "float64"])
def test_a_planned_einsum_agrees_with_numpys_plain_loop(dtype):
    dice, values = random.Random(0), np.random.default_rng(0)
    for _ in range(100):
        terms = ["".join(dice.choices("ijkl", k=dice.randint(0, 3))) for _ in range(dice.randint(1, 2))]
        terms.insert(dice.randint(0, 1), "".join(dice.sample("ijkl", 3)))
        letters = sorted(set("".join(terms)))
        equation = ",".join(terms) + "->" + "".join(dice.sample(letters, dice.randint(0, len(letters))))
        sizes = [{letter: dice.choice([13] * 7 + [1]) for letter in letters} for _ in terms]
        shapes = [[size[letter] for letter in term] for term, size in zip(terms, sizes, strict=True)]
        tensors = [values.integers(-9, 9, shape).astype(dtype) for shape in shapes]
        result = F.einsum(tensors, equation)
        np.testing.assert_array_equal(result, np.einsum(equation, *tensors), equation, strict=True)
        assert not any(np.shares_memory(result, tensor) for tensor in tensors)


@pytest.mark.parametrize("score", [-3e38, -90, -18, 0, 68, 90, 3e38])
@pytest.mark.parametrize("value", [1e-20, 1, 1e38])
def test_attention_to_equal_values_gives_that_value_at_any_scale(score, value):
    ones = np.ones((2, 1), "float32")
    np.testing.assert_allclose(F.attention(ones * score, ones, ones * value), value, rtol=1e-6)


def test_erfc_keeps_its_digits_in_the_tail():
    x = np.linspace(0, 9, 5000, dtype="float32")
    np.testing.assert_allclose(F.erfc(x), [math.erfc(value) for value in x], rtol=1e-6)


def test_take_checks_its_indices_even_if_there_is_nothing_to_take():
    empty = np.ones((0, 3))
    assert F.take(empty, np.array([2, -3]), 1).shape == (0, 2)
    with pytest.raises(IndexError):
        F.take(empty, np.array([3]), 1)
