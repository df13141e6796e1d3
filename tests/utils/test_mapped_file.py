import os
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.utils.mapped_file import MappedFile, can_map

pytestmark = pytest.mark.skipif(not can_map(), reason="files are not mapped here")
ONE = np.ones(1, "f4")


@pytest.fixture
def live(scaler, tmp_path):
    for factor, name in ((1, "live.tm"), (2, "new.tm")):
        tm.save(scaler(factor), tmp_path / name)
        os.utime(tmp_path / name, (0, 0))
    time.sleep(0.02)  # a tick of the file system's clock
    return tmp_path / "live.tm"


def test_an_overwrite_that_keeps_the_size_and_the_time_is_found(live):
    model, original = tm.load(live), live.read_bytes()
    shutil.copy2(live.with_name("new.tm"), live)
    for _ in range(2):
        with pytest.raises(tm.CorruptFileError, match="overwritten"):
            model(ONE)
    live.write_bytes(original)
    assert model(ONE)[-1] == 1


def test_a_change_of_status_alone_costs_one_reading(live, monkeypatch):
    model = tm.load(live)
    model[0].weight[0] = 7  # the process's own copy of that page
    for change in (os.utime, lambda path: path.chmod(0o400), lambda path: os.link(path, f"{path}.2"), os.unlink):
        change(live)
        assert model(ONE)[:2].tolist() == [7, 1]
    monkeypatch.setattr(MappedFile, "_read", None)
    assert model(ONE)[0] == 7


def test_a_clock_that_counts_whole_seconds_is_not_trusted_at_first(live, monkeypatch):
    second = int(time.time()) * 10**9
    status = SimpleNamespace(st_size=live.stat().st_size, st_mtime_ns=second, st_ctime_ns=second)
    monkeypatch.setattr("time.time_ns", lambda: second + 10**8)
    monkeypatch.setattr("os.fstat", lambda descriptor: status)
    model = tm.load(live)
    live.write_bytes(live.with_name("new.tm").read_bytes())
    with pytest.raises(tm.CorruptFileError, match="overwritten"):
        model(ONE)
