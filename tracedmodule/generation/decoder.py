"""Running a model's traced methods for one generation. Only this file handles the cache."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from tracedmodule.errors import FormatError, GuardError, InputValueError
from tracedmodule.generation.manifest import PREFILL, READ, STEP, Manifest
from tracedmodule.graph import pytree
from tracedmodule.ops.dtypes import FLOAT32, Array
from tracedmodule.runtime import state, state_store
from tracedmodule.runtime.traced_module import TracedModule, runtime_of


@attrs.define
class _Group:
    """Neighbouring rows that run as one batch. The model has not seen their first `skipped` tokens."""

    size: int
    skipped: int
    past: Any
    uniform: Mapping[str, Array] = attrs.Factory(dict)  # the tensors of `past` that are equal in all rows of a prompt


class Decoder:
    """The `Model` of a search. `inputs` are those that go with the prompts, such as their mask."""

    def __init__(self, module: TracedModule, manifest: Manifest, inputs: Mapping[str, Array]) -> None:
        if state_store.uses_state(module):
            module = state.fork(module)
            state.reset_state(module)
        self._runtime, self._manifest, self._inputs = runtime_of(module), manifest, inputs
        self._groups: list[_Group] = []
        self._length = 0  # of the tokens that the model has read
        self._logits = np.empty(0, FLOAT32)

    def logits(self, tokens: Array) -> Array:
        """The logits for the token after these, which begin with those of the last call."""
        if not self._groups:
            self._length = 1 if self._manifest.has_encoder else tokens.shape[1]
            self._logits = self._prefill(tokens[:, : self._length])
        while self._length < tokens.shape[1]:
            self._length += 1
            self._logits = self._step(tokens[:, : self._length])
        return self._logits.astype(FLOAT32)

    def _prefill(self, tokens: Array) -> Array:
        try:
            logits, past = self._runtime.call_carrying(PREFILL, tokens, **self._inputs)
        except GuardError:
            if self._manifest.stepwise is None:
                raise
            return self.read_stepwise(tokens, longest_prefill=tokens.shape[1])
        self._groups = [_Group(len(tokens), 0, past)]
        return np.asarray(logits)

    def _step(self, tokens: Array) -> Array:
        parts, start = [], 0
        for group in self._groups:
            try:
                logits, group.past = self._runtime.call_carrying(
                    STEP, tokens[start : start + group.size, group.skipped :], group.past
                )
            except GuardError as error:
                raise self._explained(error, tokens.shape[1]) from error.__cause__
            parts.append(logits)
            start += group.size
        return np.concatenate(parts)

    def _explained(self, error: GuardError, length: int) -> GuardError:
        context = self._manifest.context
        if context is None or length <= context:
            return error
        return InputValueError(
            f"the text has grown past the model's context of {context:,} tokens. Ask for fewer new tokens, "
            "or give a shorter prompt"
        )

    # A prompt of a length that PREFILL does not take

    def read_stepwise(self, tokens: Array, longest_prefill: int) -> Array:
        """Start afresh with this prompt, and give the logits for the token after it."""
        self._groups, self._length = [], tokens.shape[1]
        parts, start = [], 0
        for skipped, rows in itertools.groupby(self._padding_to_skip(tokens)):
            size = len(list(rows))
            logits, past = self._read(tokens[start : start + size, skipped:], longest_prefill)
            self._groups.append(_Group(size, skipped, past))
            parts.append(logits)
            start += size
        return np.concatenate(parts)

    def _padding_to_skip(self, tokens: Array) -> list[int]:
        mask = self._inputs.get("attention_mask", np.ones_like(tokens)) != 0
        if mask.all() or self._manifest.stepwise == "read":
            return [0] * len(tokens)
        padding = mask.argmax(1)
        if self._manifest.stepwise == "refused":
            raise InputValueError("this model cannot take a padded prompt of this length. Give it one prompt at a time")
        if (padding + mask.sum(1) != mask.shape[1]).any():
            raise InputValueError("this model takes padding only before a prompt. Pad on the left")
        return list(map(int, padding))

    def _read(self, tokens: Array, longest_prefill: int) -> tuple[Array, Any]:
        """PREFILL takes as much as it can, and the rest goes in token by token."""
        total = tokens.shape[1]
        length, (logits, past) = self._longest_prefill(tokens[:, :longest_prefill])
        for end in range(length + 1, total):
            past = self._runtime.call_carrying(READ, tokens[:, :end], past)
        if length < total:
            logits, past = self._runtime.call_carrying(STEP, tokens, past)
        return logits, past

    def _longest_prefill(self, tokens: Array) -> tuple[int, Any]:
        length = tokens.shape[1]
        while True:
            masks = dict.fromkeys(self._inputs, np.ones((len(tokens), length), np.int64))
            try:
                return length, self._runtime.call_carrying(PREFILL, tokens[:, :length], **masks)
            except GuardError:
                if length == 1:
                    raise
                length = 1 << (length - 1).bit_length() - 1  # the next lower power of two

    # Beams

    def select(self, rows: Array) -> None:
        """Go on with these rows. The first call makes the copies of each prompt, and later ones choose among those."""
        if self._manifest.batch_axes is None:
            raise InputValueError(
                "the rows of this model's cache cannot be reordered, so num_beams and num_return_sequences must be 1"
            )
        start = 0
        for group in self._groups:
            own_rows = rows[(rows >= start) & (rows < start + group.size)] - start
            start += group.size
            if not np.array_equal(own_rows, np.arange(group.size)):
                _select(group, own_rows, self._manifest.batch_axes)


def _select(group: _Group, rows: Array, batch_axes: Mapping[str, int]) -> None:
    """A tensor that no step has replaced since the prompts were copied, such as cross-attention's keys, can stay."""
    spec, leaves = pytree.flatten(group.past)
    paths = pytree.slot_paths(spec)
    for number, path in paths.items():
        if path in batch_axes and leaves[number] is not group.uniform.get(path):
            leaves[number] = _take_rows(leaves[number], batch_axes[path], group.size, rows)
    if len(rows) != group.size:
        group.uniform = {path: leaves[number] for number, path in paths.items()}
    group.size, group.past = len(rows), pytree.fill(spec, leaves)


def _take_rows(tensor: Array, axis: int, size: int, rows: Array) -> Array:
    """The axis may hold several entries for each row, such as its heads."""
    if not 0 <= axis < tensor.ndim or tensor.shape[axis] % size:
        raise FormatError(f"the model's description of its generation gives a wrong axis of rows for {tensor.shape}")
    before, after = tensor.shape[:axis], tensor.shape[axis + 1 :]
    each = tensor.shape[axis] // size
    return tensor.reshape(*before, size, each, *after).take(rows, axis).reshape(*before, len(rows) * each, *after)
