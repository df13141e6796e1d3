"""Tracing a torch model."""

import functools
import warnings
from collections.abc import Iterator

import torch

import tracedmodule as tm
from benchmarks.measure import Row, interleaved, within
from benchmarks.models import PRETRAINED, Subject


def _jit_trace(subject: Subject) -> object:
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        return torch.jit.trace(subject.model, subject.tensors)


def against_jit() -> Iterator[Row]:
    """Both sides check their trace against the model, as they do by default."""
    for subject in PRETRAINED:
        ours = functools.partial(tm.trace, subject.model, subject.tensors)
        timings = interleaved(ours, functools.partial(_jit_trace, subject), rounds=3)
        yield within(f"Trace, against torch.jit.trace: {subject.name}", *timings, 2)
