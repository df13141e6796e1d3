import pytest

from tracedmodule.utils.call_stack import with_room


def test_the_call_gets_its_arguments_and_may_nest():
    def factorial(n, *, function=1):
        return with_room(factorial, n - 1, function=function * n) if n else function

    assert with_room(factorial, 5) == 120


def test_endless_recursion_is_still_pythons_own_error():
    def endless():
        return endless()

    with pytest.raises(RecursionError):
        with_room(endless)
