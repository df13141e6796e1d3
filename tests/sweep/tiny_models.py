"""Tiny transformers models with seeded weights, one for each architecture that the installed package has."""

import torch
import transformers
from transformers.models.auto import modeling_auto

from tests.sweep.tiny_configs import tiny_configs

MOST_PARAMETERS = 25_000_000


class NotBuilt(Exception):
    """No shrunken config gives a model that runs. The message has the error of the smallest."""


def architectures(*tables):
    """The class name for each model type, from the first of these auto tables that has it. By default, from all."""
    tables = tables or [name for name in vars(modeling_auto) if name.startswith("MODEL") and name.endswith("_NAMES")]
    found = {}
    for table in tables:
        for model_type, names in getattr(modeling_auto, table).items():
            found.setdefault(model_type, names if isinstance(names, str) else names[0])
    return dict(sorted(found.items()))


def tiny_model(model_type, class_name, try_out):
    """The smallest model for which `try_out(model)` raises nothing, and what that gave. Raises `NotBuilt`."""
    errors = []
    for make_config in tiny_configs(model_type):
        try:
            model = _built(getattr(transformers, class_name), make_config)
            with torch.no_grad():
                return model, try_out(model)
        except NotBuilt:
            raise
        except Exception as error:  # the architecture's own way of saying that these sizes do not suit it
            errors.append(f"{type(error).__name__}: {error}")
    raise NotBuilt(errors[0])


def _built(model_class, make_config):
    with torch.device("meta"):
        count = sum(weight.numel() for weight in model_class(make_config()).parameters())
    if count > MOST_PARAMETERS:
        raise MemoryError(f"it has {count:,} parameters")
    torch.manual_seed(0)
    return with_lively_weights(model_class(make_config()).float().eval())


def with_lively_weights(model):
    """Weights under which each layer shows in the result. The usual first ones are tiny or zero, and hide faults."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            if not weight.is_floating_point() or not weight.numel():
                continue
            noise = torch.randn(weight.shape, generator=generator)
            if weight.dim() > 1:
                weight.copy_(noise * weight[0].numel() ** -0.5)
            else:
                weight.nan_to_num_(0, 0, 0).clamp_(-10, 10).add_(0.1 * noise)
    return model
