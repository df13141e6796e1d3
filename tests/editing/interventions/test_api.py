import operator

import numpy as np
import pytest

import tracedmodule as tm
from tests.editing.checks import assert_gives, module, refused, unchanged
from tests.models import Block, Net, X, assert_same, traced_net, weights

F, nn = tm.functional, tm.nn
CUBE = weights(2, 3, 4)


@tm.wrap(name="tests.interventions.ranked")
def ranked(x):
    return np.sort(x, axis=-1)


def check(traced, change, want, *args):
    """The change gives this answer both as an intervention and as an edit. Returns the edited model."""
    with unchanged(traced):
        with tm.intervene(traced, *args) as run:
            change(run)
        with tm.edit(traced) as edit:
            change(edit)
    assert_same(run.result, want)
    assert_gives(edit.module, want, *args)
    return edit.module


def passing(x=CUBE):
    return tm.trace_module(nn.Sequential(nn.Identity(), lambda x: x + 0), x)


PROGRAMS = """
h[:, -1] = 0
h[0][1] = 7
h[:, 1:] += h[:, :1] * 2
h[h > 0] = -1
h[[1, 0], 2] *= np.float32(3)
h.T[0] = 5
h.reshape(2, 3, 2, 2)[:, :, 1] = 0
h.reshape(-1)[::5] -= 1
row = h[0]; h *= 2; h[1] = row
row = h[0].copy(); h *= 2; h[1] = row
rows = h[[0]]; rows += 1
other = +h; other[...] = 0; same = h.astype("f4"); same += 1
one = h[0, 0, 0]; h += 1; h[1] = one
h[0], h[1] = h[1], h[0]
a, b = np.split(h, 2, axis=2); a[...] = b * 2; b += a
np.multiply(h, h.mean(axis=1, keepdims=True), out=h)
h[...] = ranked(h) + F.gelu(h) / h.shape[0]
z = np.zeros_like(h); z[:, 0] = h[:, 1]; h -= z
w = np.ones(4, "f4"); h += w; w += 1; h *= w
h[...] = 1 - abs(-h) ** 2 // 0.3 % 2 @ weights(4, 4)
h[h.shape[0] - 1, :, np.argmax(h[0, 0])] = F.relu(weights(3))
h.fill(2)
total = h.sum(); before = total; total += 1; h += before
one = h[0, 0, 0, ...]; one += 3
best = h[0, 0].argmax(); column = h[..., best]; column += 1; h *= 2; h[..., 0] = column
same = h.astype("f4", copy=False); same += 1
own = h.T.copy(); own.reshape(-1)[1] = 9; h[...] = own.T
"""


@pytest.mark.parametrize("program", PROGRAMS.strip().splitlines())
def test_a_proxy_acts_as_an_array(program):
    def run(h):
        exec(program, globals(), {"h": h})
        return h

    check(passing(), lambda model: run(model["0"].output), run(CUBE.copy()), CUBE)


@pytest.mark.parametrize(
    "shared",
    [
        lambda h: np.einsum("ijk->kji", h),
        lambda h: np.diag(h[0]),
        lambda h: np.broadcast_arrays(h, CUBE)[0],
        lambda h: np.flip(m=h),
        lambda h: h.conj(),
        lambda h: h.reshape(-1, order="F"),
        lambda h: F.reshape(h, (-1,)),
    ],
)
def test_a_write_to_either_side_of_what_may_be_a_view_is_refused(shared):
    with pytest.raises(tm.GraphError, match="may be a view"), tm.edit(passing()) as edit:
        shared(edit["0"].output).fill(0)
    with pytest.raises(tm.GraphError, match="written since"), tm.edit(passing()) as edit:
        view = shared(edit["0"].output)
        edit["0"].output.fill(0)
        view.sum()


def test_a_site_owns_what_it_is_given_so_that_it_can_be_written():
    def change(model):
        model["0"].output = np.broadcast_to(model["0"].output[:1], CUBE.shape)
        model["0"].output[1] = 0

    check(passing(), change, np.stack([CUBE[0], CUBE[1] * 0]), CUBE)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"])
def test_operators_work_reflected_and_in_place(name):
    def change(h):
        return getattr(operator, f"i{name}")(getattr(operator, name)(np.full(4, 2, "f4"), abs(h) + 1), 3)

    def steer(model):
        model["0"].output = change(model["0"].output)

    check(passing(), steer, change(CUBE), CUBE)


