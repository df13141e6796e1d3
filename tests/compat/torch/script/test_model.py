import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import tracedmodule as tm
from tests.compat.torch.script.models import Packed, Pair, Ranges, Stream, floats, from_source, saved, scripted

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
IMAGES = floats(2, 2, 6, 6), floats(1, 2, 9, 7)


def convolutional():
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(True), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(3, 2)).eval()


@pytest.mark.parametrize("way", ["trace", "script", "freeze"])
def test_each_kind_of_module(way):
    original = convolutional()
    module = torch.jit.trace(original, torch.from_numpy(IMAGES[0])) if way == "trace" else scripted(original)
    pair = Pair(torch.jit.freeze(module) if way == "freeze" else module)
    assert list(pair.ours.state_dict()) == list(pair.theirs.state_dict())
    pair.check(IMAGES[0])
    pair.convert().check(IMAGES[1])


def test_the_result_is_an_ordinary_module():
    pair = Pair(convolutional())
    want = pair.check(IMAGES[0])
    for module in (pair.ours.flatten(), tm.optimize(pair.ours), pair.ours.with_backend("torch")):
        np.testing.assert_allclose(module(IMAGES[0]), want, atol=1e-5)
    np.testing.assert_allclose(pair.ours[5](tm.extract(pair.ours, outputs="4")(IMAGES[0])["4"]), want, atol=1e-6)


def test_containers_classes_and_defaults():
    pair = Pair(Ranges())
    parts = {"a": floats(3, 2), "é": floats(2, 2)}
    assert pair.check(parts).name == "high:2"
    pair.check(parts, shift=3)
    pair.convert().check({"a": floats(5, 2), "é": floats(1, 2)})
    pair.check(parts, -4)


def test_arguments_are_checked_against_the_annotations():
    module = tm.loads(from_source("def f(x: Tensor, gain: float):\n  return x * gain\n"))
    assert module(torch.ones(1), np.int64(2)) == 2
    with pytest.raises(tm.GuardError, match="gain is 'loud', and must be of the type float"):
        module(floats(2), "loud")
    with pytest.raises(tm.GuardError, match=r"takes \['x', 'gain'\]"):
        module(floats(2))


def test_state_streams_from_a_file_that_one_call_made():
    pair = Pair(Stream())
    pair.check(floats(2, 3))
    pair.convert()
    for rows in range(1, 6):
        pair.check(floats(rows, 3))


def test_a_graph_from_before_the_first_write_is_built_again():
    pair = Pair(Stream())
    pair.check(method="summary")
    for call in (floats(2, 3), floats(3, 3)):
        pair.check(call)
        pair.check(method="summary")
    pair.check(method="reset")
    pair.convert().check(method="summary")
    pair.check(floats(4, 3))
    tm.reset_state(pair.ours)
    assert pair.ours.summary()[0] == 0


def test_saving_needs_an_example_and_leaves_the_state_alone():
    pair = Pair(Stream())
    with pytest.raises(tm.FormatError, match="needs an example"):
        tm.dumps(pair.ours)
    data = tm.dumps(pair.ours, examples=[((floats(2, 3),), {})])
    np.testing.assert_array_equal(tm.loads(data)(floats(4, 3)), pair.check(floats(4, 3)))


def test_another_method_does_not_answer_for_forward():
    module = tm.loads(saved(Stream()))
    module.summary()
    with pytest.raises(tm.GuardError, match="forward had no graph"):
        tm.loads(tm.dumps(module))()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, tm.fork, lambda module: pickle.loads(pickle.dumps(module))])
@pytest.mark.parametrize("calls", [0, 1])
def test_a_copy_goes_on_building_graphs(duplicate, calls):
    pair = Pair(Stream())
    for _ in range(calls):
        pair.check(floats(2, 3))
    original, pair.ours = pair.ours, duplicate(pair.ours)
    pair.check(floats(3))
    pair.check(method="summary")
    assert original.summary()[0] == calls


def test_attributes_and_children_can_be_replaced():
    pair = Pair(Stream())
    pair.check(floats(2, 3))
    assert pair.ours.gain == 2
    pair.ours.gain = pair.theirs.gain = 5.0
    pair.check(floats(2, 3))
    module = tm.loads(saved(convolutional()))
    module[5] = tm.nn.Linear(3, 7)
    assert module(IMAGES[0]).shape == (2, 7)


def test_an_edited_model_builds_no_graph_that_lacks_the_edit():
    module = tm.loads(from_source("def f(x: Tensor):\n  return x + 1\n"))
    module(floats(2))
    output = module.graph.outputs[0]
    with module.graph.insert_exprs():
        doubled = output * 2
    module.graph.replace_node({output: doubled})
    assert module(np.ones(1, "f4")) == 4
    with pytest.raises(tm.GuardError, match="would lack the edits"):
        module(floats(2, 2))


def test_training_mode_is_kept_until_eval():
    with pytest.warns(UserWarning, match="training mode"):
        pair = Pair(torch.jit.script(convolutional().train()))
    pair.check(IMAGES[0])
    np.testing.assert_allclose(pair.ours[1].running_mean, pair.theirs.state_dict()["1.running_mean"], atol=1e-6)
    pair.ours.eval(), pair.theirs.eval()
    pair.check(IMAGES[0])


def test_threads_may_make_the_first_calls():
    module = tm.loads(from_source("def f(x: Tensor):\n  return x.sum()\n"))
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda rank: module(np.ones([2] * rank, "f4")), [1, 2, 3, 4] * 3))
    assert sums == [2, 4, 8, 16] * 3


@torch.jit.interface
class Unary(nn.Module):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        pass


