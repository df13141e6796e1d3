"""`tm.quantize`: which weights it takes, and what it records."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from tracedmodule.editing import pruning
from tracedmodule.editing.quantization import layers, rewriting, rounding, uses
from tracedmodule.editing.quantization.rounding import Stored
from tracedmodule.editing.quantization.uses import Use
from tracedmodule.editing.sites import require_traced
from tracedmodule.errors import GraphError
from tracedmodule.graph import pytree, verifier
from tracedmodule.graph.edit.transaction import apart
from tracedmodule.graph.module_base import all_modules, graphs_of, holdings, join, members, named_modules
from tracedmodule.nn.module import role_of
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime import state_store
from tracedmodule.runtime.attachments import QUANTIZATION_KEY, attach, attachments_of
from tracedmodule.runtime.copying import copy_model
from tracedmodule.runtime.examples import embed_examples
from tracedmodule.runtime.flatten import run_by_user_code
from tracedmodule.runtime.lowering import member_paths
from tracedmodule.runtime.traced_module import TracedModule

FORMS = ("int8", "int4", "float16", "bfloat16")


def quantize(module: TracedModule, weights: str, *, skip: str | Iterable[str] = ()) -> TracedModule:
    """A module whose linear, convolution and embedding weights are "int8", "int4", "float16" or "bfloat16".

    Only the weights shrink, and the arithmetic keeps its dtype. This changes the answers: embedded examples get their
    new results, and a warning says how far those moved. `skip` has the paths of modules or weights to leave alone.

    >>> import numpy as np, tracedmodule as tm
    >>> traced = tm.trace_module(tm.nn.Sequential(tm.nn.Linear(3, 2)), np.ones((1, 3), "float32"))
    >>> {key: str(array.dtype) for key, array in tm.quantize(traced, "int8").state_dict().items()}
    {'0.weight': 'int8', '0.bias': 'float32', '0.weight_scale': 'float32'}
    """
    require_traced(module)
    if not isinstance(weights, str) or weights not in FORMS:
        raise ValueError(f"weights can be stored as {', '.join(map(repr, FORMS))}, and not as {weights!r}")
    if attachments_of(module).quantization():
        raise GraphError("the model is already quantised, and rounding twice loses more. Start from the original")
    if not graphs_of(module):
        raise GraphError("the module has no graph, so the uses of its weights are unknown. Quantise the whole model")
    with apart():
        model = copy_model(module)
        chosen = _chosen(model, weights, [skip] if isinstance(skip, str) else list(skip))
        if chosen:
            paths = member_paths(model)
            stored = {key: _stored(use, weights, paths.get(key, "a constant")) for key, use in chosen.items()}
            layers.expand_layers(model, stored.keys())
            rewriting.store(model, stored)
            verifier.verify(model, repair=True)
        pruning.finish(model)
    moved = _embed_examples(module, model)
    if not chosen:
        warnings.warn(f"the model has no weight that {weights} would make smaller, so it is as it was", stacklevel=2)
        return model
    attach(model, extra={QUANTIZATION_KEY: {"weights": weights, "moved": moved}})
    if moved is not None:
        warnings.warn(
            f"{weights} weights moved the embedded examples' results by {moved:.2g} of their size", stacklevel=2
        )
    return model


def _chosen(model: TracedModule, form: str, skip: list[str]) -> dict[int, Use]:
    """The weights to store, by their ids. They are parameters, or constants in a model that has no such parameter."""
    modules = all_modules(model)
    kept = _skipped(model, skip) | {id(held) for module in run_by_user_code(modules) for held in holdings(module)}
    kept |= {id(cell.present) for cell in state_store.cells(model).values()}
    found, parameters = uses.weight_uses(model), set[int]()
    for module in modules:
        for name, array in members(module):
            if isinstance(array, np.ndarray) and id(array) in found:
                is_parameter = name in vars(module) and role_of(module, name, array).name == "parameter"
                (parameters if is_parameter else kept).add(id(array))
    wanted = {key: use for key, use in found.items() if key not in kept and (key in parameters or not parameters)}
    chosen = {key: use for key, use in wanted.items() if form.startswith("int") or use.array.itemsize > 2}
    if form.startswith("int"):
        _require_free_names(model, chosen.keys())
    return chosen


def _named_members(model: TracedModule) -> dict[str, Any]:
    modules = named_modules(model, repeats=True)
    return {join(path, name): member for path, module in modules for name, member in members(module)}


def _skipped(model: TracedModule, names: list[str]) -> set[int]:
    named, skipped = _named_members(model), set[int]()
    for name in names:
        if name not in named:
            close = difflib.get_close_matches(str(name), named, 3)
            hint = (
                f"; did you mean {' or '.join(map(repr, close))}?" if close else ". `state_dict` has the weights' paths"
            )
            raise GraphError(f"skip names {name!r}, but the model has no module or weight with that path{hint}")
        member = named[name]
        below = [member] if isinstance(member, np.ndarray) else [x for m in all_modules(member) for x in holdings(m)]
        skipped.update(map(id, below))
    return skipped


def _require_free_names(model: TracedModule, chosen: Iterable[int]) -> None:
    named, keys = _named_members(model), set(chosen)
    paths = [path for path, member in named.items() if id(member) in keys]
    for path in paths:
        if taken := [path + suffix for suffix in rewriting.SUFFIXES[1:] if path + suffix in named]:
            raise GraphError(f"cannot quantise {path}, since the model already has {taken[0]}. Name it in skip")


def _stored(use: Use, form: str, path: str) -> Stored:
    try:
        if not form.startswith("int"):
            return rounding.to_half(use.array, use.axis, dtypes.from_name(form))
        # An embedding's errors go straight into the result, and are not averaged over a sum.
        if form == "int4" and not use.is_embedding and rounding.fits_int4(use.array, use.axis):
            return rounding.to_int4(use.array, use.axis)
        return rounding.to_int8(use.array, use.axis)
    except rounding.Unrepresentable as reason:
        raise GraphError(f"cannot store {path} as {form}: {reason}. Name it in skip") from None


def _embed_examples(original: TracedModule, model: TracedModule) -> float | None:
    """Give the model the original's examples with its own results. Returns the most that any result moved."""
    before = [pytree.fill(*example) for example in attachments_of(original).valid_examples()]
    embed_examples(model, [(args, kwargs) for args, kwargs, _ in before])
    after = [pytree.fill(*example) for example in attachments_of(model).examples]
    old, new = (pytree.flatten([result for _, _, result in examples])[1] for examples in (before, after))
    return max(map(_moved, new, old), default=0.0) if before else None


def _moved(new: Array, old: Array) -> float:
    """The largest change, as a share of the largest finite value."""
    if new.shape != old.shape:
        return float("inf")
    wide = np.complex128 if old.dtype.kind == "c" else np.float64
    new, old = np.asarray(new, wide), np.asarray(old, wide)
    changed = (new != old) & ~(np.isnan(new) & np.isnan(old))
    change = np.nan_to_num(np.abs(new[changed] - old[changed]), nan=np.inf, posinf=np.inf).max(initial=0)
    return float(change / (np.abs(old[np.isfinite(old)]).max(initial=0) or 1))
