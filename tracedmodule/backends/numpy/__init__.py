"""The NumPy backend: the reference for every other one, and what ops compute with outside a trace.

A kernel may be given NumPy scalars for tensors of rank 0, and arrays that are strided, read-only or empty. It never
writes to them, and returns fresh memory unless its op is a view. Its caller has silenced floating-point warnings.
One with the parameter `out` may be given one of its operands there, which nothing reads again, to hold the result.
"""

from tracedmodule.backends.numpy import (  # noqa: F401  (each registers its kernels)
    attention,
    convolution,
    elementwise,
    indexing,
    layout,
    linalg,
    normalisation,
    pooling,
    products,
    recurrent,
    reduction,
    sampling,
    small_weights,
    special,
)
from tracedmodule.backends.numpy.backend import BACKEND
from tracedmodule.ops import dispatch

dispatch.EAGER.compute = BACKEND.compute
