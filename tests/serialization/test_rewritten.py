import numpy as np
import pytest
import safetensors.numpy

import tracedmodule as tm
from tests.models import Net, X, assert_same, traced_net


def rewritten(path, change=lambda tensors, metadata: None):
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    tensors = {key: value.copy() for key, value in safetensors.numpy.load_file(path).items()}
    change(tensors, metadata)
    safetensors.numpy.save_file(tensors, path.with_name("again.tm"), metadata or None)
    return path.with_name("again.tm")


@pytest.fixture
def saved(tmp_path):
    tm.save(traced_net(), tmp_path / "net.tm", metadata={"é": "ü"}, examples=[((X,), {})])
    return tmp_path / "net.tm"


def test_a_file_that_kept_everything_is_the_same_model(saved):
    again = rewritten(saved)
    assert again.read_bytes() != saved.read_bytes()
    assert_same(tm.load(again)(X), Net()(X))
    assert tm.verify(again).examples == 1
    assert tm.dumps(tm.load(again)) == saved.read_bytes()


def test_tensors_of_every_size_find_their_places(tmp_path):
    weights = [np.arange(count).astype(dtype) for dtype in ("?", "u1", "f2", "c8", "i8") for count in (0, 3, 64)]
    tm.save(tm.trace_module(lambda x: [np.append(w, x) for w in weights], np.ones(1)), tmp_path / "a.tm")
    assert_same(tm.load(rewritten(tmp_path / "a.tm"))(np.ones(1)), [np.append(w, 1.0) for w in weights])


CHANGES = {
    "value": lambda tensors, metadata: tensors["head"].fill(0),
    "dtype": lambda tensors, metadata: tensors.update(head=tensors["head"].view("i4")),
    "added": lambda tensors, metadata: tensors.update(more=np.ones(0)),
    "no graph": lambda tensors, metadata: tensors.pop("__graph__"),
    "no metadata": lambda tensors, metadata: metadata.clear(),
    "more metadata": lambda tensors, metadata: metadata.update(format="pt"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_one_is_not_called_damaged(saved, change):
    with pytest.raises(tm.FormatError, match="written again.*safetensors.*load_state_dict") as caught:
        tm.load(rewritten(saved, CHANGES[change]))
    assert not isinstance(caught.value, tm.CorruptFileError)
