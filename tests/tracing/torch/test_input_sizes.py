import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.torch_versions import needs_torch  # noqa: E402
from tests.tracing.torch.models import assert_same, rand, trace  # noqa: E402

Dim = torch.export.Dim


def test_the_batch_of_a_batch_one_example_stays_dynamic():
    model = nn.Sequential(nn.Conv1d(1, 2, 3), nn.Flatten()).eval()
    traced = trace(model, rand(1, 1, 8))
    assert traced.graph.inputs[1].shape == (None, 1, None)
    for batch in (1, 3):
        assert_same(traced, model, rand(batch, 1, 11))


def test_an_example_that_loops_over_an_axis_of_size_one_keeps_that_size():
    def model(x):
        return torch.stack([row + number for number, row in enumerate(x)])

    traced = trace(model, rand(1, 3))
    assert traced.graph.inputs[1].shape == (1, None)
    assert_same(traced, model, rand(1, 5))


def test_an_axis_of_size_one_that_broadcasts_stays_so():
    def model(x, row):
        return x + row

    assert_same(trace(model, rand(2, 3), rand(1, 3)), model, rand(5, 4), rand(1, 4))


def test_dynamic_shapes_fixes_every_other_axis_and_keeps_bounds_and_equalities():
    def model(x, y):
        return x.sum() + y.sum()

    batch = Dim("batch", max=6)
    traced = tm.trace(model, (rand(2, 3), rand(4, 3)), dynamic_shapes={"x": {0: batch}, "y": {0: 2 * batch}})
    assert traced.graph.inputs[1].shape == (None, 3)
    assert_same(traced, model, rand(1, 3), rand(2, 3))
    for rows, message in [((7, 14), "<= 6"), ((3, 5), r"y\.shape\[0\]")]:
        with pytest.raises(tm.GuardError, match=message):
            traced(*(rand(count, 3) for count in rows))


@needs_torch("2.6")
def test_an_axis_that_must_vary_but_cannot_is_an_error():
    with pytest.raises(tm.TraceError, match=r"input\.shape\[1\].*only with 4"):
        tm.trace(nn.Linear(4, 2).eval(), (rand(2, 4),), dynamic_shapes=({1: Dim.DYNAMIC},))


def test_derived_sizes_are_guarded_though_no_axis_has_their_root():
    root = torch.export.Dim("half")
    traced = tm.trace(lambda x, y: (x * 2, y), (rand(8), rand(5)), dynamic_shapes=({0: 2 * root}, {0: root + 1}))
    assert traced(rand(6), rand(4))[0].shape == (6,)
    for sizes in [(7, 4), (6, 5)]:
        with pytest.raises(tm.GuardError):
            traced(*map(rand, sizes))
