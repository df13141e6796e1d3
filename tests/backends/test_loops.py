"""Loops give Python's answer on every backend and in both exports, and cost no more than their passes."""

import io
import tracemalloc
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import tracedmodule as tm
from tests.loop_models import CELL, MODELS, F, built, cond, model_of, recorded, recurrent, scan, smooth, while_loop
from tests.models import weights
from tracedmodule.ops.types import TensorType

BACKENDS = ["numpy", "torch", "onnxruntime", "onnxruntime-frozen"]
ON_ARRAYS = ["numpy", "torch"]


def assert_close(got, want):
    for one, other in zip(got, want, strict=True):
        one, other = np.asarray(one), np.asarray(other)
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5)


def exported(model):
    stream = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        tm.to_onnx(model, stream)
    onnx.checker.check_model(stream.getvalue(), full_check=True)
    session = onnxruntime.InferenceSession(stream.getvalue())
    return lambda *inputs: session.run(None, {f"args_{i}": x for i, x in enumerate(inputs)})


def in_torch(model):
    module = tm.to_torch(model).requires_grad_(False)
    return lambda *inputs: module(*map(torch.from_numpy, inputs))


def runner(model, way):
    return exported(model) if way == "to_onnx" else in_torch(model) if way == "to_torch" else model.with_backend(way)


@pytest.mark.parametrize("way", [*BACKENDS, "to_torch", "to_onnx"])
@pytest.mark.parametrize("function", MODELS, ids=lambda function: function.__name__)
def test_a_loop_gives_pythons_answer(function, way):
    run = runner(model_of(function), way)
    for inputs in MODELS[function]:
        given, want = [x.copy() for x in inputs], function(*inputs)
        if way == "to_onnx":
            want = [np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else x for x in want]
        assert_close(run(*given), want)
        np.testing.assert_equal(given, list(inputs))


@pytest.mark.parametrize("way", [*BACKENDS, "to_torch", "to_onnx"])
def test_a_scan_of_no_rows_gives_its_first_carry_and_empty_stacks(way):
    got = runner(model_of(recurrent), way)(weights(0, 4, 3), np.float32([1]))
    assert_close(got, [np.zeros((4, 3), "f4"), np.zeros((0, 4, 3), "f4"), np.zeros(0, "f4")])
    fixed = recorded(lambda xs: scan(lambda x: (F.full((2,), 1, "int8"),), (), (xs,)), weights(3))
    assert_close(runner(fixed, way)(weights(0)), [np.zeros((0, 2), "int8")])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_guard_in_a_loop_stops_it_and_is_silent_in_no_passes(backend):
    def step(x, limit):
        F.guard(F.item(limit > 0), "the limit must be positive")
        return (x * 0 + limit * 2,)

    model = recorded(lambda x, limit: while_loop(lambda x, _: x < 0, step, (x,), (limit,)), np.ones(()), np.ones(()))
    model = model.with_backend(backend)
    assert model(np.array(1.0), np.array(-1.0)) == (1,)
    with pytest.raises(tm.GuardError, match="must be positive"):
        model(np.array(-1.0), np.array(-1.0))


@pytest.mark.parametrize("backend", BACKENDS)
def test_what_a_scan_cannot_stack_or_pair_is_an_error(backend):
    uneven = recorded(lambda xs: scan(lambda x: (F.nonzero(x),), (), (xs,)), np.eye(2)).with_backend(backend)
    with pytest.raises(tm.GuardError, match="shapes differ"):
        uneven(np.tri(2))
    paired = recorded(lambda a, b: scan(lambda a, b: (a + b,), (), (a, b)), np.ones(2), np.ones(2))
    with pytest.raises(tm.GuardError, match="one length"):
        paired.with_backend(backend)(np.ones(2), np.ones(3))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_size_that_only_the_step_fixes_is_guarded(backend):
    fixed = [TensorType(np.dtype("f8"), (2,))]
    test, step = built("Test", lambda x: (F.sum(x) < 9,), fixed), built("Step", lambda x: (x / len(x) + 4,), fixed)
    model = recorded(lambda x: F.while_loop(test, step, (x,)), np.ones(2)).with_backend(backend)
    assert_close(model(np.ones(2)), [np.full(2, 4.5)])
    with pytest.raises(tm.GuardError, match=r"shape\[0\] == 2"):
        model(np.ones(3))


@pytest.mark.parametrize("backend", BACKENDS)
def test_ctrl_c_stops_a_loop(backend, press_ctrl_c):
    model = recorded(lambda x: while_loop(lambda x: x > 0, lambda x: (x + 1,), (x,)), np.ones(())).with_backend(backend)
    model(np.array(0.0))
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c()
        model(np.array(1.0))
    assert model(np.array(-1.0)) == (-1,)


def test_gradients_pass_through_a_loop():
    module, cell = tm.to_torch(model_of(recurrent)), torch.nn.Linear(3, 3)
    cell.load_state_dict({name: torch.tensor(value) for name, value in CELL.state_dict().items()})
    xs, gain = torch.tensor(weights(6, 2, 3)), torch.tensor([0.1], requires_grad=True)
    hidden, total = torch.zeros(2, 3), 0
    for x in xs:
        hidden = torch.tanh(cell(hidden) * gain.exp() + x)
        total = total + (hidden * 2).sum()
    got = torch.autograd.grad(module(xs, gain)[1].sum(), [gain, module.cell.weight])
    assert_close(got, torch.autograd.grad(total, [gain, cell.weight]))


