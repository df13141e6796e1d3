"""Seeded cases for every op, and the check that runs them on a backend. It needs only NumPy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from tracedmodule.backends.registry import get_backend
from tracedmodule.ops.table import OPS, Op
from tracedmodule.testing.op_suite.case import Case, cases, refusals
from tracedmodule.testing.op_suite.variants import empty_cases, expanding_cases, long_cases

__all__ = ["Case", "cases", "check_backend", "empty_cases", "expanding_cases", "long_cases", "refusals"]


def check_backend(backend: str, ops: Iterable[Op | str] | None = None) -> None:
    """Run the op suite on a backend: for these ops, or for all that need a kernel.

    The cases cover every dtype that an op takes, its attributes, infinities and NaN, tensors that are empty, long,
    not contiguous or of rank 0, and dynamic sizes, some of which must be refused. The answers are the NumPy backend's.
    Ops that could expand their input must keep their peak memory low. An `AssertionError` lists each op that fails or
    lacks a kernel, with its first failure.

    >>> import tracedmodule as tm
    >>> tm.testing.check_backend("numpy", ["relu", "conv"])
    """
    get_backend(backend)
    report = []
    for op in [op for op in OPS.values() if not op.host] if ops is None else [ops] if isinstance(ops, str) else ops:
        if failures := list(_failures(backend, op)):
            case, error = failures[0]
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            report.append(f"\n  {case.op.name} fails {len(failures)} checks, first {case.id}: {reason}")
    if report:
        raise AssertionError(f"the backend {backend!r} fails the op suite:{''.join(report)}")


def _failures(backend: str, op: Op | str) -> Iterator[tuple[Case, Exception]]:
    checks = [(case, partial(case.check, dynamic=dynamic)) for case in cases(op) for dynamic in (False, True)]
    checks += [(case, partial(case.check)) for case in (*empty_cases(op), *long_cases(op))]
    checks += [(case, partial(case.check_memory)) for case in expanding_cases(op)]
    checks += [(case, partial(case.check_refused)) for case in refusals(op)]
    for case, check in checks:
        try:
            check(backend)
        except Exception as error:  # a kernel under test may raise anything
            yield case, error
