"""The method `embed` of a sentence-transformers model: the steps that its modules.json lists after the transformer.

The files are read as data. That library is not needed, and no class that they name is imported.
"""

from __future__ import annotations

import re
import types
from collections.abc import Callable, Mapping
from typing import Any

import attrs

import tracedmodule as tm
from tracedmodule.cli.checkpoint import Checkpoint
from tracedmodule.cli.console import CommandError
from tracedmodule.generation.preprocessing import settings
from tracedmodule.generation.preprocessing.processors import attach_processor
from tracedmodule.runtime.attachments import attach
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.utils.extras import import_extra

Tensor = Any  # torch's
Step = Callable[[Tensor], Tensor]

# Older files have a switch for each pooling mode. The vectors of several are joined in this order.
_MODE_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")
# A setting that a step does not read must be empty, or have this value, since any other may change the vectors.
_USUAL = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
}


def add_embed(
    traced: TracedModule, model: Any, example: Mapping[str, Any], checkpoint: Checkpoint, tokenizer: Any
) -> None:
    """Trace `embed` if the checkpoint has such steps, and make the tokenizer treat texts as that library does."""
    listed = checkpoint.content("modules.json") or []
    if len(listed) < 2:
        return
    kinds, folders = zip(*map(_kind_and_folder, listed), strict=True)
    if kinds[:2] != ("Transformer", "Pooling"):
        raise CommandError(f"its steps are {', '.join(kinds)}, and only Transformer, Pooling, ... can be traced")
    reading = checkpoint.settings("sentence_bert_config.json")
    _refuse_unusual(reading, "max_seq_length", "do_lower_case", module_output_name="token_embeddings")
    overall = checkpoint.settings("config_sentence_transformers.json")
    prompt = (overall.get("prompts") or {}).get(overall.get("default_prompt_name")) or ""
    modes = _pooling_modes(checkpoint, folders[1], has_prompt=bool(prompt))
    steps = [_step(kind, folder, checkpoint, model.dtype) for kind, folder in zip(kinds[2:], folders[2:], strict=True)]
    if width := overall.get("truncate_dim"):
        steps.append(lambda vectors: vectors[:, :width])
    _trace_embed(traced, model, example, modes, steps)
    if settings.TOKENIZER in tm.assets(traced):
        _adjust_tokenizer(traced, tokenizer, model.config, reading, prompt)


def _kind_and_folder(entry: Mapping[str, str]) -> tuple[str, str]:
    package, _, kind = entry["type"].rpartition(".")
    if package.partition(".")[0] != "sentence_transformers":
        raise CommandError(f"the step {entry['type']!r} is the model's own code, which this command never runs")
    if not re.fullmatch(r"\w*", entry["path"]):
        raise CommandError(f"the step {kind} is in {entry['path']!r}, which is not a plain folder of the model")
    return kind, entry["path"]


def _refuse_unusual(stored: Mapping[str, Any], *read: str, **usual: str) -> None:
    for name, value in stored.items():
        if value and name not in read and value != (_USUAL | usual).get(name):
            raise CommandError(f"its setting {name}={value!r} is not supported")


def _pooling_modes(checkpoint: Checkpoint, folder: str, has_prompt: bool) -> list[str]:
    stored = checkpoint.settings(f"{folder}/config.json")
    if not stored:
        raise CommandError(f"{folder}/config.json is missing, so the pooling is unknown")
    sizes = ("word_embedding_dimension", "embedding_dimension")
    _refuse_unusual(stored, *_MODE_SWITCHES, *sizes, "pooling_mode", "include_prompt")
    if has_prompt and not stored.get("include_prompt", True):
        raise CommandError("its pooling leaves out the tokens of a prompt, which is not supported")
    switched = [mode for switch, mode in _MODE_SWITCHES.items() if stored.get(switch)]
    modes = stored.get("pooling_mode") or switched or "mean"
    return [modes] if isinstance(modes, str) else list(modes)


