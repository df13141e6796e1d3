"""What the tests of all edits share."""

from contextlib import contextmanager

import pytest

import tracedmodule as tm
from tests.models import assert_same
from tracedmodule.graph.verifier import verify


def reloaded(traced):
    return tm.loads(tm.dumps(traced))


def assert_gives(traced, want, /, *args, **kwargs):
    """The model is well formed, and gives this answer before and after saving."""
    verify(traced)
    assert_same(traced(*args, **kwargs), want)
    assert_same(reloaded(traced)(*args, **kwargs), want)


@contextmanager
def unchanged(traced):
    before = tm.dumps(traced)
    yield
    verify(traced)
    assert tm.dumps(traced) == before


@contextmanager
def refused(traced, match=None, error=tm.GraphError):
    with unchanged(traced), pytest.raises(error, match=match):
        yield


def calls_of(traced, op):
    """The Exprs that run an op, however it is spelled."""
    return [expr for expr in traced.graph.exprs() if getattr(expr, "op", None) is op]


def module(forward, **members):
    """A plain module with these members, whose `forward` is `forward(self, ...)`."""
    made = type("Made", (tm.nn.Module,), {"forward": forward})()
    vars(made).update(members)
    return made
