import ml_dtypes
import numpy as np
import pytest

import tracedmodule as tm
from tests.models import Net, X, assert_same, traced_net
from tracedmodule.cli.calling import named_outputs, replayed_examples
from tracedmodule.cli.console import CommandError


def run(command, traced, *options):
    tm.save(traced, "model.tm")
    command("run", "model.tm", *options, "-o", "out.npz")
    return dict(np.load("out.npz"))


def test_nested_inputs_go_by_the_names_that_inspect_gives(command):
    traced = tm.trace_module(lambda batch, scale, y: batch["ids"] * scale - y, {"ids": X}, 3, X)
    np.savez("in.npz", **{"y": X[:2] + 1, "batch['ids']": X[:2]})
    assert_same(run(command, traced, "-i", "in.npz"), {"output": X[:2] * 3 - (X[:2] + 1)})


@pytest.mark.usefixtures("net")
def test_without_inputs_the_embedded_example_runs(command):
    assert "embedded example" in command("run", "net.tm", "-o", "out.npz").stderr
    assert_same(np.load("out.npz")["logits"], Net()(X)["logits"])


@pytest.mark.usefixtures("net")
@pytest.mark.parametrize("inputs", [[], ["y=x.npy"], ["x.npy", "x.npy"], ["x.npy", "x=x.npy"]])
def test_wrong_inputs_are_answered_with_the_right_ones(command, inputs):
    tm.save(traced_net(), "bare.tm")
    result = command("run", "bare.tm", *(f"--input={option}" for option in inputs), status=2)
    assert "takes the inputs (x: float32[?, " in result.stderr


@pytest.mark.usefixtures("net")
def test_an_array_is_not_cast(command):
    np.save("x.npy", X.astype("f8"))
    assert "float64" in command("run", "net.tm", "-i", "x.npy", status=2).stderr


def test_float32_stands_for_bfloat16(command):
    half = X.astype(ml_dtypes.bfloat16)
    np.save("x.npy", X)
    outputs = run(command, tm.trace_module(lambda x: x + x, half), "-i", "x.npy")
    assert_same(outputs, {"output": (half + half).astype("f4")})


def test_each_trace_and_method_can_be_run(command):
    class Pair(tm.nn.Module):
        def forward(self, x):
            return x + 1

        def decode(self, x):
            return x - 1

    model, ints = Pair(), np.arange(3)
    traced = tm.trace_module(model, X)
    tm.add_trace(traced, model.forward, ints)
    tm.add_trace(traced, model.decode, ints)
    np.save("x.npy", ints)
    assert_same(run(command, traced, "-i", "x.npy"), {"output": ints + 1})
    assert_same(run(command, traced, "-i", "x.npy", "--method", "decode"), {"output": ints - 1})


@pytest.mark.parametrize(
    ("result", "names"),
    [
        (X, ["output"]),
        ((X, None, 3, "text"), ["output.0", "output.2"]),
        ({"a": [X, X], "b": {"c": X}}, ["a.0", "a.1", "b.c"]),
        ({"a.b": X, "a": {"b": X}}, ["a.b", "a.b.1"]),
        ({"../../up": X}, ["__.._up"]),
    ],
)
def test_every_output_gets_a_name_of_its_own(result, names):
    assert list(named_outputs(result)) == names


def test_an_optimisation_that_changes_the_answer_is_refused():
    original = tm.loads(tm.dumps(tm.trace_module(lambda x: x + 1, X), examples=[((X,), {})]))
    with pytest.raises(CommandError, match="changes the result"):
        replayed_examples(original, tm.trace_module(lambda x: x + 2, X), None)
