"""What reaches a terminal or a pipe. Much of this shows only in a process of its own."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import X

pytestmark = pytest.mark.usefixtures("net")
COMMAND = [sys.executable, "-m", "tracedmodule"]
HOSTILE = "\x1b]0;title\x07\x9b2J\r\x7f\u202e\nforged line"


def test_help_imports_no_numpy():
    process = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True)
    assert b"Usage: tracedmodule" in process.stdout
    assert b"numpy" not in process.stderr


@pytest.mark.parametrize("words", ["inspect --graph", "inspect --json", "run", "verify", "diff net.tm", "run -i a b"])
def test_names_and_metadata_reach_the_terminal_as_text(command, words):
    inner = type(HOSTILE, (tm.nn.Module,), {"forward": lambda self, x: {HOSTILE: x + 1}})
    traced = tm.trace_module(tm.nn.Sequential({HOSTILE: inner()}), X)
    tm.save(traced, HOSTILE, metadata={HOSTILE: HOSTILE}, examples=[((X,), {})])
    status = {"diff net.tm": 1, "run -i a b": 2}.get(words, 0)
    lines = command(*words.split(), HOSTILE, status=status).output.split("\n")
    assert any("forged" in line for line in lines)
    assert all(line.isprintable() and not line.startswith("forged") for line in lines)


def test_json_keeps_every_character(command):
    metadata = {"text": HOSTILE + "模型\U0001f600"}
    tm.save(tm.load("net.tm"), "text.tm", metadata=metadata)
    assert json.loads(command("inspect", "text.tm", "--json").stdout)["metadata"] == metadata


def test_a_name_need_not_be_utf8(command):
    name = os.fsdecode(b"caf\xe9.tm")
    assert r"caf\udce9.tm: No such file" in command("inspect", name, status=2).stderr


def test_a_terminal_need_not_be_utf8():
    tm.save(tm.load("net.tm"), "text.tm", metadata={"name": "é模"})
    output = subprocess.check_output([*COMMAND, "inspect", "text.tm"], env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert b"\xe9\\u6a21" in output


def test_a_closed_pipe_is_quiet_and_is_not_a_difference():
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run([*COMMAND, "diff", "net.tm", "net.tm"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process.returncode, process.stderr) == (141, b"")


@pytest.mark.parametrize(("file", "status"), [("net.tm", 0), ("absent.tm", 2)])
def test_a_closed_stderr_leaves_the_status_alone(file, status):
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run([*COMMAND, "run", file], stdout=subprocess.DEVNULL, stderr=writer)
    os.close(writer)
    assert process.returncode == status


def test_a_terminal_sees_progress_and_ctrl_c_loses_nothing():
    Path("slow.py").write_text("import time\ndef model(x):\n    time.sleep(120)")
    before = Path("net.tm").read_bytes()
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "trace", "slow.py:model", "-i", "x.npy", "-o", "net.tm"],
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    ) as process:
        os.close(terminal)
        shown = b""
        while b"tracing (" not in shown:
            shown += os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        while b"interrupted" not in shown:
            shown += os.read(screen, 1000)
    os.close(screen)
    assert process.returncode == 130
    assert b"Traceback" not in shown
    assert Path("net.tm").read_bytes() == before


def test_a_warning_is_one_line(command):
    Path("warns.py").write_text("import warnings\nwarnings.simplefilter('always')\nwarnings.warn('mind the gap')")
    np.save("x.npy", X)
    assert command("run", "net.tm", "-i", "x.npy", "--code", "warns.py").stderr == "warning: mind the gap\n"
