import re

import pytest

import tracedmodule as tm
from fixtures import reference, surface


def test_nothing_that_programs_may_use_has_changed():
    assert list(surface.breaches(surface.read())) == []


def test_new_names_are_deliberate_and_in_the_reference():
    assert surface.describe() == surface.read(), "record the new surface with `make fixtures`"
    assert reference.PAGE.read_text() == reference.render(), "write the reference again with `make fixtures`"


def test_the_reference_describes_every_name_and_member():
    page = reference.render()
    assert re.findall(r"^\|.*\| +\|$|^### .*\n\n(?=#)", page, re.MULTILINE) == []


def test_the_lazy_names_are_the_listed_ones():
    assert sorted(tm.__all__) == sorted([*tm._SUBMODULES, *tm._HOME_OF])


@pytest.mark.parametrize(
    ("replacement", "breaks"),
    [
        (lambda f, *, tolerance=None, progress=False: 0, False),
        (lambda f, *, tolerance=None, progress: 0, True),
        (lambda f, *, tolerance=0.1: 0, True),
        (lambda path, *, tolerance=None: 0, True),
    ],
)
def test_only_an_optional_parameter_may_be_added(monkeypatch, replacement, breaks):
    monkeypatch.setattr(tm, "verify", replacement)
    assert bool(list(surface.breaches(surface.read()))) == breaks
