"""What a model that generates carries besides its graphs. It is stored as JSON in the file's `extra`."""

from __future__ import annotations

import json
from typing import Any

import attrs
from attrs.validators import deep_iterable, deep_mapping, in_, instance_of, optional

from tracedmodule.errors import FormatError, GraphError, VersionError
from tracedmodule.graph.printer import printable
from tracedmodule.runtime import attachments
from tracedmodule.runtime.attachments import GENERATION_KEY
from tracedmodule.runtime.traced_module import TracedModule

# The traced methods. `past` is all that one call hands to the next: the cache, the mask and the positions.
PREFILL = "generation_prefill"  # (tokens, **inputs) -> (logits, past)
STEP = "generation_step"  # (tokens, past) -> (logits, past)
READ = "generation_read"  # (tokens, past) -> past; only for a prompt that is read token by token

_VERSION = 1
_NAMES = deep_iterable(instance_of(str), instance_of(list))


@attrs.frozen(kw_only=True)
class Manifest:
    """`config` is the model's generation config, and `inputs` names what PREFILL takes besides the tokens.

    `context` is the most tokens that a prompt may have. `batch_axes` has the axis of the rows in each tensor of
    `past` that has one, by its path; it is None if the rows cannot be reordered.

    `stepwise` is set if PREFILL does not take every length, so that READ must take the rest of a prompt. It says
    which treatment of padding then gives the original model's answer: it is "skipped", "read" or "refused".

    `whisper` has what Whisper's choice of its first tokens needs, beyond the config.
    """

    config: dict[str, Any] = attrs.field(validator=instance_of(dict))
    inputs: list[str] = attrs.field(validator=_NAMES)
    has_encoder: bool = attrs.field(validator=instance_of(bool))
    context: int | None = attrs.field(default=None, validator=optional(instance_of(int)))
    batch_axes: dict[str, int] | None = attrs.field(
        default=None, validator=optional(deep_mapping(instance_of(str), instance_of(int), instance_of(dict)))
    )
    stepwise: str | None = attrs.field(default=None, validator=in_((None, "skipped", "read", "refused")))
    whisper: dict[str, Any] | None = attrs.field(default=None, validator=optional(instance_of(dict)))


def store(module: TracedModule, manifest: Manifest) -> None:
    text = json.dumps({"version": _VERSION, **attrs.asdict(manifest)})
    attachments.attach(module, extra={GENERATION_KEY: text})


def can_generate(module: TracedModule) -> bool:
    return GENERATION_KEY in attachments.attachments_of(module).extra


def manifest_of(module: TracedModule) -> Manifest:
    if not can_generate(module):
        raise GraphError("this model was not traced for generation. Trace the original with tm.trace_generation")
    try:
        fields = json.loads(attachments.attachments_of(module).extra[GENERATION_KEY])
        if (version := fields.pop("version")) != _VERSION:
            raise VersionError(f"the model's generation has version {version!r:.20}. Upgrade tracedmodule to use it")
        return Manifest(**fields)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise FormatError(
            printable(f"the model's description of its generation is malformed: {error!s:.200}")
        ) from None
