"""Patches last as long as a trace, and touch no other thread, trace or library."""

import builtins
import gc
import math
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from math import sqrt

import numpy as np
import pytest
from numpy import zeros

import tracedmodule as tm
from tests.against_numpy import assert_same, check, each

X = np.ones((4, 6), "f4")


def names():
    return [np, math, sqrt, zeros, len, np.zeros, np.random.rand, random.random, builtins.__import__]


def scaled(x):
    return x / sqrt(len(x)) + zeros(x.shape) + np.arange(x.shape[1]) * math.sqrt(x.size)


def test_imported_names_and_local_imports_are_caught():
    def importing(x):
        from math import log

        import numpy

        return numpy.ones(len(x)) * log(len(x))

    check(scaled)
    check(importing)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_every_exit_restores_the_names(error):
    def failing(x):
        scaled(x)
        raise error

    before = names()
    with pytest.raises(error):
        tm.trace_module(failing, X)
    assert all(a is b for a, b in zip(names(), before, strict=True))
    assert "len" not in globals()


@each(
    lambda x, y: np.maximum.reduce([x, -x, y]),
    lambda x: np.logical_and.reduce((x > 0, x < 1), axis=0),
    lambda x, y: np.add.accumulate([x, y]) + np.minimum([x, y], 0),
    lambda x: x * max(x.shape) - min([len(x), 5]),
)
def test_traced_values_in_a_list_stay_dynamic(function):
    check(function)


def test_compiled_code_gets_real_arrays():
    assert_same(tm.trace_module(lambda x: np.random.default_rng(0).random(x.shape), X)(X).shape, X.shape)


def test_another_thread_computes_and_traces_meanwhile():
    def elsewhere():
        assert type(zeros(2)) is type(np.asarray([random.random()])) is np.ndarray
        check(scaled)

    def model(x):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(elsewhere).result()
        return scaled(x)

    assert_same(tm.trace_module(model, X)(X[:2]), scaled(X[:2]))


def test_concurrent_traces_leave_nothing_behind():
    before = names()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [scaled] * 12))
    assert all(a is b for a, b in zip(names(), before, strict=True))


def test_a_traced_value_in_another_thread_is_refused():
    def model(x):
        def work():
            with pytest.raises(tm.TraceError):
                x + 1

        if type(x) is not np.ndarray:
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
        return x

    with pytest.raises(tm.TraceError, match="another thread"):
        tm.trace_module(model, X)


def test_a_trace_inside_a_trace():
    check(lambda x: tm.trace_module(scaled, np.ones((2, 2), "f4"))(x) + 1)
    with pytest.raises(tm.TraceError, match="outside its trace"):
        tm.trace_module(lambda x: tm.trace_module(lambda y: y + x, X)(x), X)


def test_a_value_that_outlives_its_trace_raises():
    kept = []
    tm.trace_module(lambda x: kept.append(x + 1), X)
    for use in (np.asarray, tm.functional.relu, lambda x: x + 1, lambda x: tm.trace_module(lambda y: y + x, X)):
        with pytest.raises(tm.TraceError, match="after its trace has ended"):
            use(kept[0])


def test_many_traces_hold_on_to_nothing():
    def once():
        weight = np.ones(6)
        traced = tm.trace_module(lambda x: scaled(x) * weight, X)
        return weakref.ref(weight), weakref.ref(traced)

    def objects_after(count):
        held = [ref for _ in range(count) for ref in once()]
        gc.collect()
        assert not any(ref() is not None for ref in held)
        del held
        return len(gc.get_objects())

    assert -objects_after(5) + objects_after(100) < 100
