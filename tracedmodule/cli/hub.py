"""Loading a Hugging Face model with the head that it was saved with, and with none of its own code."""

from __future__ import annotations

import json
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from tracedmodule.cli import console
from tracedmodule.cli.arrays import Arguments
from tracedmodule.cli.checkpoint import Checkpoint, UnreachableError, reason
from tracedmodule.cli.console import CommandError, escaped
from tracedmodule.generation.examples import example_for, needs_preprocessing
from tracedmodule.utils.extras import import_extra

_OWN_CODE = "If you trust its code, build the model in a Python file and trace FILE.py:OBJECT"
_LANGUAGE_HEADS = ("withlmheadmodel", "lmheadmodel", "formaskedlm", "forcausallm")  # as classes were once named


class Original(NamedTuple):
    """A model to trace, with its example and the metadata for its file. One from Hugging Face has a checkpoint."""

    model: Any
    example: Arguments
    metadata: dict[str, str]
    checkpoint: Checkpoint | None = None


def load(
    source: str, label: str, example: Arguments | None, revision: str | None = None, dtype: str | None = None
) -> Original:
    """The model, an example unless one is given, and metadata in which `label` names the source."""
    with console.progress("importing transformers"):
        transformers = import_extra("transformers")
        torch = import_extra("torch")
    transformers.logging.set_verbosity_error()
    if not console.on_terminal():
        transformers.logging.disable_progress_bar()
    # For a repository with only .bin weights, transformers would ask the Hub to open a pull request on it.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    torch.manual_seed(0)  # for any weight that the checkpoint lacks
    try:
        checkpoint = Checkpoint.of(source, revision)
        model = _model(transformers, checkpoint, dtype)
    except Exception as error:  # a hub, a network and three file formats have errors of their own
        origin = "" if Path(source).is_dir() else ", which is no file or folder here, from Hugging Face"
        raise CommandError(f"cannot load {escaped(source)}{origin}: {reason(error)}") from error
    if example is None:
        example = (), example_for(model, _preprocessing(checkpoint) if needs_preprocessing(model) else {})
    metadata = {"source": label, **_description(model)}
    if checkpoint.commit:
        metadata["revision"] = checkpoint.commit
    return Original(model.eval(), example, metadata, checkpoint)


def _model(transformers: Any, checkpoint: Checkpoint, dtype: str | None) -> Any:
    config = _config(transformers, checkpoint)
    named = config.architectures[0] if config.architectures else None
    model, loading = _head(transformers, config).from_pretrained(
        checkpoint.source,
        revision=checkpoint.commit,
        config=config,
        dtype=dtype or "auto",
        trust_remote_code=False,
        weights_only=True,
        output_loading_info=True,
    )
    missing, unused = (console.listed(sorted(loading[keys])) for keys in ("missing_keys", "unexpected_keys"))
    if named and not hasattr(transformers, named):
        renamed = f"transformers has no {escaped(named)}, so it is loaded as a {type(model).__name__}"
        if missing:
            raise CommandError(f"{renamed}, but the checkpoint has no value for {missing}. {_OWN_CODE}")
        warnings.warn(renamed + (f", and {unused} went unused" if unused else ""), stacklevel=1)
    if missing:
        warnings.warn(f"the checkpoint has no value for {missing}, so transformers made one up", stacklevel=1)
    if unused and not named:
        advice = "To trace its head, name the model's class under `architectures` in its config.json"
        warnings.warn(f"the checkpoint names no class, so {unused} went unused. {advice}", stacklevel=1)
    return model


def _config(transformers: Any, checkpoint: Checkpoint) -> Any:
    source, commit = checkpoint
    stored, _ = transformers.PreTrainedConfig.get_config_dict(source, revision=commit)
    if "auto_map" in stored and stored.get("model_type") not in transformers.CONFIG_MAPPING:
        raise CommandError(f"it comes with its own code, which this command never runs. {_OWN_CODE}")
    if stored.get("quantization_config"):
        raise CommandError("it is quantized; trace the checkpoint that it was made from")
    config = transformers.AutoConfig.from_pretrained(source, revision=commit, trust_remote_code=False)
    # Either setting may name a kernel to download and run. Setting them also sets those of the nested configs.
    config._attn_implementation = config._experts_implementation = None
    config.get_text_config(decoder=True).use_cache = config.use_cache = False
    config.return_dict = True
    return config


def _head(transformers: Any, config: Any) -> Any:
    if not config.architectures:  # timm records its classifier by the number of classes alone
        classifies = config.model_type == "timm_wrapper" and config.num_labels
        return transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
    name = config.architectures[0]
    has_own_code = bool(getattr(config, "auto_map", None))
    for candidate in [name] if has_own_code else [name, *_present_names(name, config)]:
        head = getattr(transformers, candidate, None)
        if isinstance(head, type) and issubclass(head, transformers.PreTrainedModel):
            return head
    advice = _OWN_CODE if has_own_code else "Name its present class under `architectures` in its config.json"
    raise CommandError(f"its class {name!r} is not a model of transformers {transformers.__version__}. {advice}")


def _present_names(name: str, config: Any) -> list[str]:
    """What transformers may now call a class of this config's family, such as T5WithLMHeadModel or LLaMAModel."""
    family = type(config).__name__.removesuffix("Config")
    if not name.lower().startswith(family.lower()):
        return []
    head = name[len(family) :]
    if head.lower() not in _LANGUAGE_HEADS:
        heads = []
    elif getattr(config, "is_encoder_decoder", False):
        heads = ["ForConditionalGeneration"]
    elif getattr(config, "is_decoder", False) or head == "ForCausalLM":
        heads = ["ForCausalLM", "LMHeadModel"]
    elif head == "ForMaskedLM":
        heads = ["WithLMHeadModel"]
    else:
        heads = ["ForMaskedLM", "ForCausalLM", "LMHeadModel"]
    return [family + present for present in (head, *heads)]


def _preprocessing(checkpoint: Checkpoint) -> dict[str, Any]:
    """The settings of the model's image or audio processor. (Building one may need torchvision or timm.)"""
    try:
        return _processor_settings(checkpoint)
    except UnreachableError as error:
        error.add_note(
            "That decides the model's inputs. Try again when the Hub can be reached, or give an example with --input"
        )
        raise


def _processor_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    try:
        combined = checkpoint.settings("processor_config.json")  # a processor with a tokenizer nests them in this one
    except UnreachableError:
        if settings := checkpoint.settings("preprocessor_config.json"):  # an older client cached only this one
            return settings
        raise
    nested = (combined.get(part) for part in ("image_processor", "feature_extractor", "audio_processor"))
    return next(filter(None, nested), None) or checkpoint.settings("preprocessor_config.json")


def _description(model: Any) -> dict[str, str]:
    metadata = {"architecture": type(model).__name__}
    labels = getattr(model.config, "id2label", None) or {}
    if any(name != f"LABEL_{index}" for index, name in labels.items()):
        metadata["labels"] = json.dumps([labels.get(index) for index in range(len(labels))])
    if getattr(model.config, "problem_type", None) in ("regression", "multi_label_classification"):
        metadata["problem_type"] = model.config.problem_type
    return metadata
