"""Kernels that run in blocks on threads."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import weights
from tracedmodule.backends.numpy import blas_threads, parts, products
from tracedmodule.ops.table import OPS
from tracedmodule.testing.op_suite import cases, empty_cases, refusals

F = tm.functional
THREADED = "matmul linear conv conv_transpose attention softmax log_softmax layer_norm rms_norm group_norm batch_norm"


@pytest.mark.parametrize("name", [*THREADED.split(), *(name for name, op in OPS.items() if op.elementwise)])
def test_the_op_suite_passes_in_small_blocks(name, request):
    found = [case for case in cases(name) if case.id.split("-")[1] in ("float32", "float16", "int32")]
    found += empty_cases(name) if name in THREADED.split() else []
    answers = [case.answers() for case in found]
    request.getfixturevalue("small_blocks")
    for case, wanted in zip(found, answers, strict=True):
        model = case.module(dynamic=True)
        for layout in case.layouts:
            results = model(*map(layout, case.inputs(dynamic=True)))
            assert not all(case.difference(results, answer) for answer in wanted), case
    for case in refusals(name):
        case.check_refused("numpy")


def block(x):
    """Every kind of kernel that uses threads, and a product with a vector."""
    x = F.relu(F.conv(x, weights(96, 16, 3, 3) / 12, padding=1))
    x = F.conv(x, weights(96, 1, 3, 3) / 3, padding=1, groups=96)
    heads = F.layer_norm(x.reshape(-1, 3, 32, 1024).mT)
    rows = F.gelu(F.attention(heads, heads, heads) * 2 + 1).reshape(-1, 768)
    return F.softmax(F.linear(rows, weights(1001, 768) / 28)), F.linear(rows[:1], weights(1001, 768))


@pytest.fixture(scope="module")
def model():
    return tm.trace_module(block, weights(1, 16, 32, 32))


@pytest.fixture
def image(monkeypatch):
    monkeypatch.setattr(parts, "CORES", 4)
    monkeypatch.setattr(parts, "usable_cores", lambda: 4)
    return weights(2, 16, 32, 32, seed=1)


@pytest.fixture
def blas():
    setting = blas_threads.setting()
    if setting is None:
        pytest.skip("NumPy does not use OpenBLAS")
    before = setting.get()
    setting.set(2)
    yield setting
    setting.set(before)


def bits(results):
    return [result.tobytes() for result in results]


def test_any_number_of_threads_gives_the_same_bits(model, image, monkeypatch):
    want = bits(model(image))
    for count in (1, 2, 3):
        monkeypatch.setattr(parts, "usable_cores", lambda count=count: count)
        assert bits(model(image)) == want


def test_calls_at_once_give_the_same_bits_and_leave_blas_as_it_was(model, image, blas):
    want = bits(model(image))
    with ThreadPoolExecutor(3) as pool:
        assert all(bits(got) == want for got in pool.map(model, [image] * 6))
    assert blas.get() == 2


def test_a_call_that_has_used_our_threads_leaves_those_of_blas_asleep(image, blas, monkeypatch):
    """They would spin through the next call."""
    woken = []
    monkeypatch.setattr(products, "_with_vector", lambda x, y: woken.append(y.shape) or x @ y)
    row, weight = weights(1, 768), weights(1001, 768)
    after_threads = tm.trace_module(lambda x, row: (block(x)[0], F.linear(row, weight)), image, row)
    alone = tm.trace_module(lambda row: F.linear(row, weight), row)
    woken.clear()
    np.testing.assert_allclose(after_threads(image, row)[1], row @ weight.T, atol=1e-3)
    assert not woken
    np.testing.assert_allclose(alone(row), row @ weight.T, atol=1e-3)
    assert woken == [(768, 1001)]


def test_blas_has_one_thread_in_a_part_and_its_own_after_an_error(blas):
    with pytest.raises(ZeroDivisionError):
        parts.in_parallel(lambda _: 1 / (blas.get() - 1), range(2))
    assert blas.get() == 2


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_during_a_call_can_call_too(model, image, blas):
    want, inside, forked = bits(model(image)), threading.Event(), threading.Event()

    def child():
        assert blas.get() == 2
        assert bits(model(image)) == want

    busy = threading.Thread(target=parts.in_parallel, args=(lambda _: (inside.set(), forked.wait(60)), range(4)))
    busy.start()
    inside.wait(60)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    forked.set()
    busy.join()
    process.join(120)
    assert process.exitcode == 0


@pytest.mark.parametrize("seed", range(40))
def test_products_of_any_shape_and_layout(seed, small_blocks):
    rng = np.random.default_rng(seed)
    rows, depth, columns = rng.integers(1, [14, 9, 40])
    left, right = [(), (), (2,), (3, 1)][seed % 4], [(), (), (), (1,), (2,)][seed % 5]
    x, y = weights(*left, rows, depth), weights(*right, columns, depth, seed=1).mT
    for each in (y, y.copy()):
        np.testing.assert_allclose(F.matmul(x, each), x @ y, 1e-5, 1e-5, strict=True)
    if not right:
        np.testing.assert_allclose(F.linear(x, y.T, y[0]), x @ y + y[0], 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("seed", range(60))
def test_convolutions_of_any_shape(seed, request):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    if seed % 3:
        request.getfixturevalue("small_blocks")
    taps, stride, padding, dilation = (
        tuple(rng.integers(*span, 2).tolist()) for span in ((1, 5), (1, 4), (0, 6), (1, 3))
    )
    groups, filters = [(4, 4), (4, 4), (1, 90), (2, 6)][seed % 4]
    x = weights(*rng.integers([1, 4, 8, 8], [3, 5, 14, 14]))
    x.flat[seed] = np.nan  # which must reach only its own windows
    arrays = x, weights(filters, 4 // groups, *taps, seed=1), weights(filters, seed=2)
    want = torch.conv2d(*(torch.from_numpy(each).double() for each in arrays), stride, padding, dilation, groups)
    np.testing.assert_allclose(F.conv(*arrays, stride, padding, dilation, groups), want, 1e-4, 1e-4)


def test_padding_a_large_tensor():
    x = weights(3, 250, 200)
    np.testing.assert_array_equal(
        F.pad(x, (0, 1, 2), (1, 0, 3), value=7), np.pad(x, [(0, 1), (1, 0), (2, 3)], constant_values=7)
    )
