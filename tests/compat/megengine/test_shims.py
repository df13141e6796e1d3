import pytest

from tracedmodule.compat.megengine.errors import Unsupported
from tracedmodule.compat.megengine.shims import Call, upgraded

OLD_DECONVOLUTION = ("x", "w", None, 2, 1, 3, 1, "cross_correlation", "default")


@pytest.mark.parametrize(
    ("release", "before", "after"),
    [
        ((1, 9, 0), OLD_DECONVOLUTION, ("x", "w", None, 2, 1, 0, 3, 1, "cross_correlation", "default")),
        ((1, 6, 0), OLD_DECONVOLUTION[:6], ("x", "w", None, 2, 1, 0, 3)),
        ((1, 6, 0), OLD_DECONVOLUTION[:5], OLD_DECONVOLUTION[:5]),
        ((1, 13, 0), (*OLD_DECONVOLUTION, "default"), (*OLD_DECONVOLUTION, "default")),
    ],
)
def test_output_padding_goes_between_padding_and_dilation(release, before, after):
    assert upgraded(Call("conv_transpose2d", before, {}), release).args == after


def test_1_6_keeps_its_own_defaults():
    assert upgraded(Call("topk", ("x", 3), {}), (1, 6, 0)).kwargs == {"descending": False}
    assert upgraded(Call("topk", ("x", 3, True), {}), (1, 6, 0)).kwargs == {}
    assert upgraded(Call("full", ((2,), 7), {}), (1, 6, 0)).kwargs == {"dtype": "float32"}


def test_square_was_a_power_until_1_11_1():
    assert upgraded(Call("square", ("x",), {}), (1, 11, 1)) == Call("pow", ("x",), {"y": 2})
    assert upgraded(Call("square", ("x",), {}), (1, 12, 0)).name == "square"


def test_a_removed_parameter_must_have_had_its_usual_value():
    assert upgraded(Call("batch_norm", ("x",), {"param_dim": "dim_1c11"}), (1, 7, 0)).kwargs == {}
    with pytest.raises(Unsupported, match="param_dim"):
        upgraded(Call("batch_norm", ("x",), {"param_dim": "dim_111c"}), (1, 7, 0))
