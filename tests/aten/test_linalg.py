import pytest
import torch

import tracedmodule as tm
from tests.aten.checks import check_op, check_shapes, op_names, randn, trace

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
    traced = trace(lambda b, x, w: torch.addmm(b, x, w.t()), randn(4), randn(2, 3), randn(4, 3))
    assert op_names(traced) == ["linear"]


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