def test_a_saved_value_is_as_it_was_and_is_its_own():
    x = CUBE.copy()
    with tm.intervene(passing(), x) as run:
        output = run["0"].output
        before = output.save()
        output[0] = 0
        after, again, size = output.save(), run[""].output.save(), output.shape[0].save()
        with pytest.raises(tm.GraphError, match="after the `with` block"):
            before.value  # noqa: B018
    x[...] = run.result[...] = 9
    assert_same((before.value, size.value), (CUBE, 2))
    for saved in (after, again, output):
        assert_same(saved.value, np.stack([CUBE[0] * 0, CUBE[1]]))


def test_nested_results_can_be_read_changed_and_saved():
    def change(model):
        result = model["net"].output
        result["rest"][0][0] = 1
        result["logits"] = result["logits"] * 2

    traced, want = tm.trace_module(module(lambda self, x: self.net(x), net=Net()), X), Net()(X)
    with tm.intervene(traced, X) as run:
        whole = run["net"].output.save()
    assert_same(whole.value, want)
    want["rest"][0][0], want["logits"] = 1, want["logits"] * 2
    check(traced, change, want, X)


def test_one_call_of_a_shared_module_changes_alone_also_inside_it():
    def change(model):
        model["blocks.0.project", 1].output *= model["blocks.0.project"].input

    source = Net()
    first, second = source.blocks
    x = second(first(X))
    x = np.tanh(first.project(x) * X) * first.scale + x / 4
    edited = check(
        traced_net(), change, {"logits": x @ source.head * 2 + source.offset, "rest": (x.sum(-1) + 1, None)}, X
    )
    assert edited.state_dict().keys() == source.state_dict().keys()
    assert_gives(tm.extract(edited, [("blocks.0", 1)]), {("blocks.0", 1): x}, X)


def test_an_edit_of_a_site_leaves_other_users_of_the_tensor():
    model = module(lambda self, x: self.a(x) + 10 * self.b(x) + 100 * x, a=nn.Identity(), b=nn.Sequential())

    def change(model):
        model["a"].input[...] = 1
        model["b"].output = 2

    check(tm.trace_module(model, X), change, 21 + 100 * X, X)


def towers():
    def tower():
        return nn.Sequential(nn.Tanh(), nn.Sigmoid())

    return tm.trace_module(module(lambda self, x: (self.a(x), self.b(-x)), a=tower(), b=tower()), X)


def test_sites_can_be_touched_in_any_order_that_the_data_allows():
    def backward(model):
        model["a.1"].input = model["b"].output

    def crosswise(model):
        model["a.1"].input, model["b.1"].input = model["b.0"].output, model["a.0"].output

    a, b = towers()(X)
    check(towers(), backward, (F.sigmoid(b), b), X)
    check(towers(), crosswise, (b, a), X)


def test_a_site_after_a_change_sees_it_wherever_the_line_stands():
    with tm.intervene(towers(), X) as run:
        later = run["a.1"].input.save()
        run["a.0"].output = 3
        run[""].input *= 2
    assert_same((later.value, run.result[1]), (X * 0 + 3, towers()(X * 2)[1]))


def test_an_edited_model_can_be_edited_again():
    def skip(model):
        model["b.1"].input += model["a.1"].output

    def zero(model):
        model["a"].output = model["a"].input = 0

    edited = check(towers(), skip, (towers()(X)[0], F.sigmoid(np.tanh(-X) + towers()(X)[0])), X)
    check(edited, zero, (X * 0, F.sigmoid(np.tanh(-X) + 0.5)), X)


def test_modules_can_be_applied_to_proxies():
    traced, layer = traced_net(), nn.Linear(6, 6)

    def change(model):
        model[""].output["logits"] = layer(traced.blocks[1](Block(7)(model["blocks.0"].output)))

    source = Net()
    want = source(X) | {"logits": layer(source.blocks[1](Block(7)(source.blocks[0](X))))}
    assert "linear.weight" in check(traced, change, want, X).state_dict()


def test_an_output_that_is_only_returned_may_change_its_type():
    def change(model):
        model["a.1"].output = model["a.1"].output.argmax(-1)

    a, b = towers()(X)
    check(towers(), change, (a.argmax(-1), b), X)


def assign(site, attribute, value):
    setattr(site, attribute, value)


