"""`seed`: making a module's random draws repeat."""

from __future__ import annotations

import operator

from tracedmodule.ops.generator import Generator
from tracedmodule.runtime.traced_module import TracedModule, runtime_of


def seed(module: object, seed: int) -> None:
    """Make the draws of a module's next calls depend only on `seed`, on every backend alike.

    `module` is a traced module, or what `tm.to_torch` gave. The seed is not saved or copied with it.

    >>> import numpy as np, tracedmodule as tm
    >>> x = np.zeros(3)
    >>> noisy = tm.trace(lambda x: np.random.normal(x, 0.1), (x,), random=True)
    >>> tm.seed(noisy, 7)
    >>> first = noisy(x)
    >>> tm.seed(noisy, 7)
    >>> np.array_equal(noisy(x), first), np.array_equal(noisy(x), first)
    (True, False)
    """
    is_traced = isinstance(module, TracedModule)
    generator = runtime_of(module).generator if is_traced else getattr(module, "_generator", None)  # type: ignore[arg-type]
    if not isinstance(generator, Generator):
        raise TypeError(f"tm.seed takes a TracedModule or the result of tm.to_torch, not a {type(module).__name__}")
    number = operator.index(seed)
    if number < 0:
        raise ValueError(f"a seed must not be negative, but it is {number}")
    generator.seed(number)
