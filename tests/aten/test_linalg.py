import pytest
import torch

import tracedmodule as tm
from tests.aten.checks import arrays, check_op, check_shapes, randn, trace
from tests.torch_versions import needs_torch
from tracedmodule import aten

ops, linalg = torch.ops.aten, torch.linalg


def test_linear_algebra_follows_dynamic_sizes():
    def model(x):
        square = x @ x.mT + torch.eye(x.shape[1])
        factor = linalg.cholesky(square, upper=True)
        return {
            "products": (torch.einsum("...ij,...kj", x, x), torch.baddbmm(square, x, x.mT, beta=2), torch.cdist(x, -x)),
            "inverses": (linalg.inv(square), linalg.solve(square, x), linalg.pinv(square), linalg.det(square)),
            "factors": (factor, linalg.solve_triangular(factor, x, upper=True), torch.cholesky_solve(x, factor, True)),
            "spectra": (linalg.svdvals(x), linalg.eigvalsh(square)),
        }

    check_shapes(model, (2, 3, 4), (3, 5, 2))


def test_addmm_on_a_transposed_weight_is_linear():
    """That is how an archive has a linear layer, and its reader adds the ops to a graph."""
    tensors = randn(4), randn(2, 3), randn(4, 3)
    graph = tm.trace(lambda b, x, w: x, arrays(tensors), dynamic_shapes={}).graph
    _, bias, x, weight = graph.inputs
    with graph.insert_exprs():
        result = aten.call("addmm", (bias, x, aten.call("t", (weight,))))
    assert result.value.expr.op is tm.functional.linear


@needs_torch("2.13")
def test_each_run_of_rows_meets_its_own_matrix():
    ends = torch.tensor([2, 2, 8], dtype=torch.int32)
    check_op(ops._grouped_mm.default, randn(8, 16).bfloat16(), randn(3, 16, 8).bfloat16(), ends)


def test_a_beta_of_zero_hides_nan():
    check_op(ops.addmm.default, torch.full((2, 2), torch.nan), randn(2, 3), randn(3, 2), beta=0)


@pytest.mark.parametrize("scale", [0, 1e-3, 1, 200])
def test_matrix_exp_of_any_norm(scale):
    x = randn(2, 4, 4).double()
    check_op(ops.linalg_matrix_exp.default, (x - x.mT) * scale, tolerance=1e-9)


@pytest.mark.parametrize("function", [lambda x: linalg.svd(x).U, lambda x: linalg.eigh(x).eigenvectors])
def test_vectors_whose_signs_are_free_are_refused(function):
    with pytest.raises(tm.TraceError, match="not unique"):
        trace(function, randn(3, 3))


@pytest.mark.filterwarnings("ignore:torch.lu is deprecated")
@pytest.mark.parametrize("function", [linalg.lu_factor, linalg.ldl_factor, torch.lu])
def test_a_factorisation_with_pivots_is_refused_by_name(function):
    with pytest.raises(tm.TraceError, match=r"(lu|ldl)_.*: there is no op for a factorisation"):
        trace(lambda x: function(x), randn(3, 3))


def test_condition_numbers_powers_and_tensor_equations():
    def model(x):
        column = x[0, 0]
        solved = linalg.tensorsolve(x[0].unsqueeze(-1), column), linalg.solve(x, x[..., 0])
        return linalg.cond(x), linalg.vander(column), solved

    check_shapes(model, (2, 3, 3), (3, 4, 4))
