"""Graphs of 100,000 Exprs against graphs of 10,000."""

import functools
import pickle
from collections.abc import Callable, Iterator

import numpy as np

import tracedmodule as tm
from benchmarks.measure import Row, interleaved, within


class Chain(tm.nn.Module):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length

    def forward(self, x: np.ndarray) -> np.ndarray:
        for _ in range(self.length // 2):
            x = tm.functional.relu(x + 1)
        return x


def _steps(length: int) -> dict[str, Callable[[], object]]:
    trace = functools.partial(tm.trace_module, tm.nn.Sequential(Chain(length)), np.zeros(4))
    traced = trace()
    data = tm.dumps(traced)
    assert tm.loads(data)(np.zeros(1)) == length // 2
    return {
        "Trace": trace,
        "Save": lambda: tm.dumps(traced),
        "Load": lambda: tm.loads(data),
        "Flatten": traced.flatten,
        "Pickle": lambda: pickle.dumps(traced),
    }


def graphs() -> Iterator[Row]:
    large, small = _steps(100_000), _steps(10_000)
    for name in large:
        timings = interleaved(large[name], small[name], rounds=2 if name in ("Trace", "Flatten") else 5, warm=False)
        yield within(f"{name} 100,000 Exprs, against 10,000", *timings, 13)
