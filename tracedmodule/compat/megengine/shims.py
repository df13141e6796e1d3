"""Calls as older releases recorded them, rewritten for the signatures of 1.13, which the adapters have.

1.6 stores arguments as the caller wrote them, so its own defaults apply. Later releases fill in every default by
position, so the number of arguments tells which signature a call was written for.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.placeholders import FIRST_RELEASE, Release

# Where `output_padding` was inserted, and how many parameters there were before.
_OUTPUT_PADDING = {"conv_transpose2d": (5, 9), "conv_transpose3d": (5, 7), "quantized.conv_transpose2d": (6, 10)}
_DEFAULTS_OF_1_6 = {"topk": (2, "descending", False), "full": (2, "dtype", "float32")}
_RENAMED = {"pad": {"pad_witdth": "pad_width"}, "prelu": {"inp": "x", "weight": "y"}}
# Parameters that were removed: their position, and the one value that meant what the function means now.
_REMOVED: dict[str, dict[str, tuple[int | None, str]]] = {
    "matmul": {"format": (5, "default")},
    "batch_norm": {"compute_mode": (None, "default"), "param_dim": (None, "dim_1c11")},
    "layer_norm": {"eps_mode": (6, "additive")},
}
# Attributes that modules gained, with the value that older ones behave as if they had.
ADDED_ATTRIBUTES = {"padding_mode": "zeros", "output_padding": 0, "compute_mode": "default", "freeze": False}


class Call(NamedTuple):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def upgraded(call: Call, release: Release) -> Call:
    """A call of a function in `megengine.functional`, as 1.13 would spell it."""
    name, args = call.name, list(call.args)
    kwargs = {_RENAMED.get(name, {}).get(key, key): value for key, value in call.kwargs.items()}
    if name in _OUTPUT_PADDING:
        position, old_count = _OUTPUT_PADDING[name]
        if len(args) > position and (release == FIRST_RELEASE or len(args) == old_count):
            args.insert(position, 0)
    if name in _DEFAULTS_OF_1_6 and release == FIRST_RELEASE:
        position, key, default = _DEFAULTS_OF_1_6[name]
        if len(args) <= position:
            kwargs.setdefault(key, default)
    for key, (place, usual) in _REMOVED.get(name, {}).items():
        value = args.pop(place) if place is not None and len(args) > place else kwargs.pop(key, usual)
        supported(type(value) is str and value.lower() == usual, f"its {key} is not {usual!r}")
    if name == "square" and release <= (1, 11, 1):  # it was a power, which makes floats of integers
        return Call("pow", tuple(args), {**kwargs, "y": 2})
    return Call(name, tuple(args), kwargs)
