"""One call of one op, with the means to repeat it on stand-ins and to judge its results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from tracedmodule import functional as F
from tracedmodule.errors import OpError
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.table import OPS, Op
from tracedmodule.testing.op_suite import elementwise, numerical, structural  # noqa: F401  (each adds examples)
from tracedmodule.testing.op_suite.examples import EXAMPLES, REFUSED, Draw, Examples


@attrs.frozen(eq=False)
class Case:
    """`op(*args)`, where `args` has a value for every parameter. `id` is such as "add-float32-0"."""

    id: str
    op: Op
    args: tuple[Any, ...] = attrs.field(repr=False)

    def __str__(self) -> str:
        return self.id

    def inputs(self, dynamic: bool = False) -> list[Array]:
        """The tensors among the arguments. With `dynamic`, each size argument is there too, as an int64 of rank 0."""
        found: list[Array] = []
        self._replaced(lambda value: found.append(np.asarray(value)), dynamic)
        return found

    def call(self, inputs: Sequence[Any], dynamic: bool = False) -> tuple[Any, ...]:
        """The op's results, with arrays or stand-ins in the place of `self.inputs(dynamic)`."""
        given = iter(inputs)
        args = self._replaced(lambda value: F.item(next(given)) if type(value) is int else next(given), dynamic)
        return self.op.unpack(self.op(*args))

    def expected(self) -> tuple[Array, ...]:
        """The NumPy backend's results."""
        return self.call(self.inputs())

    def comparable(self, results: Sequence[Array]) -> tuple[Array, ...]:
        """`results`, less what the op leaves to each backend: vectors of free sign give way to their product."""
        if self.op not in (F.svd, F.eigh):
            return tuple(results)
        if self.op is F.svd:
            left, values, right = results
        else:
            values, left = results
            right = F.conj(left).mT if left.dtype.kind == "c" else left.mT
        count = values.shape[-1]
        product = F.matmul(F.multiply(left[..., :count], values[..., None, :]), right[..., :count, :])
        return values, product, np.array(left.shape + right.shape)

    def _replaced(self, replace: Callable[[Any], Any], dynamic: bool) -> list[Any]:
        def one(value: Any, is_size: bool) -> Any:
            if type(value) is tuple:
                return tuple(one(item, is_size) for item in value)
            return replace(value) if isinstance(value, np.ndarray) or (is_size and type(value) is int) else value

        sizes = [dynamic and param.kind.dynamic and not param.kind.tensor for param in self.op.params]
        return list(map(one, self.args, sizes))


def _drawn(op: Op, makers: Sequence[Examples], name: str) -> Iterator[Case]:
    draw = Draw(dtypes.from_name(name), f"{op.name} {name}")
    for number, (args, kwargs) in enumerate(call for maker in makers for call in maker(draw)):
        yield Case(f"{op.name}-{name}-{number}", op, op.bind(args, kwargs))


def _usual_dtypes(op: Op) -> list[str]:
    usual = [name for name in ("float32", "int32") if name[0] in op.accepts]
    return usual or ["complex64" if "c" in op.accepts else "bool"]


def _is_accepted(case: Case) -> bool:
    try:
        case.op.infer(case.args)
    except OpError:
        return False
    return True


def cases(op: Op | str | None = None) -> list[Case]:
    """The cases of one op, or of every op that needs a kernel. They are the same on every call."""
    if op is None:
        return [case for each in OPS.values() if not each.host for case in cases(each)]
    op = OPS[op] if isinstance(op, str) else op
    usual = _usual_dtypes(op)
    found = [case for name in usual for case in _drawn(op, EXAMPLES[op.name], name)]
    for name in dtypes.NAMES:
        if name not in usual and dtypes.kind(dtypes.from_name(name)) in op.accepts:
            first = next(_drawn(op, EXAMPLES[op.name], name), None)
            found += [first] if first and _is_accepted(first) else []
    return found


def refusals() -> list[Case]:
    """Calls that must raise `ValueError` or `IndexError` during a run, when all their sizes are dynamic."""
    return [case for name, makers in REFUSED.items() for case in _drawn(OPS[name], makers, "float32")]
