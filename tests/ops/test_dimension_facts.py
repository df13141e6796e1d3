"""Expressions and proofs, against Python's own arithmetic."""

import itertools
import random

import pytest

from tracedmodule.ops.dimension_facts import Facts
from tracedmodule.ops.dimension_math import compute, evaluate
from tracedmodule.ops.dimensions import Symbol, dimension, text
from tracedmodule.ops.scalars import SIZE_FUNCTIONS

SYMBOLS = [Symbol("a", is_size=True), Symbol("b", is_size=True), Symbol("c", is_size=True), Symbol("k")]
a, b, c, k = map(dimension, SYMBOLS)
COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def parsed(condition):
    left, sign, right = next(condition.partition(f" {s} ") for s in COMPARISONS if f" {s} " in condition)
    names = {"a": a, "b": b, "c": c, "k": k}
    names |= {name: lambda *sizes, name=name: compute(name, *sizes) for name in ("min", "max", "broadcast")}
    return compute(COMPARISONS[sign.strip()], eval(left, names), eval(right, names))


@pytest.mark.parametrize(
    ("given", "question", "answer"),
    [
        ([], "a * b + c >= 0", True),
        ([], "k >= 0", None),
        ([], "a * b == b * (a * b // b)", True),
        ([], "a * b == c * (a * b // c)", None),
        (["a * b % c == 0"], "a * b == c * (a * b // c)", True),
        (["a * b == c * (a * b // c)"], "a * b % c == 0", True),
        ([], "(a + 1) * b // (a + 1) == b", True),
        ([], "a // 2 // 2 == a // 4", True),
        ([], "-(-a // 2) == (a - 1) // 2 + 1", True),
        ([], "a // 2 <= a", True),
        ([], "a % 3 < 3", True),
        ([], "2 * a == 2 * b + 1", False),
        (["a % 12 == 0"], "a % 4 == 0", True),
        (["a % 4 == 0"], "a // 2 % 2 == 0", True),
        (["a % 32 == 0"], "(a + 7) // 8 * 8 == a", True),
        (["a % 2 == 0"], "a % 4 == 0", None),
        (["a > 1"], "a != 1", True),
        (["a != 1", "a != 0"], "a > 1", True),
        (["a != 1"], "a > 1", None),
        (["a >= 3", "a <= 3"], "a * b == 3 * b", True),
        (["a <= c", "c <= b"], "a <= b", True),
        (["b > 4", "a == b"], "a > 2", True),
        (["b == a - 2"], "a >= 2", True),
        (["a // 2 > 3"], "a >= 8", True),
        (["a * b > 0"], "a >= 1", True),
        (["b >= 1"], "a * b >= a", True),
        (["a <= 1024"], "min(a, 1024) == a", True),
        ([], "min(a, 1024) == a", None),
        ([], "max(a - 1, 0) <= a", True),
        (["max(a - 1, 0) > 5"], "a > 6", True),
        ([], "broadcast(a, b) == a", None),
        ([], "broadcast(a, b) >= a", None),
        (["a > 1"], "broadcast(a, b) == a", True),
    ],
)
def test_what_follows(given, question, answer):
    facts = Facts()
    for condition in given:
        facts.assume(parsed(condition))
    assert facts.decide(parsed(question)) is answer


def test_a_float_comparison_is_not_the_opposite_of_its_reverse():
    x, facts = Symbol("x", float), Facts()
    facts.assume(compute("not", compute("lt", x, 1.0)))
    assert facts.decide(compute("lt", x, 1.0)) is False
    assert facts.decide(compute("ge", x, 1.0)) is None  # it may be NaN
    assert facts.decide(compute("eq", x, x)) is None


def random_tree(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([*SYMBOLS, *SYMBOLS[:2], rng.randint(-2, 4), rng.randint(1, 4)])
    function = rng.choice(["add", "sub", "mul", "floordiv", "floordiv", "mod", "min", "max", "abs", "where"])
    if function == "where":
        return function, random_condition(rng, 0), random_tree(rng, depth - 1), random_tree(rng, depth - 1)
    return function, *(random_tree(rng, depth - 1) for _ in range(SIZE_FUNCTIONS[function][1]))


def random_condition(rng, depth):
    if depth and rng.random() < 0.15:
        return "not", (rng.choice(["and", "or"]), random_condition(rng, depth - 1), random_condition(rng, depth - 1))
    return rng.choice([*COMPARISONS.values(), "eq"]), random_tree(rng, depth), random_tree(rng, max(depth - 1, 0))


def python_value(tree, values):
    if isinstance(tree, tuple):
        return SIZE_FUNCTIONS[tree[0]][0](*(python_value(part, values) for part in tree[1:]))
    return values[tree] if isinstance(tree, Symbol) else tree


def expression(tree):
    if isinstance(tree, tuple):
        return compute(tree[0], *map(expression, tree[1:]))
    return dimension(tree) if isinstance(tree, Symbol) else tree


def outcomes(tree, runs):
    """The tree's value in each run that does not divide by zero."""
    for values in runs:
        try:
            yield values, python_value(tree, values)
        except ZeroDivisionError:
            continue


ALL_RUNS = [dict(zip(SYMBOLS, v, strict=True)) for v in itertools.product(range(7), range(5), (0, 1, 2, 4), (-2, 0, 3))]


@pytest.mark.parametrize("seed", range(15))
def test_simplest_forms_have_the_true_value_in_every_run_that_the_facts_allow(seed):
    rng, facts, runs = random.Random(seed), Facts(), ALL_RUNS
    for _ in range(12):
        is_condition = rng.random() < 0.7
        tree = random_condition(rng, 2) if is_condition else random_tree(rng, 3)
        results = list(outcomes(tree, runs))
        if not results:
            continue
        simplest = facts.simplify(expression(tree))
        for values, result in rng.sample(results, min(len(results), 25)):
            assert evaluate(simplest, values.get) == result
            names = {symbol.name: value for symbol, value in values.items()}
            names |= {"where": lambda test, x, y: x if test else y}
            assert eval(text(simplest), names) == result
        runs = [values for values, _ in results]
        if is_condition and any(result for _, result in results):
            facts.assume(expression(tree))
            runs = [values for values, result in results if result]