def _pooled(mode: str, tokens: Tensor, mask: Tensor) -> Tensor:
    """One vector for each text, from `tokens[batch, length, width]`. The padding may be on either side."""
    present = mask[:, :, None].to(tokens.dtype)
    position, count = present.cumsum(1) * present, present.sum(1)  # positions start at 1, and padding has 0
    match mode:
        case "cls":
            return (tokens * (position == 1)).sum(1)
        case "lasttoken":
            return (tokens * present * (position == count[:, None])).sum(1)
        case "max":
            return tokens.masked_fill(present == 0, -float("inf")).amax(1)
        case "mean":
            return (tokens * present).sum(1) / count.clamp(min=1)
        case "mean_sqrt_len_tokens":
            return (tokens * present).sum(1) / count.clamp(min=1).sqrt()
        case "weightedmean":
            return (tokens * position).sum(1) / position.sum(1).clamp(min=1)
    raise CommandError(f"the pooling mode {mode!r} is not supported")


def _step(kind: str, folder: str, checkpoint: Checkpoint, dtype: Any) -> Step:
    stored = checkpoint.settings(f"{folder}/config.json")
    match kind:
        case "Normalize":
            _refuse_unusual(stored)
            return lambda vectors: import_extra("torch").nn.functional.normalize(vectors, dim=-1)
        case "Dense":
            _refuse_unusual(stored, "in_features", "out_features", "bias", "activation_function")
            return _dense(stored, _weights(checkpoint, folder), dtype)
        case "Dropout":
            return lambda vectors: vectors
    raise CommandError(f"the step {kind} is not supported")


def _weights(checkpoint: Checkpoint, folder: str) -> Any:
    if path := checkpoint.file(f"{folder}/model.safetensors"):
        return import_extra("safetensors.torch").load_file(path)
    if path := checkpoint.file(f"{folder}/pytorch_model.bin"):
        return import_extra("torch").load(path, map_location="cpu", weights_only=True)
    raise CommandError(f"{folder} has no weights")


def _dense(stored: Mapping[str, Any], weights: Mapping[str, Tensor], dtype: Any) -> Step:
    torch = import_extra("torch")
    package, _, name = stored.get("activation_function", "torch.nn.Tanh").rpartition(".")
    if not package.startswith("torch.nn") or name not in _ACTIVATIONS:
        raise CommandError(f"the activation {stored['activation_function']!r} is not supported")
    activation = getattr(torch.nn, name)().forward
    weight = weights["linear.weight"].to(dtype)
    bias = weights["linear.bias"].to(dtype) if stored.get("bias", True) else None
    return lambda vectors: activation(torch.nn.functional.linear(vectors, weight, bias))


def _trace_embed(
    traced: TracedModule, model: Any, example: Mapping[str, Any], modes: list[str], steps: list[Step]
) -> None:
    torch = import_extra("torch")

    def embed(self: Any, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor = None) -> Tensor:
        token_types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        tokens = self.base_model(input_ids=input_ids, attention_mask=attention_mask, **token_types)[0]
        exact = tokens.to(torch.promote_types(tokens.dtype, torch.float32))  # half precision cannot count far
        vectors = torch.cat([_pooled(mode, exact, attention_mask) for mode in modes], dim=-1).to(tokens.dtype)
        for step in steps:
            vectors = step(vectors)
        return vectors

    tm.add_trace(traced, types.MethodType(embed, model), **example)


def _adjust_tokenizer(
    traced: TracedModule, tokenizer: Any, config: Any, reading: Mapping[str, Any], prompt: str
) -> None:
    if reading.get("do_lower_case"):
        normalizers, backend = import_extra("tokenizers").normalizers, tokenizer.backend_tokenizer
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [backend.normalizer])])
        attach_processor(traced, tokenizer)
    stored = settings.read(tm.assets(traced), settings.TextSettings) or settings.TextSettings()
    positions = getattr(config, "max_position_embeddings", None)
    limits = [limit for limit in (stored.max_length, positions) if limit is not None and limit > 0]
    longest = reading.get("max_seq_length") or min(limits, default=None)
    adjusted = attrs.evolve(stored, max_length=longest, truncates=True, prefix=prompt)
    attach(traced, assets=settings.written(tm.assets(traced), adjusted))
