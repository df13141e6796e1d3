import json
from pathlib import Path

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import Net, X, traced_net
from tests.viewer.models import Masked, branching
from tracedmodule.viewer.description import assumption, describe

FIXTURES = Path(__file__).parents[2] / "fixtures"


def boxes_of(traced):
    description = describe(traced)
    return description["graphs"][description["tops"][0]["inside"]]["boxes"], description["graphs"]


def labels(boxes):
    return [box["label"] for box in boxes]


def test_weights_and_sizes_are_arguments_and_not_boxes():
    class Model(tm.nn.Module):
        def __init__(self):
            self.gain = X[0]

        def forward(self, x):
            return (x * self.gain).reshape(x.shape[0] * 2, -1)

    (_, scale, reshape, _), _ = boxes_of(tm.trace_module(Model(), X))
    assert scale["arguments"][1][1:] == ["float32[6]", "gain"]
    assert reshape["arguments"][1] == ["shape", "((x.shape[0] * 2), -1)"]
    assert reshape["outputs"][0][2] == "traced as [8, 3]"
    assert reshape["source"].startswith("test_description.py:")


def test_a_long_chain_of_sizes_stays_short():
    def model(x):
        size = x.shape[0]
        for _ in range(60):
            size = (size + size) // 2
        return x * size

    assert len(json.dumps(describe(tm.trace_module(model, X)))) < 2000


def test_a_module_that_is_called_twice_is_described_once():
    boxes, _ = boxes_of(traced_net())
    first, second, again = (box for box in boxes if box["kind"] == "module")
    assert labels([first, second, again]) == ["blocks.0", "blocks.1", "blocks.0"]
    assert first["path"] == again["path"] != second["path"]
    assert first["elements"] == 6 * 6 + 6 + 6


def test_the_description_depends_on_no_weight():
    other = Net()
    other.load_state_dict({name: weight * 2 for name, weight in other.state_dict().items()})
    assert describe(tm.trace_module(other, X)) == describe(traced_net())


def test_a_small_constant_may_be_a_weight_too():
    secret = np.array([123.25, 456.5], "f4")
    assert "123.25" not in json.dumps(describe(tm.trace_module(lambda x: x[:, :2] * secret, X)))


def test_a_value_reaches_the_port_of_its_name():
    class Outer(tm.nn.Module):
        def __init__(self):
            self.layer = Masked.Layer()

        def forward(self, flags, values):
            return self.layer(mask=flags, x=values)

    boxes, graphs = boxes_of(tm.trace_module(Outer(), X > 0, X))
    ports = {box["port"]: box["label"] for box in graphs[boxes[2]["inside"]]["boxes"] if box["kind"] == "input"}
    assert {boxes[source]["label"]: ports[port] for source, _, port in boxes[2]["from"]} == {
        "flags": "mask",
        "values": "x",
    }


def test_the_ops_that_build_a_mask_fold_into_one_box():
    boxes, graphs = boxes_of(tm.trace_module(Masked(), X))
    assert [box["kind"] for box in boxes] == ["input", "group", "module", "module", "module", "output"]
    assert [box["from"][1][0] for box in boxes[2:5]] == [1, 1, 1]
    inside = graphs[boxes[1]["inside"]]["boxes"]
    assert labels(inside).count("arange") == 2
    assert boxes[1]["label"] == f"{len(inside) - 2} ops"


@pytest.mark.parametrize(
    "finish",
    [
        lambda model, x, scores: scores.argmax(1),
        lambda model, x, scores: model.layer(np.tanh(scores * 2 + 1) - x, x > 0),
    ],
    ids=["an output", "a layer's input"],
)
def test_ops_that_compute_the_models_values_are_not_folded_as_a_mask(finish):
    class Model(tm.nn.Module):
        def __init__(self):
            self.layer = Masked.Layer()

        def forward(self, x):
            return finish(self, x, self.layer(x, x > 0) + np.sin(np.arange(x.shape[1]) * 2))

    def ranked(x):
        return (Masked.Layer()(x, x > 0).argmax(1) + np.arange(len(x)) * 2 - 1) % 3 + 1

    for model in (Model(), ranked):
        assert "group" not in [box["kind"] for box in boxes_of(tm.trace_module(model, X))[0]]


def test_a_branch_opens_into_both_sides():
    boxes, graphs = boxes_of(branching())
    sides = [box for box in graphs[boxes[-2]["inside"]]["boxes"] if "inside" in box]
    assert [labels(graphs[side["inside"]]["boxes"])[1] for side in sides] == ["sin", "cos"]


@pytest.mark.parametrize(
    "advice", [". To run other sizes, trace again", ". Trace again", "; trace again with an input"]
)
def test_a_guard_is_shown_without_its_advice(advice):
    assert assumption(f"the trace assumed that n <= 512 at model.py:85{advice}") == "n <= 512 at model.py:85"


def test_an_edit_shows():
    traced = tm.trace_module(lambda x: np.tanh(x), X)
    with traced.graph.insert_exprs():
        new = tm.functional.relu(traced.graph.outputs[0])
    traced.graph.reset_outputs(new)
    assert labels(boxes_of(traced)[0]) == ["x", "tanh", "relu", "output"]


@pytest.mark.parametrize(
    "file", sorted([*FIXTURES.glob("frozen/*.tm"), *FIXTURES.glob("megengine/corpus/c*.pkl")]), ids=lambda f: f.name
)
def test_every_kind_of_expr_gives_edges_that_run_forward_to_ports_that_exist(file):
    graphs = json.loads(json.dumps(describe(tm.load(file, strict=False)), allow_nan=False))["graphs"]

    def has_port(box, kind, port):
        return "inside" not in box or any(
            (inner["kind"], inner.get("port")) == (kind, port) for inner in graphs[box["inside"]]["boxes"]
        )

    for graph in graphs:
        for index, box in enumerate(graph["boxes"]):
            for source, its_port, own_port in box.get("from", ()):
                assert source < index
                assert has_port(graph["boxes"][source], "output", its_port)
                assert has_port(box, "input", own_port)


@pytest.mark.parametrize(("form", "stored"), [("int8", "int8[3, 64]"), ("int4", "uint8[3, 32]")])
def test_a_quantised_weight_is_shown_in_the_form_that_was_asked_for(form, stored):
    traced = tm.trace_module(tm.nn.Sequential(tm.nn.Linear(64, 3)), np.ones((1, 64), "float32"))
    graphs = describe(tm.quantize(traced, form))["graphs"]
    (layer,) = [box for graph in graphs for box in graph["boxes"] if box.get("type") == "Linear"]
    assert layer["stored"] == form
    (row,) = [row for row in layer["weights"] if row[0] == "weight"]
    assert row[1] == stored and row[2].startswith(f"quantised to {form}, with scales")
