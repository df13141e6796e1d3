"""Strings, lists and numbers, above all where TorchScript's ops differ from Python's."""

import numpy as np
import pytest
import torch

import tracedmodule as tm
from tests.compat.torch.script.models import from_source

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
TEXTS = ["ab  b", " it's B\r", "abc", "-1a_b", "ab b\nB c\r\nd\v", "_ab", "1ab", "  a b "]


@pytest.mark.parametrize(
    "call",
    [
        *("strip()", "lstrip()", "rstrip()", "strip('a')", "split()", "split(None, 1)", "split(' ', 1)", "rsplit()"),
        *("rsplit('b', 1)", "splitlines()", "zfill(6)", "isidentifier()", "find('b', 0, 2)", "find('b', -2)"),
        *(f"{name}('b', 1, -2)" for name in ("find", "rfind", "count", "startswith", "endswith")),
    ],
)
def test_methods_of_strings(call):
    source = f"def f(s: str):\n  return s.{call}\n"
    theirs, ours = torch.jit.CompilationUnit(source).f, tm.loads(from_source(source))
    assert list(map(ours, TEXTS)) == list(map(theirs, TEXTS))


def test_sorted():
    module = tm.loads(from_source("def f(numbers: List[int]):\n  return sorted(numbers)\n"))
    assert module([3, 1, 2]) == [1, 2, 3]
    assert module([5, 6, 4]) == [4, 5, 6]


def test_a_size_is_a_list():
    module = tm.loads(from_source("def f(x: Tensor):\n  return x.shape == torch.Size([2, 3])\n"))
    assert module(np.ones((2, 3))) and not module(np.ones((2, 4)))


def test_a_number_outside_a_functions_domain_is_an_error_of_the_input():
    module = tm.loads(from_source("def f(a: float, b: float):\n  return torch.fmod(a, b)\n"))
    with pytest.raises(tm.GuardError, match="cannot take these inputs"):
        module(1.0, 0.0)


def test_a_list_of_complex_numbers_is_refused():
    module = tm.loads(from_source("def f(x: Tensor):\n  items: List[complex] = x.tolist()\n  return items\n"))
    with pytest.raises(tm.TraceError, match="complex"):
        module(np.array([1 + 2j]))
