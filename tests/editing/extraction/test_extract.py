import numpy as np
import pytest

import tracedmodule as tm
from tests.editing.checks import assert_gives, module, refused, reloaded, unchanged
from tests.models import Block, Net, X, traced_net, weights

nn = tm.nn


def test_outputs_are_by_path_and_only_their_weights_are_kept():
    traced, source = traced_net(), Net()
    with unchanged(traced):
        part = tm.extract(traced, ["blocks.1.project", "blocks.0"])
    first = source.blocks[0](X[:3])
    assert_gives(part, {"blocks.1.project": source.blocks[1].project(first), "blocks.0": first}, X[:3])
    assert set(traced.state_dict()) - set(part.state_dict()) == {"head", "blocks.1.scale"}
    assert_gives(tm.extract(part, "blocks.0"), {"blocks.0": first}, X[:3])


def test_one_call_of_a_shared_module_can_be_a_cut():
    traced = traced_net()
    first, rest = tm.extract(traced, [("blocks.0", 1)]), tm.extract(traced, [""], inputs=[("blocks.0", 1)])
    assert list(rest.state_dict()) == ["head"]
    assert_gives(rest, {"": traced(X)}, *first(X).values())


def test_a_branch_that_is_not_needed_takes_no_weights_along():
    pair = module(lambda self, x, unused: (self.a(x), self.b(x)), a=Block(1), b=Block(2))
    model = module(lambda self, x: self.last(self.pair(x, self.c(x))[0]), pair=pair, c=Block(3), last=nn.ReLU())
    part = tm.extract(tm.trace_module(model, X), ["last"])
    assert {key[:6] for key in part.state_dict()} == {"pair.a"}


def test_a_value_that_crosses_the_cut_is_named_and_can_be_passed():
    model = module(lambda self, x: self.c(self.b(a := self.a(x)) + a) * x, a=Block(1), b=Block(2), c=Block(3))
    traced = tm.trace_module(model, X)
    with refused(traced, "the output of 'a'"):
        tm.extract(traced, ["c"], inputs=["b"])
    with refused(traced, r"x: float32"):
        tm.extract(traced, [""], inputs=["c"])
    rest = tm.extract(traced, [""], inputs=["b", "a", "x"])
    assert_gives(rest, {"": model(X)}, **tm.extract(traced, ["a", "b"])(X), x=X)


@pytest.mark.parametrize(
    ("outputs", "inputs", "match"),
    [
        (["blocks.0.projcet"], None, "nearest paths are 'blocks.0.project'"),
        (["blocks"], None, "never calls.*'blocks.0'"),
        ([("blocks.0", 2)], None, "2 times"),
        ([], None, "at least one"),
        ([""], ["blocks.1", "blocks.1"], "twice"),
        (["blocks.0"], ["blocks.1"], "cross the cut"),
    ],
)
def test_a_site_that_does_not_fit_is_refused(outputs, inputs, match):
    with pytest.raises(tm.GraphError, match=match):
        tm.extract(traced_net(), outputs, inputs=inputs)


def test_guards_before_a_site_stay_and_those_after_it_go():
    def forward(self, x):
        y = self.a(x * self.count(x)[0])
        return y * int(y.shape[0])

    count = module(lambda self, x: (int((x * self.w).shape[1]), x), w=weights(1))
    part = reloaded(tm.extract(tm.trace_module(module(forward, a=nn.ReLU(), count=count), X), ["a"]))
    np.testing.assert_array_equal(part(X[:2])["a"], np.maximum(X[:2] * 6, 0))
    with pytest.raises(tm.GuardError):
        part(X[:, :2])


def branching(first):
    """A model that decides on its input's width, before `first`, what it does after it."""

    def forward(self, x):
        wide = bool(x.shape[1] > 8)
        y = self.first(x)
        return y * 2 if wide else y

    model = module(forward, first=module(lambda self, x: first(x)))
    return model, reloaded(tm.extract(tm.trace_module(model, weights(2, 16)), [""], inputs=["first"]))


@pytest.mark.parametrize(
    ("first", "taken"),
    [(np.tanh, range(9, 25)), (lambda x: x[:, ::4], range(9, 25)), (lambda x: np.repeat(x, 2, axis=1), range(9, 25))],
)
def test_the_second_half_checks_a_guard_from_before_the_cut(first, taken):
    model, rest = branching(first)
    for width in range(1, 25):
        x = weights(3, width)
        if width in taken:
            np.testing.assert_array_equal(rest(first(x))[""], model(x))
        else:
            with pytest.raises(tm.GuardError, match="cut"):
                rest(first(x))


def branching_late(first, condition):
    """A model that decides on its input's width only after `first`, so that the first half has no such guard."""
    model = module(
        lambda self, x: self.first(x) * (2 if condition(x.shape[1]) else 3), first=module(lambda _, x: first(x))
    )
    return model, tm.trace_module(model, weights(2, 16))