def test_an_export_holds_a_weight_once():
    def model(x):
        return while_loop(lambda x: F.sum(CELL(x)) < 0, lambda x: (CELL(x),), (CELL(x),))

    stream = io.BytesIO()
    tm.to_onnx(recorded(model, weights(2, 3), members={"cell": CELL}), stream)
    assert [tensor.dims for tensor in onnx.load_from_string(stream.getvalue()).graph.initializer].count([3, 3]) == 1


def test_what_never_changes_is_computed_once():
    names = []
    with tm.observe(lambda event: names.append(event.name), scopes={"op"}):
        model_of(recurrent)(*MODELS[recurrent][0])
    assert (names.count("scan"), names.count("exp"), names.count("tanh")) == (1, 1, 5)


def allocated(model, *inputs):
    """The bytes of all the large arrays that a call's steps make."""
    sizes = []

    def start(event):
        tracemalloc.reset_peak()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        with tm.observe(
            start, lambda _, before: sizes.append(tracemalloc.get_traced_memory()[1] - before), scopes="op"
        ):
            model(*inputs)
    finally:
        tracemalloc.stop()
    return sum(sizes)


def appending(xs):
    return scan(lambda rows, x: (F.concatenate([rows, x[None]]),), (xs[:0],), (xs,))


def prepending_columns(xs):
    return scan(lambda columns, x: (F.concatenate([x[:, None], columns], 1),), (xs[:0].T,), (xs,))


def appending_in_a_branch(xs):
    def step(rows, x):
        return cond(x[0] > -1, lambda rows, x: (F.concatenate([rows, x[None]]),), lambda rows, x: (rows,), (rows, x))

    return scan(step, (xs[:0],), (xs,))


def writing_rows_that_are_looked_up(xs):
    def step(y, i, xs):
        places = F.arange(i, i + 1, 1, "int64")
        return F.index_put(y, [places], F.take(xs, places // 2), "add"), i + 1

    return while_loop(lambda y, i, xs: i < F.size(xs, 0), step, (xs, 0), (xs,))


def writing_in_an_inner_loop_and_a_branch(xs):
    def write(y, i):
        return F.index_put(y, [F.full((1,), i, "int64")], 1.5, "add"), i + 1

    def step(y, i, x):
        return while_loop(
            lambda y, i, stop: i < stop,
            lambda y, i, stop: cond(i % 3 > 0, write, lambda y, i: (y, i + 1), (y, i)),
            (y, i),
            (i + 1,),
        )

    return scan(step, (xs, 0), (xs,))


@pytest.mark.parametrize("backend", ON_ARRAYS)
@pytest.mark.parametrize(
    "function",
    [
        smooth,
        writing_rows_that_are_looked_up,
        appending,
        prepending_columns,
        appending_in_a_branch,
        writing_in_an_inner_loop_and_a_branch,
    ],
)
def test_a_pass_does_not_copy_all_of_a_carried_value(function, backend):
    xs = weights(100, 2000)
    model = recorded(function, xs).with_backend(backend)
    assert_close(model(xs), function(xs))
    assert allocated(model, xs) < 20 * xs.nbytes  # copying at each pass makes 50 to 100 times


def random_loop(seed):
    """Three carried values, which the step writes, grows, views, swaps and shares at random."""

    def step(*values):
        rng, values = np.random.default_rng(seed), list(values)
        for _ in range(4):
            a, b = (values[i] for i in rng.integers(len(values), size=2))
            choices = [
                lambda a, b: a[::-1],
                lambda a, b: a * 0.5 + b[:1],
                lambda a, b: F.concatenate([a, b[-1:]]),
                lambda a, b: F.concatenate([b[:1], a]),
                lambda a, b: F.set_slice(a, b[-1] + 1, [0], [0], [1], [1]),
                lambda a, b: cond(b[0, 0] > 0, lambda a, b: (F.set_slice(a, b[0], [0], [1], [2], [1]),), first, (a, b))[
                    0
                ],
            ]
            values.append(choices[rng.integers(len(choices))](a, b))
        return (*(values[i] for i in rng.integers(len(values), size=3)), values[-1][0])

    def first(a, b):
        return (a,)

    def model(x):
        shared, other = x + 1, x * 2
        rows = F.full((5, 1, 1), 0, "float32")
        return (*scan(lambda a, b, c, _, d: step(a, b, c, d), (x, shared, other), (rows,), (shared,)), shared)

    return model


@pytest.mark.parametrize("backend", ON_ARRAYS)
def test_random_loops_change_no_live_value(backend):
    original = weights(4, 4200)
    for seed in range(60):
        x, function = original.copy(), random_loop(seed)
        got = recorded(function, x).with_backend(backend)(x)
        np.testing.assert_equal((got, x), (function(original), original))
        assert not any(np.shares_memory(one, other) for i, one in enumerate(got) for other in (x, *got[:i]))


@pytest.mark.parametrize("backend", [*ON_ARRAYS, "onnxruntime"])
def test_a_scanned_cell_is_torchs_gru_and_sees_a_weight_that_was_written(backend):
    layer, xs = torch.nn.GRU(3, 4).requires_grad_(False), weights(6, 2, 3)
    arrays, head = [weight.numpy() for weight in layer.parameters()], weights(2, 4)

    def step(hidden, x):
        hidden = F.gru(x[None], hidden, *arrays)[1]
        return hidden, hidden @ F.transpose(head)

    model = recorded(lambda xs: scan(step, (np.zeros((2, 4), "f4"),), (xs,)), xs).with_backend(backend)
    for _ in range(2):
        states, last = layer(torch.from_numpy(xs))
        assert_close(model(xs), [last[0], states.numpy() @ head.T])
        arrays[1] *= 2
