"""Opening torch's own archives."""

from collections.abc import Iterator

import torch

import tracedmodule as tm
from benchmarks.measure import Row, faster, interleaved
from benchmarks.models import RESNET
from benchmarks.startup import process


def pt2() -> Iterator[Row]:
    path = RESNET.path("pt2")
    RESNET.check(tm.load(path)(*RESNET.inputs))
    ours, theirs = interleaved(lambda: tm.load(path), lambda: torch.export.load(path), rounds=11)
    yield faster(f"Load a .pt2 archive, against torch.export: {RESNET.name}", ours, theirs, 10)
    codes = "import sys, tracedmodule as tm; tm.load(sys.argv[1])", "import sys, torch; torch.export.load(sys.argv[1])"
    ours, theirs = interleaved(*(process(code, path) for code in codes), rounds=3)
    yield faster(f"New process that loads a .pt2 archive, against torch.export: {RESNET.name}", ours, theirs, 10)