@pytest.mark.parametrize(
    ("first", "condition"),
    [
        (lambda x: x[:, ::4], lambda width: width > 10),
        (lambda x: x[:, ::4], lambda width: width == 16),
        (lambda x: x[:, :8], lambda width: width % 2 == 0),
        (lambda x: x.sum(1), lambda width: width > 10),
        (lambda x: np.pad(x, ((0, 0), (0, max(8 - x.shape[1], 0)))), lambda width: width > 5),
    ],
)
def test_a_later_guard_on_a_size_that_the_cut_loses_crosses_it(first, condition):
    model, traced = branching_late(first, condition)
    with refused(traced, "crosses the cut"):
        tm.extract(traced, [""], inputs=["first"])
    x = weights(3, 16)
    assert_gives(tm.extract(traced, [""], inputs=["first", "x"]), {"": model(x)}, first(x), x)


def test_a_later_guard_on_a_size_that_the_cut_keeps_is_checked():
    model, traced = branching_late(lambda x: x[:, 1:], lambda width: width > 10)
    rest, x = tm.extract(traced, [""], inputs=["first"]), weights(3, 11)
    assert_gives(rest, {"": model(x)}, x[:, 1:])
    with pytest.raises(tm.GuardError):
        rest(x[:, 2:])


@pytest.mark.parametrize(
    "first",
    [
        lambda x: x[:, :20000],
        lambda x: np.pad(x, ((0, 0), (0, x.shape[1] // 30000))),
        lambda x: np.pad(x, ((0, 0), (0, (x.shape[1] == 77) * 1))),
    ],
)
def test_a_relation_that_fails_only_for_rare_sizes_is_not_trusted(first):
    _, traced = branching_late(first, lambda width: width % 2 == 0)
    with refused(traced, "crosses the cut"):
        tm.extract(traced, [""], inputs=["first"])


def test_a_later_guard_at_the_edge_of_a_stride_is_restated_exactly():
    model, traced = branching_late(lambda x: x[:, ::4], lambda width: width > 8)
    rest = tm.extract(traced, [""], inputs=["first"])
    assert_gives(rest, {"": model(weights(2, 9))}, weights(2, 9)[:, ::4])
    with pytest.raises(tm.GuardError):
        rest(weights(2, 8)[:, ::4])


def test_a_size_from_before_the_cut_is_computed_from_the_new_inputs():
    def forward(self, x):
        rows, width = x.shape
        assert width % 8 == 0
        positions = np.arange(rows * 2)
        return self.first(x).reshape(rows, -1) / width + positions[::2, None] * len(positions)

    model = module(forward, first=module(lambda _, x: x[:, ::4]))
    rest, x = tm.extract(tm.trace_module(model, weights(2, 16)), [""], inputs=["first"]), weights(3, 24)
    assert_gives(rest, {"": model(x)}, x[:, ::4])
    with pytest.raises(tm.GuardError, match="cut"):
        rest(weights(3, 5))


def test_a_mask_that_both_halves_use_is_built_again():
    def forward(self, x):
        assert len(x) > 1
        mask = np.tril(np.ones((len(x), len(x)), "float32"))
        return mask @ self.first(mask @ x)

    model = module(forward, first=nn.Tanh())
    traced = tm.trace_module(model, X)
    rest = tm.extract(traced, [""], inputs=["first"])
    assert_gives(rest, {"": model(X[:3])}, *tm.extract(traced, ["first"])(X[:3]).values())
    with pytest.raises(tm.GuardError):
        rest(X[:1])


def test_a_size_that_the_cut_loses_is_not_guessed():
    model = module(lambda self, x: self.first(x) / x.shape[1], first=module(lambda _, x: x[:, ::4]))
    with pytest.raises(tm.GraphError, match="cross the cut"):
        tm.extract(tm.trace_module(model, weights(2, 16)), [""], inputs=["first"])


def test_a_guard_on_values_before_the_cut_crosses_it():
    model = module(lambda self, x: self.a(x) * (2 if x.sum() > 0 else 3), a=nn.ReLU())
    with pytest.raises(tm.GraphError, match="crosses the cut"):
        tm.extract(tm.trace_module(model, X), [""], inputs=["a"])


def test_traces_that_differ_after_the_cut_cannot_share_a_half():
    def forward(self, x, flip=False):
        return self.c(self.b(self.a(x) * (-1 if flip else 1)))

    model = module(forward, a=nn.Tanh(), b=nn.ReLU(), c=nn.Sigmoid())
    traced = tm.trace_module(model, X)
    tm.add_trace(traced, model, X, flip=True)
    with refused(traced, "several traces"):
        tm.extract(traced, ["c"], inputs=["a"])
    assert_gives(tm.extract(traced, ["c"], inputs=["b"]), {"c": model(X, True)}, **tm.extract(traced, "b")(X, True))
