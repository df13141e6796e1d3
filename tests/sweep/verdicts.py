"""Tracing a model once, and running its file beside the original model at other sizes."""

import copy
import traceback

import torch
from torch.utils._pytree import tree_map_only

import tracedmodule as tm
from tests.sweep.examples import OTHERS, TRACED
from tracedmodule.graph import pytree
from tracedmodule.runtime.comparison import difference, is_tensor
from tracedmodule.tracing.torch.transformers_cache import is_cache

AGREES, GUARDED, REFUSED, WRONG, STOPPED, NOT_BUILT = "agrees", "guarded", "refused", "wrong", "stopped", "not built"
ONE_SIZE, ROUNDING = "one image size", "rounding"


def judge(model, make_inputs):
    """The verdict on a model, with a reason unless it agrees."""
    try:
        loaded = tm.loads(tm.dumps(tm.trace(model, (), make_inputs(TRACED))))
    except Exception as error:
        return failure(error, REFUSED)
    found = []
    for case, sizes in {"the example": TRACED, **OTHERS}.items():
        problem = _compare(model, loaded, make_inputs, sizes)
        if problem and problem["verdict"] == GUARDED and sizes.scale != 1:
            problem = _compare(model, loaded, make_inputs, sizes._replace(scale=1)) or problem | {"verdict": ONE_SIZE}
        if problem:
            found.append(problem | {"case": case})
    found.sort(key=lambda problem: (WRONG, ROUNDING, GUARDED, ONE_SIZE).index(problem["verdict"]))
    return found[0] if found else {"verdict": AGREES}


def _compare(model, loaded, make_inputs, sizes):
    with torch.no_grad():
        try:
            inputs = make_inputs(sizes)
            expected = model(**tree_map_only(torch.Tensor, torch.clone, inputs))
        except Exception:  # the model takes images of one size
            inputs = make_inputs(sizes._replace(scale=1))
            try:
                expected = model(**tree_map_only(torch.Tensor, torch.clone, inputs))
            except Exception:  # or no such batch at all
                return None
    try:
        result = loaded(**tree_map_only(torch.Tensor, torch.Tensor.numpy, inputs))
    except Exception as error:
        return failure(error, GUARDED)
    problem = difference(_tensors(result), _tensors(expected))
    return problem and {
        "verdict": ROUNDING if _is_rounding(model, inputs, result, expected) else WRONG,
        "reason": problem,
    }


def _is_rounding(model, inputs, result, expected):
    """Whether torch's own answer moves in float64: by a quarter of the tolerance, or by 1% if ours is that far off."""
    doubled = tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, inputs)
    try:
        with torch.no_grad():
            exact = _tensors(copy.deepcopy(model).double()(**doubled))
    except RuntimeError:
        return False
    rounded = [new.to(old.dtype) for new, old in zip(exact, _tensors(expected), strict=True)]
    is_near = difference(_tensors(result), _tensors(expected), 1e-2) is None
    return difference(_tensors(expected), rounded, 2.5e-5 if is_near else 1e-2) is not None


def _tensors(result):
    """A key-value cache is not among them: a trace leaves it out."""
    leaves = pytree.flatten(result, lambda item: is_tensor(item) or is_cache(item), opaque=True)[1]
    return list(filter(is_tensor, leaves))


def failure(error, verdict):
    if isinstance(error, tm.TracedModuleError):
        return {"verdict": verdict, "reason": str(error)}
    return {"verdict": WRONG, "reason": "".join(traceback.format_exception(error, limit=-3))}
