"""One op suite on every backend. A gap must be among the limits in docs/backends.md, and a limit must be a gap."""

import functools
import math
import re
from pathlib import Path

import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.ops.table import OPS
from tracedmodule.testing.op_suite import cases, empty_cases, expanding_cases, long_cases, refusals
from tracedmodule.testing.op_suite.examples import EXPANDING

DOCS = Path(__file__).parents[2] / "docs" / "backends.md"
NAMES = [name for name, op in OPS.items() if not op.host]
long_cases_of = functools.lru_cache(maxsize=1)(long_cases)  # the backends take turns on one op


def documented_limit(backend, name):
    """ "All", "Some", "Complex" or None, and whether every case of those dtypes is meant."""
    rows = re.findall(rf"^\| `{backend}` \| (.*) \| (All|Some|Complex)\b", DOCS.read_text(), re.MULTILINE)
    return next(((dtypes, " with " not in ops) for ops, dtypes in rows if f"`{name}`" in ops), (None, False))


def is_complex(case):
    return any(np.iscomplexobj(x) for x in case.inputs())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("backend", ["numpy", "torch", "onnxruntime"])
def test_op_gives_the_reference_answers(backend, name):
    pytest.importorskip(backend)
    limit, certain = documented_limit(backend, name)
    lacking, all_cases = [], cases(name)
    usual = all_cases[0].id.split("-")[1]
    for case in all_cases:
        try:
            # Sizes and dtypes are handled apart, so one dtype is enough for dynamic sizes.
            for dynamic in (False, True) if f"-{usual}-" in case.id else (False,):
                case.check(backend, dynamic)
        except tm.BackendError as error:
            assert case.op.schema in str(error), f"{case}: {error}"
            lacking.append(case)
        except Exception as error:
            error.add_note(f"in the case {case}")
            raise
    covered = [case for case in all_cases if limit in ("All", "Some") or (limit == "Complex" and is_complex(case))]
    assert set(lacking) <= set(covered), "docs/backends.md does not list this limit"
    assert lacking or not certain, "docs/backends.md lists a limit that is gone"
    if limit != "All":
        for case in refusals(name):
            case.check_refused(backend)


def check_each(backend, found, dynamic=(False,)):
    for case in found:
        try:
            for each in dynamic:
                case.check(backend, each)
        except tm.BackendError:
            assert documented_limit(backend, case.op.name)[0], "docs/backends.md does not list this limit"
        except Exception as error:
            error.add_note(f"in the case {case}")
            raise


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("backend", ["numpy", "torch", "onnxruntime"])
def test_op_takes_empty_tensors(backend, name):
    pytest.importorskip(backend)
    found = empty_cases(name)
    most = 2 if OPS[name].elementwise else 12  # `check_backend` runs them all; here an even sample keeps the time down
    check_each(backend, found[:: math.ceil(len(found) / most) or 1], dynamic=(False, True))


@pytest.mark.parametrize("backend", ["numpy", "torch", "onnxruntime"])
@pytest.mark.parametrize("name", NAMES)
def test_op_takes_long_tensors(backend, name):
    pytest.importorskip(backend)
    check_each(backend, long_cases_of(name))


@pytest.mark.parametrize("name", EXPANDING)
def test_op_does_not_expand_its_input_on_numpy(name):
    for case in expanding_cases(name):
        case.check_memory("numpy")


@pytest.mark.parametrize("name", EXPANDING)
def test_op_does_not_expand_its_input_on_torch(name):
    """`tracemalloc` does not see torch's memory, so this looks at the largest tensor that a call makes."""
    torch = pytest.importorskip("torch")
    from torch.utils._python_dispatch import TorchDispatchMode

    class Sizes(TorchDispatchMode):
        largest = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                self.largest = max(self.largest, result.untyped_storage().nbytes())
            return result

    for case in expanding_cases(name):
        with Sizes() as sizes:
            case.check("torch")
        assert 0 < sizes.largest <= case.memory_limit(), case.id
