import random

import numpy as np
import pytest

import tracedmodule as tm
from tests.compat.torch.script.models import Pair, Recurrent, floats, from_source
from tracedmodule.compat.torch.script import model
from tracedmodule.graph.module_base import graphs_of

# Each is the body of `f(x, n)`. One graph, from the first call, must serve all the others.
GENERAL = {
    "branch on a value": "return x * 2 if bool(x.sum() > 0) else x - 1",
    "branch on a number": "return x[0] if n % 2 == 0 and x.size(0) > 2 else x[-1] / n",
    "counted loop": "for i in range(n):\n  x = x.sin() + i\nreturn x",
    "loop with a step": "t = 0\nfor i in range(n, -3, -2):\n  t += i * i\nreturn x, t",
    "break and continue": (
        "t = x[0]\nfor row in x:\n  if bool(row[0] < -1):\n    continue\n  if bool(row[1] > 1):\n    break\n"
        "  t = t + row\nreturn t"
    ),
    "early return": "while n > 0:\n  x = x + 0.3\n  if bool(x.min() > -1):\n    return x, n\n  n -= 1\nreturn -x, -1",
    "nested loops": "t = 0.0\nfor i in range(n):\n  for j in range(i):\n    t += float(x[0, 0]) * j\nreturn t",
    "growing tensor": "for _ in range(n):\n  x = torch.cat([x, x[-1:] * 2])\nreturn x",
    "list of numbers": (
        "kept: List[int] = []\nfor i in range(x.size(0)):\n  if bool(x[i, 0] > 0):\n    kept.append(i)\n"
        "return x[torch.tensor(kept, dtype=torch.long)]"
    ),
    "list of tensors": "ys: List[Tensor] = []\nfor y in x:\n  ys.append(y[None] * len(ys))\nreturn torch.cat(ys, 1)",
    "writes to rows": "y = x.clone()\nv = y[-1]\nfor i in range(1, y.size(0)):\n  y[i] += y[i - 1]\nreturn y, v",
    "write in a branch": "y = x.clone()\nv = y[0]\nif n > 2:\n  y.mul_(3)\nreturn v",
    "None at first": (
        "h: Optional[Tensor] = None\nfor row in x:\n  h = row if h is None else h * row\nassert h is not None\nreturn h"
    ),
    "dict": "d = {'a': x}\nfor _ in range(n):\n  d['a'] = d['a'] / 2\nreturn d",
    "swap": "a, b = x, x + 1\nfor _ in range(n):\n  a, b = b, a + b\nreturn a",
    "long loop": "for i in range(3000):\n  x = x * 0.5 + 1\nreturn x",
}
# These may need a graph for each call.
GUARDED = {
    "identity after a branch": "y = x + 1\nz = y if n > 2 else y + 1\nreturn z is y",
    "identity after a choice": "y = x + 1\nz = y if n > 2 else x\nreturn z is y, z is not x",
    "a list of one tensor that changes": (
        "h = x[0] * 0\nys: List[Tensor] = []\nfor row in x:\n  h += row\n  ys.append(h)\nreturn torch.stack(ys)"
    ),
    "a list of views of a tensor that changes": (
        "h = x * 1\nys = [x[0]]\nfor i in range(n):\n  h.add_(1)\n  ys.append(h[0])\nreturn torch.stack(ys)"
    ),
    "a first item that changes": (
        "h = x * 1\nys = [h]\nfor i in range(n):\n  h.add_(1)\n  ys.append(x * i)\nreturn torch.stack(ys)"
    ),
    "a chosen tensor that changes": (
        "a, b, z, t = x * 1, x * 2, x * 3, x * 0\nfor i in range(n):\n  a.add_(1)\n  t = t + z\n"
        "  z = a if i % 2 == 0 else b\nreturn t"
    ),
    "a second name for a list that changes": (
        "a, z, t = [1], [2], 0\nfor i in range(n):\n  a.append(i)\n  t += len(z)\n  z = a\nreturn t"
    ),
    "a chosen list that changes": (
        "a, b, z, t = [1], [2], [3], 0\nfor i in range(n):\n  a.append(i)\n  t += len(z)\n"
        "  z = a if i % 2 == 0 else b\nreturn t"
    ),
    "a second name for a dict that changes": (
        "a, z, t = {'k': 1}, {'k': 2}, 0\nfor i in range(n):\n  a['k'] += 5\n  t += z['k']\n  z = a\nreturn t"
    ),
    "other dtypes": "return x.argmax(1) if bool(x.sum() > 0) else x",
    "other ranks": "for _ in range(n):\n  x = x[None]\nreturn x",
    "list as the result": "return [row * n for row in x]",
    "ragged list": "ys = [x[:1]]\nfor i in range(n):\n  ys.append(x[: i + 1])\nreturn torch.cat(ys)",
    "write to a result of a branch": "y = x.clone()\nz = y if n > 2 else y + 1\nz.add_(5)\nreturn y, z",
    "write to a source of a branch": "y = x.clone()\nz = y if n > 2 else y + 1\ny.add_(5)\nreturn z",
    "write to a carried tensor": "y = x.clone()\nz = y\nfor _ in range(n):\n  z.add_(1)\n  z = z * 2\nreturn y, z",
    "write to a list's item": (
        "y = x.clone()\nys = [y + 1]\nfor _ in range(n):\n  ys.append(y)\n  y.add_(1)\nreturn torch.stack(ys)"
    ),
    "shared list": "a = [1]\nb = a if n > 2 else [2]\nb.append(n)\nreturn a, b",
    "a view that may be a copy": "y = x.clone()\ny[:, :n].reshape(-1).zero_()\ny.t().contiguous().add_(1)\nreturn y",
    "shape changed in place": "y = x.clone()\nif n > 2:\n  y.unsqueeze_(0)\nreturn y",
    "empty lists": "a = [i for i in range(n)]\nb = [i / 2 for i in range(n)]\nreturn torch.tensor(a), sum(a), sum(b)",
    "an op that needs sizes": "return torch.unique(x.sign(), dim=0), torch.promote_types(x.dtype, torch.int8)",
    "text": "return '{} {} {}'.format(n, x.size(), n / 4).upper().split(' ')",
}
CALLS = [(floats(rows, 3, seed=n), n) for rows, n in [(4, 3), (1, 1), (7, 6), (3, 0), (5, 2), (6, 5)]]


