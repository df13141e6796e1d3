"""Interleaved timing, and the rows of the table."""

import gc
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

FOLDER = Path("build/bench")
SPINNING = 0.2  # seconds for which NumPy's and torch's threads may spin after a call
_NEAR_FLOOR = 1.25


class Timing(NamedTuple):
    median: float
    spread: float  # the interquartile range, as a share of the median

    def __str__(self) -> str:
        return f"{self.median * 1e3:,.{1 if self.median < 0.1 else 0}f} ms ±{self.spread / 2:.0%}"


def interleaved(*actions: Callable[[], object], rounds: int = 7, gap: float = 0.0, warm: bool = True) -> list[Timing]:
    """Time each action once per round, after a round to `warm` caches. `gap` lets spinning threads go to sleep."""
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(rounds + warm):
        for action, taken in zip(actions, times, strict=True):
            gc.collect()
            time.sleep(gap)
            start = time.perf_counter()
            result = action()
            taken.append(time.perf_counter() - start)
            del result
    quartiles = [statistics.quantiles(taken[warm:], n=4, method="inclusive") for taken in times]
    return [Timing(median, (high - low) / median) for low, median, high in quartiles]


class Row(NamedTuple):
    measure: str
    ours: object
    peer: object
    ratio: str
    target: str
    holds: bool
    floor: str = ""

    def __str__(self) -> str:
        target = self.target if self.holds else f"**missed:** {self.target}"
        return f"| {self.measure} | {self.ours} | {self.peer} | {self.ratio} | {target} | {self.floor} |"


def faster(measure: str, ours: Timing, peer: Timing, at_least: float) -> Row:
    ratio = peer.median / ours.median
    return Row(measure, ours, peer, f"{ratio:.1f}x faster", f"{at_least:g}x faster", ratio >= at_least)


def within(measure: str, ours: Timing, peer: Timing, at_most: float | None, floor: Timing | None = None) -> Row:
    """A row that has a `floor`, the time of its matrix products alone, also holds if it is near that."""
    ratio = ours.median / peer.median
    target = f"at most {at_most:g}x" if at_most else "none"
    row = Row(measure, ours, peer, f"{ratio:.2f}x the time", target, not at_most or ratio <= at_most)
    if floor is None:
        return row
    above = ours.median / floor.median
    return row._replace(
        target=f"{target}, or {_NEAR_FLOOR}x the floor",
        holds=row.holds or above <= _NEAR_FLOOR,
        floor=f"{floor}; we take {above:.2f}x",
    )
