import collections
import io
import pickle

import numpy as np
import pytest

import tracedmodule as tm
from tests.compat.megengine.files import path_of, pickled, stored
from tracedmodule.compat.megengine import load_weights


def from_bytes(data):
    return load_weights(io.BytesIO(data))


def test_a_module_gives_the_keys_and_shapes_of_its_state_dict():
    module, state = load_weights(path_of("plain_module")), load_weights(str(path_of("plain_state_dict")))
    assert sorted(state) == ["0.bias", "0.weight", "3.weight", "5.bias", "5.weight"]
    assert {key: array.shape for key, array in module.items()} == {key: array.shape for key, array in state.items()}


def test_a_users_untraced_class_is_read_without_it():
    module = stored("plain_module")
    module.name, module.state["heads"] = "absent_package.Net", {"a": [module.state["0"]]}
    weights = from_bytes(pickled(module))
    np.testing.assert_array_equal(weights["heads.a.0.weight"], weights["0.weight"])


def test_batch_norm_tensors_are_vectors_and_convolutions_keep_megengines_shapes():
    weights = load_weights(path_of("modules_conv"))
    assert weights["conv_bn.bn.running_mean"].shape == (3,)
    assert weights["conv2d_groups.weight"].shape == (4, 2, 1, 3, 3)


def test_a_checkpoint_keeps_its_structure():
    weight = np.arange(6, dtype="float32").reshape(2, 3)
    checkpoint = {"epoch": 3, "state_dict": collections.OrderedDict(w=weight), "state": {0: [np.float32(0.5), "sgd"]}}
    got = from_bytes(pickle.dumps(checkpoint))
    np.testing.assert_array_equal(got.pop("state_dict")["w"], weight, strict=True)
    assert got == {"epoch": 3, "state": {0: [0.5, "sgd"]}}


def test_tensors_and_modules_inside_a_checkpoint_become_arrays():
    module = stored("plain_module")
    got = from_bytes(pickled({"model": module, "tensor": module.state["0"].state["bias"]}))
    np.testing.assert_array_equal(got["tensor"], got["model"]["0.bias"])


def test_a_structure_that_multiplies_or_holds_itself_is_refused():
    wide, endless = [], []
    endless.append(endless)
    for _ in range(45):
        wide = [wide, wide]
    module = stored("plain_module")
    for value in (wide, endless):
        module.state["extra"] = value
        for root in (value, module):
            with pytest.raises(tm.FormatError, match="its own size|contains itself"):
                from_bytes(pickled(root))


def test_a_text_stream_says_what_to_change():
    with path_of("plain_module").open() as stream, pytest.raises(tm.FormatError, match="'rb'"):
        load_weights(stream)


@pytest.mark.parametrize("data", [b"", b"<html>", pickle.dumps(3), pickle.dumps({"f": print}), pickle.dumps({}, 0)])
def test_anything_else_is_a_format_error(data):
    with pytest.raises(tm.FormatError):
        from_bytes(data)
