import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

torch = pytest.importorskip("torch")

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import assert_same, rand, trace  # noqa: E402


def by_executor(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def by_pool(work):
    with ThreadPool(1) as pool:
        return pool.apply(work)


def by_thread(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


def by_queue(work):
    jobs = queue.Queue()
    answer = ThreadPoolExecutor(1).submit(lambda: jobs.get(timeout=0.2)())
    jobs.put(work)
    return answer.result()


@pytest.mark.parametrize("elsewhere", [by_executor, by_pool, by_thread, by_queue])
def test_another_thread_may_work_on_anything_but_a_traced_tensor(elsewhere):
    with pytest.raises(tm.TraceError, match=r"test_threads\.py:\d+: .*another thread"):
        trace(lambda x: x * elsewhere(lambda: float(x.max())), rand(3))

    def model(x):
        return x * elsewhere(lambda: 2.0)

    assert_same(trace(model, rand(3)), model, rand(4))
