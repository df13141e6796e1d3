"""The ops as plain functions: they compute on arrays, and are recorded in a trace or an edit.

Tensors of different dtypes are promoted as NumPy does. Each op has a `.schema`.

>>> import numpy as np, tracedmodule as tm
>>> tm.functional.relu(np.array([-1, 2]))
array([0, 2])
>>> tm.functional.relu.schema
'relu(Tensor x) -> Tensor'
"""

import tracedmodule.backends.numpy  # noqa: F401  (gives the eager interpreter its kernels)
from tracedmodule.ops.catalog import *  # noqa: F403
from tracedmodule.ops.table import OPS as _OPS

__all__ = sorted(_OPS)
