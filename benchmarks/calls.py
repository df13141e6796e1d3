"""Calls on the NumPy backend, and on the frozen one."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import onnxruntime
import torch

import tracedmodule as tm
from benchmarks.floor import matrix_products
from benchmarks.measure import SPINNING, Row, interleaved, within
from benchmarks.models import CONVNEXT, MOBILENET, PRETRAINED, QUERY, Subject
from tracedmodule.runtime.comparison import difference


def _repeated(action: Callable[[], object], count: int) -> Callable[[], object]:
    return lambda: [action() for _ in range(count)]


def _against_eager(subject: Subject, at_most: float, count: int = 1) -> Row:
    """A short call is timed `count` times in a row, so that waking the processor is a small part of it."""
    call = functools.partial(tm.load(subject.path("tm")), *subject.inputs)
    subject.check(call())
    actions = (_repeated(action, count) for action in (call, subject.eager, matrix_products(call)))
    ours, eager, floor = interleaved(*actions, gap=SPINNING)
    calls = "A call" if count == 1 else f"{count} calls"
    return within(f"{calls}, against torch eager: {subject.name}", ours, eager, at_most, floor)


def models() -> Iterator[Row]:
    yield from (_against_eager(subject, 1.1) for subject in PRETRAINED)
    yield _against_eager(QUERY, 1.1, count=10)
    yield _against_eager(MOBILENET, 2, count=5)
    yield _against_eager(CONVNEXT, 2)


def frozen() -> Iterator[Row]:
    for subject in PRETRAINED:
        call = functools.partial(tm.load(subject.path("tm"), backend="onnxruntime-frozen"), *subject.inputs)
        session = onnxruntime.InferenceSession(subject.path("onnx"))
        feeds = {port.name: x for port, x in zip(session.get_inputs(), subject.inputs, strict=True)}
        subject.check(call())
        subject.check(session.run(None, feeds)[0])
        timings = interleaved(call, functools.partial(session.run, None, feeds), rounds=9, gap=SPINNING)
        yield within(f"`onnxruntime-frozen`, against ONNX Runtime on torch's export: {subject.name}", *timings, 1.15)


def _layer(name: str, layer: torch.nn.Module, *shape: int) -> Row:
    x = torch.randn(shape)
    traced, array = tm.trace_module(layer.eval().requires_grad_(False), x), x.numpy()
    assert difference(traced(array), layer(x)) is None
    timings = interleaved(lambda: traced(array), lambda: layer(x), gap=SPINNING)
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
