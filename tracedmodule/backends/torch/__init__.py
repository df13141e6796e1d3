"""The torch backend: a differentiable kernel for every op, on whatever device its tensors are."""

from importlib import import_module

from tracedmodule.utils.extras import import_extra

import_extra("torch")
for _family in ("elementwise", "reduction", "layout", "indexing", "linalg", "spatial", "neural"):
    import_module(f"{__name__}.{_family}")
