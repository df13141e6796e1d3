import os
import sys
from pathlib import Path

import numpy as np
import pytest

import tracedmodule as tm

ONE = np.ones(1, "f4")


@pytest.fixture
def windows(monkeypatch, scaler):
    """As on Windows, a file that this process has open or mapped cannot be replaced."""
    if not os.path.isdir("/proc/self/fd"):
        pytest.skip("open files are found through /proc")
    tm.loads(tm.dumps(scaler(1)))  # so that nothing is imported for the wrong platform
    replace = os.replace

    def replace_unless_open(source, target):
        opened = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
        if {source, target} & opened or target in Path("/proc/self/maps").read_text():
            raise PermissionError(13, "Access is denied", source, None, target)
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_open)
    monkeypatch.setattr(sys, "platform", "win32")


def test_on_windows_a_large_model_can_be_saved_over_its_file(scaler, windows, tmp_path):
    tm.save(scaler(1), tmp_path / "a.tm")
    model = tm.load(tmp_path / "a.tm")
    tm.verify(tmp_path / "a.tm")
    tm.save(model, tmp_path / "a.tm")
    tm.save(scaler(2), tmp_path / "a.tm")
    assert (model(ONE)[0], tm.load(tmp_path / "a.tm")(ONE)[0]) == (1, 2)


def test_on_windows_a_save_waits_for_a_reader_and_then_gives_up_whole(scaler, windows, tmp_path, monkeypatch):
    path = tmp_path / "a.tm"
    tm.save(scaler(1), path)
    with open(path, "rb") as reader:
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        with pytest.raises(PermissionError, match="open in a program"):
            tm.save(scaler(2), path)
        assert (list(tmp_path.iterdir()), tm.load(path)(ONE)[0]) == ([path], 1)
        monkeypatch.setattr("time.sleep", lambda seconds: reader.close())
        tm.save(scaler(2), path)
    assert tm.load(path)(ONE)[0] == 2
