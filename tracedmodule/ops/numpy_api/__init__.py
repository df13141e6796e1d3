"""How Python's operators and NumPy's calls spell our ops.

Every adapter works from types alone, so one serves tracing proxies, the Nodes of an edit and real arrays alike.
One that writes in place says so through the current interpreter's `assign`.
"""

from tracedmodule.ops.numpy_api import fourier, joining, linalg, numeric, sorting  # noqa: F401  (they register adapters)
from tracedmodule.ops.numpy_api.attributes import as_array, attribute
from tracedmodule.ops.numpy_api.indexing import getitem, setitem, updated
from tracedmodule.ops.numpy_api.registry import FUNCTIONS, function
from tracedmodule.ops.numpy_api.ufuncs import operator, ufunc

__all__ = ["FUNCTIONS", "as_array", "attribute", "function", "getitem", "operator", "setitem", "ufunc", "updated"]
