"""Tracing, saving, loading and running an operator's samples, and what came of each."""

import collections
import warnings

import torch

import tracedmodule as tm
from tests.conformance.samples import OPERATORS, UNDEFINED_OPERATORS, Batch, Sample, samples_of
from tracedmodule.backends.torch.tensors import to_numpy
from tracedmodule.runtime.comparison import difference
from tracedmodule.tracing.torch import aten_calls

RIGHT, REFUSED, TIED, WRONG = "right", "refused", "tied", "wrong"
NOT_EXPORTED, RANDOM, UNDEFINED, SPARSE = "not exported", "random", "undefined", "sparse"
OUT_OF_SCOPE = (SPARSE, UNDEFINED, RANDOM, NOT_EXPORTED)

_BATCH_SIZE = 100
# These return values and their indices, and torch does not say which index it gives among equal values.
_FREE_TIES = {"argsort", "kthvalue", "mode", "sort", "topk"}


def judge(name):
    """How many of an operator's samples had each verdict, and a reason for each verdict but `RIGHT`."""
    counts, reasons = collections.Counter(), {}
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")
        for verdict, reason in _verdicts(name):
            counts[verdict] += 1
            if reason:
                reasons.setdefault(verdict, reason)
    return {"counts": dict(counts), "reasons": reasons}


def summary(counts):
    """The verdict on a whole operator."""
    return next(verdict for verdict in (WRONG, *OUT_OF_SCOPE, REFUSED, TIED, RIGHT) if verdict in counts)


def _verdicts(name):
    groups = collections.defaultdict(list)
    for given in samples_of(name):
        if name in UNDEFINED_OPERATORS:
            yield UNDEFINED, None
        elif (sample := Sample(OPERATORS[name], given)).is_sparse:
            yield SPARSE, None
        else:
            groups[sample.aten_ops].append(sample)
    # Most operators pass whole, so the samples are tried together before they are split by the ops that they run.
    ordered = [sample for group in groups.values() for sample in group]
    size = _BATCH_SIZE if name != "unique_consecutive" else 6  # export slows steeply with its data-dependent sizes
    for start in range(0, len(ordered), size):
        yield from _judge_batch(ordered[start : start + size])


def _judge_batch(samples):
    try:
        return _compare(samples)
    except Exception as error:
        if len(samples) == 1:
            return [_refusal(samples[0], error)]
        blocked = [sample for sample in samples if _lacks_adapter(sample, error)]
        if blocked:
            others = [sample for sample in samples if sample not in blocked]
            verdicts = [(RANDOM, None) if sample.is_random else (REFUSED, str(error)) for sample in blocked]
            return verdicts + (_judge_batch(others) if others else [])
    kinds = list(dict.fromkeys(sample.aten_ops for sample in samples))
    if len(kinds) > 1:
        parts = [[sample for sample in samples if sample.aten_ops == kind] for kind in kinds]
    else:
        ends = _judge_batch(samples[:1])
        if ends[0][0] in (REFUSED, *OUT_OF_SCOPE) and _judge_batch(samples[-1:])[0][0] == ends[0][0]:
            return ends * len(samples)
        parts = [samples[: len(samples) // 2], samples[len(samples) // 2 :]]
    return [verdict for part in parts for verdict in _judge_batch(part)]


def _lacks_adapter(sample, error):
    """Whether the error, which lists all that cannot be traced, names an op of this sample that has no adapter."""
    return isinstance(error, tm.TraceError) and any(
        f" {op}: " in str(error) and not aten_calls.supports(op) for op in sample.aten_ops
    )


def _compare(samples):
    batch = Batch(samples)
    # Replay is off, or it would turn a wrong adapter into a refusal.
    traced = tm.trace(batch, batch.inputs(), {}, dynamic_shapes={}, check=False)
    results = tm.loads(tm.dumps(traced))(*map(to_numpy, batch.inputs()))
    return [_verdict(sample, result) for sample, result in zip(samples, results, strict=True)]


def _verdict(sample, result):
    if sample.is_random:
        return WRONG, "a random op was traced"
    problem = difference(result, sample.expected)
    if problem is None:
        return RIGHT, None
    if sample.operator.name in _FREE_TIES and _picks_equal_values(sample, result):
        return TIED, None
    return WRONG, problem


def _picks_equal_values(sample, result):
    """Whether all but the indices agree, and the indices point at the values that torch's point at."""
    x, ours, theirs = sample.tensors[0], torch.from_numpy(result[-1].copy()), sample.expected[-1]
    if difference(result[:-1], sample.expected[:-1]) or ours.shape != theirs.shape:
        return False
    # The operators take their axis in different places, so each one that the shapes allow is tried.
    for axis in range(x.dim()):
        picks = [indices if indices.dim() == x.dim() else indices.unsqueeze(axis) for indices in (ours, theirs)]
        others_fit = picks[0].select(axis, 0).shape == x.select(axis, 0).shape
        in_range = others_fit and max(map(torch.max, picks)) < x.shape[axis]
        if in_range and torch.equal(*(x.gather(axis, pick) for pick in picks)):
            return True
    return False


def _refusal(sample, error):
    if not isinstance(error, tm.TracedModuleError):
        return WRONG, f"the error is not one of ours: {error!r}"
    if sample.is_random:
        return RANDOM, None
    return REFUSED, str(error)
