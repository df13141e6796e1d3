"""Why an ATen op cannot be done."""

from tracedmodule.errors import TraceError

NOT_DRAWN = "it draws random numbers in a way that even random=True cannot repeat; pass the noise in"


class Unsupported(TraceError):
    """An op, or an argument of one, that our ops cannot repeat faithfully."""


class NoAdapter(Unsupported):
    """An op that is unknown, or has no overload for its arguments. Nothing was recorded."""


class Random(Unsupported):
    """An op that draws random numbers."""

    def __init__(self, reason: str = "it draws random numbers; trace with random=True, or pass the noise in") -> None:
        super().__init__(reason)


FOR_GRADIENTS = Unsupported("this result serves only torch's own backward pass")