def function(body):
    return Pair(from_source("def f(x: Tensor, n: int):\n  " + body.replace("\n", "\n  ") + "\n"))


@pytest.mark.parametrize("name", GENERAL)
def test_a_file_from_one_call_serves_other_paths(name):
    pair = function(GENERAL[name])
    pair.check(*CALLS[0])
    pair.convert()
    for call in CALLS[1:]:
        pair.check(*call)


@pytest.mark.parametrize("name", GUARDED)
def test_a_call_that_breaks_a_guard_gets_another_graph(name):
    pair = function(GUARDED[name])
    for call in CALLS:
        pair.check(*call)
    pair.convert()
    for call in CALLS:
        pair.check(*call)


def test_a_layout_that_a_later_pass_changes_is_not_taken_for_c_order():
    body = "a, b, t = x * 1, x * 2, 0\nfor _ in range(n):\n  t += int(a.is_contiguous())\n  a, b = b, b.t()\nreturn t"
    with pytest.raises(tm.TraceError, match="layout in memory"):
        function(body).ours(*CALLS[0])


@pytest.mark.parametrize(
    "body", ["h = 1\nfor i in range(n):\n  h = h * 31 + i\nreturn h % 7", "return n * 10000000000000000 % 7"]
)
def test_a_product_past_64_bits_has_no_other_answer(body):
    pair = function(body)
    pair.check(*CALLS[0])
    with pytest.raises(tm.GuardError, match="64 bits"):
        pair.convert().ours(floats(4, 3), 1000)


def test_a_loop_whose_ints_wrap_around():
    function("h = 1\nfor i in range(n):\n  h = h * 31 + i\nreturn h").check(floats(4, 3), 40)


@pytest.mark.parametrize("backend", ["torch", "onnxruntime"])
def test_a_product_in_a_loop_on_other_backends(backend):
    pytest.importorskip(backend)
    pair = function("for i in range(n):\n  x = x + x[: i * 2].sum()\nreturn x")
    pair.check(*CALLS[0])
    pair.ours = tm.loads(tm.dumps(pair.ours), backend=backend)
    pair.check(*CALLS[4])


def test_a_saved_guard_raises():
    pair = function(GUARDED["other ranks"])
    pair.check(*CALLS[0])
    with pytest.raises(tm.GuardError, match="Open the archive itself"):
        pair.convert().ours(*CALLS[1])


def test_a_loop_over_children_follows_their_weights():
    pair = Pair(Recurrent())
    pair.check(floats(4, 3))
    pair.convert().check(floats(9, 3))
    weights = {key: value * 2 for key, value in pair.theirs.state_dict().items()}
    pair.theirs.load_state_dict(weights)
    pair.ours.load_state_dict(weights)
    pair.check(floats(2, 3))


def test_the_model_raises_where_torch_does():
    pair = function("if n > 1:\n  if bool(x.sum() > 100):\n    raise ValueError('too large')\nreturn x")
    pair.check(*CALLS[0])
    for module in (pair.ours, pair.convert().ours):
        with pytest.raises(tm.GuardError, match="ValueError: too large"):
            module(np.full((2, 3), 99, "f4"), 2)
        assert len(graphs_of(module)) == 1


def test_the_number_of_graphs_is_bounded(monkeypatch):
    monkeypatch.setattr(model, "MAX_GRAPHS", 3)
    pair = function(GUARDED["other ranks"])
    for passes in [*range(7), 0]:
        pair.check(CALLS[0][0], passes)
    assert len(graphs_of(pair.ours)) == 3


def random_block(chooser, depth):
    lines = []
    for _ in range(chooser.randint(1, 3)):
        a, b, c = (chooser.choice("abc") for _ in range(3))
        simple = [f"{a} = {b} * 0.5 + {c}", f"{a} = {b}", f"{a}.add_(1)", f"{a}[0] = {b}[1] * 2", f"{a} = {b}.flip(0)"]
        simple += [f"{a} = {b}[:]", f"ys.append({a})", f"{a} = ys[-1]", "k += 1", "ks.append(k)", f"{a} = {a} + k"]
        tests = [f"bool({a}.sum() > 2)", "k % 2 == 0", "n > 2"]
        if depth and chooser.random() < 0.6:
            heads = chooser.choice([[f"if {chooser.choice(tests)}:", "else:"], ["for _ in range(n):"]])
            lines += [line for head in heads for line in (head, *(f"  {x}" for x in random_block(chooser, depth - 1)))]
        else:
            lines.append(chooser.choice(simple))
    return lines


@pytest.mark.parametrize("seed", range(4, 24))
def test_random_programs_agree_with_torch(seed):
    start = ["a, b, c, k = x[0] + 0, x[-1] + 1, x[0] * 2, 0", "ys, ks = [a * 3], [0]"]
    chooser = random.Random(seed)
    body = [*start, *random_block(chooser, 2), *random_block(chooser, 1), "return a, b, c, torch.stack(ys), sum(ks)"]
    pair = function("\n".join(body))
    for call in CALLS[:2] + CALLS[3:5]:
        pair.check(*call)
