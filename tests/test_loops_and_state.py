"""Models with loops, state and random draws, traced from torch and NumPy, through every feature of the library."""

import contextlib
import copy
import functools
import io
import pickle
import warnings
from typing import NamedTuple

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import assert_same

torch = pytest.importorskip("torch")
ort = pytest.importorskip("onnxruntime")

BACKENDS = ["numpy", "torch", "onnxruntime"]
INPUTS = [np.random.default_rng(rows).standard_normal((rows, 2), "f4") * rows for rows in (3, 1, 5, 2)]

# The middle parts, each written once for both libraries. `xp` is the library.


def loop(self, xp, x):
    def step(hidden, row):
        hidden = xp.tanh(self.cell(hidden + row))
        return hidden, hidden * 2

    return tm.scan(step, xp.zeros_like(x[0]), x)[1]


def nested_cond(self, xp, x):
    def large(x):
        return tm.cond(x.sum() > 0, self.cell, lambda x: -x, (x,))

    return tm.cond(xp.abs(x).max() > 2, large, lambda x: self.cell(x) * 3, (x,))


def stream(self, xp, x):
    self.history = x if self.history is None else xp.concatenate([self.history, x])
    self.calls += 1
    return self.cell(x) + self.history.sum(0) / self.calls


def sampler(self, xp, x):
    def step(x, count):
        noise = torch.randn_like(x) if xp is torch else np.random.randn(*x.shape).astype("f4")
        return xp.tanh(self.cell(x)) + noise, count + 1

    return tm.while_loop(lambda x, count: count < len(x), step, (x, 0))[0]


def mix(self, xp, x):
    return sampler(self, xp, stream(self, xp, nested_cond(self, xp, loop(self, xp, x))))


def original(library, middle):
    nn, xp = (torch.nn, torch) if library == "torch" else (tm.nn, np)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.cell, self.head = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)
            self.history, self.calls = None, 0

        def forward(self, x):
            return self.head(middle(self, xp, self.stem(x))) * 2

    model, random = Model(), np.random.default_rng(0)
    weights = {name: random.standard_normal(tuple(old.shape), "f4") for name, old in model.state_dict().items()}
    model.load_state_dict({name: xp.asarray(weight) for name, weight in weights.items()})
    return model.eval().requires_grad_(False) if xp is torch else model


def answers(module, convert=np.asarray):
    """Of calls in a row. The same seed gives a traced module the same draws, whatever was done with it."""
    with contextlib.suppress(TypeError):  # an original model
        tm.seed(module, 0)
    return [np.asarray(module(convert(x))) for x in INPUTS]


class Case(NamedTuple):
    original: object
    convert: object
    file: bytes
    answers: list
    draws: bool
    has_state: bool

    def load(self, **options):
        return tm.loads(self.file, **options)


@functools.cache
def traced_case(library, middle):
    convert, draws = torch.from_numpy if library == "torch" else np.asarray, middle in (sampler, mix)
    traced = tm.trace(original(library, middle), (convert(INPUTS[0]),), random=draws)
    file = tm.dumps(traced)
    expected = answers(traced) if draws else answers(original(library, middle), convert)
    return Case(functools.partial(original, library, middle), convert, file, expected, draws, middle in (stream, mix))


@pytest.fixture(params=[loop, nested_cond, stream, sampler, mix])
def middle(request):
    return request.param


@pytest.fixture(params=["torch", "numpy"])
def case(request, middle):
    return traced_case(request.param, middle)


def test_the_traced_draws_have_the_originals_distribution():
    case = traced_case("torch", sampler)
    traced, model, x = case.load(), case.original(), INPUTS[0][:2].repeat(60, 0)
    tm.seed(traced, 0)
    torch.manual_seed(0)
    got, want = traced(x), model(torch.from_numpy(x)).numpy()
    np.testing.assert_allclose(got.std(0), want.std(0), rtol=0.3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_files_on_each_backend(case, backend):
    assert_same(answers(case.load(backend=backend)), case.answers)


def test_copies_and_rewritten_models(case):
    traced = case.load()
    copies = [pickle.loads(pickle.dumps(traced)), copy.deepcopy(traced), tm.fork(traced)]
    for module in (*copies, traced.flatten(), tm.optimize(traced), tm.optimize(traced.flatten())):
        assert_same(answers(tm.loads(tm.dumps(module))), case.answers)
        assert_same(answers(module), case.answers)
    assert_same(answers(traced), case.answers)


def test_to_torch(case):
    module = tm.to_torch(case.load())
    with torch.no_grad():
        assert_same(answers(module, torch.from_numpy), case.answers)
    tm.reset_state(module)
    module.requires_grad_()(torch.from_numpy(INPUTS[0])).sum().backward()
    assert module.stem.weight.grad.abs().sum() > 0
    if not case.draws and case.convert is torch.from_numpy:
        model = case.original().requires_grad_()
        model(torch.from_numpy(INPUTS[0])).sum().backward()
        assert_same(module.stem.weight.grad, model.stem.weight.grad)


def test_to_onnx(case):
    data = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "ONNX cannot check")
        tm.to_onnx(case.load(), data)
    session = ort.InferenceSession(data.getvalue())
    first = {"state.history": np.zeros((0, 2), "f4"), "has_state.history": np.array(False), "state.calls": np.array(0)}
    state, names = first if case.has_state else {}, [port.name for port in session.get_outputs()]
    for x, answer in zip(INPUTS, case.answers, strict=True):
        result, *kept = session.run(None, {"x": x, **state})
        state = {name.removeprefix("new_"): value for name, value in zip(names[1:], kept, strict=True)}
        assert_same(result.shape if case.draws else result, answer.shape if case.draws else answer)


