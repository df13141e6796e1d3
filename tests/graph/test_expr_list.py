import itertools
import random

import pytest

from tracedmodule.graph.expr import Expr
from tracedmodule.graph.expr_list import ExprList


@pytest.mark.parametrize("where", ["front", "middle", "after the newest", "anywhere"])
def test_order_keys_follow_any_pattern_of_edits(where):
    rng, exprs, model = random.Random(0), ExprList(Expr()), []
    place = 0
    for _ in range(3000):
        choices = {"front": 0, "middle": len(model) // 2, "after the newest": max(0, len(model) - 1)}
        place = choices.get(where, rng.randint(0, len(model)))
        expr = Expr()
        exprs.insert(expr, model[place] if place < len(model) else exprs.end)
        model.insert(place, expr)
        if rng.random() < 0.2:
            exprs.remove(model.pop(rng.randrange(len(model))))
    assert exprs.snapshot() == model and len(exprs) == len(model)
    assert all(0 < a.order < b.order for a, b in itertools.pairwise([*model, exprs.end]))
