import collections
import dataclasses
import enum
import pickle

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracedmodule as tm
from tracedmodule.graph import pytree, serde

Span = collections.namedtuple("Span", "index count")
Colour = enum.Enum("Colour", "RED BLUE")


@dataclasses.dataclass
class Result:
    logits: object
    rest: object


ATOMS = st.one_of(
    st.none(), st.booleans(), st.integers(-(2**70), 2**70), st.floats(), st.complex_numbers(), st.text(), st.binary()
)
TREES = st.recursive(
    ATOMS | st.builds(np.zeros, st.integers(0, 2)) | st.sampled_from([..., np.dtype("f2"), Colour.RED]),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
        st.dictionaries(st.text() | st.integers() | st.tuples(st.integers()), inner, max_size=3),
        st.builds(Span, inner, inner),
        st.builds(Result, inner, inner),
        st.builds(slice, inner, inner, inner),
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(TREES)
def test_a_saved_spec_matches_its_value_and_rebuilds_it(value):
    spec, leaves = pytree.flatten(value)
    saved = serde.decode(msgpack.unpackb(msgpack.packb(serde.encode(spec))))
    assert repr(saved) == repr(spec)
    for candidate in (value, pytree.fill(saved, leaves)):
        found = {}
        pytree.match(saved, candidate, "x", found)
        assert [id(found[number]) for number in range(len(found))] == list(map(id, leaves))


@pytest.mark.parametrize(
    ("traced", "given", "message"),
    [
        (1, True, "x is True, but the trace assumed 1"),
        (1, 1.0, "x is 1.0"),
        (0.0, -0.0, "x is -0.0"),
        (None, np.ones(2), "x is a tensor, but the trace assumed None"),
        ([1, 2], [1], "x is a sequence of 1"),
        ({"a": {"b": "on"}}, {"a": {"b": "off"}}, r"x\['a'\]\['b'\] is 'off'"),
        ({"a": 1}, {"a": 1, "b": 2}, "keys"),
        (Span(1, 2), Span(1, 3), "x.count is 3"),
        (Colour.RED, Colour.BLUE, "assumed Colour.RED"),
    ],
)
def test_what_a_model_could_tell_apart_does_not_match(traced, given, message):
    with pytest.raises(tm.GuardError, match=message):
        pytree.match(pytree.flatten(traced)[0], given, "x", {})


def test_results_come_back_without_their_classes():
    spec, leaves = pytree.flatten(Result(np.ones(1), Span(2, 3)))
    result = pickle.loads(pickle.dumps(pytree.fill(spec, leaves)))
    assert result.logits is result["logits"] is result[0] and list(result) == ["logits", "rest"]
    assert (result.rest.index, result.rest.count, result.rest._asdict()) == (2, 3, {"index": 2, "count": 3})
    assert result[-1] == (2, 3) and not hasattr(result, "loss")


def test_an_unknown_type_or_a_cycle_is_refused():
    with pytest.raises(tm.TraceError, match="a set cannot.*register_supported_type"):
        pytree.flatten([{1}])
    cycle = []
    cycle.append(cycle)
    with pytest.raises(tm.TraceError, match="limit of 100"):
        pytree.flatten(cycle)
