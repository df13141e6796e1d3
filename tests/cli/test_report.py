import numpy as np

import tracedmodule as tm
from tests.models import X
from tracedmodule.cli import report


def lines_of(model):
    tm.save(tm.trace_module(model, X), "model.tm", metadata={"card": "long " * 100})
    return [" ".join(line.split()) for line in report.summary(tm.inspect("model.tm")).splitlines()]


def test_only_modules_that_are_alike_are_shown_once():
    model = tm.nn.Sequential(*(tm.nn.Sequential(tm.nn.Linear(6, size)) for size in (6, 6, 6, 2)))
    lines = lines_of(model)
    assert lines[lines.index("Modules") + 1 :] == [
        "(top) Sequential 560 B",
        "0 to 2 (each) Sequential 168 B",
        "0 Linear 168 B",
        "3 Sequential 56 B",
        "0 Linear 56 B",
    ]


def test_the_summary_has_the_signature_the_guards_and_the_needed_code():
    scaled = tm.wrap(lambda x: x * 2, name="report.scaled", version=3)
    lines = lines_of(lambda x: np.tanh(scaled(x)) if x.shape[0] > 1 else x)
    assert lines[lines.index("Signatures") + 1].startswith("forward(x: float32[x_0, ")
    assert "x.shape[0] > 1" in lines[lines.index("Guards") + 1]
    assert "Trace again" not in lines[lines.index("Guards") + 1]
    assert lines[lines.index("Metadata") + 1].endswith("... (500 characters)")
    assert {"function report.scaled version 3", "tanh version 1 1"} <= set(lines)
