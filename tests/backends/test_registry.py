"""Registering backends and kernels, and finding those that packages offer."""

import subprocess
import sys
import uuid

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import X

F = tm.functional


@pytest.fixture
def name():
    return f"backend_{uuid.uuid4().hex}"


@pytest.fixture
def traced():
    return tm.trace_module(lambda x: F.tanh(F.relu(x)).reshape(x.shape[0], -1), X)


@pytest.mark.parametrize("spelling", [F.relu, "relu", F.relu.schema])
def test_kernel_replaces_the_fallbacks_and_affects_no_other_backend(name, traced, spelling):
    tm.register_backend(name, fallback="numpy").kernel(spelling)(np.abs)
    np.testing.assert_allclose(traced.with_backend(name)(X), np.tanh(abs(X)))
    np.testing.assert_allclose(traced(X), np.tanh(X.clip(0)))


@pytest.mark.parametrize("fallback", ["torch", "onnxruntime"])
def test_any_backend_is_a_fallback_also_through_another(name, traced, fallback):
    pytest.importorskip(fallback)
    tm.register_backend(f"{name}_base", fallback=fallback).kernel("relu")(np.abs)
    tm.register_backend(name, fallback=f"{name}_base")
    np.testing.assert_allclose(traced.with_backend(name)(X), np.tanh(abs(X)), atol=1e-6)


def test_missing_kernels_are_all_listed_before_anything_runs(name, traced):
    ran = []
    tm.register_backend(name).kernel("relu")(ran.append)
    with pytest.raises(tm.BackendError) as caught:
        traced.with_backend(name)(X)
    assert str(caught.value).splitlines()[1:] == [f"  {F.tanh.schema}", f"  {F.reshape.schema}"]
    assert not ran


def test_kernel_registered_after_a_call_is_used(name, traced):
    backend = tm.register_backend(name, fallback="numpy")
    running = traced.with_backend(name)
    running(X)
    backend.kernel("tanh")(np.negative)
    np.testing.assert_array_equal(running(X), -X.clip(0))


def test_result_is_not_a_buffer_that_the_kernel_reuses(name):
    buffer = np.empty_like(X)
    tm.register_backend(name).kernel("relu")(lambda x: np.maximum(x, 0, out=buffer))
    running = tm.trace_module(F.relu, X).with_backend(name)
    first, _ = running(X), running(-X)
    np.testing.assert_array_equal(first, X.clip(0))


def test_bare_name_stays_with_version_one(name, monkeypatch):
    traced, backend = tm.trace_module(F.relu, X), tm.register_backend(name)
    monkeypatch.setattr(F.relu, "version", 2)
    backend.kernel("relu")(np.negative)
    with pytest.raises(tm.BackendError, match="is for version 1, not 2"):
        traced.with_backend(name)(X)
    backend.kernel(F.relu)(np.abs)
    np.testing.assert_array_equal(traced.with_backend(name)(X), abs(X))


def test_mistakes_are_backend_errors(name, traced):
    backend = tm.register_backend(name)
    backend.kernel("relu")(np.abs)
    mistakes = {
        "already registered": lambda: tm.register_backend(name),
        "'torch' is already": lambda: tm.register_backend("torch"),
        "must be a string": lambda: tm.register_backend(""),
        "no backend 'nowhere'; there are .*numpy": lambda: tm.register_backend(f"{name}_2", fallback="nowhere"),
        "by its name": lambda: traced.with_backend(backend),
        "already has a kernel for relu": lambda: backend.kernel(F.relu.schema)(np.abs),
        "no op 'rellu'": lambda: backend.kernel("rellu"),
        "no op <ufunc": lambda: backend.kernel(np.tanh),
        "today's schema": lambda: backend.kernel("tanh(Tensor y) -> Tensor"),
        "must be a function": lambda: backend.kernel("tanh")(3),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(tm.BackendError, match=message):
            mistake()


@pytest.fixture
def offer(name, tmp_path, monkeypatch):
    def install(source, attribute=""):
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[tracedmodule.backends]\n{name} = {name}{attribute}\n")
        register = f"tm.register_backend({name!r}, fallback='numpy').kernel('relu')(abs)"
        (tmp_path / f"{name}.py").write_text(f"import tracedmodule as tm\ndef register(): {register}\n{source}")
        monkeypatch.syspath_prepend(tmp_path)

    return install


@pytest.mark.parametrize("package", [("register()",), ("", ":register")])
def test_entry_point_is_loaded_when_its_name_is_asked_for(name, traced, offer, package):
    offer(*package)
    with pytest.raises(tm.BackendError, match=name):
        traced.with_backend("nowhere")
    assert name not in sys.modules
    np.testing.assert_allclose(traced.with_backend(name)(X), np.tanh(abs(X)))


@pytest.mark.parametrize(("source", "message"), [("register(); 1 / 0", "ZeroDivisionError"), ("", "did not call")])
def test_broken_entry_point_leaves_no_backend(name, traced, offer, source, message):
    offer(source)
    for _ in range(2):
        with pytest.raises(tm.BackendError, match=message):
            traced.with_backend(name)


def test_missing_extra_gives_its_install_command():
    program = """
import sys, pytest, numpy as np, tracedmodule as tm
sys.modules.update(torch=None, onnx=None, onnxruntime=None)
traced = tm.trace_module(np.tanh, np.ones(2))
for extra, action in [
    ("torch", lambda: traced.with_backend("torch")),
    ("torch", lambda: tm.to_torch(traced)),
    ("onnx", lambda: traced.with_backend("onnxruntime")),
    ("onnx", lambda: tm.to_onnx(traced, None)),
]:
    assert f"pip install 'tracedmodule[{extra}]'" in str(pytest.raises(tm.BackendError, action).value)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
