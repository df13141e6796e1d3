"""A seeded slice of the conformance run, held to what the docs' table says of each operator."""

import random
import re
from pathlib import Path

import pytest

from tests.conformance.samples import OPERATORS
from tests.conformance.verdicts import judge

PAGE = Path(__file__).parents[2] / "docs" / "torch-ops.md"


def documented():
    sections = PAGE.read_text().split("\n### ")[1:]
    return {name: text.partition("\n")[0].lower() for text in sections for name in re.findall("`(.+?)`", text)}


def test_the_table_lists_every_operator():
    assert documented().keys() == OPERATORS.keys()


@pytest.mark.parametrize("name", random.Random(0).sample(sorted(OPERATORS), 12))
def test_an_operator_has_the_verdict_that_the_table_gives(name):
    result = judge(name)
    assert result["verdict"] == documented()[name] != "wrong", result
