"""Backends by name, and their kernels by op."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from tracedmodule.backends.executor import Executor
from tracedmodule.backends.program import Program, Step
from tracedmodule.errors import BackendError
from tracedmodule.ops import catalog  # noqa: F401  (fills the table)
from tracedmodule.ops.table import OPS, Op

Kernel = Callable[..., Any]
K = TypeVar("K", bound=Kernel)

_OURS = {"numpy": "numpy", "torch": "torch", "onnxruntime": "onnx", "onnxruntime-frozen": "onnx"}
_ENTRY_POINTS = "tracedmodule.backends"
_BACKENDS: dict[str, Backend] = {}


class Backend:
    """A set of kernels. A kernel takes the op's tensors by position and its attributes by name."""

    def __init__(self, name: str, fallback: str | None = None) -> None:
        self.name = name
        self.fallback = None if fallback is None else get_backend(fallback)
        self._kernels: dict[tuple[str, int], Kernel] = {}

    def __repr__(self) -> str:
        return f"<backend {self.name!r}>"

    def kernel(self, op: Op | str) -> Callable[[K], K]:
        """A decorator that registers the kernel for an op, given as itself, its name or its schema.

        The kernel serves one version of the op: today's, or for a bare name, version 1 for ever.
        """
        key = _key(op)

        def register(function: K) -> K:
            if not callable(function):
                raise BackendError(f"the kernel for {key[0]} must be a function, not a {type(function).__name__}")
            if key in self._kernels:
                raise BackendError(f"the backend {self.name!r} already has a kernel for {key[0]}")
            self._kernels[key] = function
            return function

        return register

    def _find(self, op: Op) -> Kernel | None:
        return self._kernels.get((op.name, op.version)) or (self.fallback._find(op) if self.fallback else None)

    def _revision(self) -> int:
        """A number that grows with every kernel that is registered, so that a plan can tell that it is out of date."""
        return len(self._kernels) + (self.fallback._revision() if self.fallback else 0)

    def _bind(self, step: Step) -> Kernel:
        """The kernel for one step, on NumPy arrays. A backend may fit it to the step's types."""
        assert isinstance(step.op, Op)
        if self.fallback and (step.op.name, step.op.version) not in self._kernels:
            return self.fallback._bind(step)
        return self._kernels[step.op.name, step.op.version]

    def _has_kernel(self, op: Op) -> bool:
        return self._find(op) is not None

    def _promises_fresh_memory(self, step: Step) -> bool:
        """Whether the step's kernel keeps no operand, and gives memory of its own unless its op is a view."""
        assert isinstance(step.op, Op)
        if self.fallback is None or (step.op.name, step.op.version) in self._kernels:
            return False
        return self.fallback._promises_fresh_memory(step)

    def _compile(self, program: Program) -> Executor:
        """What runs the program. Raises a `BackendError` that lists the missing kernels."""
        return Executor(program, self)

    def _lacks(self, step: Step) -> str | None:
        """What the backend would need in order to run an op's step, if anything."""
        op = step.op
        assert isinstance(op, Op)
        if (op.name, op.version) in self._kernels:
            return None
        if self.fallback:
            return self.fallback._lacks(step)
        stale = [version for name, version in self._kernels if name == op.name]
        return op.schema + (f": its kernel is for version {max(stale)}, not {op.version}" if stale else "")

    def _check(self, program: Program) -> None:
        """List every missing kernel, before anything runs."""
        steps = (step for step in program.all_steps() if isinstance(step.op, Op) and not step.op.host)
        if lacking := list(filter(None, map(self._lacks, steps))):
            raise self._missing(lacking)

    def _missing(self, lacking: list[str]) -> BackendError:
        lines = "".join(f"\n  {line}" for line in dict.fromkeys(lacking))
        return BackendError(f"the backend {self.name!r} has no kernel for:{lines}")


def _key(op: Op | str) -> tuple[str, int]:
    if isinstance(op, Op):
        return op.name, op.version
    name = op.partition("(")[0].strip() if isinstance(op, str) else None
    if name not in OPS:
        raise BackendError(f"there is no op {op!r}; give one from tm.functional, its name or its schema")
    if op not in (name, OPS[name].schema):
        raise BackendError(f"there is no op {op!r}; today's schema is {OPS[name].schema!r}")
    return name, 1 if op == name else OPS[name].version


def add_backend(backend: Backend) -> Backend:
    if _BACKENDS.setdefault(backend.name, backend) is not backend:
        raise BackendError(f"a backend called {backend.name!r} is already registered")
    return backend


def register_backend(name: str, *, fallback: str | None = None) -> Backend:
    """Add a backend. Ops that it has no kernel for run on `fallback`, or are a `BackendError` before anything runs.

    >>> import numpy as np, tracedmodule as tm
    >>> @tm.register_backend("example", fallback="numpy").kernel("relu")
    ... def relu(x):
    ...     return x * (x > 0)
    >>> x = np.array([-1, 2])
    >>> tm.trace_module(tm.functional.relu, x).with_backend("example")(x)
    array([0, 2])
    """
    if not (isinstance(name, str) and name):
        raise BackendError(f"a backend's name must be a string that is not empty, not {name!r}")
    if name in _OURS:
        raise BackendError(f"a backend called {name!r} is already registered")
    return add_backend(Backend(name, fallback))


def get_backend(name: str) -> Backend:
    """The backend of this name. Ours, and one that a package offers as an entry point, are imported on first use."""
    if not isinstance(name, str):
        raise BackendError(f"a backend is given by its name, not as {name!r}")
    if name in _OURS:
        import_module(f"tracedmodule.backends.{_OURS[name]}")
    elif name not in _BACKENDS:
        _discover(name)
    return _BACKENDS[name]


def _discover(name: str) -> None:
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    offers = entry_points(group=_ENTRY_POINTS)
    if name not in offers.names:
        known = ", ".join(sorted({*_OURS, *_BACKENDS, *offers.names}))
        raise BackendError(f"there is no backend {name!r}; there are {known}. Add one with tm.register_backend")
    offer = offers[name]
    try:
        target = offer.load()
        if name not in _BACKENDS and callable(target):
            target()
    except Exception as error:
        _BACKENDS.pop(name, None)  # it may have only some of its kernels
        raise BackendError(f"the backend {name!r} could not be loaded from {offer.value}: {error!r}") from error
    if name not in _BACKENDS:
        raise BackendError(f"the entry point {offer.value} did not call tm.register_backend({name!r})")
