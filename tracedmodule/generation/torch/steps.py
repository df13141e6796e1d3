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
from tracedmodule.tracing.leaves import map_leaves
from tracedmodule.tracing.torch.transformers_cache import with_records

Tensor = Any
_POSITIONS = ("position_ids", "decoder_position_ids")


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
        return _for_next_token(logits), with_records(past)

    def generation_step(self, tokens: Tensor, past: Record) -> tuple[Tensor, Record]:
        logits, past = self._step(tokens, past)
        return _for_next_token(logits), past

    def generation_read(self, tokens: Tensor, past: Record) -> Record:
        if "logits_to_keep" not in past:
            return self._step(tokens, past)[1]
        _, later = self._step(tokens, Record({**past, "logits_to_keep": tokens.new_zeros(0)}))  # which names no token
        later["logits_to_keep"] = past["logits_to_keep"]
        return later

    def _step(self, tokens: Tensor, past: Record) -> tuple[Tensor, Record]:
        past = map_leaves(past, torch.clone, torch.is_tensor)  # a model may write to a state that is not in a cache
        if not self._uses_cache:
            return self._run(tokens, dict(past), next_sequence_length=None)
        positions = {name: _last(past[name]) for name in _POSITIONS if past.get(name) is not None}
        return self._run(tokens, {**past, **positions}, next_sequence_length=1)

    def prefill(self, tokens: Tensor, **inputs: Tensor) -> tuple[Tensor, Record]:
        """The first step, whose `past` has the model's own cache object."""
        model, kwargs = self.model, dict(inputs)
        text = inputs.get("input_ids") if self._has_encoder else tokens
        if text is not None and "attention_mask" in inputs:  # so that the trace knows their sizes to be the same
            kwargs["attention_mask"] = inputs["attention_mask"].reshape(text.shape)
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
        name = "decoder_input_ids" if self._has_encoder else "input_ids"
        if options["next_sequence_length"] and inputs.get(name) is not None and inputs[name].shape[-1] == 1:
            inputs[name] = _last(inputs[name])
        outputs = self.model(**inputs, return_dict=True)
        kwargs = self.model._update_model_kwargs_for_generation(outputs, kwargs, is_encoder_decoder=self._has_encoder)
        return outputs.logits, Record(kwargs, "Past")


def _for_next_token(logits: Tensor) -> Tensor:
    return logits[:, -1]


def _last(per_token: Tensor) -> Tensor:
    """The entries of the last token. With a length of 1 in its type, the step needs no arithmetic on that size."""
    return per_token[..., -1:].reshape(*per_token.shape[:-1], 1)
