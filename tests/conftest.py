import os
import signal
import threading

import pytest

pytest_plugins = ["pytester"]


@pytest.fixture(scope="session", autouse=True)
def run_folder(tmp_path_factory):
    """Name a folder that is this run's alone, and the same for all its processes."""
    own = tmp_path_factory.getbasetemp()
    os.environ["TRACEDMODULE_TEST_FOLDER"] = str(own.parent if "PYTEST_XDIST_WORKER" in os.environ else own)


@pytest.fixture
def press_ctrl_c():
    """A function that interrupts the test a moment later."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    yield threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start
    signal.signal(signal.SIGINT, before)
