"""What the functions that NumPy lacks give at the ends of their range, from their formulas."""

from math import inf, nan

# At minus infinity, and at infinity.
LIMITS = {
    "gelu": (nan, inf),
    "silu": (nan, inf),
    "relu": (0, inf),
    "elu": (-1, inf),
    "leaky_relu": (-inf, inf),
    "softplus": (0, inf),
    "sigmoid": (0, 1),
    "erf": (-1, 1),
    "erfc": (2, 0),
    "erfinv": (nan, nan),
    "rsqrt": (nan, 0),
    "lgamma": (inf, inf),
    "digamma": (nan, inf),
}
