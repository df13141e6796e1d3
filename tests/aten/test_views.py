import random

import numpy as np
import pytest
import torch

import tracedmodule as tm
from tests.aten.checks import arrays, randn
from tests.aten.programs import check_program, check_rejected, record, run
from tracedmodule import aten

VIEWS = {
    "transpose": lambda a, x: a.transpose(x, 0, -1),
    "movedim": lambda a, x: a.movedim(x, -1, 0),
    "slice": lambda a, x: a.slice(x, -1, 1, None, 2),
    "narrow": lambda a, x: a.narrow(x, 0, -1, 1),
    "select": lambda a, x: a.unsqueeze(a.select(x, 0, -1), 1),
    "diagonal": lambda a, x: a.unsqueeze(a.diagonal(x, 0, 0, 1), 0),
    "unflatten": lambda a, x: a.unflatten(x, 0, [1, -1]),
    "expand": lambda a, x: a.expand(x, [1, *[-1] * a.dim(x)]),
    "unfold": lambda a, x: a.unfold(x, 0, 1, 2),
    "tensor_split": lambda a, x: a.tensor_split(x, 2, -1)[0],
    "detach": lambda a, x: a.detach(x),
    "dropout": lambda a, x: a.dropout(x, 0.5, False),
    "to": lambda a, x: a.to(x, torch.float32),
}
WRITES = [
    lambda a, x: a.add_(x, 1),
    lambda a, x: a.mul_(x, a.clone(x)),
    lambda a, x: a.fill_(x, 3),
    lambda a, x: a.clamp_(x, -0.5, 0.5),
    lambda a, x: a.masked_fill_(x, a.gt(x, 0), -2),
]


@pytest.mark.parametrize("seed", range(25))
def test_writes_through_chains_of_views_reach_every_other_view(seed):
    def program(a, x):
        choose, live = random.Random(seed), [a.mul(x, 2)]
        for _ in range(6):
            base = choose.choice(live)
            view = choose.choice(list(VIEWS.values()))(a, base)
            if a.size(view, 0) != 0 and a.size(view, -1) != 0:
                live.append(view)
            choose.choice(WRITES)(a, choose.choice(live))
        return live

    check_program(program, (8, 16), (9, 21))


def test_a_reshape_of_a_contiguous_tensor_is_a_view():
    def program(a, x):
        y = a.relu(x)
        a.add_(a.slice(a.reshape(y, [-1]), 0, 1), 1)
        a.neg_(a.flatten(a.contiguous(y)))
        a.zero_(a.to(y, torch.float64))
        return y

    check_program(program, (3, 4), (1, 1), (0, 2))


def test_a_reshape_that_may_copy_can_be_written_but_spoils_its_source():
    def program(a, x, use_source):
        y = a.t(a.relu(x))
        z = a.add_(a.reshape(y, [-1]), 1)
        return y if use_source else z

    check_program(lambda a, x: program(a, x, False), (3, 4), (1, 5))
    with pytest.raises(aten.Unsupported, match="may share memory"):
        run(lambda a, x: program(a, x, True), np.ones((2, 3)))


def test_a_write_to_an_input_is_refused_but_not_one_to_its_rearranged_copy():
    with pytest.raises(aten.Unsupported, match="it writes to an input"):
        run(lambda a, x: a.relu_(a.flatten(x)), np.ones((2, 3)))
    check_program(lambda a, x: a.relu_(a.contiguous(a.t(x))), (3, 4), (2, 5))


def test_parts_of_complex_numbers_are_views():
    def program(a, x):
        z = a.complex(x, a.neg(x))
        a.add_(a.imag(z), 1)
        a.mul_(a.select(a.view_as_real(z), -1, 0), 3)
        a.fill_diagonal_(z, 7)
        return z

    check_program(program, (3, 4), (5, 2))


def test_as_strided_reads_and_writes_a_contiguous_tensor():
    def program(a, x):
        y = a.add(x, 1)
        a.zero_(a.as_strided(y, [2], [2], 1))
        return y, a.as_strided(a.select(y, 0, 1), [2, 2], [1, 1])

    check_program(program, (3, 4), (5, 6))
    with pytest.raises(aten.Unsupported, match="layout is not known"):
        run(lambda a, x: a.as_strided(a.t(x), [2], [1]), np.ones((2, 3)))


def test_an_op_that_changes_a_shape_in_place_keeps_the_memory():
    def program(a, x):
        y = a.neg(x)
        other = a.alias(y)
        a.add_(a.select(a.unsqueeze_(a.t_(y), 0), 1, 0), 5)
        return y, other

    check_program(program, (3, 4), (1, 2))


def test_shapes_are_right_for_sizes_of_0_and_1_with_no_guard():
    def program(a, x):
        flat = a.flatten(x, 1)
        return flat, a.flatten(x, 0, 1), a.expand(a.unsqueeze(x, 1), [-1, 2, -1, -1]), a.tensor_split(flat, 3, 1)

    traced = check_program(program, (2, 3, 4), (0, 3, 4), (1, 1, 1), (2, 0, 1))
    assert "guard" not in str(traced.graph)


def test_narrow_raises_past_the_end():
    check_rejected(lambda a, x: (a.narrow(x, 0, -3, 2), a.narrow(x, 1, 1, 2)), (4, 4), (2, 4), (4, 2))


@pytest.mark.parametrize(
    ("program", "same", "other"),
    [
        (lambda a, x: a.chunk(x, 3), [(6, 2), (5, 1), (3, 2), (0, 2)], (4, 2)),
        (lambda a, x: a.chunk(x, 3), [(4, 2), (2, 2)], (6, 2)),
        (lambda a, x: a.split(x, 2), [(2, 2), (1, 2), (0, 2)], (3, 2)),
        (lambda a, x: a.unbind(x), [(2, 2), (2, 0)], (1, 2)),
        (lambda a, x: a.squeeze(x), [(3, 1), (0, 1)], (1, 1)),
    ],
)
def test_a_rank_or_a_number_of_pieces_that_depends_on_a_size_is_guarded(program, same, other):
    check_program(program, *same)
    with pytest.raises(tm.GuardError):
        record(program, same[0])(arrays(randn(*other)))
