import copy
import pickle

import numpy as np
import pytest

import tracedmodule as tm
from tests.serialization.by_the_book import File
from tracedmodule.runtime.attachments import attach, attachments_of

X = np.ones((2, 3), "float32")
ASSETS = {"../outside": b"\x00\xff" * 9, "": b"", "/tmp/名前": b"labels of the model"}


def small():
    return tm.trace_module(tm.nn.Sequential(tm.nn.Linear(3, 4), tm.nn.ReLU()), X)


@pytest.fixture
def model():
    return tm.loads(tm.dumps(small(), assets=ASSETS, metadata={"task": "demo"}))


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        tm.optimize,
        tm.fork,
        lambda model: model.flatten(),
        lambda model: model.with_backend("numpy"),
        lambda model: tm.extract(model, outputs="0"),
        lambda model: pickle.loads(pickle.dumps(model)),
    ],
)
def test_copies_and_edits_keep_assets_and_metadata(model, duplicate):
    again = tm.loads(tm.dumps(duplicate(model)))
    assert (tm.assets(again), tm.metadata(again)) == (ASSETS, {"task": "demo"})


def test_names_are_never_paths(tmp_path):
    (tmp_path / "inner").mkdir()
    tm.save(small(), tmp_path / "inner/model.tm", assets=ASSETS)
    assert tm.assets(tm.load(tmp_path / "inner/model.tm")) == ASSETS
    assert {path.name for path in tmp_path.rglob("*")} == {"inner", "model.tm"}


def test_saving_replaces_the_assets_of_the_file_only(model):
    assert tm.assets(tm.loads(tm.dumps(model, assets={"a": bytearray(b"b")}))) == {"a": b"b"}
    assert File(tm.dumps(model, assets={})).record["extra"] == {}
    tm.assets(model).clear()
    tm.metadata(model).clear()
    assert (tm.assets(model), tm.metadata(model)) == (ASSETS, {"task": "demo"})


def test_assets_need_no_feature_and_their_order_does_not_matter(model):
    data = tm.dumps(model, assets=dict(reversed(ASSETS.items())))
    assert data == tm.dumps(model)
    assert File(data).record["requires"] == []


def test_a_damaged_asset_is_noticed(model):
    with pytest.raises(tm.CorruptFileError):
        tm.loads(tm.dumps(model).replace(b"labels of", b"Labels of"), verify=False)


def test_attaching_adds_and_spares_copies(model):
    clone = tm.fork(model)
    attach(model, assets={"new": b"1"}, metadata={"by": "me"}, extra={"settings": [1]})
    again = tm.loads(tm.dumps(model))
    assert tm.assets(again) == ASSETS | {"new": b"1"}
    assert tm.metadata(again) == {"task": "demo", "by": "me"}
    assert attachments_of(again).extra["settings"] == [1]
    assert tm.assets(clone) == ASSETS


@pytest.mark.parametrize(
    ("assets", "message"), [({"a": "text"}, "encode"), ({1: b""}, "name"), ({"a": 3}, "not bytes"), (["a"], "map")]
)
def test_wrong_assets_are_refused(assets, message):
    with pytest.raises(TypeError, match=message):
        tm.dumps(small(), assets=assets)


def test_malformed_assets_and_wrong_arguments_are_named(model):
    attach(model, extra={"assets": {"a": 1}})
    with pytest.raises(tm.FormatError, match="malformed"):
        tm.assets(model)
    with pytest.raises(TypeError, match=r"tm\.load"):
        tm.assets("model.tm")
