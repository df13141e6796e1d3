"""Run `pytest --update-golden` once and commit `golden/`. From then on, plain `pytest` checks the file."""

import numpy as np
from model import Classifier

import tracedmodule as tm

EXAMPLE, LARGER = (np.random.default_rng(0).standard_normal((rows, 4), dtype="float32") for rows in (2, 7))


def test_round_trip():
    tm.testing.assert_round_trip(Classifier(), EXAMPLE, further_inputs=[(LARGER,)])


def test_golden(golden_model):
    golden_model(Classifier(), EXAMPLE, further_inputs=[(LARGER,)])
