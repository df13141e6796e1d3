"""Programs as ONNX models, and the backend that runs them on ONNX Runtime.

A kernel here is a translation: it takes variables, and writes its op as ONNX nodes (`graph.emit`) and other ops.
"""

from importlib import import_module

from tracedmodule.utils.extras import import_extra

import_extra("onnx")
for _part in (
    *("elementwise", "transcendental", "special", "reduction", "layout", "indexing", "linalg"),
    *("windows", "resampling", "neural", "complexes", "random", "scalars", "backend"),
):
    import_module(f"{__name__}.{_part}")
