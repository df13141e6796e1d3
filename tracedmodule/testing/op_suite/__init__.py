"""Seeded cases for every op, and the check that runs them on a backend. It needs only NumPy."""

from tracedmodule.testing.op_suite.case import Case, cases, refusals

__all__ = ["Case", "cases", "refusals"]
