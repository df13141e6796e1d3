import numpy as np
import pytest

import tracedmodule as tm


def doubling(dtype):
    return tm.trace(lambda x: x + x, (np.ones((2, 3), dtype),), dynamic_shapes={"x": {0: "batch"}})


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", [[0.1, 2, 3]]),
        ("float32", [[1, 2, 3]]),
        ("float16", [(np.inf, np.nan, 1e-9)]),
        ("int8", [[1.0, -2.0, True]]),
        ("float32", np.arange(3, dtype=">f4")[None]),
        ("int64", np.arange(6).reshape(3, 2).T),
    ],
)
def test_what_loses_nothing_but_float_precision_is_cast(dtype, value):
    result = doubling(dtype)(value)
    np.testing.assert_array_equal(result, np.array(value, dtype) * 2, strict=True)


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("float32", np.ones((2, 3)), "x has the dtype float64"),
        ("float32", np.ones(3, "f4"), "assumed rank 2"),
        ("float32", np.ones((2, 4), "f4"), r"x.shape\[1\] is 4, but the trace assumed 3"),
        ("int64", [[0.5, 1, 2]], "without loss"),
        ("int8", [[300, 1, 2]], "without loss"),
        ("uint8", [[-1, 1, 2]], "without loss"),
        ("float16", [[1e9, 1, 2]], "without loss"),
        ("float32", [[1j, 1, 2]], "without loss"),
        ("float32", [["1", "2", "3"]], "without loss"),
        ("float32", [[1, 2, 3], [4]], "ragged"),
        ("float32", None, "x is None"),
        ("float32", np.ma.ones((2, 3), "f4"), "MaskedArray"),
    ],
)
def test_anything_else_is_a_guard_error_that_says_how_to_trace_again(dtype, value, message):
    with pytest.raises(tm.GuardError, match=f"{message}.*Trace again"):
        doubling(dtype)(value)


def test_torch_tensors_are_taken_but_never_cast():
    torch = pytest.importorskip("torch")
    assert doubling("float32")(torch.ones(1, 3, requires_grad=True)).tolist() == [[2, 2, 2]]
    with pytest.raises(tm.GuardError, match="dtype float64"):
        doubling("float32")(torch.ones(1, 3).double())
    with pytest.raises(tm.GuardError, match="is on meta"):
        doubling("float32")(torch.ones(1, 3, device="meta"))


def test_a_refusal_gives_each_reason_once():
    def halved(x):
        return x / 2 if x.sum() > 0 else x

    x = np.ones(2, "float32")
    traced = tm.trace_module(halved, x)
    with pytest.raises(tm.GuardError) as raised:
        traced(-x)
    (note,) = raised.value.__notes__
    assert "test_inputs.py" in note and "the trace assumed" not in note
    tm.add_trace(traced, halved, -x)
    with pytest.raises(tm.GuardError) as raised:
        traced(np.ones(2))
    assert str(raised.value).count("has the dtype float64") == 1


@pytest.mark.parametrize("value", ["a text", ["a text", "another"], b"RIFF"])
def test_a_text_in_the_place_of_a_tensor_points_to_preprocess(value):
    module = tm.trace(lambda ids, mask: ids * mask, (np.ones((2, 3), "int64"),) * 2)
    for call in (lambda: module(value), lambda: module(ids=value, mask=value)):
        with pytest.raises(tm.GuardError, match=r"tm\.preprocess"):
            call()
