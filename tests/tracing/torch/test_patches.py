"""Tracing leaves no mark on torch, on other threads or on the model."""

import contextlib
import functools
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.torch_versions import needs_torch  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, line_with, ops, rand, trace  # noqa: E402


def elsewhere(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_other_threads_see_no_flag_and_run_the_model_as_usual():
    seen, main = [], threading.get_ident()

    def forward(self, x):
        if threading.get_ident() == main:
            seen.append(elsewhere(lambda: (torch.compiler.is_compiling(), torch.is_grad_enabled(), self(rand(1, 3)))))
        return self.linear(x)

    model = Net(forward, linear=nn.Linear(3, 2))
    assert ops(trace(model, rand(2, 3))) == []
    for is_compiling, has_gradients, result in seen:
        assert (is_compiling, has_gradients, result.shape) == (False, True, (1, 2))


def test_a_draw_that_nothing_uses_leaves_torchs_generator_alone():
    def model(x):
        torch.rand([]), torch.randn_like(x), torch.randint(3, (2,)), x.clone().bernoulli_()
        return x + 1

    before = torch.get_rng_state()
    assert_same(trace(model, rand(3)), lambda x: x + 1, rand(4))
    assert torch.equal(torch.get_rng_state(), before)


def test_every_patch_is_undone_also_after_an_error():
    def patched():
        return nn.Module.__call__, torch.from_numpy, torch.cond, torch.compiler.is_compiling, np.random.rand

    before = patched()
    with pytest.raises(ZeroDivisionError):
        tm.trace_module(lambda x: 1 / 0, rand(2))
    assert all(now is then for now, then in zip(patched(), before, strict=True))


def test_a_refusal_stands_though_the_model_catches_it():
    def model(x):
        with contextlib.suppress(Exception):
            x.data = x + 1
        return x

    with pytest.raises(tm.TraceError, match=line_with("x.data", model)):
        tm.trace_module(model, rand(2))


def test_a_tensor_from_another_thread_is_not_taken_for_a_constant():
    def model(x):
        return x + elsewhere(lambda: torch.ones(2))

    with pytest.raises(tm.TraceError, match=f"{line_with('elsewhere', model)}.*another thread"):
        tm.trace_module(model, torch.zeros(2))


def test_state_in_a_closure_is_refused_and_taken_back():
    memory = {"last": None}

    def model(x):
        last, memory["last"] = memory["last"], x
        return x if last is None else x + last

    with pytest.raises(tm.TraceError, match="outside its modules"):
        tm.trace_module(model, torch.zeros(2))
    assert memory == {"last": None}


def test_a_tensor_out_of_reach_that_every_call_gets_is_a_constant():
    table = functools.cache(lambda: torch.arange(3.0))
    table()

    def model(x):
        return x + table()

    assert_same(trace(model, rand(2, 3)), model, rand(4, 3))


@pytest.mark.parametrize(
    "wrap",
    [
        nn.Parameter,
        torch.autograd.Variable,
        pytest.param(lambda x: x.as_subclass(torch.Tensor), marks=needs_torch("2.13")),
        lambda x: torch.Tensor(x),
    ],
)
def test_a_tensor_on_a_traced_ones_memory_is_that_tensor(wrap):
    def model(x):
        return wrap(x * 2) + 1

    assert_same(trace(model, torch.zeros(2)), model, rand(2))


def test_a_torch_that_cannot_make_a_subclass_says_so():
    def model(x):
        return x.as_subclass(torch.Tensor) + 1

    try:
        assert_same(trace(model, torch.zeros(2)), model, rand(2))
    except tm.TraceError as error:
        assert torch.__version__ < "2.13" and "Use a newer torch" in str(error)


def test_what_numpy_writes_under_a_tensor_is_seen():
    numpy = types.SimpleNamespace(zeros=np.zeros)  # out of the patcher's reach

    def model(x):
        array = getattr(numpy, "zer" + "os")(3, "float32")
        shared = torch.from_numpy(array)
        first = x + shared
        array[1] = 5
        return first, x + shared

    assert_same(trace(model, rand(3)), model, rand(3).cos())


def test_numpy_calls_on_tensors_and_sizes_stay_dynamic():
    def model(x):
        array = (x * 2).numpy()
        array[:, 0] += np.sqrt(x.shape[0])
        return torch.from_numpy(array) / np.sqrt(x.shape[1]) * torch.tensor(np.arange(x.shape[1])), x * np.ones(1, "f4")

    assert_same(trace(model, rand(2, 3)), model, rand(5, 4))


def test_a_size_in_a_message_needs_no_guard():
    def model(x):
        torch._assert(x.shape[0] < 9, f"{x.shape[0]} rows are too many for {x}")
        return x * 2

    assert_same(trace(model, rand(2)), model, rand(5))


def test_compiled_functions_run_as_they_are_written():
    double = torch.compile(lambda x: x * x.shape[0], backend="eager")
    assert_same(trace(lambda x: double(x) + 1, rand(2)), lambda x: x * len(x) + 1, rand(5))


def test_a_function_under_vmap_is_traced_for_the_examples_sizes():
    def model(x):
        return torch.vmap(lambda row: row.dot(row) * row)(x)

    traced = trace(model, rand(2, 3))
    assert_same(traced, model, rand(2, 3).cos())
    with pytest.raises(tm.GuardError, match="test_patches.py"):
        traced(rand(4, 3))


def test_dynamic_scalars_become_inputs():
    def model(x, temperature=1.0, count=2):
        return (x / temperature).softmax(-1).topk(count).values

    traced = tm.loads(tm.dumps(tm.trace(model, (rand(5),), {"count": 3}, dynamic_scalars=["temperature", "count"])))
    assert_same(traced, model, rand(7), 0.25, 4)
    assert_same(traced, model, rand(7), temperature=2.0, count=1)
    assert_same(traced, model, rand(7))
    with pytest.raises(tm.TraceError, match="'heat'.*arguments are"):
        tm.trace(model, (rand(5),), dynamic_scalars=["heat"])


def test_the_advice_of_a_guard_on_int_works():
    def fixed(x):
        return x.new_ones(int(x.max()))

    def advised(x):
        return x.new_ones(x.max().item())

    with pytest.raises(tm.GuardError, match=r"because of int\(\).*tensor\.item\(\)"):
        trace(fixed, torch.tensor([1, 2]))(torch.tensor([5]))
    assert_same(trace(advised, torch.tensor([1, 2])), advised, torch.tensor([5]))


def test_the_guard_on_a_loops_length_names_scan():
    with pytest.raises(tm.GuardError, match=r"test_patches\.py.*tm\.scan or tm\.while_loop"):
        trace(lambda x: sum(x), rand(3, 2))(rand(4, 2))
