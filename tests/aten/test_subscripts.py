import itertools

import numpy as np
import pytest
import torch

from tests.aten.checks import arrays, randn
from tests.aten.programs import Ours, check_program, check_rejected, run
from tracedmodule import aten

MASK = torch.tensor([True, False, True])
PARTS = [-1, slice(1, None), None, ..., True, [0, 2], torch.tensor([[1], [-1]]), torch.tensor(1), MASK]
KEYS = [*PARTS, False, [], torch.tensor(False), MASK[:, None] & MASK, [[0, 1], [2, 0]], ()]
KEYS += [key for key in itertools.product(PARTS, repeat=3) if sum(part is ... for part in key) < 2][::2]


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
def test_reading_and_writing_with_every_kind_of_key():
    x = randn(3, 3, 3, 3)
    for key in KEYS:
        expected, handle = x[key], aten.Tensor(arrays(x))
        found = Ours().getitem(handle, key)
        np.testing.assert_array_equal(found.value, arrays(expected), str(key), strict=True)
        if expected.numel():
            is_view = expected.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
            assert (found.memory is handle.memory) == is_view, key
        for value in (2, expected * 3):
            written = x.clone()
            written[key] = value
            Ours().setitem(handle, key, value)
            np.testing.assert_array_equal(handle.value, arrays(written), str(key))


def test_keys_may_hold_sizes_and_tensors():
    def program(a, x):
        rows, y = a.size(x, 0), a.clone(x)
        best = a.argmax(a.select(x, 0, 0))
        a.setitem(y, (rows - 1, slice(None, best)), rows)
        a.setitem(y, a.gt(y, 1), 0.5)
        a.setitem(y, (..., [0, -1]), a.getitem(x, (None, slice(None), slice(2))))
        return y, a.getitem(x, (slice(rows // 2, None), best)), a.getitem(x, [0, rows - 1])

    check_program(program, (4, 5), (1, 2), (7, 3))


def test_an_index_past_the_end_raises():
    def program(a, x):
        y = a.clone(x)
        a.setitem(y, 2, 0)
        return y

    check_rejected(program, (3, 2), (2, 2))


@pytest.mark.parametrize(("key", "message"), [((0, 0, 0), "too many"), (slice(None, None, -1), "step"), (1.5, "float")])
def test_a_bad_key_is_named(key, message):
    with pytest.raises(aten.Unsupported, match=message):
        run(lambda a, x: a.getitem(x, key), np.ones((2, 2)))
