import contextvars
import threading

import pytest

from tracedmodule.utils import thread_pool
from tracedmodule.utils.thread_pool import for_each


@pytest.fixture(autouse=True)
def new_pool(monkeypatch):
    monkeypatch.setattr(thread_pool, "_POOL", thread_pool._Pool())


def test_helpers_work_at_the_same_time_and_in_the_callers_context():
    setting, meeting, seen = contextvars.ContextVar("setting"), threading.Barrier(3), []
    setting.set("mine")
    for_each(lambda item: seen.append((item, setting.get(), meeting.wait(60))), range(3), 3)
    assert sorted(row[:2] for row in seen) == [(0, "mine"), (1, "mine"), (2, "mine")]


def test_the_earliest_items_error_is_raised_after_all_have_run():
    done = []

    def work(item):
        done.append(item)
        if item in (3, 7):
            raise ValueError(item)

    with pytest.raises(ValueError, match="3"):
        for_each(work, range(20), 4)
    assert sorted(done) == list(range(20))


def test_the_caller_does_everything_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    done = []
    for_each(done.append, range(5), 4)
    assert done == list(range(5))


def test_idle_helpers_end_and_new_ones_start(monkeypatch):
    monkeypatch.setattr(thread_pool, "_IDLE", 0.01)
    for _ in range(2):
        meeting, workers = threading.Barrier(2), set()
        for_each(lambda _, m=meeting, w=workers: (w.add(threading.current_thread()), m.wait(60)), range(2), 2)
        (helper,) = workers - {threading.current_thread()}
        helper.join(60)
        assert not helper.is_alive()
