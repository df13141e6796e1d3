"""Models that draw, recorded from types alone. Each gives as many draws as its input has rows."""

import numpy as np

import tracedmodule as tm
from tests import loop_models

F = tm.functional
f4 = np.float32
ODDS = f4([0, 1, 3, 0, 6, 0])


def rows(x):
    return F.size(x, 0)


def every_draw(x):
    """`x` is a vector of zeros."""
    return {
        "uniform": F.random_uniform(f4(-1), f4(3), [rows(x)]),
        "half": F.random_uniform(np.float16(0), np.float16(1), [rows(x)]),
        "normal": F.random_normal(x + 5, f4(2), [rows(x)]),
        "again": F.random_normal(x + 5, f4(2), [rows(x)]),
        "exponential": F.random_exponential(0.5, [rows(x)]),
        "integers": F.random_integers(np.int8(-128), np.int8(127), [rows(x)]),
        "bernoulli": F.random_bernoulli(0.2, [rows(x)]),
        "of one row": F.random_categorical(ODDS, rows(x)),
        "of each row": F.random_categorical(x[:, None] + ODDS)[:, 0],
        "no repeats": F.random_categorical(x[:, None] + ODDS, 3, replace=False),
        "permutation": F.random_permutation(rows(x)),
    }


def check_distributions(draws):
    """For 20,000 of each or more. Every bound is over six standard errors wide."""
    count = len(draws["uniform"])
    moments = {"uniform": (1, 4 / 12**0.5), "half": (0.5, 12**-0.5), "normal": (5, 2), "exponential": (0.5, 0.5)}
    moments |= {"integers": (-0.5, 73.9), "bernoulli": (0.2, 0.4)}
    for name, (mean, std) in moments.items():
        found = draws[name].astype("f8")
        assert abs(found.mean() - mean) < 0.05 * std and abs(found.std() - std) < 0.07 * std, name
    assert draws["uniform"].min() >= -1 and draws["uniform"].max() < 3 and draws["half"].max() < 1
    assert (draws["integers"].min(), draws["integers"].max(), draws["integers"].dtype) == (-128, 127, np.int8)
    assert abs(np.mean(abs(draws["normal"] - 5) < 2) - 0.6827) < 0.025
    assert abs(np.corrcoef(draws["normal"], draws["again"])[0, 1]) < 0.05
    for found in (draws["of one row"], draws["of each row"], draws["no repeats"][:, 0]):
        assert set(found) == {1, 2, 4}
        np.testing.assert_allclose(np.bincount(found, minlength=6) / count, ODDS / 10, atol=0.025)
    assert (np.sort(draws["no repeats"]) == [1, 2, 4]).all()
    assert abs(np.mean(draws["no repeats"][:, 1] == 4) - (0.1 * 6 / 9 + 0.3 * 6 / 7)) < 0.025
    assert (np.sort(draws["permutation"]) == np.arange(count)).all()
    assert abs(np.corrcoef(draws["permutation"], np.arange(count))[0, 1]) < 0.05


def noise(x):
    return F.random_normal(f4(0), f4(1), [rows(x)])


def in_subgraphs(x):
    """Draws before, in and after a branch and two loops. Those in the loops read nothing that changes."""
    first = noise(x)
    (chosen,) = loop_models.cond(first[0] > 0, lambda x: (noise(x),), lambda x: (noise(x) + 9,), (x,))
    _, each_pass = loop_models.scan(lambda x, row: (x, F.random_normal(f4(0), f4(1), [2])), (x,), (x,))
    (total,) = loop_models.while_loop(
        lambda total: total < 5, lambda t: (t + F.random_uniform(f4(0), f4(1), []),), (x[0],)
    )
    return first, chosen, each_pass, total, noise(x)


def recorded(function):
    return loop_models.recorded(function, np.zeros(2, "f4"))
