"""Whole pieces of model code, traced at one length and run from the file at others."""

import contextlib

import pytest

import tracedmodule as tm
from tests.against_numpy import check
from tests.tracing import models


@pytest.mark.parametrize("function", models.ANY_LENGTH, ids=lambda function: function.__name__)
def test_runs_at_any_length(function):
    check(function, [(4, 6), (4, 6), (3, 6), (9, 6)])


@pytest.mark.parametrize("function", models.GUARDED, ids=lambda function: function.__name__)
def test_is_right_or_raises(function):
    for rows in (4, 3, 9):
        with contextlib.suppress(tm.GuardError):
            check(function, [(4, 6), (rows, 6)])
