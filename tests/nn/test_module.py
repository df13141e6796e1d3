import io
import sys

import numpy as np
import pytest

import tracedmodule as tm

X = np.ones((2, 3), "f4")


@pytest.fixture
def model():
    traced = tm.trace_module(tm.nn.Sequential(tm.nn.Linear(3, 400), tm.nn.Dropout()), X)
    return tm.loads(tm.dumps(traced, examples=[((X,), {})]))


def examples(model):
    return tm.inspect(io.BytesIO(tm.dumps(model))).examples


@pytest.mark.filterwarnings("error")
def test_load_state_dict_reports_the_keys_that_did_not_match(model):
    assert model.load_state_dict(model.state_dict()) == ([], [])
    keys = model.load_state_dict({"0.bias": np.zeros(400), "extra": X}, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["0.weight"], ["extra"])
    assert not model[0].bias.any()


def test_a_state_that_matches_nothing_warns_and_is_no_edit(model):
    state = {f"model.{key}": value for key, value in model.state_dict().items()}
    with pytest.warns(UserWarning, match=r"matched no key.*'0\.weight'.*'model\.0\.weight'") as told:
        model.load_state_dict(state, strict=False)
    assert (told[0].filename, examples(model)) == (__file__, 1)


def test_training_mode_cannot_be_switched_on(model):
    for module in (model, model[1]):
        with pytest.raises(tm.GraphError, match="no training mode"):
            module.training = True
        module.training = False
    assert (len(model), examples(model)) == (2, 1)


def test_the_size_of_a_model_is_that_of_its_weights_with_a_tie_counted_once(model):
    model.tied = model[0].weight
    assert 6400 < sys.getsizeof(model) < 7000
    assert pytest.importorskip("dask.sizeof").sizeof(model) == sys.getsizeof(model)
