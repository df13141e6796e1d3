import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.aten.programs import check_program, check_rejected, run
from tracedmodule import aten
from tracedmodule.ops import dispatch

X = np.arange(6, dtype="float32").reshape(2, 3)

WITHOUT_TORCH = """
import importlib, pkgutil, sys
sys.modules["torch"] = None
import numpy as np
from tracedmodule import aten
for module in pkgutil.walk_packages(aten.__path__, "tracedmodule.aten."):
    importlib.import_module(module.name)
x = aten.call("zeros", ([2, 4],))
aten.call("add_", (aten.call("chunk", (x, 2, 1))[1], np.array([1, 2])))
print(aten.call("linear", (x, np.ones((1, 4), "float32"))).value.tolist())
"""


def test_all_of_it_imports_and_runs_without_torch():
    assert subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH], text=True).strip() == "[[3.0], [3.0]]"


@pytest.mark.parametrize("name", ["add", "add.Tensor", "aten::add.Tensor", "prims::add"])
def test_an_op_has_several_spellings(name):
    assert aten.supports(name)
    np.testing.assert_array_equal(aten.call(name, (X, X)).value, X * 2)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "expected"),
    [
        ("add", (X, X, 2), {}, X * 3),  # as TorchScript passes a keyword-only argument
        ("add.Tensor", (X, 1), {"alpha": np.float64(2)}, X + 2),
        ("sum", (), {"input": X, "axis": 1, "keepdims": True}, X.sum(1, keepdims=True)),
        ("std", (X, 1), {}, X.std(1, ddof=1)),
        ("std", (X, False), {}, X.std()),
        ("max", (X, X[:1] + 2), {}, np.maximum(X, X[:1] + 2)),
        ("max_pool2d", (X[None], 2), {}, X[None, 1:, 1:2]),
        ("view", (X, [np.array(3), 2]), {}, X.reshape(3, 2)),
        ("ones", ([2],), {"device": object(), "dtype": np.dtype("int8"), "requires_grad": False}, np.ones(2, "int8")),
        ("tensor", ([[1, 2.5]],), {}, np.float32([[1, 2.5]])),
    ],
)
def test_the_values_choose_the_overload(name, args, kwargs, expected):
    np.testing.assert_allclose(aten.call(name, args, kwargs).value, expected, rtol=1e-6, strict=True)


def test_overloads_gives_parsed_signatures():
    [signature] = aten.overloads("sum.dim_IntList")
    assert [(one.name, one.kind, one.length, one.required, one.keyword_only) for one in signature.parameters] == [
        ("self", "Tensor", None, True, False),
        ("dim", "int", 1, True, False),
        ("keepdim", "bool", None, False, False),
        ("dtype", "dtype", None, False, True),
    ]


@pytest.mark.parametrize(
    ("name", "args"), [("geqrf", (X,)), ("no_such_op_", (X,)), ("add", (X, "text")), ("add.no", ())]
)
def test_an_op_with_no_adapter_records_nothing(name, args):
    with dispatch.interpreting(dispatch.Interpreter()), pytest.raises(aten.NoAdapter):
        aten.call(name, args)


@pytest.mark.parametrize(("name", "args"), [("rand", ([2],)), ("bernoulli.p", (X, 0.5)), ("cauchy_", (X,))])
def test_random_ops_are_told_from_unknown_ones(name, args):
    with pytest.raises(aten.Random):
        aten.call(name, args)


def test_a_dtype_outside_the_table_is_refused():
    with pytest.raises(aten.Unsupported, match="float8"):
        aten.call("_to_copy", (X,), {"dtype": np.dtype(pytest.importorskip("ml_dtypes").float8_e5m2)})


def test_the_default_dtype_is_a_setting():
    with aten.default_dtype("float64"):
        assert aten.call("div", (np.ones(2, "int32"), 2)).type.dtype == "float64"
    assert aten.call("arange", (2.0,)).type.dtype == "float32"


def test_ops_that_write_give_the_same_handle_and_keep_its_dtype():
    x = aten.Tensor(X)
    assert aten.call("mul_.Tensor", (x, X.astype("float64"))) is x
    assert aten.call("gt_", (x, 3)) is x
    np.testing.assert_array_equal(x.value, (X * X > 3).astype("float32"), strict=True)
    with pytest.raises(aten.Unsupported, match="cannot be written to int64"):
        aten.call("div_", (aten.Tensor(np.ones(2, "int64")), 2))


def test_a_bare_array_is_never_written():
    with pytest.raises(aten.Unsupported, match="cannot follow"):
        aten.call("zero_", (X,))


def test_out_writes_through_a_view_or_fills_an_empty_tensor():
    def program(a, x):
        y, empty = a.zeros_like(x), a.empty([0], dtype=torch.float64)
        a.sum(x, [0], out=a.select(y, 0, 0))
        a.add(x, x, out=empty)
        return y, empty

    check_program(program, (3, 4), (1, 2))


def test_an_op_in_place_does_not_broadcast_its_first_tensor():
    check_rejected(lambda a, x, y: a.add_(a.clone(x), y), [(3, 4), (3, 4)], [(1, 4), (3, 4)], match="in place")


def test_a_result_that_cannot_be_given_raises_only_when_it_is_used():
    left, singular, _ = aten.call("linalg_svd", (X,))
    np.testing.assert_allclose(singular.value, np.linalg.svd(X, compute_uv=False), rtol=1e-5)
    with pytest.raises(aten.Unsupported, match="not unique"):
        run(lambda a: a.neg(left))


@pytest.mark.parametrize(
    ("program", "good", "bad"),
    [
        (lambda a, *xs: a.addmm(*xs), [(3, 3), (3, 2), (2, 3)], [(3, 3), (1, 2), (2, 3)]),
        (lambda a, *xs: a.inner(*xs), [(5,), (5,)], [(1,), (5,)]),
        (lambda a, *xs: a.cdist(*xs), [(2, 3), (2, 3)], [(2, 1), (2, 3)]),
        (lambda a, *xs: a.select_scatter(*xs, 0, 1), [(3, 4), (4,)], [(3, 4), (1,)]),
        (lambda a, x, y: a.index_copy(x, 0, torch.tensor([1]), y), [(3, 4), (1, 4)], [(3, 4), (1, 1)]),
        (lambda a, x: a.upsample_nearest1d(x, None, [0.6]), (1, 2, 4), (1, 2, 1)),
    ],
)
def test_a_size_of_1_does_not_broadcast_where_torch_refuses_it(program, good, bad):
    check_rejected(program, good, bad)
