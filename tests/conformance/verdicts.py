"""Tracing, saving, loading and running an operator's samples, and what came of each."""

import collections
import traceback
import warnings

import torch

import tracedmodule as tm
from tests.conformance import routes
from tests.conformance.samples import OPERATORS, UNDEFINED_OPERATORS, Batch, Sample, samples_of
from tests.conformance.variations import variations
from tracedmodule.backends.torch.tensors import to_numpy
from tracedmodule.runtime.comparison import difference

RIGHT, GUARDED, REFUSED, TIED, WRONG = "right", "guarded", "refused", "tied", "wrong"
NOT_WRITTEN, RANDOM, UNDEFINED, SPARSE = "not written", "random", "undefined", "sparse"
OUT_OF_SCOPE = (SPARSE, UNDEFINED, RANDOM, NOT_WRITTEN)

VARIED_SAMPLES = 10  # of each operator
_BATCH_SIZE = 50
# These return values and their indices, and torch does not say which index it gives among equal values.
_FREE_TIES = {"argsort", "kthvalue", "mode", "sort", "topk"}


def judge(name, route=routes.traced):
    """An operator's verdict, how many of its samples had each verdict, and a reason for each but `RIGHT`."""
    counts, reasons = collections.Counter(), {}
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")
        for verdict, reason in _verdicts(name, route):
            counts[verdict] += 1
            if reason:
                reasons.setdefault(verdict, reason)
    return {"verdict": _worst(counts), "counts": dict(counts), "reasons": reasons}


def _worst(verdicts):
    return next(verdict for verdict in (WRONG, *OUT_OF_SCOPE, REFUSED, GUARDED, TIED, RIGHT) if verdict in verdicts)


def _verdicts(name, route):
    groups = collections.defaultdict(list)
    for given in samples_of(name):
        if name in UNDEFINED_OPERATORS:
            yield UNDEFINED, None
        elif (sample := Sample(OPERATORS[name], given)).is_sparse:
            yield SPARSE, None
        elif sample.is_random and route is not routes.traced:  # an archive may draw, but not torch's numbers
            yield RANDOM, None
        else:
            groups[sample.aten_ops].append(sample)
    ordered = [sample for group in groups.values() for sample in group]
    varied = _spread(ordered) if route is routes.traced else []
    yield from map(_judge_varied, varied)
    # Most operators pass whole, so the rest are tried together before they are split by the ops that they run.
    rest = [sample for sample in ordered if sample not in varied]
    for start in range(0, len(rest), _BATCH_SIZE):
        yield from _judge_batch(rest[start : start + _BATCH_SIZE], route)


def _spread(samples):
    """A few samples from all over the list, among those that have a size to vary if there are any."""
    sized = [sample for sample in samples if any(tensor.numel() > 1 for tensor in sample.tensors)] or samples
    count = min(len(sized), VARIED_SAMPLES)
    return [sized[place * (len(sized) - 1) // max(count - 1, 1)] for place in range(count)]


def _judge_varied(sample):
    batch = Batch([sample])
    try:
        loaded = routes.traced(batch, batch.inputs(), dynamic=True)
        found = [_verdict(sample, loaded(*map(to_numpy, batch.inputs()))[0], sample.tensors, sample.expected)]
    except Exception as error:
        return _refusal(sample, error)
    if sample.may_vary:
        found += [_judge_variation(sample, loaded, *case) for case in variations(sample.tensors)]
    worst = _worst(dict(found))
    return next(entry for entry in found if entry[0] == worst)


def _judge_variation(sample, loaded, tensors, is_due):
    case = f"traced on {_shapes(sample.tensors)} and run on {_shapes(tensors)}"
    try:
        expected = sample(map(torch.clone, tensors))
    except Exception:  # the operator does not take these
        return RIGHT, None
    try:
        result = loaded(*map(to_numpy, tensors))[0]
    except tm.TracedModuleError as error:
        is_due &= len(expected) == len(sample.expected)  # a graph has a fixed number of results
        is_due &= all(bool(x.isfinite().all()) for x in expected if torch.is_tensor(x))  # as for a singular matrix
        return (GUARDED, f"{case}: {error}") if is_due else (RIGHT, None)
    except Exception as error:
        return _refusal(sample, error)
    verdict, reason = _verdict(sample, result, tensors, expected)
    if verdict == WRONG and _is_ill_conditioned(sample, tensors, expected):
        return RIGHT, None
    return verdict, reason and f"{case}: {reason}"


def _shapes(tensors):
    return ", ".join(f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}" for tensor in tensors)


def _is_ill_conditioned(sample, tensors, expected):
    """Whether torch's own rounding uses up a tenth of the tolerance, as for a matrix that is nearly singular."""
    try:
        exact = sample(tensor.double() if tensor.is_floating_point() else tensor.clone() for tensor in tensors)
        rounded = tuple(new.to(old.dtype) for new, old in zip(exact, expected, strict=True))
    except Exception:
        return False
    return difference(expected, rounded, tolerance=1e-5) is not None


def _judge_batch(samples, route):
    batch = Batch(samples)
    try:
        results = route(batch, batch.inputs())(*map(to_numpy, batch.inputs()))
        return [_verdict(x, result, x.tensors, x.expected) for x, result in zip(samples, results, strict=True)]
    except Exception as error:
        if len(samples) == 1:
            return [_refusal(samples[0], error)]
    kinds = list(dict.fromkeys(sample.aten_ops for sample in samples))
    if len(kinds) > 1:
        parts = [[sample for sample in samples if sample.aten_ops == kind] for kind in kinds]
    else:
        ends = _judge_batch(samples[:1], route)
        if ends[0][0] in (REFUSED, *OUT_OF_SCOPE) and _judge_batch(samples[-1:], route)[0][0] == ends[0][0]:
            return ends * len(samples)
        parts = [samples[: len(samples) // 2], samples[len(samples) // 2 :]]
    return [verdict for part in parts for verdict in _judge_batch(part, route)]


def _verdict(sample, result, tensors, expected):
    if sample.is_random:
        return WRONG, "a random op was traced"
    problem = difference(result, expected)
    if problem is None:
        return RIGHT, None
    if sample.operator.name in _FREE_TIES and _picks_equal_values(tensors[0], result, expected):
        return TIED, None
    return WRONG, problem


def _picks_equal_values(x, result, expected):
    """Whether all but the indices agree, and the indices point at the values that torch's point at."""
    ours, theirs = torch.from_numpy(result[-1].copy()), expected[-1]
    if difference(result[:-1], expected[:-1]) or ours.shape != theirs.shape:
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
    if isinstance(error, routes.NotWritten):
        return NOT_WRITTEN, None
    if not isinstance(error, tm.TracedModuleError):
        return WRONG, f"the error is not one of ours: {''.join(traceback.format_exception(error, limit=-3))}"
    return (RANDOM, None) if sample.is_random else (REFUSED, str(error))
