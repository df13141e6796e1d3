from pathlib import Path

import numpy as np

import tracedmodule as tm
from tests.models import assert_same
from tests.stateful import CHUNKS, answers, stream


def test_the_commands_take_a_file_in_mid_stream(command):
    model = stream()
    model(CHUNKS[0])
    tm.save(model, "a.tm", examples=[((chunk,), {}) for chunk in CHUNKS])
    np.save("x.npy", CHUNKS[1])
    assert "history       float32[3, 2]  at first None" in command("inspect", "a.tm", "--graph").stdout
    command("view", "a.tm", "-o", "a.html")
    assert all(text in Path("a.html").read_text() for text in ("at first None", "state smooth.level"))
    command("convert", "a.tm", "--optimize", "-o", "b.tm")
    command("verify", "a.tm", "b.tm")
    command("diff", "a.tm", "a.tm", "-i", "x.npy")
    for inputs, answer in ((["-i", "x.npy"], answers()[1]), ([], answers()[0])):
        command("run", "b.tm", *inputs, "-o", "out.npz")
        assert_same(np.load("out.npz")["output"], answer)
