"""Opening torch's own archives."""

from collections.abc import Iterator

import torch

import tracedmodule as tm
from benchmarks.measure import Row, faster, interleaved
from benchmarks.models import subjects


def pt2() -> Iterator[Row]:
    resnet = subjects()[0]
    path = resnet.path("pt2")
    resnet.check(tm.load(path)(*resnet.inputs))
    ours, theirs = interleaved(lambda: tm.load(path), lambda: torch.export.load(path), rounds=11)
    yield faster(f"Load a .pt2 archive, against torch.export: {resnet.name}", ours, theirs, 10)
