import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.graph.signature import Signature

A, B = np.ones(1), np.ones(2)


def model(ids, mask=None, types=None, *more, scale=2, **options): ...


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [((A,), {"types": B}), ((A, None, B), {}), ((), {"types": B, "ids": A}), ((A,), {"types": B, "scale": 2})],
)
def test_inputs_may_come_by_position_or_name_and_defaults_may_be_spelled_out(args, kwargs):
    signature, _ = Signature.of(model, (), {"types": B, "ids": A, "mask": None})
    assert list(map(id, signature.bind(args, kwargs))) == [id(A), id(B)]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((A, B), {"scale": 3}, "'types' is missing"),
        ((A, B, B), {"scale": 3}, "mask is a tensor, but the trace assumed None"),
        ((A,), {"types": B}, "scale is 2, but the trace assumed 3"),
        ((A,), {"types": B, "scale": 3, "typo": 1}, "'typo' was not traced"),
        ((A,), {"ids": A}, "both by position and by name"),
        ((A, None, B, B), {}, "4 positional arguments"),
    ],
)
def test_another_call_is_refused(args, kwargs, message):
    with pytest.raises(tm.GuardError, match=message):
        Signature.of(model, (A,), {"types": B, "scale": 3})[0].bind(args, kwargs)


def test_extra_arguments_and_nested_ones_have_names():
    signature, _ = Signature.of(model, ({"a": A}, None, None, [B]), {"extra": A})
    assert signature.input_names() == ["ids['a']", "more_0[0]", "extra"]


def test_the_order_of_keys_counts_only_where_the_source_depends_on_it():
    signature, _ = Signature.of(model, ({"a": A, "b": B},), {"p": 1, "q": 2})
    for args, kwargs in ((({"b": B, "a": A},), {"p": 1, "q": 2}), (({"a": A, "b": B},), {"q": 2, "p": 1})):
        assert signature.bind(args, kwargs)[0] is A
        with pytest.raises(tm.GuardError):
            signature.replace(ordered=True).bind(args, kwargs)
