"""The dtype and shape rules, on dynamic sizes and on the arguments that a hostile file could give."""

import random

import numpy as np
import pytest

from tracedmodule import functional as F
from tracedmodule.errors import OpError
from tracedmodule.graph.inference import symbolic_value
from tracedmodule.ops import dtypes
from tracedmodule.ops.table import OPS
from tracedmodule.ops.types import FLOAT, INT, TensorType, admits, type_of
from tracedmodule.testing.op_suite import cases, refusals

NAMES = [name for name, op in OPS.items() if not op.host]
INTEGERS = (0, 1, -1, 2, 3, -5, 64, 2**31, 2**63 - 1, -(2**63))
FLOATS = (0.0, -1.0, 0.5, 1e-320, 1e308, -1e308, float("inf"), float("nan"))


def usual_cases(name):
    return [case for case in cases(name) if case.id.split("-")[1] in ("float32", "complex64", "bool", "int32")]


@pytest.mark.parametrize("name", NAMES)
def test_hiding_some_sizes_keeps_the_type_true(name):
    dice = random.Random(name)

    def blurred(x):
        return symbolic_value(TensorType(x.dtype, tuple(dice.choice((size, None)) for size in x.shape)))

    for case in usual_cases(name):
        actual = [type_of(result) for result in case.expected()]
        if name != "nonzero":
            assert list(case.op.infer(case.args)) == actual, case.id
        for _ in range(4):
            assert all(map(admits, case.op.infer(case.op.map_values(case.args, blurred)), actual)), case.id


@pytest.mark.parametrize("case", refusals(), ids=str)
def test_a_refused_call_raises_at_once_on_arrays(case):
    with pytest.raises((ValueError, IndexError)):
        case.expected()


def hostile(value, label, dice):
    """Something else that the parameter's kind lets through."""
    if type(value) is tuple or (value is None and "[]" in label):
        items = [hostile(item, label[:-2], dice) if dice.random() < 0.5 else item for item in value or (1, 1)]
        return dice.choice([items, items, items[1:], items * 2, items * 70])
    if isinstance(value, np.ndarray) or label.startswith("Tensor"):
        shape = [dice.choice((size, size, None, 0, 1, 2**62)) for size in np.shape(value)]
        shape = dice.choice([shape, shape, shape, shape[1:], [2, *shape], [], [1] * 64])
        dtype = dice.choice(
            [getattr(value, "dtype", dtypes.FLOAT32)] * 4 + [dtypes.from_name(dice.choice(dtypes.NAMES))]
        )
        return symbolic_value(TensorType(dtype, tuple(shape)))
    choices = {
        "Size": (*INTEGERS, symbolic_value(INT)),
        "Scal": (*INTEGERS, *FLOATS, True, 1j, 2**2000, symbolic_value(FLOAT)),
        "floa": FLOATS,
        "bool": (False, True),
        "dtyp": dtypes.NAMES,
        "str": ("", "->", "a,->a", "linear", "cubic", "max"),
    }
    return dice.choice(choices.get(label[:4], INTEGERS))


@pytest.mark.parametrize("name", NAMES)
def test_hostile_arguments_give_a_sound_type_or_an_op_error(name):
    dice, seeds, op = random.Random(name), usual_cases(name), OPS[name]
    for _ in range(60 * len(op.params)):
        pairs = zip(dice.choice(seeds).args, op.params, strict=True)
        args = [hostile(v, p.kind.label, dice) if dice.random() < 1.5 / len(op.params) else v for v, p in pairs]
        try:
            results = op.infer(op.bind(tuple(args), {}))
        except OpError:
            continue
        for result in results:
            assert all(size is None or (type(size) is int and 0 <= size < 2**63) for size in result.shape), args


def test_sizes_cannot_grow_without_bound():
    x = symbolic_value(TensorType(dtypes.FLOAT32, (2**62,)))
    with pytest.raises(OpError, match="64 bits"):
        F.tile.infer((x, (2**62,)))
