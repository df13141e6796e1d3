import itertools

import pytest
import torch

import tracedmodule as tm
from tests.aten.checks import check_op, check_shapes, randn
from tests.torch_versions import needs_torch
from tracedmodule import aten

ops, nn = torch.ops.aten, torch.nn.functional


def test_windows_follow_dynamic_sizes():
    weight = randn(4, 2, 2, 3)

    def model(x):
        return {
            "conv": (nn.conv2d(x, weight, padding="same", groups=2), nn.conv_transpose2d(x[0], weight, stride=2)),
            "pool": (nn.max_pool2d(x, 2, ceil_mode=True, return_indices=True), nn.avg_pool1d(x[0], 3, 2, 1)),
            "adaptive": (nn.adaptive_avg_pool2d(x, (3, None)), nn.adaptive_max_pool2d(x, 2)),
        }

    check_shapes(model, (2, 4, 7, 8), (3, 4, 10, 5))


def test_resampling_follows_dynamic_sizes():
    def model(x):
        return {
            "scaled": [nn.interpolate(x, scale_factor=1.7, mode=mode) for mode in ("nearest-exact", "bicubic")],
            "sized": nn.interpolate(x, x.shape[:1:-1], mode="bilinear", antialias=True),
            "sampled": nn.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False),
        }

    check_shapes(model, (2, 4, 7, 8), (3, 4, 10, 5))


def test_bytes_are_resized_only_where_that_is_exact():
    image = (randn(1, 2, 3, 4) * 50).abs().byte()
    check_op(ops.upsample_nearest2d.vec, image, [5, 7], None)
    with pytest.raises(aten.Unsupported, match="fixed point"):
        check_op(ops.upsample_bilinear2d.vec, image, [5, 7], False, None)


@needs_torch("2.13")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("sizes", [(1, 200), (301, 7), (9, 40, 37)])
def test_half_precision_is_sampled_where_torch_samples_it(dtype, sizes):
    x, grid = randn(1, 2, *sizes).to(dtype), randn(1, *[9] * len(sizes), len(sizes)).to(dtype)
    for options in itertools.product((0, 1), (0, 1, 2), (False, True)):
        check_op(ops.grid_sampler.default, x, grid, *options)


@needs_torch("2.13")
def test_half_precision_sampling_follows_dynamic_sizes_and_is_never_cubic():
    def model(x, mode="nearest"):
        return nn.grid_sample(x.half(), x[:, :2].permute(0, 2, 3, 1).half(), mode, "reflection", align_corners=False)

    check_shapes(model, (2, 4, 7, 8), (3, 4, 50, 41))
    with pytest.raises(tm.TraceError, match="sample in float32"):
        check_shapes(lambda x: model(x, "bicubic"), (2, 4, 7, 8))
