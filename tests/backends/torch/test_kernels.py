"""Every torch kernel has the right gradient, and leaves the device to its tensors."""

import attrs
import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.ops.table import OPS
from tracedmodule.testing.op_suite import cases

torch = pytest.importorskip("torch")
NAMES = [name for name, op in OPS.items() if not op.host]


def smooth_case(name):
    """The op's first float64 case, on fresh numbers where its own hold infinities or sit on kinks."""
    case = next((case for case in cases(name) if "-float64-" in case.id), None)
    if case and case.op.rule.__module__.endswith(("elementwise", "reduction", "layout")):
        rng = np.random.default_rng(0)

        def fresh(x):
            floats = isinstance(x, np.ndarray) and x.dtype.kind == "f"
            return rng.uniform(0.1, 0.9, x.shape) + (name == "arccosh") if floats else x

        case = attrs.evolve(case, args=tuple(map(fresh, case.args)))
    return case


def differentiable(name):
    case = smooth_case(name)
    has_floats = case and all(any(x.dtype.kind in "fc" for x in side) for side in (case.inputs(), case.expected()))
    return has_floats and name not in ("detach", "floor_divide", "astype", "bitcast", "eigh", "cholesky")


@pytest.mark.parametrize("name", list(filter(differentiable, NAMES)))
def test_gradient_agrees_with_finite_differences(name):
    if name == "nextafter" and torch.__version__ < "2.13":
        pytest.skip("an older torch may have no derivative for it")
    case = smooth_case(name)
    model = tm.to_torch(case.module())
    inputs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in case.inputs()]
    assert torch.autograd.gradcheck(lambda *xs: model(*xs)[name == "svd"], inputs, fast_mode=True)


@pytest.mark.parametrize("name", ["eigh", "cholesky"])
def test_gradient_of_a_symmetric_factorisation(name):
    case = smooth_case(name)
    model, x = tm.to_torch(case.module()), torch.tensor(case.inputs()[0], requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: model(x @ x.mT)[0], [x], fast_mode=True)


def test_only_the_last_of_repeated_writes_gets_a_gradient():
    traced = tm.trace_module(lambda v: tm.functional.index_put(np.zeros(3), [np.array([1, 1, 2])], v), np.ones(3))
    values = torch.ones(3, dtype=torch.float64, requires_grad=True)
    tm.to_torch(traced)(values).sum().backward()
    assert values.grad.tolist() == [0, 1, 1]


# The size of nonzero's result depends on values, and the other two take no tensor to say where they are.
@pytest.mark.parametrize("name", sorted(set(NAMES) - {"nonzero", "full", "arange"}))
def test_kernel_stays_on_the_device_of_its_tensors(name):
    case = cases(name)[0]
    results = tm.to_torch(case.module())(*(torch.tensor(x).to("meta") for x in case.inputs()))
    assert [(x.device.type, x.shape) for x in results] == [("meta", x.shape) for x in case.expected()]
