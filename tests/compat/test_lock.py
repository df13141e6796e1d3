from typing import TypedDict

import pytest

import tracedmodule as tm
from fixtures import coverage
from tracedmodule.compat import loaders, lock
from tracedmodule.graph import serde
from tracedmodule.ops import table


def problems():
    return lock.problems(coverage.read_lock())


def test_the_code_matches_the_lock():
    assert problems() == []


def other_gelu(version):
    def gelu(x: "Tensor", approximate: "str" = "tanh") -> "Tensor":  # noqa: F821
        return x

    return table.Op("gelu", gelu, version=version, accepts="f")


def test_a_changed_default_needs_a_new_version_and_then_a_loader(monkeypatch):
    monkeypatch.setitem(table.OPS, "gelu", other_gelu(1))
    (problem,) = problems()
    assert "op gelu@1 has changed" in problem and "approximate='tanh'" in problem and "version=2" in problem
    monkeypatch.setitem(table.OPS, "gelu", other_gelu(2))
    assert "register a loader from version 1" in problems()[0]
    monkeypatch.setitem(loaders.LOADERS, ("function", "gelu", 1), lambda newer, **args: newer(**args))
    assert problems() == ["op gelu@2 is not in the lock. Add it with `make fixtures`"]


def test_a_removed_op_is_caught(monkeypatch):
    monkeypatch.delitem(table.OPS, "relu")
    (problem,) = problems()
    assert problem.startswith("op relu@1 is gone")


def test_a_renamed_state_field_is_caught(monkeypatch):
    renamed = TypedDict("GetAttrState", serde.ExprState.__annotations__ | {"attribute": str})
    monkeypatch.setattr(serde, "STATES", [renamed if c is serde.GetAttrState else c for c in serde.STATES])
    (problem,) = problems()
    assert "GetAttrState.name was 'str', now None" in problem and "MIGRATIONS[1]" in problem


@pytest.mark.parametrize("defaults", [(0.2, False), None])
def test_a_layers_changed_defaults_are_caught(monkeypatch, defaults):
    monkeypatch.setattr(tm.nn.LeakyReLU.__init__, "__defaults__", defaults)
    (problem,) = problems()
    assert "layer LeakyReLU@1 has changed" in problem and "_version = 2" in problem
