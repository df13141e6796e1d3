"""Adding graphs to a traced model until it follows the original through a few short generations."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from tracedmodule.errors import GuardError, TraceError
from tracedmodule.generation.decoder import Decoder
from tracedmodule.generation.inputs import main_input
from tracedmodule.generation.manifest import PREFILL, STEP, Manifest
from tracedmodule.generation.torch.original import Moment, Original, quietly
from tracedmodule.generation.torch.steps import Steps
from tracedmodule.graph import pytree
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime import state
from tracedmodule.runtime.traced_module import TracedModule, runtime_of
from tracedmodule.tracing import add_trace

Inputs = Mapping[str, Array]

MAX_GRAPHS = 6  # of one method; a model that needs more has a branch that no number of traces would cover
_STEPS, _STEPS_FROM_ONE_TOKEN = 3, 10  # the second passes the widths of convolutions, and of the smallest windows
_LONG_PROMPTS = (70, 33)  # past the 64 tokens of the usual chunk; the second shows whether the first fixed its length


class Coverage:
    """`example` has two rows, and the second is padded if it is text."""

    def __init__(self, traced: TracedModule, steps: Steps, manifest: Manifest, example: Inputs) -> None:
        self._traced, self._steps, self._manifest, self._example = traced, steps, manifest, example
        self._original = Original(steps.model, manifest)
        self._step_examples: list[Callable[[], tuple[Any, Any]]] = []

    def complete(self) -> Manifest:
        """Trace the methods, and give the manifest with what that has shown. Raises `TraceError` for other logits."""
        first = self._original.moments(self._example, _STEPS)
        self._follow(self._example, first)
        one_row = _rows(self._example, [0])
        self._try(one_row, _STEPS)
        if main_input(self._manifest) == "input_ids":
            self._try(_rows(_resized(one_row, 1), [0, 0]), _STEPS_FROM_ONE_TOKEN)
            self._try(_resized(one_row, 1), 2)
            self._try(_resized(one_row, 2), _STEPS)
            self._cover_long_prompts(one_row, first)
        self._allow_beams(first)
        return self._manifest

    def _decoder(self, inputs: Inputs, **changes: Any) -> Decoder:
        given = {name: inputs[name] for name in self._manifest.inputs}
        return Decoder(self._traced, attrs.evolve(self._manifest, **changes), given)

    def _moments(self, inputs: Inputs, steps: int, beams: int = 1) -> list[Moment]:
        """No moments if the original model itself does not take these inputs."""
        with contextlib.suppress(Exception):
            return self._original.moments(inputs, steps, beams)
        return []

    def _try(self, inputs: Inputs, steps: int) -> None:
        self._follow(inputs, self._moments(inputs, steps))

    def _follow(self, inputs: Inputs, moments: list[Moment]) -> None:
        """Feed our steps the original's tokens, and trace the step at which no graph fits."""
        traced_at = -1
        while (stuck := self._first_misfit(inputs, moments)) is not None:
            number, error = stuck
            method = STEP if number else PREFILL
            if number <= traced_at or len(runtime_of(self._traced).graphs_of(method)) >= MAX_GRAPHS:
                raise TraceError(f"the steps of this model's generation take ever new paths: {error}") from error
            self._trace(inputs, moments[: number + 1])
            traced_at = number

    def _first_misfit(self, inputs: Inputs, moments: list[Moment]) -> tuple[int, GuardError] | None:
        decoder = self._decoder(inputs, context=None)
        for number, moment in enumerate(moments):
            if not runtime_of(self._traced).graphs_of(STEP if number else PREFILL):
                return number, GuardError("it has no graph yet")
            try:
                logits = decoder.logits(moment.tokens)
            except GuardError as error:
                return number, error
            if phrase := self._original.difference(logits, moment.logits):
                raise TraceError(
                    f"the traced model does not give the original's logits for new token {number + 1} of a prompt "
                    f"of the shape {inputs[main_input(self._manifest)].shape}: the result {phrase}"
                )
        return None

    def _trace(self, inputs: Inputs, moments: list[Moment]) -> None:
        """Add a graph for the last of these moments."""
        given = self._original.tensors({name: inputs[name] for name in self._manifest.inputs})
        first, *later = (self._original.tensors({"": moment.tokens})[""] for moment in moments)
        if not later:
            add_trace(self._traced, self._steps.generation_prefill, first, **given)
            return

        def step_example() -> tuple[Any, Any]:
            with quietly():
                _, past = self._steps.prefill(first, **given)
                for tokens in later[:-1]:
                    _, past = self._steps.generation_step(tokens, past)
            return later[-1], past

        add_trace(self._traced, self._steps.generation_step, *step_example())
        self._step_examples.append(step_example)

    def _pasts(self, inputs: Inputs, first: Array) -> list[dict[str, Array]]:
        """The tensors in `past` by their paths, after the first step and after the second."""
        runtime = runtime_of(state.fork(self._traced))
        _, past = runtime.call(PREFILL, first, **{name: inputs[name] for name in self._manifest.inputs})
        _, later = runtime.call(STEP, np.hstack([first, first[:, -1:]]), past)
        return [_tensors(past), _tensors(later)]

    # Long prompts

    def _cover_long_prompts(self, one_row: Inputs, first: list[Moment]) -> None:
        """A recurrence is a Python loop over the prompt, so a graph takes one length, or one number of chunks."""
        room = (self._manifest.context or _LONG_PROMPTS[0] + _STEPS) - _STEPS
        long, other = (_resized(one_row, max(min(length, room - less), 1)) for less, length in enumerate(_LONG_PROMPTS))
        if self._manifest.has_encoder or not self._is_recurrent(one_row):
            self._try(long, _STEPS)
            misfit = self._first_misfit(other, self._moments(other, 1))
            if misfit is None:
                return
            if self._manifest.has_encoder:
                self._try(other, 1)
                return
        for example in self._step_examples:
            add_trace(self._traced, self._steps.generation_read, *example())
        self._manifest = attrs.evolve(self._manifest, stepwise=self._stepwise_mode(one_row, first))
        if self._manifest.stepwise:
            self._first_misfit(other, self._moments(other, _STEPS))

    def _is_recurrent(self, one_row: Inputs) -> bool:
        """Whether the cache has a tensor of floats that does not grow with the first tokens."""
        inputs = _resized(one_row, 1)
        with contextlib.suppress(GuardError):
            before, after = self._pasts(inputs, inputs["input_ids"])
            floats = [path for path, tensor in after.items() if dtypes.kind(tensor.dtype) in dtypes.INEXACT]
            return any(after[path].size > 1 and after[path].shape == np.shape(before.get(path, 0)) for path in floats)
        return False

    def _stepwise_mode(self, one_row: Inputs, first: list[Moment]) -> str | None:
        """The treatment of padding under which a prompt that is read token by token gives the original's logits."""
        if self._stepwise_error(one_row, self._moments(one_row, _STEPS), "read") == np.inf:
            return None
        errors = {mode: self._stepwise_error(self._example, first, mode) for mode in ("skipped", "read")}
        closest = min(errors, key=errors.__getitem__)
        return closest if errors[closest] < np.inf else "refused"

    def _stepwise_error(self, inputs: Inputs, moments: list[Moment], mode: str) -> float:
        """The largest difference in the logits; infinite if it is more than rounding."""
        decoder = self._decoder(inputs, stepwise=mode)
        with contextlib.suppress(GuardError, IndexError):
            logits = [decoder.read_stepwise(moments[0].tokens, longest_prefill=1)]
            logits += [decoder.logits(moment.tokens) for moment in moments[1:]]
            got, want = np.stack(logits), np.stack([moment.logits for moment in moments])
            if not self._original.difference(got, want):
                return float(np.nanmax(np.abs(got - want)))
        return np.inf

    # Beams

    def _allow_beams(self, first: list[Moment]) -> None:
        """Find the axis of the rows in each tensor, and keep that if reordering by it follows the original's beams."""
        three_rows = _rows(self._example, [0, 1, 0])
        self._try(three_rows, 2)
        with contextlib.suppress(GuardError):
            two, three = (
                self._pasts(self._example, first[0].tokens),
                self._pasts(three_rows, first[0].tokens[[0, 1, 0]]),
            )
            axes = _batch_axes(list(zip(two, three, strict=True)))
            if axes is not None and self._follows_beams(axes):
                self._manifest = attrs.evolve(self._manifest, batch_axes=axes)

    def _follows_beams(self, axes: dict[str, int]) -> bool:
        moments, beams = self._moments(self._example, _STEPS + 1, beams=3), 3
        if not moments:
            return False
        decoder = self._decoder(self._example, batch_axes=axes)
        decoder.logits(moments[0].tokens[::beams])
        prompts = np.arange(len(moments[0].tokens)) // beams
        decoder.select(prompts)
        for before, moment in itertools.pairwise(moments):
            extends = (moment.tokens[:, None, :-1] == before.tokens).all(-1) & (prompts[:, None] == prompts)
            decoder.select(extends.argmax(1))
            if self._original.difference(decoder.logits(moment.tokens), moment.logits):
                return False
        return True


def _rows(inputs: Inputs, rows: list[int]) -> Inputs:
    return {name: array[rows] for name, array in inputs.items()}


def _resized(one_row: Inputs, length: int) -> Inputs:
    """A text without padding, cut or repeated."""
    return {name: np.resize(array, (1, length)) for name, array in one_row.items()}


def _tensors(past: object) -> dict[str, Array]:
    spec, leaves = pytree.flatten(past)
    return {path: leaves[number] for number, path in pytree.slot_paths(spec).items()}


def _batch_axes(pairs: list[tuple[dict[str, Array], dict[str, Array]]]) -> dict[str, int] | None:
    """From the same tensors for two rows and for three. None if one of them depends on the rows in another way."""
    found: dict[str, int] = {}
    for two_rows, three_rows in pairs:
        for path, tensor in two_rows.items():
            two, three = tensor.shape, np.shape(three_rows.get(path, 0))
            if len(two) != len(three):
                return None
            for axis in np.flatnonzero(np.not_equal(two, three)):
                if 3 * two[axis] != 2 * three[axis] or found.setdefault(path, int(axis)) != axis:
                    return None
    return found
