"""A module's generator, and draws under everything that copies, edits, saves or exports a model."""

import copy
import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tracedmodule as tm
from tests import loop_models
from tests.models import assert_same
from tests.random_models import check_distributions, every_draw, in_subgraphs, noise, recorded
from tracedmodule.graph.module_base import graphs_of

F = tm.functional
X = np.zeros(5, "f4")


def seeded(module, calls=2, seed=3):
    tm.seed(module, seed)
    return [module(X) for _ in range(calls)]


def test_a_seed_fixes_the_draws_of_each_call():
    module = recorded(noise)
    first, second = seeded(module)
    assert_same(seeded(module), [first, second])
    assert len({each.tobytes() for each in (first, second, *seeded(module, seed=4), module(X))}) == 5


@pytest.mark.parametrize("function", [every_draw, in_subgraphs])
@pytest.mark.parametrize("backend", ["torch", "onnxruntime"])
def test_every_backend_draws_alike(backend, function):
    pytest.importorskip(backend)
    module = recorded(function)
    assert_same(seeded(tm.loads(tm.dumps(module), backend=backend), 4), seeded(module, 4))


def test_a_loop_draws_in_every_pass():
    assert len(set(recorded(in_subgraphs)(X)[2].flat)) == 10


COPIES = {
    "file": lambda module: tm.loads(tm.dumps(module)),
    "pickle": lambda module: pickle.loads(pickle.dumps(module)),
    "deepcopy": copy.deepcopy,
    "fork": tm.fork,
    "flatten": tm.TracedModule.flatten,
    "optimize": tm.optimize,
}


@pytest.mark.parametrize("way", COPIES)
@pytest.mark.parametrize("function", [every_draw, in_subgraphs, lambda x: [noise(x), noise(x)][1]])
def test_a_copy_starts_afresh_and_keeps_every_draw_in_order(way, function):
    module = recorded(function)
    want = seeded(module)
    tm.seed(module, 3)
    other = COPIES[way](module)
    assert pickle.dumps(other(X)) != pickle.dumps(want[0])
    assert_same(module(X), want[0])
    assert_same(seeded(other), want)


def test_a_draw_from_constants_is_not_folded():
    module = tm.optimize(recorded(lambda x: x + F.random_normal(np.float32(0), np.float32(1), [5]) * 2))
    assert not np.array_equal(module(X), module(X))


def test_a_view_on_another_backend_shares_the_generator():
    module = recorded(noise)
    want = seeded(module)
    tm.seed(module, 3)
    assert_same([module.with_backend("numpy")(X), module(X)], want)


def test_threads_share_out_the_seeded_calls():
    module = recorded(in_subgraphs)
    want = {results[0].tobytes() for results in seeded(module, 40)}
    tm.seed(module, 3)
    with ThreadPoolExecutor(4) as pool:
        assert {results[0].tobytes() for results in pool.map(module, [X] * 40)} == want


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_does_not_repeat_its_parent():
    module = recorded(noise)
    module(X)
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writing, module(X).tobytes())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading, "rb") as pipe:
        theirs = pipe.read()
    assert len(theirs) == X.nbytes and theirs != module(X).tobytes()


def test_each_trace_of_a_method_sees_the_same_draws():
    """With new draws for the second trace, a quarter of the calls would fit neither."""

    def side(sign):
        def model(x):
            drawn = noise(x)
            F.guard(F.item(drawn[0] * sign > 0), "the sign")
            return drawn

        return recorded(model)

    module, (other,) = side(1), graphs_of(side(-1))
    other.attach(module)
    assert_same(seeded(module, 30), seeded(recorded(noise), 30))


def test_examples_and_diff_use_known_draws_and_leave_the_generator_alone():
    module = recorded(in_subgraphs)
    want = seeded(module)
    tm.seed(module, 3)
    data = tm.dumps(module, examples=[((X,), {}), ((X[:2],), {})])
    assert data == tm.dumps(module, examples=[((X,), {}), ((X[:2],), {})])
    assert tm.verify(io.BytesIO(data)).examples == 2
    assert not tm.diff(module, tm.loads(data), X)
    assert_same(module(X), want[0])


