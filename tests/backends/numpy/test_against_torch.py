"""The kernels that NumPy has no function for, against torch's own."""

import itertools

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from tests.backends.corners import LIMITS
from tests.backends.numpy import numpy_reference
from tests.backends.numpy.checks import assert_close, call_as_kernel
from tests.backends.numpy.torch_reference import REFERENCE
from tracedmodule import functional as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.table import OPS
from tracedmodule.testing.op_suite import Case, cases

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def to_torch(x):
    """torch lacks many kernels for half precision and short integers, so those are widened."""
    wide = np.float32 if dtypes.is_half(x.dtype) else np.int64 if x.dtype.kind in "iu" else x.dtype
    return torch.from_numpy(np.array(x, wide))


def without_ties(case, result):
    """For a sample between two pixels, torch's choice depends on the processor. `test_corners.py` states ours."""
    x, scales = case.args[0], case.args[4]
    for axis in range(2, x.ndim):
        step = 1 / scales[(axis - 2) % len(scales)] if scales else x.shape[axis] / result.shape[axis]
        positions = (np.arange(result.shape[axis]) + 0.5) * step
        result = result.compress(abs(positions - positions.round()) > 1e-5, axis)
    return result


def check(case, slack=1):
    ours = case.expected()
    args = case.op.map_values(case.op.with_tensor_operands(case.args), to_torch)
    theirs = [t.resolve_conj().numpy() for t in call_as_kernel(REFERENCE[case.op.name], case.op, args)]
    theirs = [t.astype(o.dtype) for t, o in zip(theirs, ours, strict=True)]
    if case.op is F.resize and case.args[2] == "nearest_exact":
        ours, theirs = [without_ties(case, ours[0])], [without_ties(case, theirs[0])]
    try:
        assert_close(case.comparable(ours), case.comparable(theirs), slack)
    except AssertionError as error:
        error.add_note(f"{case.id}: {case.op.map_values(case.args, np.shape)}")
        raise


def with_finite_inputs(case):
    """What torch makes of an infinity depends on the processor, so `test_corners.py` states those answers."""
    return case.with_inputs([np.where(np.isfinite(x), x, x.dtype.type(0)) for x in case.inputs()])


def check_call(op, *args, slack=4, **kwargs):
    check(Case(op.name, op, op.bind(args, kwargs)), slack)


def test_every_op_has_an_independent_answer():
    assert {*REFERENCE, *numpy_reference.REFERENCE} == {name for name, op in OPS.items() if not op.host}


@pytest.mark.parametrize("name", REFERENCE)
def test_agrees_with_torch(name):
    for case in cases(name):
        check(with_finite_inputs(case) if name in LIMITS else case)


