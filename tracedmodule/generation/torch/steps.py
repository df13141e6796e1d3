"""The steps of transformers' `generate` that belong to the model, as methods that can be traced.

They call the hooks that `generate` calls, so whatever an architecture overrides there is traced too.
"""
# ruff: noqa: SLF001

from __future__ import annotations

import inspect
from typing import Any

import torch
from transformers.generation import GenerationMode

from tracedmodule.graph.results import Record
from tracedmodule.tracing.torch.transformers_cache import with_records

Tensor = Any


class Steps:
    """Without `uses_cache`, each step reads the whole text again."""

    def __init__(self, model: Any, uses_cache: bool) -> None:
        self.model, self._uses_cache = model, uses_cache
        self._has_encoder = bool(model.config.is_encoder_decoder)
        self._takes = inspect.signature(model.forward).parameters
        self._config, _ = model._prepare_generation_config(
            None, use_cache=uses_cache, cache_implementation=None, output_attentions=False, output_hidden_states=False
        )

    def generation_prefill(self, tokens: Tensor, **inputs: Tensor) -> tuple[Tensor, Record]:
        logits, past = self.prefill(tokens, **inputs)
        return logits, with_records(past)

    def generation_step(self, tokens: Tensor, past: Record) -> tuple[Tensor, Record]:
        return self._run(tokens, dict(past), next_sequence_length=1 if self._uses_cache else None)

    def generation_read(self, tokens: Tensor, past: Record) -> Record:
        return self.generation_step(tokens, past)[1]

    def prefill(self, tokens: Tensor, **inputs: Tensor) -> tuple[Tensor, Record]:
        """The first step, whose `past` has the model's own cache object."""
        model, kwargs = self.model, dict(inputs)
        if self._has_encoder:
            tokens = tokens.reshape(tokens.shape[0], 1)
            main = next(name for name in inputs if name != "attention_mask")
            kwargs = model._maybe_prepare_encoder_kwargs_for_generation(kwargs.pop(main), kwargs, main, self._config)
        elif "position_ids" in self._takes:
            kwargs["position_ids"] = model._prepare_position_ids_for_generation(tokens, kwargs)
        if "logits_to_keep" in self._takes:
            kwargs["logits_to_keep"] = 1
        model._prepare_cache_for_generation(self._config, kwargs, GenerationMode.GREEDY_SEARCH, tokens.shape[0], None)
        kwargs["use_cache"] = self._uses_cache
        return self._run(tokens, kwargs, next_sequence_length=None, is_first_iteration=True)

    def _run(self, tokens: Tensor, kwargs: dict[str, Any], **options: Any) -> tuple[Tensor, Record]:
        inputs = self.model.prepare_inputs_for_generation(tokens, **options, **kwargs)
        if options["next_sequence_length"]:
            inputs |= {name: _of_fixed_length(inputs[name]) for name in _PER_TOKEN if inputs.get(name) is not None}
        outputs = self.model(**inputs, return_dict=True)
        kwargs = self.model._update_model_kwargs_for_generation(outputs, kwargs, is_encoder_decoder=self._has_encoder)
        return outputs.logits[:, -1].to(torch.float32), Record(kwargs, "Past")


_PER_TOKEN = ("input_ids", "position_ids", "decoder_input_ids", "decoder_position_ids")


def _of_fixed_length(last_tokens: Tensor) -> Tensor:
    """With a length of 1 in its type, the step needs none of the arithmetic on that size."""
    return last_tokens.reshape(*last_tokens.shape[:-1], 1) if last_tokens.shape[-1] == 1 else last_tokens
