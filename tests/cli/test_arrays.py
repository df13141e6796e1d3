import io
import os
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.models import X, assert_same
from tracedmodule.cli import arrays
from tracedmodule.cli.console import CommandError


def test_arrays_come_by_position_and_by_name():
    np.savez("many.npz", *range(12), mask=X > 0)
    np.save("a=b.npy", X)
    args, kwargs = arrays.read(["a=b.npy", "many.npz", "y=a=b.npy"])
    assert_same(args, (X, *map(np.array, range(12))))
    assert_same(kwargs, {"mask": X > 0, "y": X})


def test_other_layouts_of_the_same_values_are_read():
    np.save("x.npy", np.asfortranarray(X.astype(">f4")))
    (x,), _ = arrays.read(["x.npy"])
    assert x.dtype == np.float32
    assert_same(x, X)


@pytest.mark.parametrize(("options", "fault"), [(["two.npz"] * 2, "given twice"), (["x=two.npz"], "holds 2 arrays")])
def test_an_ambiguous_input_is_refused(options, fault):
    np.savez("two.npz", a=X, b=X)
    with pytest.raises(CommandError, match=fault):
        arrays.read(options)


def saved(save, value):
    stream = io.BytesIO()
    save(stream, value)
    return stream.getvalue()


def zip_of_text(stream, text):
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("notes.txt", text)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"", id="empty"),
        pytest.param(b"1, 2, 3", id="text"),
        pytest.param(saved(np.save, X)[:-5], id="cut npy"),
        pytest.param(saved(np.savez, X)[:-30], id="cut npz"),
        pytest.param(saved(np.save, X).replace(b"), }", b",  }"), id="damaged header"),
        pytest.param(saved(lambda stream, _: np.savez(stream), None), id="no arrays"),
        pytest.param(saved(np.save, np.array([{}])), id="pickle in npy"),
        pytest.param(saved(np.savez, np.array([{}])), id="pickle in npz"),
        pytest.param(saved(np.save, np.array(["a"])), id="strings"),
        pytest.param(saved(zip_of_text, "a"), id="other zip"),
    ],
)
def test_anything_else_is_refused_by_name(data):
    Path("bad.npy").write_bytes(data)
    with pytest.raises(CommandError, match="cannot read bad.npy"):
        arrays.read(["bad.npy"])


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_a_pipe_is_read(save):
    reader, writer = os.pipe()
    with open(reader), open(writer, "wb") as stream:
        stream.write(saved(save, X))
        stream.close()
        assert_same(arrays.read([f"/dev/fd/{reader}"])[0], (X,))


def test_any_name_can_be_written():
    named = {"file": X, "allow_pickle": X + 1, "a.0": np.array(2)}
    arrays.write(Path("out"), named)
    assert_same(dict(np.load("out")), named)


def test_bfloat16_is_read_as_numpy_saves_it_and_written_as_float32():
    half = X.astype(ml_dtypes.bfloat16)
    np.save("x.npy", half)
    assert_same(arrays.read(["x.npy"])[0], (half,))
    arrays.write(Path("out.npz"), {"x": half})
    assert_same(np.load("out.npz")["x"], half.astype("f4"))
