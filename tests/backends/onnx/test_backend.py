"""How the backend feeds ONNX Runtime, and inputs that ONNX Runtime alone would mishandle."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import tracedmodule as tm
from tests.backends.onnx.running import each_way, on_backend
from tests.models import weights

F = tm.functional
TABLE = weights(5000, 20)
WEIGHTS = {
    "bfloat16": TABLE.astype(ml_dtypes.bfloat16),
    "float16": TABLE.astype("f2"),
    "complex": TABLE * 1j + 1,
    "transposed": np.asfortranarray(TABLE),
    "permuted": TABLE.reshape(4, 5, 5000).transpose(2, 0, 1),
}


@pytest.mark.parametrize("kind", WEIGHTS)
def test_a_call_copies_no_weight(kind):
    class Lookup(tm.nn.Module):
        def forward(self, ids):
            return F.take(self.table, ids)

    model, ids = Lookup(), np.array([1, 4000])
    model.table = WEIGHTS[kind]
    running = tm.trace_module(model, ids).with_backend("onnxruntime")
    running.table = model.table
    running(ids)
    tracemalloc.start()
    got = running(ids)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.table.nbytes / 10
    assert (got.dtype, got.tolist()) == (model.table.dtype, model.table[ids].tolist())


@each_way
@pytest.mark.parametrize("shapes", [((0, 3, 4), (0, 5, 4)), ((2, 3, 0), (2, 5, 0)), ((1, 0, 4), (2, 5, 4))])
def test_einsum_of_empty_tensors(run, shapes):
    traced = tm.trace_module(lambda a, b: F.einsum([a, b], "btd,bsd->bts"), weights(2, 3, 4), weights(2, 5, 4))
    a, b = (np.ones(shape, "f4") for shape in shapes)
    np.testing.assert_array_equal(run(traced, a, b), np.einsum("btd,bsd->bts", a, b), strict=True)


@pytest.mark.parametrize(
    ("model", "shapes"),
    [
        (lambda a, b: F.concatenate([a, b], 1), ((0, 3, 4), (2, 3, 4))),
        (lambda a, b: F.einsum([a, b], "ijk,ijk->i"), ((0, 3, 4), (2, 3, 4))),
        (F.conv, ((2, 3, 4), (2, 3, 0))),
    ],
)
def test_empty_tensors_that_do_not_fit_are_refused(model, shapes):
    traced = tm.trace_module(model, weights(2, 3, 4), weights(2, 3, 4))
    with pytest.raises(tm.GuardError):
        on_backend(traced, *(np.ones(shape, "f4") for shape in shapes))
