"""Random NumPy programs, traced at one shape and run from the file at others: NumPy's answer, or one of our errors."""

import random

import numpy as np
import pytest

import tracedmodule as tm
from tests.against_numpy import assert_same, reloaded

# Each is a statement on earlier values {a} and {b}. The inputs are small whole numbers, and every step is exact
# on those, so that rounding cannot tip a comparison.
STEPS = """
{new} = {a} + {b}; {new} = {a} * {k}; {new} = {k} - {a}; {new} = {a} // 2; {new} = {a} % 3; {new} = abs({a})
{new} = {a} * 0.5; {new} = {a} * len({b}); {new} = {a} + {b}.size; {new} = {a} > {b}; {new} = {a} == {k}
{new} = np.maximum({a}, {b}); {new} = np.where({a} > 0, {b}, {k}); {new} = np.clip({a}, -1, 2); {new} = {a} @ {b}.T
{new} = {a}.astype({dtype}); {new} = {a}.astype({dtype}, copy=False); {new} = {a}.copy(); {new} = np.asarray({a})
{new} = {a}.sum({axis}); {new} = {a}.max({axis}, keepdims=True); {new} = {a}.argmin({axis}); {new} = {a}.sum()
{new} = {a}.cumsum({axis}); {new} = np.sort({a}, {axis}); {new} = np.unique({a}); {new} = np.diff({a}, axis={axis})
{new} = {a}.T; {new} = {a}.swapaxes(0, {axis}); {new} = np.flip({a}, {axis}); {new} = {a}.squeeze(); {new} = {a}
{new} = {a}.ravel(); {new} = {a}.flatten(); {new} = {a}.reshape(len({a}), -1); {new} = np.ascontiguousarray({a})
{new} = {a}[{key}]; {new} = {a}[{key}]; {new} = {a}[{key}]; {new} = {a}[{a} > {k}]; {new} = np.diagonal({a})
{new} = np.concatenate([{a}, {b}], {axis}); {new} = np.stack([{a}, {b}], {axis}); {new} = np.roll({a}, {k}, {axis})
{new} = np.array_split({a}, 2, {axis})[1]; {new} = np.pad({a}, 1); {new} = np.broadcast_to({a}, {b}.shape)
{new} = np.zeros_like({a}); {new} = np.ones({a}.shape, {dtype}); {new} = np.arange(len({a})); {new} = np.ones((4, 3))
{new} = {a} if len({b}) > 2 else {b}; {new} = {a} if {b}.sum() > 0 else {b}; {new} = np.array([r.max() for r in {a}])
{a} += {b}; {a} *= 2; {a} -= 1; {a}[{key}] = {k}; {a}[{key}] += 1; {a}[{key}] = {b}[{key}]; {a}[{a} < 0] = {k}
{a}[...] = {b}; {a}.sort({axis}); np.minimum({a}, {b}, out={a}); {a}[{key}] = {b}.max()
"""
KEYS = ("0", "-1", ":", "1:", "::-1", "::2", "...", "None", "[0, -1]", "[[1], [0]]", ":len(x) // 2", "len(x) - 1")
SHAPES = ((4, 3), (4, 3), (1, 3), (3, 3), (5, 1), (2, 7), (0, 3))


def inputs(shape, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(-3, 4, (2, *shape))
    return np.asarray(x, "f4", order="CF"[seed % 2]), y.astype("i4")


def compiled(lines, results):
    namespace = {"np": np}
    exec("\n    ".join(["def program(x, y):", *lines, f"return {', '.join(results)},"]), namespace)
    return namespace["program"]


def answer(program, args):
    """NumPy's answer, or None if it raises. The inputs cannot be written to."""
    for arg in args:
        arg.flags.writeable = False
    try:
        return program(*args)
    except (ValueError, IndexError, TypeError, AttributeError, OverflowError):
        return None


def random_program(seed):
    rng = random.Random(seed)
    steps = [step.strip() for line in STEPS.strip().splitlines() for step in line.split(";")]
    lines, names = ["u = x + 1", "w = y * 2"], ["x", "y", "u", "w"]
    while len(lines) < 12:
        new, (a, b) = f"v{len(lines)}", rng.choices(names, range(1, len(names) + 1), k=2)
        line = rng.choice(steps).format(
            new=new,
            a=a,
            b=b,
            k=rng.randint(-2, 3),
            axis=rng.randint(-2, 1),
            dtype=repr(rng.choice(["f4", "f8", "i4", "i8", "bool"])),
            key=", ".join(rng.choices(KEYS, k=rng.randint(1, 3))),
        )
        if answer(compiled([*lines, line], ["x"]), inputs(SHAPES[0], 0)) is not None:
            lines.append(line)
            names += [new] * line.startswith(new)
    return lines, rng.sample(names[2:], min(5, len(names) - 2))


def answers_given(seed):
    """How many of the shapes the file gave an answer for. Each must be NumPy's."""
    lines, results = random_program(seed)
    program = compiled(lines, results)
    try:
        loaded = reloaded(tm.trace(program, inputs(SHAPES[0], 0), check=False))
    except tm.TraceError:
        return 0
    given = 0
    for number, shape in enumerate(SHAPES):
        args = inputs(shape, number)
        try:
            got = loaded(*args)
        except tm.TracedModuleError:
            assert number, f"it fails on its own example: {lines}"
            continue
        try:
            assert_same(got, answer(program, args))
        except AssertionError as error:
            error.add_note(f"seed {seed}, shape {shape}: {lines} -> {results}")
            raise
        given += 1
    return given


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("first", range(0, 200, 50))
def test_a_random_program_gives_numpys_answer_or_raises(first):
    given = sum(answers_given(seed) for seed in range(first, first + 50))
    assert given > 50 * len(SHAPES) / 2, "most runs should give an answer"
