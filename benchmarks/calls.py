"""Calls on the NumPy backend."""

from collections.abc import Iterator

import numpy as np
import torch

import tracedmodule as tm
from benchmarks.measure import SPINNING, Row, interleaved, within
from benchmarks.models import subjects
from tracedmodule.runtime.comparison import difference


def models() -> Iterator[Row]:
    for subject in subjects():
        model = tm.load(subject.path("tm"))
        subject.check(model(*subject.inputs))
        timings = interleaved(lambda m=model, s=subject: m(*s.inputs), subject.eager, rounds=11, gap=SPINNING)
        yield within(
            f"A call, against torch eager: {subject.name}", *timings, 1.5 if subject.name == "MiniLM" else 1.25
        )


def _layer(name: str, layer: torch.nn.Module, *shape: int) -> Row:
    x = torch.randn(shape)
    traced, array = tm.trace_module(layer.eval().requires_grad_(False), x), x.numpy()
    assert difference(traced(array), layer(x)) is None
    timings = interleaved(lambda: traced(array), lambda: layer(x), rounds=11, gap=SPINNING)
    return within(f"{name} on {'x'.join(map(str, shape))}, against torch eager", *timings, 10)


def layers() -> Iterator[Row]:
    nn = torch.nn
    yield _layer("Depthwise 3x3 convolution", nn.Conv2d(144, 144, 3, padding=1, groups=144), 8, 144, 56, 56)
    yield _layer("Depthwise 7x7 convolution", nn.Conv2d(96, 96, 7, padding=3, groups=96), 8, 96, 56, 56)
    yield _layer(
        "Two-layer bidirectional LSTM", nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True), 8, 128, 256
    )


def overhead() -> Iterator[Row]:
    scale, shift, x = np.full(16, 0.5, "f4"), np.ones(16, "f4"), np.ones(16, "f4")

    def chain(x: np.ndarray) -> np.ndarray:
        for _ in range(1000):
            x = x * scale + shift
        return x

    traced = tm.loads(tm.dumps(tm.trace_module(chain, x)))
    assert np.array_equal(traced(x), chain(x))
    timings = interleaved(lambda: [traced(x) for _ in range(20)], lambda: [chain(x) for _ in range(20)], rounds=21)
    yield within("20 calls of a chain of 2,000 small ops, against handwritten NumPy", *timings, 1.5)
