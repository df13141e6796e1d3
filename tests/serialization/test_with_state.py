import io
import random

import numpy as np
import pytest

import tracedmodule as tm
from fixtures import coverage
from tests.fuzz import tm_mutations
from tests.models import assert_same, traced_net
from tests.serialization.by_the_book import File
from tests.stateful import CHUNKS, accumulator, answers, stream
from tracedmodule.serialization import record
from tracedmodule.utils import byte_streams
from tracedmodule.utils.mapped_file import can_map


def test_only_a_model_with_state_requires_it(monkeypatch):
    files = [tm.dumps(model()) for model in (traced_net, accumulator, stream)]
    assert [File(data).record["requires"] for data in files] == [[], ["state"], ["state", "variant"]]
    monkeypatch.setattr(record, "FEATURES", frozenset())
    with pytest.raises(tm.VersionError, match="requires the features"):
        tm.loads(files[1])


def test_a_file_in_mid_stream_saves_to_the_same_bytes_and_lists_its_state():
    model = stream()
    model(CHUNKS[0])
    data = tm.dumps(model)
    assert tm.dumps(tm.loads(data)) == data
    info = tm.inspect(io.BytesIO(data))
    assert info.state == [
        {"path": "history", "first": "None", "present": "float32[3, 2]"},
        {"path": "clock.count", "first": "0", "present": "1"},
        {"path": "smooth.level", "first": "float32[2]", "present": "float32[2]"},
    ]
    assert "state history=None" in info.signatures[0]["text"] and len(info.signatures[0]["inputs"]) == 1


def test_the_frozen_stream_goes_on_and_starts_again():
    model = tm.load(coverage.FROZEN / "state-1.tm")
    assert_same(answers(model, CHUNKS[1:]), answers()[1:])
    tm.reset_state(model)
    assert_same(answers(model), answers())


def test_a_first_state_in_a_file_that_was_overwritten_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(byte_streams, "MAP_ABOVE", 0)
    tm.save(accumulator(), tmp_path / "a.tm")
    model = tm.load(tmp_path / "a.tm")
    model.total, model.gain = np.ones(2, "f4"), np.ones(2, "f4")
    if can_map():
        (tmp_path / "a.tm").write_bytes(b"other")
        with pytest.raises(tm.CorruptFileError, match="overwritten"):
            tm.reset_state(model)
    assert model.total.tolist() == [1, 1]


def top(file):
    return next(graph for graph in file.record["graphs"] if "state" in graph)


def root(file):
    return file.record["modules"][-1]


FORGERIES = {
    "does not require them": lambda f: f.record["requires"].clear(),
    "use of the state is malformed": lambda f: top(f)["state"]["reads"].append("history"),
    "lacks an input or an output": lambda f: top(f)["state"]["reads"].append("more"),
    "which the model does not have": lambda f: top(f)["state"]["sets"].update(more=1),
    "which is not traced": lambda f: top(f)["state"]["sets"].update({"project.weight": None}),
    "variants is malformed": lambda f: top(f).update(variant=[0, [1]]),
    "module's state is malformed": lambda f: root(f)["state"]["first"].update(history=["tuple"]),
    "is one of its graphs": lambda f: root(f)["members"].update(history=["list", ["ref", 0]]),
    "lost its state history": lambda f: root(f)["members"].pop("history"),
    "not traced has state": lambda f: next(m for m in f.record["modules"] if m["name"] == "Linear").update(state={}),
}


@pytest.mark.parametrize("naming", FORGERIES)
def test_a_malformed_state_is_refused(naming):
    file = File(tm.dumps(stream()))
    FORGERIES[naming](file)
    with pytest.raises(tm.FormatError, match=naming):
        tm.loads(bytes(file))


def test_mutated_files_give_a_verified_module_or_one_of_our_errors():
    seed, rng = (coverage.FROZEN / "state-1.tm").read_bytes(), random.Random(0)
    assert 0 < sum(tm_mutations.check(tm_mutations.mutate(seed, rng)) for _ in range(150)) < 150
