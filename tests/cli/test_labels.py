import numpy as np
import pytest

from tracedmodule.cli import labels

OUTPUTS = {"logits": np.log([[1.0, 3.0]])}


@pytest.mark.parametrize(
    ("problem_type", "table"),
    [
        (None, "0.7500  b\n0.2500  a"),
        ("multi_label_classification", "0.7500  b\n0.5000  a"),
        ("regression", "1.0986  b\n0.0000  a"),
    ],
)
def test_scores_follow_the_kind_of_problem(problem_type, table):
    assert labels.best(OUTPUTS, {"labels": '["a", "b"]', "problem_type": problem_type}) == [table]


@pytest.mark.parametrize("metadata", [{}, {"labels": "cats and dogs"}, {"labels": '["a"]'}, {"labels": "2"}])
def test_a_model_that_is_no_classifier_gets_no_table(metadata):
    assert labels.best(OUTPUTS, metadata) == []
