"""From the command's flat arrays to a model's nested arguments, and back from its result."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tracedmodule.cli import console
from tracedmodule.cli.arrays import Arguments, described
from tracedmodule.cli.console import CommandError
from tracedmodule.errors import GuardError
from tracedmodule.export.to_onnx import output_names
from tracedmodule.graph import pytree
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import graphs_of
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.kinds import NUMBERS
from tracedmodule.ops.types import ScalarType, Type, is_value
from tracedmodule.runtime import comparison
from tracedmodule.runtime.inputs import Entry
from tracedmodule.runtime.state import from_first_state, reset_state
from tracedmodule.runtime.traced_module import TracedModule, runtime_of


def arguments(model: TracedModule, method: str, given: Arguments) -> Arguments:
    """A call of the method on these arrays, or on the embedded example if there are none.

    The arrays stand for the inputs that `inspect` lists. Any other argument is as it was traced.
    """
    if not any(given) and method == "forward" and (examples := _examples(model)):
        console.say("no --input was given, so this runs the embedded example")
        reset_state(model)
        return examples[0][:2]
    if not graphs_of(model):  # a TorchScript archive, whose first call builds a graph
        return given
    call: Arguments = runtime_of(model).first_that_fits(method, lambda graph: _call_of(model, graph, given))
    return call


def with_preprocessed(
    model: TracedModule,
    method: str,
    given: Arguments,
    texts: Sequence[object],
    images: Sequence[Path],
    clips: Sequence[Path],
) -> Arguments:
    """The arrays of `--input`, and those that the model's preprocessing makes of the other options."""
    from tracedmodule.generation.preprocessing.inputs import inputs_for

    args, kwargs = given
    made = inputs_for(model, method, list(texts) or None, list(images) or None, list(clips) or None)
    if twice := made.keys() & kwargs.keys():
        raise CommandError(f"--input gives {min(twice)!r}, which preprocessing also makes")
    takes = {name for graph in runtime_of(model).graphs_of(method) for name in graph.signature.input_names()}
    if "decoder_input_ids" in takes - kwargs.keys():
        raise CommandError(
            "the model also takes decoder_input_ids. Use `tracedmodule generate` for its text, "
            "or give them with --input decoder_input_ids=FILE"
        )
    return args, kwargs | made


def _call_of(model: TracedModule, graph: InternalGraph, given: Arguments) -> Arguments:
    entry = Entry(graph)
    names = entry.names
    (args, kwargs), fixed = _without_fixed(given, graph.signature, names)
    if sorted([*names[: len(args)], *kwargs]) != sorted(names) or len(args) > len(names):
        takes = ", ".join(f"{name}: {type_}" for name, type_ in zip(names, entry.types, strict=False))
        raise GuardError(f"the model takes the inputs ({console.escaped(takes)}), but --input gave {described(given)}")
    arrays = dict(zip(names, args, strict=False)) | kwargs
    call = graph.signature.call(list(map(_as_input, (arrays[name] for name in names), entry.types)))
    call[1].update(fixed)
    # This raises if this trace cannot take them, so that the next is tried.
    entry.values(*call, state=runtime_of(model).read_state)
    return call


def _without_fixed(given: Arguments, signature: Signature, inputs: list[str]) -> tuple[Arguments, dict[str, Any]]:
    """Set apart the numbers that are given for arguments which the trace fixed, and so are not among its inputs."""
    args, kwargs = given
    known = {*signature.arguments, *signature.defaults}.difference(inputs)
    named = {**dict(zip(signature.positional, args, strict=False)), **kwargs}
    fixed = {name: value for name, value in named.items() if name in known and type(value) in NUMBERS}
    places = {signature.positional.index(name) for name in fixed if name not in kwargs}
    others = tuple(value for place, value in enumerate(args) if place not in places)
    return (others, {name: value for name, value in kwargs.items() if name not in fixed}), fixed


def _as_input(array: Array | float, declared: Type) -> Any:
    """Make up for what an .npy file cannot say: that a number is Python's, or that a float is a bfloat16."""
    if not isinstance(array, np.ndarray):
        return array
    if isinstance(declared, ScalarType):
        return array.item() if array.ndim == 0 else array
    dtype = declared.dtype  # type: ignore[union-attr]
    return array.astype(dtype) if dtypes.name_of(dtype) == "bfloat16" and array.dtype == np.float32 else array


def named_outputs(result: Any) -> dict[str, Array]:
    """A result's tensors and numbers, named as ONNX's outputs are: `output`, `output.1`, `logits`, `states.0`."""
    spec, leaves = pytree.flatten(result, lambda item: is_value(item) or type(item) in NUMBERS, opaque=True)
    named: dict[str, Array] = {}
    for number, (name, leaf) in enumerate(zip(output_names(spec), leaves, strict=True)):
        name = re.sub(r"^\.+|[^\w.-]", "_", name)  # it becomes the name of a file in an archive
        while name in named:
            name += f".{number}"
        named[name] = np.asarray(leaf)
    return named


def _examples(model: TracedModule) -> list[tuple[Any, Any, Any]]:
    return [pytree.fill(spec, tensors) for spec, tensors in runtime_of(model).attachments.examples]


def embedded_calls(model: TracedModule) -> list[Arguments]:
    return [(args, kwargs) for args, kwargs, _ in _examples(model)]


def replayed_examples(original: TracedModule, optimized: TracedModule, tolerance: float | None) -> list[Arguments]:
    """The original's embedded examples, once the optimized model has given their recorded results."""
    examples, optimized = _examples(original), from_first_state(optimized)
    for number, (args, kwargs, want) in enumerate(examples):
        if fault := comparison.difference(optimized(*args, **kwargs), want, tolerance):
            raise CommandError(f"optimizing changes the result of embedded example {number}: {fault}")
    return [(args, kwargs) for args, kwargs, _ in examples]
