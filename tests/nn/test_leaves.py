"""The built-in layers as leaves of a saved graph, and what they refuse."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.nn.layer_cases import CASES, draw_inputs, layer, model_of
from tracedmodule.runtime.comparison import difference


def build(case):
    return getattr(tm.nn, case.name)(*case.args, **case.kwargs)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_loaded_leaf_gives_the_layers_answer(case, dynamic):
    leaf, inputs = build(case), draw_inputs(case)
    model = model_of(leaf, inputs, dynamic)
    assert type(model.leaf) is type(leaf)
    assert difference(model(*inputs), leaf(*inputs)) is None


MISFITS = [
    layer("LayerNorm", 4, elementwise_affine=False)([2, 5]),
    layer("LayerNorm", 1)([2, 5]),
    layer("RMSNorm", (3, 4), elementwise_affine=False)([2, 4]),
    layer("BatchNorm1d", 4)([2, 1, 3]),
    layer("InstanceNorm1d", 4, affine=True)([2, 8, 3]),
    layer("GroupNorm", 2, 4, affine=False)([2, 3]),
    layer("PReLU", 3)([2, 1, 4]),
    layer("Conv1d", 4, 2, 3)([2, 1, 5]),
    layer("ConvTranspose1d", 1, 1, 3, 2)([1, 1, 4], (8,)),
    layer("ConvTranspose1d", 1, 1, 3, 2)([1, 1, 4], (11,)),
    layer("GRU", 4, 3)([5, 2, 4], [2, 2, 3]),
    layer("GRU", 4, 3)([5, 2, 4], [1, 1, 3]),
]


@pytest.mark.parametrize("case", MISFITS, ids=str)
def test_wrong_sizes_are_refused_at_once_or_during_the_run(case):
    leaf, inputs = build(case), draw_inputs(case)
    with pytest.raises(ValueError):
        leaf(*inputs)
    model = model_of(leaf, inputs, dynamic=True)
    with pytest.raises(tm.GuardError):
        model(*inputs)


@pytest.mark.parametrize(
    "case",
    [
        layer("BatchNorm2d", 4)([2, 4, 3]),
        layer("Conv2d", 4, 2, 1)([4, 3]),
        layer("Conv2d", 4, 2, 3, 2, "same")([4, 5, 5]),
        layer("Conv2d", 4, 3, 1, groups=2)([4, 5, 5]),
        layer("Conv2d", 4, 2, 1, padding_mode="mirror")([4, 5, 5]),
        layer("Embedding", 4, 2, max_norm=1.0)(np.array([0])),
        layer("Flatten", 2, 1)([2, 3, 4]),
        layer("GRU", 4, 3, proj_size=2)([5, 4]),
        layer("LSTM", 4, 3)([5, 2, 4], [2, 2, 3]),
    ],
    ids=str,
)
def test_wrong_settings_and_ranks_are_refused(case):
    with pytest.raises(ValueError):
        build(case)(*draw_inputs(case))


@pytest.mark.parametrize("case", list({case.name: case for case in CASES}.values()), ids=str)
def test_any_attribute_from_a_file_gives_an_answer_or_a_graph_error(case):
    inputs = draw_inputs(case)
    for field in type(build(case))._fields():
        for value in (None, 2**62, -1, "same", (2**62, "x"), [], float("nan"), np.zeros((0, 2**40, 3), "float32")):
            leaf = build(case)
            setattr(leaf, field, value)
            try:
                model = model_of(leaf, inputs, dynamic=False)
            except tm.GraphError:
                continue
            assert model.graph.outputs


def test_inplace_leaves_the_input_alone():
    x = np.array([-1.0, 2.0])
    assert tm.nn.ReLU(inplace=True)(x).tolist() == [0, 2]
    assert x.tolist() == [-1, 2]


def test_first_weights_follow_numpys_seed_and_the_dtype():
    def weight():
        np.random.seed(1)
        return tm.nn.Linear(16, 4, dtype="float64").weight

    assert weight().dtype == np.float64
    assert 0.2 < abs(weight()).max() <= 0.25
    np.testing.assert_array_equal(weight(), weight())
    assert not tm.nn.Embedding(3, 2, padding_idx=-1).weight[2].any()
