"""Golden files without weights. test_plugin.py has those with them."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.stateful import CHUNKS, TOTALS, accumulator
from tracedmodule.testing.golden import GoldenModel

X = np.linspace(-1, 1, 600, dtype="f4").reshape(2, 300)


class Wide(tm.nn.Module):
    def __init__(self, gain=1.5):
        rng = np.random.default_rng(0)
        self.body, self.head, self.gain = tm.nn.Linear(300, 300), tm.nn.Linear(300, 2), gain
        self.load_state_dict({key: rng.standard_normal(w.shape, "f4") / 20 for key, w in self.state_dict().items()})

    def forward(self, x):
        return self.head(np.tanh(self.body(x))) * self.gain


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tm"


@pytest.fixture
def golden(path):
    def check(model, *args, update=False, **options):
        return GoldenModel(path.with_suffix(""), update)(model, *args, **{"weights": False} | options)

    return check


def test_the_file_is_small_and_gives_the_whole_model_back(golden, path):
    golden(Wide(), X, update=True)
    model = Wide()
    assert path.stat().st_size < 6000
    assert not any(weight.tobytes() in path.read_bytes() for weight in model.state_dict().values())
    loaded = golden(model, X)
    np.testing.assert_allclose(loaded(X[:1] * 2), model(X[:1] * 2), atol=1e-5)
    assert tm.dumps(loaded) == tm.dumps(tm.trace_module(model, X), examples=[((X,), {})])


def test_a_weight_that_differs_in_one_bit_is_named(golden):
    golden(Wide(), X, update=True)
    model = Wide()
    model.head.bias = np.nextafter(model.head.bias, np.float32(9))
    with pytest.raises(AssertionError, match=r"differ or are gone: head\.bias\. ") as raised:
        golden(model, X)
    assert "--update-golden" in raised.value.__notes__[0]


def test_the_stored_graph_is_what_runs(golden):
    golden(Wide(), X, update=True)
    with pytest.raises(AssertionError, match=r"disagrees with .* off by"):
        golden(Wide(gain=1.6), X)


def test_a_large_array_that_a_function_uses_is_left_out_too(golden, path):
    table = np.random.default_rng(0).standard_normal((300, 1000), "f4")
    golden(lambda x: (x @ table).max(1), X, update=True)
    assert path.stat().st_size < 6000
    table[0, 0] += 1
    with pytest.raises(AssertionError, match="other weights"):
        golden(lambda x: (x @ table).max(1), X)


def test_a_model_whose_state_has_moved_on_still_passes(golden):
    model = accumulator()
    golden(model, CHUNKS[0], further_inputs=CHUNKS[1:], update=True)
    model(CHUNKS[2])
    np.testing.assert_allclose(golden(model, CHUNKS[0], further_inputs=CHUNKS[1:])(CHUNKS[0]), TOTALS[0], rtol=1e-6)


def test_the_file_is_never_taken_for_one_of_the_other_kind(golden, path):
    golden(Wide(), X, update=True)
    with pytest.raises(tm.VersionError, match="golden file without weights"):
        tm.load(path)
    with pytest.raises(AssertionError, match="golden file without weights"):
        golden(Wide(), X, weights=True)
    golden(Wide(), X, weights=True, update=True)
    with pytest.raises(AssertionError, match="has its weights, but the test says weights=False"):
        golden(Wide(), X)


def test_damage_anywhere_is_reported(golden, path):
    golden(Wide(), X, update=True)
    whole, traced = path.read_bytes(), tm.trace_module(Wide(), X)
    for place in range(0, len(whole), 97):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(AssertionError, match="no longer works"):
            golden(traced, X)


@pytest.mark.parametrize("weights", [X + 2, False], ids=["array", "bool"])
def test_a_models_own_argument_called_weights_reaches_it(golden, path, weights):
    golden(lambda x, weights: x * weights, X, weights=weights, update=True)
    np.testing.assert_array_equal(tm.load(path)(X, weights=weights), X * weights)


def test_a_torch_model_with_tied_weights(golden, path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Embedding(500, 64), torch.nn.LayerNorm(64), torch.nn.Linear(64, 500)).eval()
    model[2].weight, ids = model[0].weight, torch.tensor([3, 1])
    golden(model, ids, update=True)
    assert path.stat().st_size < 8000
    np.testing.assert_allclose(golden(model, ids)(ids.numpy()), model(ids).detach(), atol=1e-4)
    model[1].bias.data += 1
    with pytest.raises(AssertionError, match=r"gone: 1\.bias\. "):
        golden(model, ids)
