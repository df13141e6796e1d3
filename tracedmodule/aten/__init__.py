"""ATen's meaning in our ops: signatures, promotion, views and in-place writes. It imports no torch.

`call` does one op through the current interpreter, so it computes on arrays, adds Exprs to a graph, or is traced.
"""

import tracedmodule.backends.numpy  # noqa: F401 (gives the eager interpreter its kernels)
from tracedmodule.aten import (  # noqa: F401 (each registers its adapters)
    activation,
    assertions,
    attention,
    bessel,
    conversions,
    creation,
    detection,
    elementwise,
    formulas,
    fourier,
    indexing,
    layout,
    linalg,
    losses,
    neural,
    norms,
    packing,
    patches,
    polynomials,
    products,
    random,
    recurrent,
    reduction,
    scatter,
    signal,
    sorting,
    spatial,
    special,
    splitting,
    statistics,
    views,
)
from tracedmodule.aten.calling import call, overloads, supports
from tracedmodule.aten.dtypes import default_dtype
from tracedmodule.aten.errors import NoAdapter, Random, Unsupported
from tracedmodule.aten.signatures import Parameter, Signature
from tracedmodule.aten.subscripts import getitem, setitem
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops.generator import allow_random

__all__ = [
    "NoAdapter",
    "Parameter",
    "Random",
    "Signature",
    "Tensor",
    "Unsupported",
    "allow_random",
    "call",
    "default_dtype",
    "getitem",
    "overloads",
    "setitem",
    "supports",
]
