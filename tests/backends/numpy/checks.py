"""Running a reference on an op's arguments, and comparing each element with it."""

import numpy as np

from tracedmodule.ops import dtypes

# A few roundings of each dtype, relative to the element or to 1.
TOLERANCE = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 4e-6, "float64": 1e-13}


def call_as_kernel(function, op, args):
    attributes = dict(zip(op.names[op.positional :], args[op.positional :], strict=True))
    with np.errstate(all="ignore"):
        return op.unpack(function(*args[: op.positional], **attributes))


def assert_close(actual, expected, slack=1):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        if dtypes.kind(ours.dtype) in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            tolerance = slack * TOLERANCE[dtypes.real_part(ours.dtype).name]
            wide = complex if ours.dtype.kind == "c" else float
            np.testing.assert_allclose(ours.astype(wide), theirs.astype(wide), rtol=tolerance, atol=tolerance)
