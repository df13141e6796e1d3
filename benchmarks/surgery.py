"""Replacing every activation in a graph of 100,000 Exprs, against one of 10,000."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

import tracedmodule as tm
from benchmarks.measure import Row, interleaved, within
from benchmarks.scaling import Chain

F = tm.functional


def _replacing(length: int) -> Callable[[], None]:
    """Each call swaps ReLU and GELU, so it can be timed again and again."""
    graph = tm.trace_module(Chain(length), np.zeros(4)).graph
    swaps = itertools.cycle([(F.relu, F.gelu), (F.gelu, F.relu)])

    def replace() -> None:
        old, new = next(swaps)
        for expr in graph.get_function_by_type(old):
            with graph.insert_exprs():
                node = new(expr.inputs[0])
            graph.replace_node({expr.outputs[0]: node})
        graph.compile()
        assert [graph.get_function_by_type(op).as_count() for op in (old, new)] == [0, length // 2]

    return replace


def rows() -> Iterator[Row]:
    timings = interleaved(_replacing(100_000), _replacing(10_000), rounds=3, warm=False)
    yield within("Replace every activation in 100,000 Exprs, against 10,000", *timings, 13)
