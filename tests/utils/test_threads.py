import gc
import os
import signal
import threading

import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.graph import attribute_hook
from tracedmodule.graph.module_base import Owner
from tracedmodule.runtime import calling, observers
from tracedmodule.utils.garbage_collection import collector_paused
from tracedmodule.utils.threads import fork_safe_lock, usable_cores

ONE = np.ones(1, "f4")
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")


def holds_in_child(test):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            os._exit(0 if test() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@forks
def test_no_lock_pause_or_hook_of_another_thread_outlives_a_fork(scaler):
    model, entered, forked = tm.loads(tm.dumps(scaler(3))), threading.Event(), threading.Event()

    def hold_everything():
        with attribute_hook.member_reads(), attribute_hook._lock, calling.planning, observers._installing:  # noqa: SIM117
            with collector_paused():
                entered.set()
                forked.wait()

    def child():
        is_clean = gc.isenabled() and "__getattribute__" not in vars(Owner)
        with tm.profile():
            return is_clean and model(ONE)[0] == 3

    thread = threading.Thread(target=hold_everything)
    thread.start()
    entered.wait()
    try:
        assert holds_in_child(child)
    finally:
        forked.set()
        thread.join()


@forks
def test_the_thread_that_forks_keeps_its_own():
    with (lock := fork_safe_lock()), collector_paused():
        assert holds_in_child(lambda: lock.release() is None and not gc.isenabled())


def test_saving_loading_and_the_digests_need_no_thread(scaler, tmp_path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    tm.save(scaler(3), tmp_path / "a.tm")
    assert tm.load(tmp_path / "a.tm")(ONE)[-1] == 3
    damaged = bytearray((tmp_path / "a.tm").read_bytes())
    damaged[15_000] ^= 1
    with pytest.raises(tm.CorruptFileError, match="digest"):
        tm.loads(damaged)


@pytest.mark.parametrize(("setting", "cores"), [("2", 2), (" 3,1", 3), ("9", 4), ("", 4), ("0", 4), ("many", 4)])
def test_usable_cores_obey_the_affinity_and_omp_num_threads(setting, cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 4, 6}, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert usable_cores() == cores
