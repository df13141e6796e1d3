"""Opening torch's own archives."""

from collections.abc import Iterator

import torch

import tracedmodule as tm
from benchmarks.measure import Row, faster, interleaved
from benchmarks.models import RESNET


def pt2() -> Iterator[Row]:
    path = RESNET.path("pt2")
    RESNET.check(tm.load(path)(*RESNET.inputs))
    ours, theirs = interleaved(lambda: tm.load(path), lambda: torch.export.load(path), rounds=11)
    yield faster(f"Load a .pt2 archive, against torch.export: {RESNET.name}", ours, theirs, 10)
