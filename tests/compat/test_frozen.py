"""Every file that a release wrote still gives its recorded results."""

import pickle
import shutil

import numpy as np
import pytest

import tracedmodule as tm
from fixtures import coverage, freeze
from tests.models import Block, X, assert_same
from tests.serialization.by_the_book import File
from tracedmodule.ops import elementwise, table
from tracedmodule.ops.generator import known_draws
from tracedmodule.testing.op_suite.examples import EXAMPLES

FILES = sorted([*coverage.FROZEN.glob("*.tm"), *coverage.FROZEN.glob("*.pkl")])


def numbered(path, prefix):
    with np.load(path.with_suffix(".npz")) as arrays:
        return [arrays[f"{prefix}_{i}"] for i in range(sum(key.startswith(prefix) for key in arrays))]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_frozen_file_gives_its_recorded_outputs(path):
    model = tm.load(path) if path.suffix == ".tm" else pickle.loads(path.read_bytes())
    for candidate in (model, tm.loads(tm.dumps(model))):
        with known_draws():
            assert_same(freeze.leaves(candidate(*numbered(path, "in"))), numbered(path, "out"))
    assert tm.verify(path.with_suffix(".tm")).metadata == {"fixture": path.stem}


@pytest.mark.parametrize("path", sorted(coverage.FROZEN.glob("*.pickle")), ids=lambda path: path.name)
def test_frozen_parts_of_a_model_unpickle(path):
    parts, structure = pickle.loads(path.read_bytes()), coverage.FROZEN / "structure-1.npz"
    assert parts["node"] is parts["graph"].outputs[0] and parts["expr"] is parts["node"].expr
    low = numbered(structure, "out")[0]
    assert_same([parts["graph"].eval(*numbered(structure, "in"))[0], parts["record"].halves.low], [low, low])
    assert parts["record"].absent is None
    assert_same(parts["layer"](X), Block(1).project(X))
    assert parts["op"] is tm.functional.relu and parts["opdef"] == tm.OpDef("sum", axis=0)


def test_no_frozen_file_was_rewritten_or_removed():
    assert coverage.digests(coverage.FROZEN) == coverage.recorded_digests(coverage.FROZEN)


def test_the_frozen_files_use_everything():
    assert coverage.uncovered() == [], "add the missing fixtures with `make fixtures`"


def test_a_new_op_is_uncovered_until_freezing_adds_one_file_for_it(monkeypatch, tmp_path):
    cube = table.Op("cube", elementwise.relu.rule)
    monkeypatch.setitem(table.OPS, "cube", cube)
    monkeypatch.setitem(EXAMPLES, "cube", EXAMPLES["relu"])
    monkeypatch.setitem(tm.backends.registry.get_backend("numpy")._kernels, ("cube", 1), lambda x: x * x * x)
    assert coverage.uncovered() == ["op cube@1"]
    folder, lock = shutil.copytree(coverage.FROZEN, tmp_path / "frozen"), shutil.copy(coverage.LOCK, tmp_path / "lock")
    freeze.freeze(folder, lock)
    assert coverage.uncovered(folder) == [] and "op cube@1" in coverage.read_lock(lock)
    assert coverage.digests(folder).items() > coverage.digests(coverage.FROZEN).items()
    assert len(coverage.digests(folder)) == len(coverage.digests(coverage.FROZEN)) + 2


def test_the_format_document_is_enough_to_read_and_run_a_module():
    """Follows the tables from the model to its first block, and computes that block from them."""
    file = File((coverage.FROZEN / "structure-1.tm").read_bytes())
    modules, graphs = file.record["modules"], file.record["graphs"]

    def member(module, name):
        tag, place = module["members"][name]
        table, index = module["refs"][place]
        assert tag == "ref"
        return file.tensor(index) if table == "tensor" else modules[index]

    block = member(member(modules[-1], "blocks"), "0")
    graph = graphs[block["refs"][block["graphs"][0]][1]]
    x = np.linspace(-1, 1, 12, dtype="f4").reshape(2, 6)
    values, operands = [block, x], iter(graph["operands"])
    for expr in [file.record["exprs"][index] for index in graph["exprs"][2:]]:
        inputs = [values[next(operands)] for _ in range(expr["inputs"])]
        if expr["kind"] == "GetAttr":
            result = member(inputs[0], expr["name"])
        elif expr["target"] == "module":
            assert (inputs[0]["category"], inputs[0]["name"]) == ("layer", "Linear")
            result = inputs[expr["args"][1][1]] @ member(inputs[0], "weight").T + member(inputs[0], "bias")
        else:
            args = [inputs[arg[1]] if isinstance(arg, list) else arg for arg in expr["kwargs"].values()]
            result = getattr(np, expr["name"])(*args)
        values.append(result)
    np.testing.assert_allclose(values[graph["outputs"][graph["result"][1]]], Block(1)(x), atol=1e-6)
    assert block["roles"]["scale"] == ["buffer", False]
