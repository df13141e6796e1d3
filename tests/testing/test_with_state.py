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
    with pytest.raises(AssertionError, match="disagrees with the source"):
        GoldenModel(tmp_path / "a", update=False)(original, CHUNKS[0], further_inputs=FURTHER)
