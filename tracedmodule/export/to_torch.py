"""A traced module as a `torch.nn.Module`. torch is imported only when this is called."""

from __future__ import annotations

from typing import Any

from tracedmodule.runtime.copying import copy_model
from tracedmodule.runtime.traced_module import TracedModule, require_built, runtime_of
from tracedmodule.utils.extras import import_extra


def to_torch(traced: TracedModule) -> Any:
    """A `torch.nn.Module` with the same tree, results and guards, and copies of the weights, to train or to move.

    Parameters and buffers keep their names, ties and `requires_grad`, so `traced.load_state_dict` takes its
    `state_dict()` back. It always computes as in eval mode, and the original's inner `no_grad` blocks are not kept.
    """
    import_extra("torch")
    from tracedmodule.export.torch_module import mirror

    if not isinstance(traced, TracedModule):
        raise TypeError(f"tm.to_torch takes a TracedModule, not a {type(traced).__name__}; use tm.trace_module first")
    require_built(traced)
    runtime_of(traced).prepare()
    return mirror(copy_model(traced))