class Chooser(nn.Module):
    def __init__(self):
        super().__init__()
        self.choices = nn.ModuleList([nn.ReLU(), nn.Tanh()])

    def forward(self, x, index: int):
        chosen: Unary = self.choices[index]
        return chosen.forward(x)


def test_a_child_that_an_argument_chooses():
    pair = Pair(Chooser())
    pair.check(floats(4), 1)
    pair.check(floats(4), 0)


@pytest.mark.parametrize(
    "work",
    [
        tm.optimize,
        tm.TracedModule.flatten,
        tm.to_torch,
        lambda module: tm.extract(module, ["0"]),
        lambda module: tm.quantize(module, "int8"),
        lambda module: tm.to_onnx(module, io.BytesIO(), method="forward"),
    ],
    ids=["optimize", "flatten", "to_torch", "extract", "quantize", "to_onnx"],
)
def test_work_on_graphs_asks_for_a_call_first(work):
    module = tm.loads(saved(convolutional()))
    with pytest.raises(tm.GraphError, match="call it first"):
        work(module)
    module(IMAGES[0])
    work(module)


def test_an_archive_is_part_of_another_trace_once_it_has_a_graph():
    module, x = tm.loads(saved(nn.Tanh())), floats(4)
    with pytest.raises(tm.TracedModuleError, match="call it first"):
        tm.trace_module(lambda x: module(x) + 1, x)
    want = module(x) + 1
    np.testing.assert_array_equal(tm.trace_module(lambda x: module(x) + 1, x)(x), want)


class Overlapping(nn.Module):
    def __init__(self):
        super().__init__()
        self.whole = torch.zeros(4)
        self.part = self.whole[:2]

    def forward(self, x):
        self.part.add_(x)
        return self.whole


def test_a_write_to_memory_that_attributes_share_is_refused():
    with pytest.raises(tm.TraceError, match="share memory"):
        tm.loads(saved(Overlapping()))(floats(2))


def test_setstate_runs_with_the_first_call():
    Pair(nn.Sequential(Packed())).check(floats(3))


def test_a_write_to_an_input_spares_the_array():
    x = np.ones(2, "f4")
    with pytest.warns(UserWarning, match="writes to x"):
        assert tm.loads(from_source("def f(x: Tensor):\n  x += 1\n  return x\n"))(x).sum() == 4
    assert x.sum() == 2


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)
        self.gru, self.cell, self.out = nn.GRU(6, 3), nn.LSTMCell(3, 3), nn.Linear(3, 2)

    def forward(self, x):
        y, (_, last) = self.lstm(x)
        return self.out(self.cell(self.gru(y)[0][0])[0]), last


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_dynamic_quantisation(dtype):
    torch.manual_seed(0)
    kinds = {nn.Linear, nn.LSTM, nn.GRU} | ({nn.LSTMCell} if dtype == torch.qint8 else set())
    pair = Pair(torch.ao.quantization.quantize_dynamic(Sequences().eval(), kinds, dtype))
    pair.check(floats(2, 3, 4), tolerance=1e-3)
    pair.convert().check(floats(3, 5, 4), tolerance=1e-3)


class PackedSequences(Sequences):
    def forward(self, x, lengths):
        y, (_, last) = self.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, True, False))
        z, hidden = self.gru(y)
        return nn.utils.rnn.pad_packed_sequence(z)[0], last, hidden


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_dynamic_quantisation_of_packed_sequences(dtype):
    torch.manual_seed(0)
    pair = Pair(torch.ao.quantization.quantize_dynamic(PackedSequences().eval(), {nn.LSTM, nn.GRU}, dtype))
    pair.check(floats(2, 3, 4), np.array([1, 3]), tolerance=1e-4)
    pair.convert().check(floats(3, 5, 4), np.array([4, 5, 2]), tolerance=1e-4)


def test_quantised_embeddings():
    settings = {nn.Embedding: torch.ao.quantization.float_qparams_weight_only_qconfig}
    Pair(torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Embedding(5, 4)), settings)).check(np.array([[4, 0]]))


class Keeper(nn.Module):
    seen: list[Tensor]

    def __init__(self):
        super().__init__()
        self.a, self.b, self.seen, self.twice = torch.zeros(3), torch.ones(3), [], [torch.ones(3)] * 2

    @torch.jit.export
    def remember(self, x: Tensor) -> Tensor:
        self.seen.append(x)
        self.b = x
        return torch.stack(self.seen).sum(0)

    @torch.jit.export
    def choose(self, x: Tensor) -> Tensor:
        self.a.add_(1)
        return (self.a if bool(x.sum() < 99) else x) * 2

    @torch.jit.export
    def keep_choice(self, x: Tensor) -> Tensor:
        y = self.a.add_(1) + self.b
        self.b = self.a if bool(x.sum() < 99) else x
        return y

    @torch.jit.export
    def repeat(self, x: Tensor) -> Tensor:
        if len(self.seen) == 0:
            self.seen = [x * 2] * 2
        else:
            self.seen[0].add_(1)
        return torch.stack(self.seen)

    @torch.jit.export
    def write_one_of_two(self, x: Tensor) -> Tensor:
        self.twice[0].add_(x)
        return torch.stack(self.twice)


@pytest.mark.parametrize("method", ["remember", "choose"])
def test_state_that_shares_no_written_tensor(method):
    pair = Pair(Keeper())
    for seed in range(3):
        pair.check(floats(3, seed=seed), method=method)


@pytest.mark.parametrize("method", ["keep_choice", "repeat", "write_one_of_two"])
def test_a_write_to_state_that_may_be_shared_is_refused(method):
    pair = Pair(Keeper())
    with pytest.raises(tm.TraceError, match="shares memory"):
        for seed in range(3):
            pair.check(floats(3, seed=seed), method=method)
