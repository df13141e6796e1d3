"""Loading a Hugging Face model with the head that it was saved with, and with none of its own code."""

from __future__ import annotations

import json
import textwrap
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tracedmodule.cli import console
from tracedmodule.cli.arrays import Arguments
from tracedmodule.cli.console import CommandError, escaped
from tracedmodule.cli.hub_examples import example_for
from tracedmodule.utils.extras import import_extra

_OWN_CODE = "If you trust its code, build the model in a Python file and trace FILE.py:OBJECT"
_LONGEST_REASON = 400  # some of its errors go on to list every model that transformers has


def load(source: str, label: str, example: Arguments | None) -> tuple[Any, Arguments, dict[str, str]]:
    """The model, an example unless one is given, and metadata in which `label` names the source."""
    with console.progress("importing transformers"):
        transformers = import_extra("transformers")
        torch = import_extra("torch")
    transformers.logging.set_verbosity_error()
    if not console.on_terminal():
        transformers.logging.disable_progress_bar()
    torch.manual_seed(0)  # for any weight that the checkpoint lacks
    local = Path(source).is_dir()
    try:
        config = _config(transformers, source)
        model, loading = _head(transformers, config).from_pretrained(
            source, config=config, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
    except Exception as error:  # a hub, a network and three file formats have errors of their own
        reason = textwrap.shorten(str(error), _LONGEST_REASON) or type(error).__name__
        origin = "" if local else ", which is no file or folder here, from Hugging Face"
        raise CommandError(f"cannot load {escaped(source)}{origin}: {reason}") from error
    if missing := _listed(loading["missing_keys"]):
        warnings.warn(f"the checkpoint has no value for {missing}, so transformers made one up", stacklevel=1)
    if not config.architectures and (unused := _listed(loading["unexpected_keys"])):
        advice = "To trace its head, name the model's class under `architectures` in its config.json"
        warnings.warn(f"the checkpoint names no class, so {unused} went unused. {advice}", stacklevel=1)
    example = example or ((), example_for(model, _preprocessing(transformers, source)))
    metadata = {"source": label, **_description(model)}
    if not local:  # the cache keeps each revision in a folder of its name
        metadata["revision"] = Path(transformers.utils.cached_file(source, "config.json")).parent.name
    return model.eval(), example, metadata


def _config(transformers: Any, source: str) -> Any:
    if Path(source).is_dir() and not Path(source, "config.json").is_file():
        raise CommandError("the folder has no config.json, so `save_pretrained` did not write it")
    stored, _ = transformers.PreTrainedConfig.get_config_dict(source)
    if "auto_map" in stored and stored.get("model_type") not in transformers.CONFIG_MAPPING:
        raise CommandError(f"it comes with its own code, which this command never runs. {_OWN_CODE}")
    if stored.get("quantization_config"):
        raise CommandError("it is quantized; trace the checkpoint that it was made from")
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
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
    head = getattr(transformers, name, None)
    if not (isinstance(head, type) and issubclass(head, transformers.PreTrainedModel)):
        raise CommandError(f"its class {name!r} is not a model of transformers {transformers.__version__}. {_OWN_CODE}")
    return head


def _listed(keys: Collection[str]) -> str:
    return ", ".join(sorted(keys)[:5]) + ", ..." * (len(keys) > 5)


def _preprocessing(transformers: Any, source: str) -> dict[str, Any]:
    """The settings of the model's image or audio processor. (Building one would need Pillow or torchvision.)"""

    def stored(name: str) -> dict[str, Any]:
        try:
            path = transformers.utils.cached_file(source, name)
        except OSError:  # it has none
            return {}
        return dict(json.loads(Path(path).read_bytes())) if path else {}

    combined = stored("processor_config.json")  # a processor that includes a tokenizer nests them in this one
    nested = (combined.get(part) for part in ("image_processor", "feature_extractor", "audio_processor"))
    return next(filter(None, nested), None) or stored("preprocessor_config.json")


def _description(model: Any) -> dict[str, str]:
    metadata = {"architecture": type(model).__name__}
    labels = getattr(model.config, "id2label", None) or {}
    if any(name != f"LABEL_{index}" for index, name in labels.items()):
        metadata["labels"] = json.dumps([labels.get(index) for index in range(len(labels))])
    return metadata
