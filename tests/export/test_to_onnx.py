"""Exported files, as ONNX's checker and a stock ONNX Runtime see them."""

import io
import subprocess
import sys
import warnings

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import X, assert_same, traced_net, weights
from tracedmodule.export import to_onnx
from tracedmodule.testing.op_suite import cases

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
F = tm.functional


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def exported(traced, path):
    tm.to_onnx(traced, path)
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path)


def ports(found):
    return {port.name: port.shape for port in found}


@pytest.mark.filterwarnings("error")
def test_names_and_dynamic_sizes_are_kept(path):
    traced = traced_net()
    session = exported(traced, path)
    assert ports(session.get_inputs()) == {"x": ["x_0", "x_1"]}
    assert list(ports(session.get_outputs())) == ["logits", "rest.0"]
    assert {"head", "blocks.1.project.weight"} <= {tensor.name for tensor in onnx.load(path).graph.initializer}
    want = traced(X[:3])
    assert_same(session.run(None, {"x": X[:3]}), [want["logits"], want["rest"][0]])


def test_nested_repeated_and_clashing_ports(path):
    session = exported(
        tm.trace_module(lambda x, batch: {"x": x, "both": (batch["ids"][0],) * 2}, X, {"ids": [X]}), path
    )
    assert list(ports(session.get_inputs())) == ["x", "batch.ids.0"]
    assert_same(session.run(None, {"x": X, "batch.ids.0": -X}), [X, -X, -X])


@pytest.mark.filterwarnings("error")
def test_equal_and_fixed_sizes_are_declared_without_a_warning(path):
    def model(x, y):
        F.guard(y.shape[0] == x.shape[0], "one batch size")
        F.guard(y.shape[1] == 6, "six columns")
        return x, y

    session = exported(tm.trace_module(model, X, X.copy()), path)
    assert ports(session.get_inputs()) == {"x": ["x_0", "x_1"], "y": ["x_0", 6]}


def test_other_guards_and_traces_are_warned_of(path):
    def model(x, flag=False):
        F.guard(x.shape[0] > 2, "more than two rows")
        return -x if flag else x

    traced = tm.add_trace(tm.trace_module(model, X), model, X, flag=True)
    with pytest.warns(UserWarning) as caught:
        tm.to_onnx(traced, path)
    assert "more than two rows" in str(caught[0].message)
    assert "only the first trace" in str(caught[1].message)


def test_a_guard_that_repeats_what_is_known_is_not_warned_of(path):
    table = weights(9, 6)

    def model(x, y):
        F.guard(x.shape[0] <= 9, "at most nine rows")
        F.guard(y.shape[0] == x.shape[0], "one batch size")
        hidden = np.tanh((x + F.slice(table, 0, None, x.shape[0])) @ table.T).T
        F.guard(hidden.shape[1] <= 9, "at most nine rows, again")
        F.guard(hidden.shape[1] == y.shape[0], "one batch size, again")
        F.guard(hidden[:, 1:].shape[1] != y.shape[0], "a shorter slice")
        F.guard(x[:8].shape[0] == x.shape[0], "a slice that may be shorter")
        F.guard(np.concatenate([y, y]).shape[0] <= 18, "twice the rows, again")
        F.guard(np.concatenate([y, y]).shape[0] <= 15, "twice the rows")
        return hidden

    traced = tm.trace(model, (X, X.copy()), dynamic_shapes=({0: "rows"}, {0: "others"}))
    with pytest.warns(UserWarning, match="cannot check") as caught:
        tm.to_onnx(traced, path)
    listed = [line.strip() for line in str(caught[0].message).splitlines()[1:]]
    assert listed == ["at most nine rows", "a shorter slice", "a slice that may be shorter", "twice the rows"]


def test_every_op_exports_to_a_model_that_the_standard_allows():
    faults = []
    for case in cases():
        stream = io.BytesIO()
        try:
            tm.to_onnx(case.module(), stream)
            onnx.checker.check_model(stream.getvalue(), full_check=True)
        except tm.BackendError:  # the op suite holds these to the documented limits
            continue
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            faults.append(f"{case}: {error}")
    assert faults == []


def test_a_key_is_a_name_as_it_stands(path):
    keys = ["a b", "é", "it's", "a[0]"]
    session = exported(tm.trace_module(lambda x: dict.fromkeys(keys, x), X), path)
    assert list(ports(session.get_outputs())) == keys


def test_a_weight_of_the_other_byte_order_keeps_its_values(path):
    traced = traced_net()
    want = traced(X)["logits"]
    traced.head = traced.head.astype(traced.head.dtype.newbyteorder())
    assert_same(exported(traced, path).run(["logits"], {"x": X}), [want])
    assert_same(traced.with_backend("onnxruntime")(X)["logits"], want)


def test_complex_tensors_have_a_last_axis_of_two(path):
    z = (X + 1j * X[::-1]).astype("c8")
    session = exported(tm.trace_module(lambda z: np.fft.fft(z) * z, z), path)
    (got,) = session.run(None, {"z": np.stack([z.real, z.imag], -1)})
    assert_same(got[..., 0] + 1j * got[..., 1], np.fft.fft(z) * z)