def nested():
    children = {name: recorded(lambda x: x + noise(x)) for name in ("first", "second")}
    return loop_models.recorded(lambda x: children["second"](children["first"](x)), X, members=children)


def test_extraction_and_interventions_keep_the_draws():
    module = nested()
    (alone,), (whole,) = seeded(module.first, 1), seeded(module, 1)
    assert_same(seeded(tm.extract(module, outputs=["first"]), 1)[0]["first"], alone)
    with tm.edit(module) as edited:
        edited["first"].output *= 0
    assert_same(seeded(edited.module, 1), [whole - alone])


def test_an_edit_can_add_a_draw_that_reads_no_traced_value():
    with tm.edit(tm.trace_module(tm.nn.Sequential(tm.nn.ReLU()), X)) as edit:
        edit["0"].output += F.random_normal(np.float32(0), np.float32(1), [5])
    assert_same(seeded(edit.module), seeded(recorded(noise)))


def test_a_draw_takes_other_inputs_but_no_other_arguments():
    x = np.zeros(3)
    traced = tm.trace(lambda x: np.random.normal(x, 0.1), (x,), random=True)
    draw = traced.graph.get_function_by_type(tm.functional.random_normal).as_unique()
    with pytest.raises(tm.GraphError, match="of the random draw"):
        draw.set_arg("std", 2.0)
    with traced.graph.insert_exprs():
        shifted = draw.inputs[0] + 100
    draw.replace_inputs({draw.inputs[0]: shifted})
    np.testing.assert_allclose(traced(x), 100, atol=2)


def test_to_torch_draws_as_the_module_does_or_as_torch_is_seeded():
    torch = pytest.importorskip("torch")
    for module in (recorded(in_subgraphs), nested()):
        model = tm.to_torch(module)
        unseeded = []
        for _ in range(2):
            torch.manual_seed(0)
            unseeded.append([np.asarray(model(X)[0]) for _ in range(2)])
        assert_same(*unseeded)
        assert not np.array_equal(*unseeded[0])
        assert_same([np.asarray(each[-1]) for each in seeded(model)], [np.asarray(each[-1]) for each in seeded(module)])
    x = torch.zeros(3, requires_grad=True)
    tm.to_torch(recorded(lambda x: x * 2 + F.random_normal(x, np.float32(1), [3])))(x).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_an_exported_file_draws_with_onnxs_own_operators():
    onnxruntime, onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
    stream = io.BytesIO()
    tm.to_onnx(recorded(every_draw), stream)
    onnx.checker.check_model(stream.getvalue(), full_check=True)
    session = onnxruntime.InferenceSession(stream.getvalue())
    names = [port.name for port in session.get_outputs()]
    first, second = (session.run(None, {"args_0": np.zeros(20_000, "f4")}) for _ in range(2))
    check_distributions(dict(zip(names, first, strict=True)))
    assert not any(map(np.array_equal, first, second))


def test_exported_draws_are_independent_across_nodes_and_subgraphs():
    def coin():
        return F.random_uniform(np.float32(0), np.float32(1), [1])

    def model(x):
        sides = [loop_models.cond(x[0] == 0, lambda x: (coin(),), lambda x: (x[:1],), (x,))[0] for _ in range(4)]
        return F.concatenate([*sides, coin(), coin(), coin(), coin()])

    onnxruntime, stream = pytest.importorskip("onnxruntime"), io.BytesIO()
    tm.to_onnx(recorded(model), stream)
    session = onnxruntime.InferenceSession(stream.getvalue())
    calls = np.stack([session.run(None, {"args_0": X})[0] for _ in range(500)])
    assert np.ptp(calls[0, 4:]) > 0.002 and abs(np.corrcoef(calls.T) - np.eye(8)).max() < 0.3


def test_what_seed_refuses():
    with pytest.raises(TypeError, match="TracedModule"):
        tm.seed(np.tanh, 1)
    with pytest.raises(ValueError, match="negative"):
        tm.seed(recorded(noise), -1)
