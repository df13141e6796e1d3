"""Capturing the results of draws, and feeding them to a run."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import assert_same
from tests.random_models import every_draw, in_subgraphs, noise, recorded
from tracedmodule.ops.generator import capturing, feeding

X = np.zeros(4, "f4")


@pytest.mark.parametrize("function", [every_draw, in_subgraphs])
def test_a_graph_that_is_fed_a_functions_draws_gives_its_answer(function):
    with capturing() as values:
        want = function(X)
    with feeding(values):
        assert_same(recorded(function)(X), want)


@pytest.mark.parametrize(("values", "message"), [([], "more often"), ([X[:3]], "shape"), ([X, X], "makes 1 random")])
def test_draws_that_do_not_fit_are_refused(values, message):
    with pytest.raises(tm.TraceError, match=message), feeding(values):
        recorded(noise)(X)