class Dice:
    """Seeded settings and float64 tensors."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def __call__(self, *shape):
        return self.random.normal(size=shape)

    def ints(self, low, high, count):
        return self.random.integers(low, np.add(high, 1), count).tolist()

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]


def test_convolutions_with_random_settings():
    for seed in range(150):
        dice = Dice(seed)
        rank, groups = dice.pick(1, 2, 3), dice.pick(1, 2, 32)
        inputs, outputs = dice.ints(1, dice.pick(1, 3), 2)
        taps, stride, dilation, padding = (dice.ints(low, 3, rank) for low in (1, 1, 1, 0))
        x = dice(dice.pick(1, 2), groups * inputs, *dice.ints(7, 9, rank))
        bias = dice.pick(None, dice(groups * outputs))
        check_call(F.conv, x, dice(groups * outputs, inputs, *taps), bias, stride, padding, dilation, groups)
        extra = dice.ints(0, np.maximum(stride, dilation) - 1, rank)
        weight = dice(groups * inputs, outputs, *taps)
        check_call(F.conv_transpose, x, weight, bias, stride, padding, extra, dilation, groups)


def test_pools_with_random_settings():
    for seed in range(200):
        dice = Dice(seed)
        rank, ceil_mode = dice.pick(1, 2, 3), dice.pick(False, True)
        taps, stride, dilation = dice.ints(1, 5, rank), dice.ints(1, 4, rank), dice.ints(1, 2, rank)
        padding, x = dice.ints(0, np.array(taps) // 2, rank), dice(2, 2, *dice.ints(9, 12, rank))
        tied = np.where(x > 2.3, np.nan, x.round())
        for op in (F.max_pool, F.argmax_pool):
            check_call(op, tied, taps, stride, padding, dilation, ceil_mode)
        check_call(F.avg_pool, x, taps, stride, padding, ceil_mode, dice.pick(False, True))
        for op in (F.adaptive_avg_pool, F.adaptive_max_pool, F.adaptive_argmax_pool):
            check_call(op, tied, dice.ints(1, 14, rank))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mode", ["nearest", "nearest_exact", "linear", "cubic"])
def test_resize_with_random_settings(mode, dtype):
    for seed in range(150):
        dice, smooth = Dice(seed), mode in ("linear", "cubic")
        rank = 2 if mode == "cubic" else dice.pick(1, 2, 2, 3)
        x = dice(1, dice.pick(1, 4), *dice.ints(2, 12, rank)).astype(dtype)
        scales = dice.pick(None, [n / 10 for n in dice.ints(5, 30, rank)])
        size = [int(n * s) for n, s in zip(x.shape[2:], scales, strict=True)] if scales else dice.ints(1, 40, rank)
        align_corners = smooth and dice.pick(False, True)
        # Antialiased to a width of 1, torch gives the first row's value for every row.
        antialias = smooth and rank == 2 and size[1] > 1 and dice.pick(False, True)
        check_call(F.resize, x, size, mode, align_corners, scales, antialias)


@pytest.mark.parametrize("mode", ["nearest", "nearest_exact"])
def test_nearest_pixels_are_torchs_for_every_pair_of_sizes(mode):
    for length, size in itertools.product(range(1, 15), range(1, 100)):
        x = np.arange(length, dtype="float32")[None, None]
        check_call(F.resize, x, size, mode)
        check_call(F.resize, x[..., None], (size, 1), mode)


def test_tensors_that_are_worked_on_in_blocks():
    dice = Dice(0)
    check_call(F.conv, dice(2, 8, 70, 60), dice(6, 8, 3, 3), dice(6), 1, 1)
    check_call(F.conv, dice(3, 40, 40, 40), dice(40, 1, 3, 3), None, 1, 1, 1, 40)
    check_call(F.conv, dice(1, 64, 2000), dice(3, 64, 5))
    check_call(F.conv_transpose, dice(3, 2, 50, 50), dice(2, 8, 3, 3), None, 2)
    check_call(F.group_norm, dice(2, 4, 9000) + 5, groups=2)
    for op in (F.gelu, F.erf, F.elu, F.softplus, F.relu):
        check_call(op, dice(3, 300, 200).astype("float32").mT * 3, slack=1)
    for queries, keys, causal in itertools.product((90, 700), (60, 600), (False, True)):
        tensors = dice(2, 4, queries, 3) * 9, dice(2, 2, keys, 3) * 9, dice(2, 2, keys, 2)
        check_call(F.attention, *tensors, dice(2, 1, queries, keys) > 0, causal)


def test_topk_is_the_start_of_a_stable_sort():
    for seed in range(100):
        dice = Dice(seed)
        x = dice(2, 60, 2).round(dice.pick(0, 1, 9))
        check_call(F.topk, np.where(x > 2, np.nan, x), dice.pick(1, 3, 14), 1, dice.pick(False, True))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_functions_over_their_whole_range(dtype):
    small = np.geomspace(1e-15, 1, 300)
    wide = np.concatenate([small, -small, np.linspace(-30, 30, 1000), 1 / small]).astype(dtype)
    for op in (F.erf, F.erfc, F.gelu, F.lgamma, F.sigmoid, F.silu, F.softplus):
        check_call(op, wide, slack=1)
    check_call(F.gelu, wide, "tanh", slack=1)
    check_call(F.digamma, wide)
    check_call(F.erfinv, np.concatenate([small, small[150:] - 1]).astype(dtype), slack=1e4 if dtype == "float64" else 1)
