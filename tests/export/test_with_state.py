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


def streamed(runner, kept, chunks=CHUNKS):
    """The results of calls in a row, each of which gets the last one's `new_` outputs."""
    names, results = [port.name.removeprefix("new_") for port in runner.get_outputs()[1:]], []
    for chunk in chunks:
        result, *new = runner.run(None, {"x": chunk, **kept})
        kept = kept | dict(zip(names, new, strict=True))
        results.append(result)
    return results


def test_onnx_has_a_flag_for_an_entry_that_can_be_none():
    with pytest.warns(UserWarning, match="x.max"):
        runner = session(stream(), method="forward")
    kept = {"state.smooth.level": np.float32([1, 2]), "state.clock.count": np.array(0)}
    kept |= {"state.history": np.ones((1, 2), "f4"), "has_state.history": np.array(False)}
    assert_same(streamed(runner, kept), answers())
    clear = session(stream(), method="clear")
    cleared = {port.name: value for port, value in zip(clear.get_outputs(), clear.run(None, {}), strict=True)}
    assert cleared == {"new_state.clock.count": 0, "new_has_state.history": False}


class WarmUp(tm.nn.Module):
    def __init__(self, total):
        super().__init__()
        self.total, self.calls = total, 0

    def forward(self, x):
        self.total = self.total + x.sum(0)
        self.calls += 1
        return x * 0 if self.calls < 2 else x - self.total


def test_onnx_chooses_among_graphs_by_their_guards():
    traced = tm.trace_module(WarmUp(np.zeros(2, "f4")), CHUNKS[0])
    with pytest.warns(UserWarning, match="cannot check"):
        runner = session(traced)
    kept = {"state.total": np.zeros(2, "f4"), "state.calls": np.array(0)}
    assert_same(streamed(runner, kept), answers(WarmUp(np.zeros(2, "f4"))))


def test_onnx_refuses_an_entry_whose_rank_changes():
    with pytest.raises(tm.BackendError, match=r"the state total as int and as float32.*tensor of zeros"):
        session(tm.trace_module(WarmUp(0), CHUNKS[0]))
