"""One call of one op, with the means to repeat it on proxies and to judge its results."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from tracedmodule import functional as F
from tracedmodule.errors import BackendError, GuardError, OpError
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.finalize import finish_model
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import dispatch, dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.table import OPS, Op
from tracedmodule.ops.types import TensorType
from tracedmodule.runtime.comparison import difference
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.testing.op_suite import elementwise, numerical, quantized, structural  # noqa: F401  (each adds examples)
from tracedmodule.testing.op_suite.examples import EXAMPLES, REFUSED, Draw, Examples
from tracedmodule.testing.op_suite.layouts import LAYOUTS, Layout


@attrs.frozen(eq=False)
class Case:
    """`op(*args)`, where `args` has a value for every parameter. `id` is such as "add-float32-0"."""

    id: str
    op: Op
    args: tuple[Any, ...] = attrs.field(repr=False)
    layouts: tuple[Layout, ...] = attrs.field(default=LAYOUTS, repr=False)

    def __str__(self) -> str:
        return self.id

    def inputs(self, dynamic: bool = False) -> list[Array]:
        """The tensors among the arguments. With `dynamic`, each size argument is there too, as an int64 of rank 0."""
        found: list[Array] = []
        self._replaced(lambda value: found.append(np.asarray(value)), dynamic)
        return found

    def with_inputs(self, inputs: Sequence[Array]) -> Case:
        """The same call on other tensors."""
        given = iter(inputs)
        return attrs.evolve(self, args=tuple(self._replaced(lambda _: next(given), dynamic=False)))

    def call(self, inputs: Sequence[Any], dynamic: bool = False) -> tuple[Any, ...]:
        """The op's results, with arrays or proxies in the place of `self.inputs(dynamic)`."""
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

    def module(self, dynamic: bool = False) -> TracedModule:
        """A model that takes `*self.inputs(dynamic)` and gives a tuple. With `dynamic`, it knows no size."""
        inputs, model = self.inputs(dynamic), TracedModule(self.op.name)
        signature, _ = Signature.of(None, inputs, {})
        builder = Builder(InternalGraph(model))
        types = [TensorType(x.dtype, (None,) * x.ndim if dynamic else x.shape) for x in inputs]
        nodes = list(map(builder.input, signature.positional, types))
        with dispatch.interpreting(builder):
            builder.finish(signature, self.call(nodes, dynamic))
        finish_model(model, simplifies=False)
        return model

    def check(self, backend: str, dynamic: bool = False) -> None:
        """Raise `AssertionError` unless a backend gives the same answer as NumPy, and leaves the inputs alone.

        The inputs come in each of the case's layouts in memory.
        """
        model, originals = self.module(dynamic).with_backend(backend), self.inputs(dynamic)
        answers = self.answers()
        for layout in self.layouts:
            inputs = list(map(layout, originals))
            results = model(*inputs)
            if any(x.tobytes() != y.tobytes() for x, y in zip(inputs, originals, strict=True)):
                raise AssertionError("it wrote to an input")
            problems = [self.difference(results, answer) for answer in answers]
            if all(problems):
                raise AssertionError(f"{problems[0]}, with inputs that are {layout.__name__.replace('_', ' ')}")

    def answers(self) -> list[tuple[Array, ...]]:
        """The results that a backend may give."""
        return [self.expected()]

    def difference(self, results: Sequence[Array], answer: Sequence[Array]) -> str | None:
        return difference(self.comparable(results), self.comparable(answer))

    def memory_limit(self) -> int:
        """The most bytes that a run may take: a few times its inputs and results, and some for scratch."""
        return 8 * sum(x.nbytes for x in (*self.inputs(), *self.expected())) + 24 * 2**20

    def check_memory(self, backend: str) -> None:
        """Raise `AssertionError` if a run takes more than `memory_limit()` in memory that `tracemalloc` sees."""
        model, was_tracing = self.module().with_backend(backend), tracemalloc.is_tracing()
        tracemalloc.start()
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        try:
            model(*self.inputs())
            peak = tracemalloc.get_traced_memory()[1] - before
        finally:
            if not was_tracing:
                tracemalloc.stop()
        if peak > (limit := self.memory_limit()):
            raise AssertionError(f"it took {peak >> 20} MiB, where {limit >> 20} MiB are allowed")

    def check_refused(self, backend: str) -> None:
        """Raise `AssertionError` unless a run with dynamic sizes ends in a `GuardError`. It is for `refusals()`."""
        try:
            self.module(dynamic=True).with_backend(backend)(*self.inputs(dynamic=True))
        except GuardError:
            return
        raise AssertionError("it gave an answer, where it should raise ValueError or IndexError")

    def _replaced(self, replace: Callable[[Any], Any], dynamic: bool) -> list[Any]:
        def one(value: Any, is_size: bool) -> Any:
            if type(value) is tuple:
                return tuple(one(item, is_size) for item in value)
            return replace(value) if isinstance(value, np.ndarray) or (is_size and type(value) is int) else value

        sizes = [dynamic and param.kind.dynamic and not param.kind.tensor for param in self.op.params]
        return list(map(one, self.args, sizes))


def drawn(op: Op, makers: Sequence[Examples], name: str, label: str = "") -> Iterator[Case]:
    draw = Draw(dtypes.from_name(name), f"{op.name} {name}")
    for number, (args, kwargs) in enumerate(call for maker in makers for call in maker(draw)):
        yield Case(f"{op.name}-{label or name}-{number}", op, op.bind(args, kwargs))


def _usual_dtypes(op: Op) -> list[str]:
    usual = [name for name in ("float32", "int32") if name[0] in op.accepts]
    return usual or ["complex64" if "c" in op.accepts else "bool"]


def _is_accepted(case: Case) -> bool:
    try:
        case.op.infer(case.args)
    except OpError:
        return False
    return True


def with_kernel(op: Op | str) -> Op:
    name = op if isinstance(op, str) else op.name
    if name not in EXAMPLES:
        raise BackendError(f"there is no op {name!r} that takes a kernel")
    return OPS[name]


def usual_cases(op: Op | str) -> list[Case]:
    """Every example of one op, in the usual dtypes."""
    op = with_kernel(op)
    return [case for name in _usual_dtypes(op) for case in drawn(op, EXAMPLES[op.name], name)]


def cases(op: Op | str | None = None) -> list[Case]:
    """The cases of one op, or of every op that needs a kernel. They are the same on every call."""
    if op is None:
        return [case for each in OPS.values() if not each.host for case in cases(each)]
    op = with_kernel(op)
    usual, found = _usual_dtypes(op), usual_cases(op)
    for name in dtypes.NAMES:
        if name not in usual and dtypes.kind(dtypes.from_name(name)) in op.accepts:
            first = next(drawn(op, EXAMPLES[op.name], name), None)
            found += [first] if first and _is_accepted(first) else []
    return found


def refusals(op: Op | str | None = None) -> list[Case]:
    """Calls for which a kernel must raise `ValueError` or `IndexError`, if dynamic sizes let them reach it."""
    names = REFUSED if op is None else [with_kernel(op).name]
    return [case for name in names for case in drawn(OPS[name], REFUSED.get(name, ()), "float32", "refused")]
