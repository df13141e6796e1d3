import pytest

from tests.aten.checks import randn
from tests.aten.programs import check_program

PROJECTIONS = [randn(24, 8) / 3, randn(24), randn(8, 8) / 3, randn(8)]


def mask_of(a, x, mask_type):
    batch, length = a.size(x, 0), a.size(x, 1)
    if mask_type == 1:
        return a.gt(a.arange(length), a.unsqueeze(a.arange(batch), 1))
    return None if mask_type is None else a.gt(a.triu(a.ones([length, length]), 1), 0)


@pytest.mark.parametrize("mask_type", [None, 0, 1])
def test_the_fused_attention_layer(mask_type):
    def program(a, x):
        arguments = (x, a.neg(x), a.cos(x), 8, 2, *PROJECTIONS, mask_of(a, x, mask_type))
        layer = a._native_multi_head_attention
        return layer(*arguments, True, mask_type == 1, mask_type), layer(*arguments, False, True, mask_type)[0]

    check_program(program, (2, 5, 8), (3, 2, 8))


@pytest.mark.parametrize(("gelu", "norm_first", "mask_type"), [(False, False, None), (True, True, 1)])
def test_the_fused_encoder_layer(gelu, norm_first, mask_type):
    weights = [randn(8), randn(8).cos(), randn(8).sin(), -randn(8), randn(5, 8), randn(5), randn(8, 5), randn(8)]

    def program(a, x):
        settings = (gelu, norm_first, 1e-5, *weights, mask_of(a, x, mask_type), mask_type)
        return a._transformer_encoder_layer_fwd(x, 8, 2, *PROJECTIONS, *settings)

    check_program(program, (2, 5, 8), (1, 3, 8))
