"""Every kernel against its op's contract, and the structural ones against plain NumPy."""

import numpy as np
import pytest

from tests.backends.numpy.checks import assert_close, call_as_kernel
from tests.backends.numpy.numpy_reference import REFERENCE
from tracedmodule.backends.numpy import BACKEND
from tracedmodule.backends.program import Step, new_var
from tracedmodule.ops.table import OPS
from tracedmodule.ops.types import admits, type_of
from tracedmodule.testing.op_suite import cases

NAMES = [name for name, op in OPS.items() if not op.host]


def run_step(op, args):
    """The results of the kernel that a plan would bind."""
    step = Step(op, op.map_values(args, lambda x: new_var(type_of(x))), (), None, "")
    return call_as_kernel(BACKEND._bind(step), op, args)


def awkward(x):
    """The same values as a NumPy scalar, or in a read-only array with gaps and with reversed axes."""
    if x.ndim == 0:
        return x[()]
    spread = np.zeros([2 * size for size in x.shape], x.dtype).T.copy().T[(slice(None, None, -2),) * x.ndim]
    spread[...] = x
    spread.flags.writeable = False
    return spread


@pytest.mark.parametrize("name", NAMES)
def test_results_have_the_rules_types_and_their_own_memory(name):
    for case in cases(name):
        args = case.op.with_tensor_operands(case.args)
        before = [x.tobytes() for x in case.inputs()]
        results = run_step(case.op, args)
        for inferred, result in zip(case.op.infer(args), results, strict=True):
            assert admits(inferred, type_of(result)), case.id
            if not case.op.view:
                assert not any(np.shares_memory(result, x) for x in case.inputs()), case.id
                assert np.isscalar(result) or result.flags.writeable, case.id
        assert [x.tobytes() for x in case.inputs()] == before, case.id


@pytest.mark.parametrize("name", NAMES)
def test_layout_in_memory_changes_nothing(name):
    for case in cases(name):
        results = run_step(case.op, case.op.map_values(case.op.with_tensor_operands(case.args), awkward))
        expected = case.expected()
        assert [result.dtype for result in results] == [result.dtype for result in expected], case.id
        assert_close(results, expected)


@pytest.mark.parametrize("name", REFERENCE)
def test_agrees_with_numpy(name):
    for case in cases(name):
        assert_close(case.expected(), call_as_kernel(REFERENCE[name], case.op, case.op.with_tensor_operands(case.args)))
