"""The backend whose weights are constants that ONNX Runtime's optimiser sees."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.backends.onnx.running import on_frozen
from tests.models import weights
from tracedmodule.backends.program import Program, new_var
from tracedmodule.backends.registry import get_backend
from tracedmodule.ops import dispatch
from tracedmodule.ops.table import OPS
from tracedmodule.ops.types import type_of
from tracedmodule.runtime.lowering import Lowering
from tracedmodule.testing.op_suite import cases

FROZEN = "onnxruntime-frozen"
X = weights(3, 40)


def with_weights(case) -> Program:
    """The case as a program whose one input is the first tensor. The others are weights."""
    first, *others = case.inputs()
    lowering = Lowering({id(array): f"weight{number}" for number, array in enumerate(others)})
    lowering.program.inputs = [new_var(type_of(first))]
    with dispatch.interpreting(lowering):
        lowering.program.outputs = list(case.call([*lowering.program.inputs, *others]))
    return lowering.program


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if not (op.host or op.random)])
def test_op_gives_the_reference_answers_with_weights(name):
    """An op of one tensor has no weight, so it is the same model as on "onnxruntime"."""
    found = [case for case in cases(name) if len(case.inputs()) > 1]
    for case in [case for case in found if case.id.split("-")[1] in ("float32", "bfloat16", "int32", "bool")]:
        try:
            run = get_backend(FROZEN)._compile(with_weights(case))
        except tm.BackendError:
            with pytest.raises(tm.BackendError):
                case.check("onnxruntime")
            continue
        results = run(case.inputs()[:1])
        problems = [case.difference(results, answer) for answer in case.answers()]
        assert not all(problems), f"{case}: {problems[0]}"


def test_the_public_op_suite_runs_on_it():
    tm.testing.check_backend(FROZEN, ["linear", "relu"])


@pytest.fixture
def layer():
    return tm.trace_module(tm.nn.Sequential(tm.nn.Linear(40, 30)), X)


def test_it_sees_load_state_dict(layer):
    frozen, weight, bias = layer.with_backend(FROZEN), weights(30, 40, seed=1), weights(30, seed=2)
    frozen(X)
    layer.load_state_dict({"0.weight": weight, "0.bias": bias})
    np.testing.assert_allclose(frozen(X), X @ weight.T + bias, 1e-4, 1e-4)


def test_it_keeps_its_own_copy_of_the_weights(layer):
    frozen, shared = layer.with_backend(FROZEN), layer.with_backend("onnxruntime")
    before, _ = frozen(X), shared(X)
    layer[0].weight[...] = layer[0].bias[...] = 0
    np.testing.assert_array_equal(frozen(X), before)
    assert before.any() and not shared(X).any()


def test_results_are_the_callers_own():
    table = weights(30, 40)
    frozen = tm.trace_module(lambda x: (x, table, table, x + 1), X).with_backend(FROZEN)
    for result in frozen(given := X.copy()):
        result[...] = 7
    for got, want in zip(frozen(given), (X, table, table, X + 1), strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_broken_guard_is_named():
    traced = tm.trace_module(lambda x: x + 1 if x.sum() > 0 else x, abs(X))
    with pytest.raises(tm.GuardError):
        on_frozen(traced, -abs(X))
