import json
import random
import subprocess
import sys
from collections.abc import Mapping

import numpy as np
import pytest

import tracedmodule as tm
from tests.compat.torch.archives import FOLDER, NAMES, check, entries_of, mutated, with_program, zipped


def decoded(value, data):
    match value:
        case {"array": key}:
            return data[key]
        case {"tuple": items}:
            return tuple(decoded(items, data))
        case {"dict": pairs}:
            return {key: decoded(item, data) for key, item in pairs}
        case list():
            return [decoded(item, data) for item in value]
    return value


def assert_close(got, want):
    if isinstance(want, np.ndarray):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
    elif isinstance(want, Mapping):
        assert list(got) == list(want)
        assert_close(list(got.values()), list(want.values()))
    elif isinstance(want, list | tuple):
        assert type(got) is type(want)
        for pair in zip(got, want, strict=True):
            assert_close(*pair)
    else:
        assert got == want


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_gives_the_answers_of_the_release_that_wrote_it(name, saved):
    model, data = tm.load(FOLDER / f"{name}.pt2"), np.load(FOLDER / f"{name}.npz")
    model = tm.loads(tm.dumps(model)) if saved else model
    assert set(model.state_dict()) == set(data["state_keys"].tolist())
    for call in json.loads(data["calls"].item()):
        args, kwargs = decoded(call["args"], data), {key: decoded(v, data) for key, v in call["kwargs"].items()}
        if call.get("raises"):
            with pytest.raises(tm.GuardError):
                model(*args, **kwargs)
        else:
            assert_close(model(*args, **kwargs), decoded(call["result"], data))


def test_it_imports_no_torch():
    script = "import sys, tracedmodule as tm; tm.load(sys.argv[1]); assert not {'torch', 'sympy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script, FOLDER / "decoder-2.4.1.pt2"], check=True)


def test_tied_weights_are_one_array_and_children_can_be_edited():
    model, tokens = tm.load(FOLDER / "decoder-2.4.1.pt2"), np.array([[1, 2, 3]])
    assert model.embed.weight is model.head.weight
    features = tm.extract(model, outputs=["embed"])(tokens)
    np.testing.assert_array_equal(features["embed"], model.embed.weight[tokens])
    with pytest.raises(tm.GuardError, match="cannot be called on its own"):
        model.embed(tokens)


def test_formats_can_shut_it_out():
    with pytest.raises(tm.FormatError, match="does not allow 'pt2'"):
        tm.load(FOLDER / "cond-2.4.1.pt2", formats=["tm"])
    assert tm.inspect(FOLDER / "cond-2.4.1.pt2").format == "pt2"


@pytest.mark.parametrize("name", ["derived_sizes-2.4.1", "derived_sizes-2.13.0"])
@pytest.mark.parametrize(
    ("lengths", "claim"),
    [((5, 7, 10), r"y.shape\[0\] == \(?x.shape\[0\] \+ 1"), ((3, 4, 6), ">= 4"), ((21, 22, 42), "<= 20")],
)
def test_a_guard_names_the_inputs_sizes(name, lengths, claim):
    with pytest.raises(tm.GuardError, match=claim):
        tm.load(FOLDER / f"{name}.pt2")(*(np.ones((length, 3), "f4") for length in lengths))


def guarded_by(text):
    return tm.loads(with_program("constants-2.13.0", lambda program: program.update(guards_code=[text])))


@pytest.mark.parametrize(
    "text",
    [
        "L['x'].size()[0] % 2 == 0",
        "not (2 < L['flat_args'][0].size()[0] <= 3)",
        "math.trunc(torch.sym_float(L['x'].size()[0]) / 4) >= max(1, 0) or L['x'].size()[1] != 3",
        "(8 if L['x'].size()[0] > 3 else -1) == L['x'].size()[0] << 1",
    ],
)
def test_guards_code_is_checked(text):
    model = guarded_by(text)
    model(np.ones((4, 3), "f4"))
    with pytest.raises(tm.GuardError, match="exported for"):
        model(np.ones((3, 3), "f4"))


@pytest.mark.parametrize(
    "text",
    ["open('made', 'w')", "L.__class__", "[1 for _ in L]", "9 ** 9 ** 9", "(" * 500, "1+" * 9000 + "1"],
    ids=lambda text: text[:20],
)
def test_other_text_is_refused_and_never_run(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tm.FormatError):
        guarded_by(text)
    assert not list(tmp_path.iterdir())


def rename_ops(program):
    for node in program["graph_module"]["graph"]["nodes"]:
        node["target"] = (
            node["target"].replace("aten.linear", "mine.linear").replace("aten.embedding", "aten.from_file")
        )


def test_all_unsupported_ops_are_listed_with_their_modules():
    data = with_program("decoder-2.4.1", rename_ops)
    with pytest.raises(tm.FormatError, match="tracedmodule trace model.pt2") as error:
        tm.loads(data)
    assert "aten.from_file.default: it has no adapter (in Decoder.embed)" in str(error.value)
    assert "mine.linear.default: it has no adapter (in Decoder.qkv, Decoder.mlp.0, Decoder.mlp.2 and 1 more)" in str(
        error.value
    )
    model = tm.loads(data, strict=False)
    with pytest.raises(tm.MissingDefinitionError, match="not supported"):
        model(np.array([[1, 2]]))


def test_a_result_of_another_dtype_than_torchs_is_refused():
    def change(program):
        program["graph_module"]["graph"]["tensor_values"]["linear"]["dtype"] = 8

    with pytest.raises(tm.FormatError, match=r"torch gives float64\[\?, 3\]"):
        tm.loads(with_program("constants-2.13.0", change))


def test_a_small_file_cannot_make_a_huge_graph():
    def change(program):
        graph = program["graph_module"]["graph"]
        graph["tensor_values"]["x"]["sizes"][0] = {"as_int": 2**40}
        inputs = [{"name": "self", "arg": {"as_tensor": {"name": "x"}}}]
        graph["nodes"][0] |= {"target": "torch.ops.aten.unbind.int", "inputs": inputs}

    with pytest.raises(tm.FormatError, match="over the limit"):
        tm.loads(with_program("constants-2.13.0", change))


def test_a_later_schema_is_a_version_error():
    with pytest.raises(tm.VersionError, match="version 9"):
        tm.loads(with_program("cond-2.13.0", lambda program: program["schema_version"].update(major=9)))


@pytest.mark.parametrize("name", NAMES)
def test_a_changed_file_loads_or_raises_our_error(name):
    data, chooser = zipped(entries_of(name)), random.Random(name)
    for _ in range(5):
        check(mutated(data, chooser))
