"""The tensor methods and operators that a `CallMethod` can name, each with the op that it runs."""

_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
_SAME_NAME = "all any argmax argmin argsort astype clip conj cumprod cumsum detach max mean min prod repeat"

METHODS: dict[str, str] = {
    **{f"__{form}{name}__": op for name, op in _ARITHMETIC.items() for form in ("", "r", "i")},
    "__eq__": "equal",
    "__ne__": "not_equal",
    "__lt__": "less",
    "__le__": "less_equal",
    "__gt__": "greater",
    "__ge__": "greater_equal",
    "__neg__": "negative",
    "__abs__": "abs",
    "__invert__": "invert",
    "flatten": "reshape",
    "ravel": "reshape",
    "swapaxes": "transpose",
    **{name: name for name in f"{_SAME_NAME} reshape round squeeze sum take transpose var".split()},
}
