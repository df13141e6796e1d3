import pytest
import torch

import tracedmodule as tm
from tests.aten.checks import check_shapes, op_names, randn, trace

nn = torch.nn.functional


def test_the_ops_that_passes_look_for_stay_whole():
    def model(x, w):
        y = nn.conv1d(x, w)
        y = nn.gelu(nn.layer_norm(nn.linear(y, y[0]), [4]))
        y = nn.scaled_dot_product_attention(y, y, y).softmax(-1)
        y = nn.interpolate(nn.max_pool1d(y, 2), scale_factor=2)
        return torch.einsum("...ij,...kj->...ik", y, y)

    names = op_names(trace(model, randn(2, 3, 6), randn(4, 3, 3)))
    assert " ".join(names) == "conv select linear layer_norm gelu attention softmax max_pool resize einsum"


def test_ops_without_an_adapter_follow_dynamic_sizes():
    def model(x):
        return {
            "shuffle": nn.pixel_shuffle(nn.pixel_unshuffle(x.repeat(1, 1, 2, 2), 2), 2),
            "glu": nn.glu(torch.cat([x, x], 1), 1),
            "lerp": x.lerp(x.flip(0), 0.3),
            "normalize": nn.normalize(x),
            "diagonal": torch.diag_embed(x),
            "loss": nn.cross_entropy(x, x.argmax(1)),
            "patches": nn.unfold(x, 2),
        }

    check_shapes(model, (2, 3, 4, 5), (3, 2, 6, 3), (1, 3, 4, 5))


def test_as_strided_reads_the_memory_of_a_dense_tensor():
    def model(x):
        y = x + 1
        return y.as_strided((x.shape[0] - 1, 2), (x.shape[1], 1), 1), (y.t() * 2).as_strided((3,), (2,))

    check_shapes(model, (4, 3), (5, 6))


def test_a_write_through_as_strided_reaches_its_base():
    def model(x):
        y = x.t() + 1
        y.as_strided((3,), (2,), 1).zero_()
        return y

    check_shapes(model, (4, 3), (5, 6))


def test_as_strided_past_its_own_tensor_is_refused():
    with pytest.raises(tm.TraceError, match="as_strided"):
        trace(lambda x: (x + 1)[1].as_strided((2,), (1,), 0), randn(4, 3))


def test_einsum_of_a_list_keeps_its_sizes_dynamic():
    check_shapes(lambda x: torch.einsum("ij,kj->ik", [x, x]), (2, 3), (4, 5))


def test_broadcast_shapes_follows_dynamic_sizes():
    def model(x, y):
        return torch.ones(torch.broadcast_shapes(x.shape, y.shape, 1))

    traced = check_shapes(model, [(2, 1), (3,)], [(5, 4), (1,)])
    with pytest.raises(tm.GuardError, match="must broadcast"):
        traced(randn(5, 4), randn(3))


def test_a_query_that_may_see_nothing_gives_what_the_installed_torch_gives():
    def model(x):
        return [nn.scaled_dot_product_attention(x, x, x, mask) for mask in (x[0] > 0.5, (x[0] > 0.5).log())]

    check_shapes(model, (2, 3, 3), (3, 4, 4))


def test_the_method_unflatten_keeps_sizes_dynamic():
    check_shapes(lambda x: (x.unflatten(-1, (2, -1)), x.unflatten(dim=0, sizes=(1, x.shape[0]))), (3, 4), (5, 6))


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
def test_a_tensor_from_a_list_of_arrays_guards_all_their_sizes():
    traced = check_shapes(lambda x: torch.tensor([x.numpy(), x.numpy() * 2]), (3, 2, 4))
    with pytest.raises(tm.GuardError):
        traced(randn(3, 4, 2))


def test_a_dynamic_beta_of_zero_hides_nan():
    def model(x, beta):
        return torch.addmm(x * torch.nan, x, x, beta=beta), torch.addmm(x, x, x, beta=beta)

    x = randn(2, 2)
    traced = tm.trace(model, (x, 0.5), dynamic_scalars=["beta"])
    for beta in (0.0, 2.0):
        torch.testing.assert_close(tuple(map(torch.tensor, traced(x, beta))), model(x, beta), equal_nan=True)
