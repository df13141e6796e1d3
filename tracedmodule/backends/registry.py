"""Backends by name, and their kernels by op."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from tracedmodule.backends.program import Program, Step
from tracedmodule.errors import BackendError
from tracedmodule.ops import catalog  # noqa: F401  (fills the table)
from tracedmodule.ops.table import OPS, Op

Kernel = Callable[..., Any]
K = TypeVar("K", bound=Kernel)

_OURS = {"numpy": "numpy", "torch": "torch", "onnxruntime": "onnx"}
_BACKENDS: dict[str, Backend] = {}


class Backend:
    """A set of kernels. A kernel takes the op's tensors by position and its attributes by name."""

    def __init__(self, name: str, fallback: str | None = None) -> None:
        self.name = name
        self.fallback = None if fallback is None else get_backend(fallback)
        self._kernels: dict[tuple[str, int], Kernel] = {}

    def kernel(self, op: Op | str) -> Callable[[K], K]:
        """A decorator that registers the kernel for an op, given as itself, its name or its schema."""
        key = _key(op)

        def register(function: K) -> K:
            if key in self._kernels:
                raise BackendError(f"the backend {self.name!r} already has a kernel for {key[0]}")
            self._kernels[key] = function
            return function

        return register

    def _find(self, op: Op) -> Kernel | None:
        return self._kernels.get((op.name, op.version)) or (self.fallback._find(op) if self.fallback else None)

    def _bind(self, step: Step) -> Kernel:
        """The kernel for one step, which a backend may fit to the step's types."""
        assert isinstance(step.op, Op)
        if self.fallback and (step.op.name, step.op.version) not in self._kernels:
            return self.fallback._bind(step)
        return self._kernels[step.op.name, step.op.version]

    def _check(self, program: Program) -> None:
        """List every missing kernel, before anything runs."""
        ops = {step.op: None for step in program.all_steps() if isinstance(step.op, Op) and not step.op.host}
        if missing := "".join(f"\n  {op.schema}" for op in ops if self._find(op) is None):
            raise BackendError(f"the backend {self.name!r} has no kernel for:{missing}")


def _key(op: Op | str) -> tuple[str, int]:
    if isinstance(op, Op):
        return op.name, op.version
    name = op.partition("(")[0].strip()
    if name not in OPS or op not in (name, OPS[name].schema):
        raise BackendError(f"there is no op {op!r}")
    return name, 1 if op == name else OPS[name].version


def add_backend(backend: Backend) -> Backend:
    if _BACKENDS.setdefault(backend.name, backend) is not backend:
        raise BackendError(f"a backend called {backend.name!r} is already registered")
    return backend


def register_backend(name: str, *, fallback: str | None = None) -> Backend:
    """Add a backend. Ops that it has no kernel for run on `fallback`, or are an error."""
    if name in _OURS:
        raise BackendError(f"a backend called {name!r} is already registered")
    return add_backend(Backend(name, fallback))


def get_backend(name: str) -> Backend:
    if name in _OURS:
        import_module(f"tracedmodule.backends.{_OURS[name]}")
    if name not in _BACKENDS:
        raise BackendError(f"there is no backend {name!r}; there are {', '.join(sorted({*_OURS, *_BACKENDS}))}")
    return _BACKENDS[name]
