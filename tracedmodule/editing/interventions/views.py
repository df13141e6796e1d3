"""Which results of NumPy calls share memory with an argument. An intervention has no arrays, so it goes by names.

A result is a view, which writes go through; or may share memory, so that a write to either side would be a guess and is
refused; or is an array or a NumPy scalar of its own.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tracedmodule.editing.interventions.proxies import DeferredTensor
from tracedmodule.graph import pytree
from tracedmodule.ops.views import View
from tracedmodule.tracing import views

_READ_ONLY = {"broadcast_to", "diag", "diagonal", "sliding_window_view"}
_MAY_SHARE = "as_strided broadcast_arrays conj conjugate imag matrix_power meshgrid real trim_zeros view"
_SHARING = {*_MAY_SHARE.split(), *views.ALWAYS_VIEWS, *views.RESHAPES, views.VIEW_OP}


def _gathers(key: Any) -> bool:
    """Whether indexing with this key copies. An integer does not, also if the run computes it."""
    return any(
        not (part._is_scalar and part.dtype.kind in "iu")
        if isinstance(part, DeferredTensor)
        else isinstance(part, np.ndarray | list | tuple | range | bool | np.bool_)
        for part in (key if isinstance(key, tuple) else (key,))
    )


def _may_share(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: DeferredTensor) -> bool:
    match name, args:
        case "__getitem__", (_, key):
            has_ellipsis = any(part is ... for part in (key if isinstance(key, tuple) else (key,)))
            return not _gathers(key) and (result.ndim > 0 or has_ellipsis)
        case "einsum", _:
            return len(args) == 2 and result.ndim > 0
        case "diag", _:
            return result.ndim == 1
        case "astype", (x, *_):
            return not kwargs.get("copy", True) and x.dtype == result.dtype
    return name in _SHARING and (name != "meshgrid" or not kwargs.get("copy", True))


def _is_view(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a result that may share memory surely is a view of the first argument, and can be written."""
    if not args or not isinstance(args[0], DeferredTensor) or (name.startswith("atleast") and len(args) > 1):
        return False
    if name in views.RESHAPES:
        return args[0]._contiguous and views.leaves_order_alone(args, kwargs)
    return name in views.ALWAYS_VIEWS - _READ_ONLY


def relate(result: DeferredTensor, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], get: Any = None) -> None:
    """Tie the new result of a call to its arguments. `get` takes a view again, from another first argument."""
    given = pytree.flatten((args, kwargs), lambda item: isinstance(item, DeferredTensor), opaque=True)[1]
    if not _may_share(name, args, kwargs, result):
        result._is_scalar = not result.ndim and not name.endswith(("copy", "_like"))
        result._contiguous = views.makes_c_order(name, args, kwargs) or all(x._contiguous for x in given)
    elif name == "astype":  # NumPy returns the array itself
        result._look_into(args[0], args[0]._view)
        result._contiguous = args[0]._contiguous
    elif _is_view(name, args, kwargs):
        result._look_into(args[0], View(args[0]._view, get, views.UpdateAt(args[1]) if name == "__getitem__" else None))
        result._contiguous = name in views.RESHAPES
    else:
        result._overlap(given)