@pytest.mark.parametrize(
    ("change", "match"),
    [
        (lambda m: assign(m["a.0"], "output", m["a.1"].output), "cycle"),
        (lambda m: assign(m["a"], "input", m["a.0"].input * 2), "cycle"),
        (lambda m: m["a.2"], "nearest"),
        (lambda m: assign(m["a.0"], "output", m["a.0"].output[0]), "cannot become"),
        (lambda m: assign(m["a.0"], "output", m["a.0"].output > 0), "cannot become"),
        (lambda m: assign(m["a.0"], "output", None), "cannot become"),
        (lambda m: assign(m[""], "output", (X, X, X)), "must stay"),
        (lambda m: bool(m["a"].output.sum() > 0), "needs the value"),
        (lambda m: np.add(X, m["a"].output, out=X.copy()), "real array"),
        (lambda m: m["a"].output.T.reshape(-1).fill(0), "may be a view"),
        (lambda m: m["a"].output.value, "save"),
    ],
)
def test_what_cannot_be_done_is_a_clear_error(change, match):
    traced = towers()
    for opened in (tm.intervene(traced, X), tm.edit(traced)):
        with refused(traced, match), opened as model:
            change(model)


def test_a_new_shape_is_refused_when_it_shows():
    with tm.edit(towers()) as edit:
        edit["a.0"].output = edit["a.0"].output[:3]
    assert_same(edit.module(X[:3]), towers()(X[:3]))
    with pytest.raises(tm.GuardError, match="'a.0' must keep"):
        edit.module(X)


def test_a_proxy_belongs_to_its_block():
    with tm.intervene(towers(), X) as run:
        stray = run["a"].output
        assert_same(towers()(X)[0], F.sigmoid(np.tanh(X)))  # what involves no proxy is computed at once
    with pytest.raises(tm.GraphError, match="has ended"):
        stray + 1
    with pytest.raises(tm.GraphError), tm.intervene(towers(), X) as run:
        run["a"].output += stray
    with pytest.raises(tm.GraphError, match="without an error"):
        run.result  # noqa: B018


def test_an_edit_reaches_every_method_and_signature_that_calls_the_module():
    class Model(nn.Module):
        def __init__(self):
            self.a, self.b = nn.Sequential(nn.ReLU()), nn.Tanh()

        def forward(self, x, flip=False):
            return self.b(self.a(-x if flip else x))

        def encode(self, x):
            return self.a(x)

    model = Model()
    traced = tm.trace_module(model, X)
    tm.add_trace(traced, model.encode, X)
    tm.add_trace(traced, model, X, flip=True)
    with tm.edit(traced) as edit:
        edit["a.0"].output += 1
        edit["b"].output *= 2
    assert_same(edit.module.encode(X), F.relu(X) + 1)
    assert_gives(edit.module, np.tanh(F.relu(-X) + 1) * 2, X, flip=True)
    with tm.intervene(traced, X, flip=True) as run:
        seen = run["a"].input.save()
    assert_same(seen.value, -X)


def test_a_value_from_another_site_is_written_at_one_site_only():
    def change(model):
        model["b"].output = model["a"].output
        model["b"].output[0] = 0

    a = towers()(X)[0]
    check(towers(), change, (a, a * np.float32([[0], [1], [1], [1]])), X)


def test_sizes_are_real_numbers_where_the_inputs_are_known():
    with tm.intervene(traced_net(), X[:3]) as run:
        hidden = run["blocks.0.project", 1].output
        assert hidden.shape == (3, 6) and len(hidden[1:]) == 2
        run["blocks.0", 1].output = np.ones(hidden.shape)
    assert_same(run.result["rest"][0], np.full(3, 7, "f4"))


@pytest.mark.parametrize("child", [lambda self, x: x, lambda self, x: x[:, ::-1], lambda self, x: operator.imul(x, 3)])
def test_a_site_whose_memory_is_written_on_one_side_and_read_on_the_other_cannot_be_edited(child):
    def forward(self, x, bypass):
        y = x * 2
        z = operator.iadd(self.child(y), 1)
        return y + z if bypass else z

    model = module(forward, child=module(child))
    check(tm.trace_module(model, X, False), lambda m: assign(m["child"], "output", 0), X * 0 + 1, X, False)
    traced = tm.trace_module(model, X, True)
    for side in ("input", "output"):
        with refused(traced, "bypasses"), tm.edit(traced) as edit:
            setattr(edit["child"], side, 0)
