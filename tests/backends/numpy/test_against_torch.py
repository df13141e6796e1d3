"""The kernels that NumPy has no function for, against torch's own."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from tests.backends.numpy import numpy_reference
from tests.backends.numpy.checks import assert_close, call_as_kernel
from tests.backends.numpy.torch_reference import REFERENCE
from tracedmodule.ops import dtypes
from tracedmodule.ops.table import OPS
from tracedmodule.testing.op_suite import Case, cases

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def to_torch(x):
    """torch lacks many kernels for half precision and short integers, so those are widened."""
    wide = np.float32 if dtypes.is_half(x.dtype) else np.int64 if x.dtype.kind in "iu" else x.dtype
    return torch.from_numpy(np.array(x, wide))


def check(case, slack=1):
    ours = case.expected()
    args = case.op.map_values(case.op.with_tensor_operands(case.args), to_torch)
    theirs = [t.resolve_conj().numpy() for t in call_as_kernel(REFERENCE[case.op.name], case.op, args)]
    theirs = [t.astype(o.dtype) for t, o in zip(theirs, ours, strict=True)]
    try:
        assert_close(case.comparable(ours), case.comparable(theirs), slack)
    except AssertionError as error:
        error.add_note(f"{case.id}: {case.op.map_values(case.args, np.shape)}")
        raise


def check_call(op, *args, slack=4, **kwargs):
    check(Case(op.name, op, op.bind(args, kwargs)), slack)


def test_every_op_has_an_independent_answer():
    assert {*REFERENCE, *numpy_reference.REFERENCE} == {name for name, op in OPS.items() if not op.host}


@pytest.mark.parametrize("name", REFERENCE)
def test_agrees_with_torch(name):
    for case in cases(name):
        check(case)
