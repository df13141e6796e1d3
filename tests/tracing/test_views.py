"""Writes in place are seen through every view, or refused."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.against_numpy import check

X = np.ones((4, 6), "f4")
SHARED = np.zeros(6, "f4")


def write_through_a_row(x):
    y = x + 0
    row = y[0]
    row *= 3
    return y, row


def write_to_the_base_of_views(x):
    y = x + 0
    column, flipped = y[:, 1], y.T[::-1]
    y += x
    y[0] = 5
    return column, flipped


def write_through_views_of_views(x):
    y = x * 2
    left, right = np.split(y.T, 2)
    left[1:][::-1] = right[:-1]
    np.swapaxes(right, 0, 1)[0] += 1
    return y, left, right


def write_under_a_squeezed_view(x):
    y = x[:1] + 0
    row = y.squeeze()
    y += 1
    row[0] = 5
    return y, row


def write_over_the_source(x):
    y = x.copy()
    y[:, 1:] += y[:, :-1]
    y[0], y[-1] = y[-1], y[0]
    return y


def write_to_copies(x):
    y = x + 0
    copies = [y.copy(), np.array(y), y.astype("f4"), y.flatten(), +y, y[[0]], y.sum(axis=()), np.clip(y, None, 9)]
    for copy in copies:
        copy += 1
    return y, copies


def write_to_aliases(x):
    y = x + 0
    for alias in (np.asarray(y), y.astype("f4", copy=False), y.real, np.atleast_2d(y), y[...]):
        alias += 1
    return y


def add_to_a_scalar(x):
    total = x.sum()
    before = total
    total += 1
    return before, total


def fill_an_array_of_fixed_size(x):
    out = np.zeros((3, 2))
    row = out[1]
    out[2] = 7
    early = out + x[0, 0]
    row += x[0, :2]
    out[0, 0] = x.sum()
    out[2, 1] = 1
    return early, out, row


def change_a_constant_between_uses(x):
    scale, bare = np.ones(1), SHARED[:1].copy()
    first = x * scale + bare
    scale += 1
    bare += 5
    return first, x * scale + bare


def write_under_a_dynamic_view_of_a_constant(x):
    table = np.zeros(20)
    start = table[: len(x)]
    table[0] = 3
    return start


def write_through_a_reshape_of_new_zeros(x):
    out = np.zeros(x.shape)
    out.reshape(-1)[x.argmax()] = 1
    return out


def write_to_a_reshape_alone(x):
    y = (x * 2).reshape(len(x), 2, -1)
    y[:, 0] = 0
    return y


def accumulate_in_rows(x):
    out = np.zeros_like(x)
    for column in range(3):
        out[:, column] += x[:, column + 1]
        out[x > column] *= 2
    return out


def pad_by_nothing_in_the_example(x):
    return tm.functional.pad(x, (0, 0), (len(x) % 4, 0)) + tm.functional.tile(x[:1], (1, 1))


def write_through_a_reshape_of_a_copy(x):
    y = x.T.copy()
    y.reshape(-1)[::2] = 7
    np.fill_diagonal(y, x[0, :2])
    return y


@pytest.mark.parametrize(
    "function",
    [
        write_through_a_row, write_to_the_base_of_views, write_through_views_of_views, write_over_the_source,
        write_to_copies, write_to_aliases, add_to_a_scalar, fill_an_array_of_fixed_size,
        change_a_constant_between_uses, write_under_a_dynamic_view_of_a_constant,
        write_through_a_reshape_of_new_zeros, write_to_a_reshape_alone, accumulate_in_rows,
        pad_by_nothing_in_the_example, write_under_a_squeezed_view, write_through_a_reshape_of_a_copy,
    ],
)  # fmt: skip
def test_a_write_has_numpys_effect(function):
    check(function)


@pytest.mark.parametrize(
    "maybe_a_view",
    [lambda y: y.reshape(-1), lambda y: y.T.ravel(), np.ascontiguousarray, lambda y: np.asarray(y, order="F")],
)
@pytest.mark.parametrize("written", [0, 1])
def test_the_other_side_of_what_may_be_a_view_is_refused_after_a_write(maybe_a_view, written):
    def function(x):
        y = x * 2
        pair = y, maybe_a_view(y)
        pair[written][0] = 9
        return pair[1 - written]

    with pytest.raises(tm.TraceError, match=r"may share memory .* at test_views.py:\d+"):
        tm.trace(function, (X,), check=False)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.fill(0),
        lambda x: x.T[0].__imul__(2),
        lambda x: x.T.reshape(-1).sort(),
        lambda x: np.exp(x, out=x),
        lambda x: np.add.at(x, [0], 1),
    ],
)
def test_a_write_to_an_input_is_refused(write):
    with pytest.raises(tm.TraceError, match=r"test_views.py:\d+: the model writes to its input x"):
        tm.trace_module(write, X)
    assert (X == 1).all()


@pytest.mark.parametrize("target", [lambda: SHARED, lambda: np.asarray(SHARED), lambda: np.flip(SHARED)])
def test_a_traced_write_to_a_bare_array_is_refused(target):
    with pytest.raises(tm.TraceError, match="cannot follow"):
        tm.trace_module(lambda x: target().__iadd__(x[0]), X)
    assert not SHARED.any()
