"""Common ops at realistic sizes: the NumPy kernels' CPU time as a ratio to torch eager's, in one run.

OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/kernels.py [word in a row's name ...]
"""

import sys
import time
from functools import partial

import numpy as np
import torch
import torch.nn.functional as T

from tracedmodule import functional as F

RUNS = 7
RANDOM = np.random.default_rng(0)


def conv(name, x, weight, **settings):
    ours, theirs = (F.conv_transpose, "conv_transpose") if "transpose" in name else (F.conv, "conv")
    return name, partial(ours, **settings), partial(getattr(T, f"{theirs}{len(x) - 2}d"), **settings), x, weight


def depthwise(channels, side, taps, stride=1):
    name = f"conv depthwise {channels}x{side}x{side}, k{taps} s{stride}"
    shapes = (1, channels, side, side), (channels, 1, taps, taps)
    return conv(name, *shapes, stride=stride, padding=taps // 2, groups=channels)


def recurrent(name, gates, batch, width):
    def ours(x, h, w_ih, w_hh):
        return getattr(F, name)(x, *[h] * (1 + (name == "lstm")), w_ih / width, w_hh / width)[0]

    def theirs(x, h, w_ih, w_hh):
        state = [h[None]] * 2 if name == "lstm" else h[None]
        return getattr(torch, name)(x, state, [w_ih / width, w_hh / width], False, 1, 0.0, False, False, False)[0]

    weight = (gates * width, width)
    return f"{name} 128x{batch}x{width}", ours, theirs, (128, batch, width), (batch, width), weight, weight


def resize(mode, side, size, **options):
    theirs = partial(T.interpolate, size=size, mode=mode if mode == "nearest" else f"bi{mode}", **options)
    shape = (1, 64 if side < size else 3, side, side)
    return (
        f"resize {mode} {side} to {size} {' '.join(options)}",
        partial(F.resize, size=size, mode=mode, **options),
        theirs,
        shape,
    )


IMAGE, TOKENS, HEADS = (1, 64, 112, 112), (8, 128, 1536), (8, 12, 128, 32)
ROWS = [
    conv("conv 7x7 stem", (1, 3, 224, 224), (64, 3, 7, 7), stride=2, padding=3),
    conv("conv 3x3 64x56x56", (1, 64, 56, 56), (64, 64, 3, 3), padding=1),
    conv("conv 3x3 256x14x14", (1, 256, 14, 14), (256, 256, 3, 3), padding=1),
    conv("conv 3x3 512x7x7", (1, 512, 7, 7), (512, 512, 3, 3), padding=1),
    conv("conv 3x3 512x7x7, batch 16", (16, 512, 7, 7), (512, 512, 3, 3), padding=1),
    conv("conv 1x1 256x56x56", (1, 256, 56, 56), (64, 256, 1, 1)),
    conv("conv 1x1 2048x7x7", (1, 2048, 7, 7), (512, 2048, 1, 1)),
    conv("conv patches", (1, 3, 224, 224), (768, 3, 16, 16), stride=16),
    conv("conv 32 groups", (1, 128, 56, 56), (128, 4, 3, 3), padding=1, groups=32),
    conv("conv 1d", (1, 80, 3000), (384, 80, 3), padding=1),
    conv("conv 1d depthwise", (4, 256, 500), (256, 1, 31), padding=15, groups=256),
    conv("conv 3d", (1, 16, 16, 32, 32), (32, 16, 3, 3, 3), padding=1),
    *(depthwise(*row) for row in [(32, 112, 3), (96, 112, 3, 2), (384, 14, 3), (960, 7, 3), (96, 56, 7), (384, 14, 7)]),
    depthwise(768, 7, 7),
    conv("conv_transpose 2x2", (1, 128, 56, 56), (128, 64, 2, 2), stride=2),
    conv("conv_transpose 4x4", (8, 128, 16, 16), (128, 64, 4, 4), stride=2, padding=1),
    conv("conv_transpose 1d", (1, 256, 800), (256, 128, 16), stride=8, padding=4),
    ("max_pool", lambda x: F.max_pool(x, 3, 2, 1), lambda x: T.max_pool2d(x, 3, 2, 1), IMAGE),
    ("argmax_pool", lambda x: F.argmax_pool(x, 2), lambda x: T.max_pool2d(x, 2, return_indices=True)[1], IMAGE),
    ("avg_pool", lambda x: F.avg_pool(x, 3, 1, 1), lambda x: T.avg_pool2d(x, 3, 1, 1), (1, 256, 35, 35)),
    (
        "adaptive_avg_pool 1",
        lambda x: F.adaptive_avg_pool(x, 1),
        lambda x: T.adaptive_avg_pool2d(x, 1),
        (8, 2048, 7, 7),
    ),
    (
        "adaptive_avg_pool 6",
        lambda x: F.adaptive_avg_pool(x, 6),
        lambda x: T.adaptive_avg_pool2d(x, 6),
        (1, 512, 32, 32),
    ),
    *(resize(mode, 64, 128) for mode in ("nearest", "linear", "cubic")),
    resize("cubic", 800, 224, antialias=True),
    ("grid_sample", F.grid_sample, partial(T.grid_sample, align_corners=False), IMAGE, (1, 112, 112, 2)),
    *(recurrent(*row) for row in [("lstm", 4, 1, 64), ("lstm", 4, 1, 512), ("lstm", 4, 8, 512), ("gru", 3, 32, 256)]),
    ("linear 1024x384x1536", F.linear, T.linear, (8, 128, 384), (1536, 384), (1536,)),
    ("linear 8x1024x4096", F.linear, T.linear, (8, 1024), (4096, 1024), (4096,)),
    ("matmul 128x768x3072", F.matmul, torch.matmul, (1, 128, 768), (768, 3072)),
    ("attention", F.attention, T.scaled_dot_product_attention, HEADS, HEADS, HEADS),
    (
        "attention causal",
        partial(F.attention, causal=True),
        partial(T.scaled_dot_product_attention, is_causal=True),
        *[(1, 12, 1024, 64)] * 3,
    ),
    ("einsum", lambda *x: F.einsum(x, "bhid,bhjd->bhij"), partial(torch.einsum, "bhid,bhjd->bhij"), HEADS, HEADS),
    ("batch_norm", lambda x, v: F.batch_norm(x, v, v * v), lambda x, v: T.batch_norm(x, v, v * v), IMAGE, (64,)),
    ("layer_norm", F.layer_norm, lambda x, w, b: T.layer_norm(x, (384,), w, b), (8, 128, 384), (384,), (384,)),
    ("group_norm", partial(F.group_norm, groups=32), lambda x: T.group_norm(x, 32), IMAGE),
    ("softmax", F.softmax, lambda x: x.softmax(-1), (8, 12, 128, 128)),
    ("topk", lambda x: F.topk(x, 50)[0], lambda x: x.topk(50)[0], (8, 50000)),
    ("where", lambda x: F.where(x > 0, x, 0), lambda x: torch.where(x > 0, x, 0), TOKENS),
    ("power 3", lambda x: F.power(x, 3), lambda x: x**3, TOKENS),
    *((name, getattr(F, name), getattr(T, name), TOKENS) for name in ["relu", "gelu", "silu", "elu", "softplus"]),
    *((name, getattr(F, name), getattr(torch, name), TOKENS) for name in ["sigmoid", "tanh", "erf", "erfc"]),
]


def seconds(function, tensors):
    start = time.process_time()
    function(*tensors)
    return time.process_time() - start


def main(words):
    print(
        f"{'op':44}{'ours, ms':>10}{'torch, ms':>11}{'ratio':>7}   (best of {RUNS}, {torch.get_num_threads()} threads)"
    )
    for name, ours, theirs, *shapes in ROWS:
        if words and not any(word in name for word in words):
            continue
        arrays = [RANDOM.standard_normal(shape, "float32") for shape in shapes]
        tensors = [torch.from_numpy(array) for array in arrays]
        expected = theirs(*tensors).numpy()
        assert abs(ours(*arrays) - expected).max() <= 1e-4 * max(1, abs(expected).max()), name
        mine, peer = np.min([(seconds(ours, arrays), seconds(theirs, tensors)) for _ in range(RUNS)], axis=0)
        print(f"{name:44}{mine * 1e3:10.2f}{peer * 1e3:11.2f}{mine / peer:7.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
