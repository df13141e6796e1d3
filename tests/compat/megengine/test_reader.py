import io
import pickle
import random
import runpy
import sys

import numpy as np
import pytest

import tracedmodule as tm
from tests.compat.megengine import mutation
from tests.compat.megengine.files import CASES, FIXTURES, assert_as_recorded, path_of, recorded
from tracedmodule.ops import user_code

RUNNABLE = [name for name, case in CASES.items() if case["expect"] == "run"]
NEEDS = {name: case["expect"].removeprefix("needs:") for name, case in CASES.items() if "needs:" in case["expect"]}


@pytest.fixture
def own_registries(monkeypatch):
    for kind in user_code.DEFINITIONS:
        monkeypatch.setitem(user_code.DEFINITIONS, kind, {})


def register(name):
    definition = runpy.run_path(str(FIXTURES / "corpus/user_code.py"))["DEFINITIONS"][name]
    (tm.register_as_builtin if isinstance(definition, type) else tm.wrap)(definition, name=name)


@pytest.mark.parametrize("name", RUNNABLE)
def test_gives_megengines_results_also_from_our_own_file(name):
    model = tm.load(path_of(name))
    assert_as_recorded(model, name, 0)
    assert_as_recorded(tm.loads(tm.dumps(model)), name, 1)
    assert "megengine" not in sys.modules


@pytest.mark.parametrize("name", ["shufflenet", "unet", "transformer", "detection_head", "qat", "quantized_int8"])
def test_exports_to_onnx_with_its_sizes_dynamic(name):
    pytest.importorskip("onnxruntime")
    assert_as_recorded(tm.load(path_of(name)).with_backend("onnxruntime"), name, 1)


@pytest.mark.parametrize("name", ["plain_module", "plain_state_dict"])
def test_what_is_not_traced_points_to_load_weights(name):
    with pytest.raises(tm.FormatError, match=rf"{name}\.pkl.*tm\.compat\.megengine\.load_weights"):
        tm.load(path_of(name))


def test_lists_everything_unsupported_at_once():
    with pytest.raises(tm.FormatError) as caught:
        tm.load(path_of("unsupported"))
    lines = str(caught.value).splitlines()[1:-1]
    expected = [
        ("math.svd", ""),
        ("math.topk", "no_sort"),
        ("UniformRNG", "random"),
        ("dropout.Dropout", "eval()"),
        ("nn.dropout", "eval()"),
        ("BatchNorm1d", "eval()"),
        ("__iadd__", "writes to a module's weight"),
        ("l1_loss", "takes the mean"),
        ("__mul__", "tuple operand"),
    ]
    assert len(lines) == len(expected)
    for line, (name, reason) in zip(lines, expected, strict=True):
        assert name in line and reason in line


@pytest.mark.parametrize("name", NEEDS)
def test_missing_user_code_is_named_and_nothing_is_lost_without_it(name, own_registries):
    with pytest.raises(tm.MissingDefinitionError, match=NEEDS[name]):
        tm.load(path_of(name))
    lenient = tm.load(path_of(name), strict=False)
    with pytest.raises(tm.MissingDefinitionError, match=NEEDS[name]):
        lenient(*recorded(name, "in0"))
    saved = tm.dumps(lenient)
    register(NEEDS[name])
    assert_as_recorded(tm.loads(saved), name, 1)
    assert_as_recorded(tm.load(path_of(name)), name, 1)


def test_user_code_is_not_called_while_loading(own_registries):
    class Exploding(tm.nn.Module):
        def __init__(self):
            raise AssertionError

        def forward(self, x):
            raise AssertionError

    tm.register_as_builtin(Exploding, name="__main__.ScaleShift")
    tm.wrap(Exploding, name="__main__.soft_clip")
    assert type(tm.load(path_of("needs_class"))[1]) is Exploding
    assert tm.load(path_of("needs_function")).graph.outputs[0].dtype == np.float32


def test_user_code_counts_as_version_one(own_registries, monkeypatch):
    monkeypatch.setattr("tracedmodule.compat.upgrades.LOADERS", {})
    tm.wrap(lambda x: x, name="__main__.soft_clip", version=2)
    with pytest.raises(tm.VersionError, match="soft_clip"):
        tm.load(path_of("needs_function"))


def test_arguments_keep_their_names_defaults_and_containers(own_registries):
    name = "further_modules.Pair"
    with pytest.raises(tm.MissingDefinitionError, match=name):
        tm.load(path_of("signatures"))

    class Pair(tuple):
        pass

    tm.register_supported_type(Pair, lambda pair: (list(pair), None), lambda items, aux: Pair(items), name=name)
    model = tm.load(path_of("signatures"))
    w, x, y, z = np.random.default_rng(0).standard_normal((4, 5, 2), np.float32)
    batch = {"a": y, "b": [z, 7]}
    result = model(batch=batch, pair=Pair([w, x]), flip=True, scale=0.5)
    assert type(result) is Pair
    np.testing.assert_allclose(result[0], ((w + y * z) * 0.5).sum(1), rtol=1e-6)
    np.testing.assert_array_equal(result[1], -x)
    with pytest.raises(tm.GuardError, match="scale"):
        model(Pair([w, x]), batch, flip=True)


def test_a_loaded_model_pickles_as_one_of_ours():
    data = pickle.dumps(tm.load(path_of("mlp")))
    assert b"megengine" not in data
    assert_as_recorded(pickle.loads(data), "mlp", 1)


def test_every_cut_of_a_file_is_a_format_error():
    data = path_of("constant_module").read_bytes()
    for length in range(2, len(data), 37):
        with pytest.raises(tm.FormatError):
            tm.load(io.BytesIO(data[:length]))


@pytest.mark.parametrize(
    "name", ["old_1_6_apply", "old_1_6_quantized", "qat_rounding", "needs_class", "constants", "raw_apply", "sharing"]
)
def test_a_mutated_file_gives_a_verified_model_or_our_error(name):
    data, chooser = path_of(name).read_bytes(), random.Random(name)
    assert {mutation.check(mutation.mutated(data, chooser)) for _ in range(40)} == {True, False}
