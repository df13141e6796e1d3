"""What no recorded output covers. Adapters run eagerly on arrays, so NumPy or plain Python is the reference."""

import numpy as np
import pytest

import tracedmodule as tm
import tracedmodule.functional  # gives the ops their kernels
from tests.compat.megengine.files import path_of, recorded
from tracedmodule.compat.megengine.adapters.elemwise import round_away
from tracedmodule.compat.megengine.adapters.registry import FUNCTIONS


def run(name, *args):
    return FUNCTIONS[name](*args).value


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_rounding_takes_halves_away_from_zero_and_nothing_else(dtype):
    halves = np.arange(-2050, 2050, 0.5).astype(dtype)
    x = np.concatenate([halves, *(np.nextafter(halves, np.array(end, dtype)) for end in (-np.inf, np.inf))])
    exact = x.astype("float64")
    np.testing.assert_array_equal(round_away(x), np.sign(exact) * np.floor(np.abs(exact) + 0.5))


def test_functions_newer_than_the_recordings():
    x = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
    np.testing.assert_allclose(run("einsum", "...ij,...kj", x, x), x @ x.mT, rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(FUNCTIONS["sort"](x, True, 1)[0].value, np.sort(x, 1)[:, ::-1])


def chain_of_boxes(count):
    left = np.arange(count, dtype="float32")
    return np.stack([left, left * 0, left + 2, left * 0 + 1], 1), -left


def test_nms_settles_a_chain_or_raises():
    np.testing.assert_array_equal(run("nms", *chain_of_boxes(32), 0.2), np.arange(0, 32, 2))
    with pytest.raises(tm.TracedModuleError, match="chains of up to 32"):
        run("nms", *chain_of_boxes(40), 0.2)


def test_an_observer_that_is_never_disabled_guards_its_range():
    model = tm.load(path_of("qat_sync"))
    model.load_state_dict({key: weight * 3 for key, weight in model.state_dict().items()})
    with pytest.raises(tm.GuardError, match="SyncMinMaxObserver"):
        model(*recorded("qat_sync", "in0"))


def test_a_label_out_of_range_is_an_error():
    with pytest.raises(IndexError):
        run("one_hot", np.array([3], "int32"), 3)
