import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("net")


@pytest.mark.parametrize(
    "line",
    [
        "view net.tm -o net.tm",
        "view net.tm -o ./symbolic.tm",
        "convert net.tm -o hard.tm",
        "run net.tm -o net.tm",
        "run net.tm -i x=x.npy -o x.npy",
        "trace weights/model.py:model -i x.npy -o weights/model.py",
        "trace weights -o weights/model.py",
    ],
)
def test_an_input_is_never_overwritten(command, line):
    os.symlink("net.tm", "symbolic.tm")
    os.link("net.tm", "hard.tm")
    os.mkdir("weights")
    Path("weights/model.py").write_text("model = abs")
    output = Path(line.split()[-1])
    before = output.read_bytes()
    assert "the command reads that file" in command(*line.split(), status=2).stderr
    assert output.read_bytes() == before


@pytest.mark.parametrize(
    ("output", "fault"), [(".", "it is a folder"), ("absent/a.html", "does not exist"), ("x.npy/a", "does not exist")]
)
def test_an_output_that_cannot_be_written_is_refused_before_any_work(command, output, fault):
    assert fault in command("trace", "absent.pt2", "-o", output, status=2).stderr


@pytest.mark.parametrize("output", ["new/", "-", ""])
def test_an_output_must_name_a_file(command, output):
    assert "name a file" in command("view", "net.tm", "-o", output, status=2).stderr
    assert sorted(os.listdir()) == ["net.tm", "x.npy"]


@pytest.mark.parametrize("line", ["run net.tm -o out.npy", "view net.tm -o other.tm", "trace a.pt2 -o model.ONNX"])
def test_an_output_may_not_have_the_name_of_another_format(command, line):
    assert "this command writes" in command(*line.split(), status=2).stderr
    assert sorted(os.listdir()) == ["net.tm", "x.npy"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_output_is_refused(command):
    os.mkdir("locked", 0o555)
    Path("kept.html").touch(0o444)
    for output in ("locked/a.html", "kept.html"):
        assert "read-only" in command("view", "net.tm", "-o", output, status=2).stderr


def test_a_failure_while_writing_leaves_the_old_file(command, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    Path("old").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    for name in ("run", "view"):
        assert "No space left on device" in command(name, "net.tm", "-o", "old", status=2).stderr
    assert Path("old").read_text() == "old"
    assert sorted(os.listdir()) == ["net.tm", "old", "x.npy"]
