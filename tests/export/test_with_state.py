import copy
import io
import pickle

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import assert_same
from tests.stateful import CHUNKS, TOTALS, accumulator, answers, build, stream
from tracedmodule.runtime import state

torch = pytest.importorskip("torch")
ort = pytest.importorskip("onnxruntime")
TENSORS = [torch.from_numpy(chunk) for chunk in CHUNKS]


@torch.no_grad()
def test_a_torch_module_has_its_own_copy_of_the_state():
    traced = stream()
    traced(CHUNKS[0])
    module = tm.to_torch(traced)
    for each in (copy.deepcopy(module), pickle.loads(pickle.dumps(module)), module):
        with pytest.raises(tm.GuardError):
            each(TENSORS[1] + 1000)
        assert_same(answers(each, TENSORS[1:]), answers()[1:])
        tm.reset_state(each)
        assert each.history is None
        assert_same(answers(each, TENSORS), answers())
    assert_same(answers(traced, CHUNKS[1:]), answers()[1:])
    assert sorted(module.state_dict()) == sorted(traced.state_dict())
    assert_same([module.smooth.level, module.history], [traced.smooth.level, traced.history])
    module.clear()
    assert module.history is None


def test_gradients_pass_from_call_to_call_and_no_result_is_the_state():
    module = tm.to_torch(accumulator())
    module(TENSORS[0]).detach().zero_()
    module(TENSORS[1]).sum().backward()
    assert_same(
        [module.gain.grad, module.total.detach(), module.calls], [CHUNKS[0].sum(0) + CHUNKS[1][0], TOTALS[1], 2]
    )


def session(model, **options):
    data = io.BytesIO()
    tm.to_onnx(model, data, **options)
    return ort.InferenceSession(data.getvalue())


def test_onnx_takes_and_gives_the_state():
    runner, kept = session(accumulator()), {"state.total": np.zeros(2, "f4"), "state.calls": np.array(0)}
    assert [port.name for port in runner.get_outputs()] == ["output", "new_state.total", "new_state.calls"]
    for chunk, total in zip(CHUNKS, TOTALS, strict=True):
        result, kept["state.total"], kept["state.calls"] = runner.run(None, {"x": chunk, **kept})
        assert_same(result, total)
    assert kept["state.calls"] == 4


def test_onnx_gives_the_constants_that_a_method_sets():
    model = accumulator()
    graph, *_ = build(model, lambda builder: (None, ()), {}, method="clear")
    state.declare(graph, writes={"total": np.ones(2, "f4"), "calls": 0})
    assert_same(session(model, method="clear").run(None, {}), [np.ones(2, "f4"), np.array(0)])


@pytest.mark.parametrize(
    ("method", "naming"), [("forward", "has 2, chosen by its state"), ("clear", "clears.*history")]
)
def test_onnx_refuses_what_one_graph_of_tensors_cannot_do(method, naming):
    with pytest.raises(tm.BackendError, match=naming):
        session(stream(), method=method)