def test_negative_token_is_still_an_error(path):
    session = exported(tm.trace_module(lambda ids: F.embedding(ids, X), np.array([1, 2])), path)
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"ids": np.array([-1])})


def test_all_that_onnx_lacks_is_listed_and_the_old_file_stays(path):
    sinc = tm.wrap(np.sinc, name="tests.to_onnx.sinc")
    path.write_bytes(b"old")
    with pytest.raises(tm.BackendError) as caught:
        tm.to_onnx(tm.trace_module(lambda x: F.svd(sinc(F.qr(x)[0]))[1], X), path)
    assert [line.split()[0].partition("(")[0] for line in str(caught.value).splitlines()[1:]] == [
        "qr",
        "tests.to_onnx.sinc,",
        "svd",
    ]
    assert path.read_bytes() == b"old"


@pytest.fixture
def large(monkeypatch):
    """A model past a lowered limit, with a weight that is not in C order."""
    monkeypatch.setattr(to_onnx, "_EMBEDDED_LIMIT", 2000)
    first, second = weights(300, 6).T, weights(300, 5, seed=1)
    return tm.trace_module(lambda x: (x @ first @ second).reshape(-1), X)


def test_large_weights_go_into_a_second_file(large, path):
    session = exported(large, path)
    assert path.stat().st_size < 2000 < path.with_name("model.onnx.data").stat().st_size
    assert_same(session.run(None, {"x": X}), [large(X)])
    with pytest.raises(tm.BackendError, match="give a path"):
        tm.to_onnx(large, io.BytesIO())


def test_through_a_symlink_the_second_file_is_beside_the_model(large, tmp_path):
    (tmp_path / "store").mkdir()
    model, link = tmp_path / "store" / "v2.onnx", tmp_path / "latest.onnx"
    link.symlink_to(model)
    tm.to_onnx(large, link)
    assert {file.name for file in tmp_path.iterdir()} == {"store", "latest.onnx"}
    assert_same(onnxruntime.InferenceSession(model).run(None, {"x": X}), [large(X)])


def test_one_of_several_methods_is_chosen_or_the_others_are_warned_of(path):
    class Codec(tm.nn.Module):
        def encode(self, x):
            return x + 1

        def decode(self, code):
            return code * 3

    codec = Codec()
    traced = tm.add_trace(tm.trace_module(codec.encode, X), codec.decode, X)
    with pytest.warns(UserWarning, match=r"'encode' is exported, and not \['decode'\].*method="):
        assert_same(exported(traced, path).run(None, {"x": X}), [X + 1])
    with warnings.catch_warnings(action="error"):
        tm.to_onnx(traced, path, method="decode")
    assert_same(onnxruntime.InferenceSession(path).run(None, {"code": X}), [X * 3])
    with pytest.raises(tm.GraphError, match=r"'sample'; it has \['encode', 'decode'\]"):
        tm.to_onnx(traced, path, method="sample")


@pytest.mark.parametrize("shape", [(3, 256), (2, 3, 256)])
def test_the_quantiser_finds_the_weights_of_linear_layers(shape, path, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    x, first, second = weights(*shape), weights(128, 256, seed=1), weights(128, 128, seed=2)

    def model(x):
        return F.linear(x, first, second[0]) @ second.T @ second.T

    assert_same(exported(tm.trace_module(model, x), path).run(None, {"x": x}), [model(x)])
    quantize_dynamic(path, tmp_path / "small.onnx")
    assert (tmp_path / "small.onnx").stat().st_size < 0.3 * path.stat().st_size


def test_a_tied_weight_is_stored_once(path):
    ids, table = np.array([1, 2]), weights(300, 20)

    def model(ids):
        return F.linear(F.embedding(ids, table), table)

    assert_same(exported(tm.trace_module(model, ids), path).run(None, {"ids": ids}), [model(ids)])
    assert path.stat().st_size < 1.2 * table.nbytes


def test_failure_while_writing_leaves_both_old_files(large, path, monkeypatch):
    old = {path: b"model", path.with_name("model.onnx.data"): b"data"}
    for file, content in old.items():
        file.write_bytes(content)

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("tracedmodule.backends.onnx.model.embed", full_disk)
    with pytest.raises(OSError, match="No space"):
        tm.to_onnx(large, path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == old


def test_stream_gets_the_same_bytes_as_a_file(path):
    stream = io.BytesIO()
    tm.to_onnx(traced_net(), stream)
    tm.to_onnx(traced_net(), path)
    assert stream.getvalue() == path.read_bytes()


def test_export_and_backend_need_no_torch(path):
    program = """
import sys, numpy as np, tracedmodule as tm
traced = tm.trace_module(np.tanh, np.ones(2))
tm.to_onnx(traced, sys.argv[1])
traced.with_backend("onnxruntime")(np.ones(2))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, path], check=True)
