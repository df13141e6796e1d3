"""torch's old constructors, such as `torch.FloatTensor(n, m)`. No mode sees them, and they take no dynamic size."""

from __future__ import annotations

import re
from typing import Any

import torch

from tracedmodule.tracing.patcher import Handler
from tracedmodule.tracing.proxy import Proxy, real
from tracedmodule.tracing.reachable_state import Reach
from tracedmodule.tracing.source_code import source_of
from tracedmodule.tracing.torch.tensors import is_tensor, leaves_of, with_real_values
from tracedmodule.tracing.torch.tracer import TorchTracer

_KINDS = ("", "Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")


def _construct(tracer: TorchTracer, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    leaves = leaves_of(args)
    if kwargs or not leaves or is_tensor(args[0]):
        return cls(*args, **kwargs)
    dtype = torch.get_default_dtype() if cls is torch.Tensor else cls.dtype
    if all(type(size) is int for size in with_real_values(args)):
        return torch.zeros(args, dtype=dtype)
    (data,) = args
    if type(data) is torch.Size:
        return torch.zeros(data, dtype=dtype)
    if isinstance(data, Proxy) and real(data).dtype == torch.empty(0, dtype=dtype).numpy().dtype:
        return torch.from_numpy(data)  # it shares the array's memory
    return torch.tensor(data, dtype=dtype)


def handlers(reach: Reach) -> dict[int, Handler]:
    """Handlers need an interceptor in the place of `torch`. That fails an `is` test, so few models get one."""
    source = "".join(map(source_of, reach.code))
    if not re.search(r"\.\w*Tensor\(", source) or re.search(r"(\bis|\bis not|==|!=) torch\b(?!\.)", source):
        return {}
    return {id(getattr(torch, f"{kind}Tensor")): _construct for kind in _KINDS}
