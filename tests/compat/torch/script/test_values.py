"""Strings, lists and numbers, above all where TorchScript's ops differ from Python's."""

import io

import numpy as np
import pytest
import torch

import tracedmodule as tm
from tests.compat.torch.script.models import Pair, floats, from_source, saved
from tracedmodule.runtime.comparison import difference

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


@pytest.mark.parametrize(
    "body",
    [
        'return "%d rows {} 5%%" % x.size(0)',
        'return "%i %d %s %s %c%c" % (x.size(0), x.size(0) / -2, x.shape, 2.0, 65, "b")',
        'return "%f %e %E %F %s" % (x.size(0), 1.5, 0.25, 1 / 3, 1.5)',
        'd = {"b": x, "a": x + 1, "c": -x}\n  first = d.popitem()\n  return first, d',
        "return torch.broadcast_shapes(x.shape, [2, 1, 1]), torch.broadcast_shapes([x.size(0), 1], x.shape)",
        "return torch.result_type(x.int(), 1.5), torch.result_type(x.size(0), x.half()), torch.result_type(1, 2.0)",
        "return torch.result_type(x.half(), x.double().sum()), torch.can_cast(x.dtype, torch.int)",
        "y = torch.zeros([2, x.size(0), 3])\n  return y.stride(), y.stride(-2)",
        "return x.nbytes, x.itemsize, x.is_signed(), (x > 0).is_signed(), x.is_pinned()",
        "return hex(-x.size(1) * 9), oct(x.size(0)), bin(x.size(0))",
    ],
)
def test_small_questions_and_texts(body):
    pair = Pair(from_source(f"def f(x: Tensor):\n  {body}\n"))
    for rows in (3, 5, 0):
        pair.check(floats(rows, 4))


@pytest.mark.parametrize(
    "result", ['"%d %d" % n', '"%d" % (n, n)', '"%03d" % n', '"%d" % "a"', "torch.broadcast_shapes([n], [2])"]
)
def test_what_torch_refuses_has_no_answer(result):
    pair = Pair(from_source(f"def f(n: int):\n  return {result}\n"))
    with pytest.raises(RuntimeError):
        pair.theirs(3)
    with pytest.raises(tm.GuardError):
        pair.ours(3)


SHIFTED = """
def f(x: Tensor):
  y = torch.matmul(x, torch.cat([x, x[:, 1:]], 1).transpose(1, 2))
  n = x.size(1)
  strides = [y.stride(0), y.stride(1) - y.stride(2), y.stride(2)]
  return y.as_strided([x.size(0), n, n], strides, storage_offset=y.stride(2) * (n - 1))
"""
FRAMES = """
def f(x: Tensor):
  samples = x[0, 0, :]
  return samples.as_strided([(samples.size(0) - 3) // 2 + 1, 3], [2 * samples.stride(0), samples.stride(0)])
"""


@pytest.mark.parametrize("source", [SHIFTED, FRAMES], ids=["relative positions", "frames"])
def test_windows_from_strides(source):
    pair = Pair(from_source(source))
    for shape in [(2, 3, 4), (1, 5, 7), (1, 1, 3)]:
        pair.check(floats(*shape))


def test_a_product_is_in_c_order_whatever_its_factors_are():
    source = """
def f(x: Tensor):
  t = x.transpose(1, 2)
  products = [t @ x, t[0] @ x, t @ x[0], t[0] @ t[0].t(), t[:1] @ x, t.bmm(x), x.permute(2, 0, 1) @ t[0].t()]
  return [y.stride() for y in products]
"""
    Pair(from_source(source)).check(floats(2, 3, 4))


def test_a_message_with_percent_signs_fixes_no_size():
    source = 'def f(x: Tensor):\n  text = "%d rows" % x.size(0)\n  assert x.size(0) < 9, text\n  return x + 1\n'
    pair = Pair(from_source(source))
    pair.check(floats(2, 3))
    pair.convert().check(floats(5, 3))


@pytest.mark.parametrize("tensor", ["x.transpose(1, 2)", "x.contiguous(memory_format=2)", "x[:, :, ::2]"])
def test_a_stride_that_is_not_known_is_refused(tensor):
    with pytest.raises(tm.TraceError, match="layout in memory"):
        tm.loads(from_source(f"def f(x: Tensor):\n  return {tensor}.stride()\n"))(floats(2, 3, 4, 5))


@pytest.mark.parametrize("made", ["torch.tensor(a, {})", "torch.as_tensor(a, {})", "torch.tensor([a], {})"])
def test_a_float_becomes_a_tensor_through_float32(made):
    doubles, longs = made.format("dtype=torch.float64"), made.format("dtype=torch.int64")
    Pair(from_source(f"def f(a: float):\n  return {doubles} % 1.0, {longs}\n")).check(123456789.25)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64, torch.float16, torch.float32, torch.bool])
@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_number_that_a_trace_wrote_as_a_tensor_does_not_widen_the_result(dtype, shape):
    def model(x):
        return x / 255.0, x * 0.5, x + 2, x * 2 - 0.25, torch.add(x, 1.5, alpha=2), x * (x.numel() * 0.5)

    x = torch.full(shape, 3).to(dtype)
    archive = saved(torch.jit.trace(model, x, check_trace=False))
    assert difference(tm.loads(archive)(x.numpy()), torch.jit.load(io.BytesIO(archive))(x)) is None
