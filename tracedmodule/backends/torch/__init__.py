"""The torch backend: a differentiable kernel for every op, on whatever device its tensors are."""

from tracedmodule.ops.extras import import_extra

import_extra("torch")
