import numpy as np
import pytest

import tracedmodule as tm
from tests.models import assert_same
from tests.stateful import CHUNKS, Stream, answers, stream
from tracedmodule.testing.golden import GoldenModel

FURTHER = [(chunk,) for chunk in CHUNKS[1:]]


def test_a_round_trip_starts_at_the_first_state_and_changes_no_state():
    model = stream()
    model(CHUNKS[0])
    loaded = tm.testing.assert_round_trip(model, CHUNKS[0], further_inputs=FURTHER)
    for each in (model, loaded):
        assert_same(answers(each, CHUNKS[1:]), answers()[1:])


def test_a_golden_file_is_compared_with_a_copy_of_the_original_call_by_call(tmp_path):
    GoldenModel(tmp_path / "a", update=True)(stream(), CHUNKS[0], further_inputs=FURTHER)
    original = Stream()
    golden = GoldenModel(tmp_path / "a", update=False)(original, CHUNKS[0], further_inputs=FURTHER)
    assert original.count == 0 and golden.history is None
    original.count = 1
    with pytest.raises(AssertionError, match="disagrees with the original model"):
        GoldenModel(tmp_path / "a", update=False)(original, CHUNKS[0], further_inputs=FURTHER)


def running_mean(decay=0.5):
    """A torch model with a buffer, an attribute that starts as None, and a counter."""
    torch = pytest.importorskip("torch")

    class RunningMean(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.tensor([2.0, -3.0]))
            self.register_buffer("level", torch.ones(2))
            self.last, self.count = None, 0

        def forward(self, x):
            result = (x - self.level) * self.gain + (0 if self.last is None else self.last)
            self.level.mul_(decay).add_(x.sum(0))
            self.last, self.count = x.mean(0), self.count + 1
            return result / self.count

    return RunningMean().eval(), [torch.from_numpy(chunk) for chunk in CHUNKS]


def test_a_torch_original_is_compared_call_by_call_and_keeps_its_state():
    model, chunks = running_mean()
    loaded = tm.testing.assert_round_trip(model, chunks[0], further_inputs=chunks[1:])
    assert (model.level.tolist(), model.last, model.count) == ([1, 1], None, 0)
    for chunk in chunks:
        np.testing.assert_allclose(loaded(chunk.numpy()), model(chunk).detach(), atol=1e-5)


@pytest.mark.parametrize("weights", [True, False])
def test_a_golden_file_notices_a_change_that_only_a_later_call_shows(tmp_path, weights):
    def check(decay, update=False):
        model, chunks = running_mean(decay)
        GoldenModel(tmp_path / "a", update)(model, chunks[0], further_inputs=chunks[1:], weights=weights)

    check(0.5, update=True)
    check(0.5)
    with pytest.raises(AssertionError, match=r"disagrees with .* on further input 1"):
        check(0.6)