def test_extract(case):
    part = tm.loads(tm.dumps(tm.extract(case.load(), ["head"])))
    tm.seed(part, 0)
    assert_same([part(x)["head"] * 2 for x in INPUTS], case.answers)
    assert list(tm.extract(case.load(), ["stem"]).state_dict()) == ["stem.weight", "stem.bias"]
    if case.has_state:
        with pytest.raises(tm.GraphError, match="state"):
            tm.extract(case.load(), ["head"], inputs=["stem"])
    else:
        first, second = tm.extract(case.load(), ["stem"]), tm.extract(case.load(), ["head"], inputs=["stem"])
        tm.seed(second, 0)
        assert_same([second(**first(x))["head"] * 2 for x in INPUTS], case.answers)


def test_intervene(case):
    traced = case.load()
    tm.seed(traced, 0)
    with tm.intervene(traced, INPUTS[0]) as run:
        seen = run["head"].output.save()
        run["head"].output = run["head"].output + 1
    assert_same([seen.value * 2, run.result], [case.answers[0], case.answers[0] + 2])
    assert_same(answers(traced), case.answers)


def test_edit(case):
    with tm.edit(case.load()) as edit:
        edit["head"].output = edit["head"].output + 1
    assert_same(answers(tm.loads(tm.dumps(edit.module))), [answer + 2 for answer in case.answers])


def test_a_module_inside_a_loop_is_no_site():
    with pytest.raises(tm.GraphError, match="inside tm.scan"), tm.edit(traced_case("torch", loop).load()) as edit:
        edit["cell"].output = 0


def test_a_replaced_weight_reaches_loops_and_all_graphs(case):
    traced, model = case.load(), case.original()
    answers(traced)
    tm.reset_state(traced)
    weights = {**traced.state_dict(), "cell.weight": traced.cell.weight * -1}
    traced.cell.weight = weights["cell.weight"]
    model.load_state_dict({name: case.convert(np.array(weight)) for name, weight in weights.items()})
    again = tm.trace(model, (case.convert(INPUTS[0]),), random=True) if case.draws else None
    assert_same(answers(traced), answers(again) if again else answers(model, case.convert))


def test_surgery_is_never_partial(case):
    traced = case.load()
    graph = traced.graph
    with graph.insert_exprs():
        shifted = graph.outputs[0] + 1
    graph.replace_node({graph.outputs[0]: shifted})
    graph.compile()
    if case.has_state:
        tm.seed(traced, 0)
        assert_same(traced(INPUTS[0]), case.answers[0] + 1)
        with pytest.raises(tm.GuardError, match="an edit did not reach"):
            traced(INPUTS[1])
    else:
        assert_same(answers(traced), [answer + 1 for answer in case.answers])


def test_diff(case):
    traced, other = case.load(), case.load()
    assert not tm.diff(traced, other, INPUTS[0])
    other.cell.bias = other.cell.bias + 1
    difference = tm.diff(traced, other, INPUTS[1] * 0)
    assert list(difference.weights) == ["cell.bias"] and not difference.structure
    assert difference.first_difference in ("cell", "head")
    assert_same(answers(traced), case.answers)


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_observers_change_no_answer(case, backend):
    traced = case.load(backend=backend)
    seen = set()
    with tm.observe(lambda event: seen.add(event.qualname)), tm.profile() as profile:
        assert_same(answers(traced), case.answers)
    assert "cell" in seen and "linear" in profile.table()


def test_inspect_and_verify(case, middle, tmp_path):
    tm.save(case.load(), tmp_path / "model.tm", examples=[((x,), {}) for x in INPUTS])
    info = tm.verify(tmp_path / "model.tm")
    assert {entry["path"] for entry in info.state} == ({"history", "calls"} if case.has_state else set())
    assert info.examples == len(INPUTS)
    if middle is loop:
        assert info.signatures[0]["sizes"]["outputs"] == [["x_0", 2]]


@pytest.mark.parametrize(("library", "middle"), [("torch", stream), ("numpy", loop)])
def test_the_testing_kit(library, middle):
    case = traced_case(library, middle)
    first, *others = map(case.convert, INPUTS)
    loaded = tm.testing.assert_round_trip(case.original(), first, further_inputs=[(x,) for x in others])
    assert_same(answers(loaded), case.answers)


def test_inside_another_trace(case):
    class Outer(tm.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = case.load()

        def forward(self, x):
            return self.inner(x) + 1

    model = Outer()
    traced = tm.trace(model, (INPUTS[0],), random=case.draws)
    assert_same(answers(tm.loads(tm.dumps(traced))), [answer + 1 for answer in case.answers])
    assert_same(answers(model.inner), case.answers)


@pytest.mark.parametrize("backend", BACKENDS)
def test_ctrl_c_in_a_loop_leaves_the_state_whole(backend, press_ctrl_c):
    class Counter(tm.nn.Module):
        def __init__(self):
            super().__init__()
            self.slots, self.calls = np.zeros(2), 0

        def forward(self, limit):
            def step(slots):
                slots[0] += 1
                return (slots,)

            self.calls += 1
            (self.slots,) = tm.while_loop(lambda slots: slots[0] < limit, step, (self.slots.copy(),))
            return self.slots * self.calls

    traced = tm.trace_module(Counter(), np.array(1.0)).with_backend(backend)
    traced(np.array(2.0))
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c()
        traced(np.array(np.inf))
    assert (traced.slots.tolist(), traced.calls) == ([2, 0], 1)
    assert traced(np.array(3.0)).tolist() == [6, 0]
