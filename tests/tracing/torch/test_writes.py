import random

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, line_with, rand, trace  # noqa: E402


def test_a_write_to_a_childs_result_reaches_the_tensor_that_it_was():
    def forward(self, x):
        y = x * 2
        self.same(y).clamp_(min=-100)  # changes nothing in the example
        return y

    model = Net(forward, same=nn.Identity())
    assert_same(trace(model, rand(2, 3)), model, rand(4, 3) * 1000)


def test_a_childs_write_to_its_argument_reaches_its_parent():
    def forward(self, x):
        y = x * 2
        view = y[:, 1:]
        self.relu(y)
        return y, view + 1

    model = Net(forward, relu=nn.ReLU(inplace=True))
    assert_same(trace(model, rand(2, 3)), model, rand(4, 5))


def test_writes_in_place_do_not_route_round_a_boundary():
    def forward(self, x):
        y = self.linear(x)
        y += x
        y = self.block(y)
        y *= 2
        return y

    model = Net(forward, linear=nn.Linear(3, 3), block=nn.Sequential(nn.ReLU(inplace=True), nn.Dropout()))
    traced = trace(model, rand(2, 3))
    assert [type(child) for child in traced.block] == [tm.nn.ReLU, tm.nn.Dropout]
    assert (len(traced.block.graph.inputs), len(traced.block.graph.outputs)) == (2, 1)
    with tm.edit(traced) as edit:
        edit["block.0"].input = edit["block.0"].input - 1
        edit["block.0"].output = edit["block.0"].output + 3
    model.block[0].register_forward_pre_hook(lambda module, args: args[0] - 1)
    model.block[0].register_forward_hook(lambda module, args, output: output + 3)
    assert_same(edit.module, model, rand(4, 3))


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a,
    lambda a, b: a.t().t(),
    lambda a, b: a.mul_(1.5),
    lambda a, b: a.add_(b * 0.5),
    lambda a, b: (a[:, 1:].neg_(), b)[1],
]


def random_module(rng, depth):
    """A few steps on a pool of tensors, some of them calls of children, and some writes in place."""
    children = [random_module(rng, depth - 1) for _ in range(2 if depth else 0)]
    steps = [*rng.choices(STEPS, k=2), *children]
    rng.shuffle(steps)
    picks = [(rng.randrange(count), rng.randrange(count)) for count in range(2, 2 + len(steps))]
    returned = rng.randrange(2 + len(steps))

    def forward(self, a, b):
        pool = [a, b]
        for step, (i, j) in zip(steps, picks, strict=True):
            pool.append(step(pool[i], pool[j]))
        return pool[returned]

    return Net(forward, inner=nn.ModuleList(children))


@pytest.mark.parametrize("seed", range(3))
def test_random_writes_and_views_across_modules_give_torchs_answer(seed):
    def forward(self, x):
        a, b = x * 2, x.cos()
        return self.inner(a, b), a, b

    model = Net(forward, inner=random_module(random.Random(seed), 2))
    traced = tm.trace(model, (rand(2, 3),), dynamic_shapes=({0: "batch"},), check=False)
    assert_same(traced, model, rand(4, 3))


def test_the_data_of_a_tensor_is_the_tensor():
    def forward(self, x):
        y = x.data * self.scale.data
        y.data.clamp_(max=0.5)
        return y

    model = Net(forward, scale=torch.nn.Parameter(rand(3)))
    assert_same(trace(model, rand(2, 3)), model, rand(5, 3))


def test_assigning_to_data_is_refused_even_where_the_example_hides_it():
    def model(x):
        y = x * 2
        y.data = y.clamp(-99, 99)
        return y

    with pytest.raises(tm.TraceError, match=f"{line_with('y.data', model)}.*assigns"):
        tm.trace_module(model, rand(3))


def test_calls_that_may_give_their_argument_back():
    mean, var = rand(3), rand(3).abs()

    def model(x):
        y = nn.functional.dropout(nn.functional.batch_norm(x, mean, var), training=False).transpose(0, 2)
        flat = y.flatten(), y.flatten(-2), y.flatten(1, 1), y.sum().flatten(), y.reshape(-1, 3)
        return *flat, y.contiguous(), y.to(torch.int32), y.to("cpu", torch.bool), y.to("cpu")

    assert_same(trace(model, rand(2, 3, 4)), model, rand(5, 3, 2))


def test_statistics_that_a_batch_norm_updates_are_the_new_ones():
    def model(x):
        mean, var = torch.zeros(3), torch.ones(3)
        return nn.functional.batch_norm(x, mean, var, training=True), mean, var

    assert_same(trace(model, rand(4, 3)), model, rand(5, 3))


@pytest.mark.parametrize(
    "view_of",
    [
        lambda y: y.new(y),
        lambda y: torch.Tensor(y),
        lambda y: torch.einsum("bij->jbi", y)[0],
        lambda y: torch.einsum("...ii->i...", y)[1],
        lambda y: torch.einsum("bij->bi", y),
    ],
)
def test_a_write_reaches_the_tensor_that_a_constructor_or_einsum_gave_a_view_of(view_of):
    def model(x):
        y = x * 2
        view_of(y).clamp_(min=-100)  # changes nothing in the example
        return y

    assert_same(trace(model, rand(2, 3, 3)), model, rand(4, 5, 5) * 1000)


def test_a_tensor_that_grows_in_place_is_refused():
    def model(x):
        return (x * 2).resize_(x.numel() + 1)[:-1]

    with pytest.raises(tm.TraceError, match=line_with("resize_", model) + ".*larger in place"):
        trace(model, rand(3))
