"""Short generations of the original model, for a trace to be compared with."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from tracedmodule.backends.torch.tensors import to_numpy, to_numpy_dtype, to_tensor
from tracedmodule.generation import whisper
from tracedmodule.generation.decoding.settings import lacking
from tracedmodule.generation.manifest import Manifest
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.comparison import array_difference

_PLAIN = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "max_length": None, "min_length": None}
_PLAIN |= {"max_time": None, "stop_strings": None, "prompt_lookup_num_tokens": None}
_FOR_TRANSFORMERS = {"cache_implementation": None, "output_attentions": False, "output_hidden_states": False}


class Moment(NamedTuple):
    """One step of a generation: the rows so far, and the logits for their next tokens."""

    tokens: Array
    logits: Array


class _Spy:
    """A logits processor that keeps what it sees."""

    def __init__(self) -> None:
        self.tokens: list[Array] = []
        self.scores: list[Array] = []

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        self.tokens.append(to_numpy(input_ids).copy())
        self.scores.append(to_numpy(scores).copy())
        return scores


class Original:
    def __init__(self, model: Any, manifest: Manifest) -> None:
        self._model, self._dtype = model, to_numpy_dtype(model.dtype)
        switches = [name for name in whisper.LACKING if manifest.config.get(name) is True]
        thresholds = [name for name in whisper.LACKING if type(manifest.config.get(name)) in (int, float)]
        self._settings = (
            _PLAIN | dict.fromkeys([*lacking(manifest.config), *thresholds]) | dict.fromkeys(switches, False)
        )

    def tensors(self, arrays: Mapping[str, Array]) -> dict[str, Any]:
        return {name: to_tensor(np.array(array)).to(self._model.device) for name, array in arrays.items()}

    def greedy_settings(self, steps: int) -> dict[str, Any]:
        """Those for exactly this many tokens, which both transformers and we take."""
        return self._settings | {"max_new_tokens": steps, "min_new_tokens": steps}

    def moments(self, inputs: Mapping[str, Array], steps: int, beams: int = 1) -> list[Moment]:
        """Each step of transformers' common `generate`, beneath any that the model has of its own."""
        spy = _Spy()
        settings = self.greedy_settings(steps) | _FOR_TRANSFORMERS | {"num_beams": beams, "logits_processor": [spy]}
        with quietly():
            result = transformers.GenerationMixin.generate(
                self._model, **self.tensors(inputs), **settings, output_logits=True, return_dict_in_generate=True
            )
        return [Moment(*pair) for pair in zip(spy.tokens, map(to_numpy, result.logits), strict=True)]

    def token_ids(self, inputs: Mapping[str, Array], steps: int) -> Array | None:
        """The model's own greedy result, or None if two tokens were so close that rounding may choose."""
        spy = _Spy()
        settings = self.greedy_settings(steps) | _FOR_TRANSFORMERS | {"logits_processor": [spy]}
        with quietly():
            ids = self._model.generate(**self.tensors(inputs), **settings, return_dict_in_generate=False)
        two_best = np.partition(np.concatenate(spy.scores), -2, axis=-1)[:, -2:]
        is_clear = all(self.difference(second, best) for second, best in two_best)
        return to_numpy(ids) if is_clear else None

    def difference(self, got: Array, want: Array) -> str | None:
        """How two sets of logits disagree, by more than the rounding of the model's dtype."""
        dtype = np.float32 if self._dtype == np.float64 else self._dtype
        return array_difference(got.astype(dtype), want.astype(dtype))


@contextmanager
def quietly() -> Iterator[None]:
    """transformers' advice on settings and padding would be about our examples, and not the user's calls."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        transformers.logging.set_verbosity(verbosity)
