import numpy as np
import pytest

import tracedmodule as tm
from tests.compat.megengine.files import CASES, assert_as_recorded, path_of
from tests.editing.checks import assert_gives, calls_of, module, reloaded, unchanged
from tests.models import X, weights
from tracedmodule.editing.passes.rewriter import kind_of

F, nn = tm.functional, tm.nn
IMAGE = weights(2, 4, 6, 6, seed=1)


def norm(cls=nn.BatchNorm2d, channels=6, seed=0, **options):
    layer = cls(channels, **options)
    for number, name in enumerate(("weight", "bias", "running_mean", "running_var")):
        if (old := getattr(layer, name)) is not None:
            new = weights(channels, seed=seed + number)
            setattr(layer, name, (np.abs(new) + 0.5 if name == "running_var" else new).astype(old.dtype))
    return layer


def optimized(model, x, passes=None):
    """The optimised trace, once it is known to give the model's answer and to spare the original."""
    traced = tm.trace_module(model, x)
    with unchanged(traced):
        fast = tm.optimize(traced, passes)
    assert_gives(fast, model(x[:1]), x[:1])
    return fast


def kinds(traced):
    return [kind for expr in traced.graph.exprs() if (kind := kind_of(expr)) and not kind.startswith("size")]


def functional_norm(x, layer=norm()):  # noqa: B008
    return F.batch_norm(x, layer.running_mean, layer.running_var, None, layer.bias, 0.1)


@pytest.mark.parametrize("second", [norm(), norm(affine=False), functional_norm])
@pytest.mark.parametrize(
    "first",
    [
        nn.Conv2d(4, 6, 3, bias=False),
        nn.Conv2d(4, 6, 3, groups=2, padding=1, padding_mode="reflect"),
        nn.ConvTranspose2d(4, 6, 3, stride=2),
        nn.ConvTranspose2d(4, 6, 2, groups=2, bias=False),
        module(lambda self, x: F.conv(x, self.w, self.b), w=weights(6, 4, 2, 2), b=weights(6)),
        lambda x: F.conv_transpose(x, weights(4, 3, 2, 2), groups=2),
    ],
)
def test_a_batch_norm_is_folded_into_the_convolution(first, second):
    fast = optimized(nn.Sequential(first, second), IMAGE, "FuseConvBn")
    assert kinds(fast) in (["conv"], ["conv_transpose"])
    assert not any("running" in key for key in fast.state_dict())


def test_wrappers_and_idle_layers_do_not_part_a_pair():
    model = nn.Sequential(nn.Sequential(nn.Sequential(nn.Conv2d(4, 6, 1))), nn.Sequential(norm(), nn.ReLU()))
    assert kinds(optimized(model, IMAGE)) == ["conv", "relu"]
    assert "batch_norm" not in kinds(optimized(nn.Sequential(nn.Linear(6, 6), nn.Dropout(), norm(nn.BatchNorm1d)), X))


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (nn.Sequential(nn.Conv2d(4, 6, 1), norm(track_running_stats=False)), IMAGE),
        (nn.Sequential(nn.Linear(6, 6), norm(nn.BatchNorm1d)), weights(2, 6, 6)),
        (nn.Sequential(lambda x: x[0], nn.Conv2d(4, 6, 1), norm(nn.BatchNorm1d)), IMAGE),
        (module(lambda self, x: self.bn(y := self.conv(x)) + y, conv=nn.Conv2d(4, 6, 1), bn=norm()), IMAGE),
        (module(lambda self, x: self.bn(F.conv(weights(2, 4, 6, 6), x[[0] * 6])), bn=norm()), IMAGE),
    ],
)
def test_a_batch_norm_that_is_no_function_of_the_weights_stays(model, x):
    assert "batch_norm" in kinds(optimized(model, x))


def test_a_shared_layer_and_a_tied_weight_keep_their_other_answers():
    def forward(self, x):
        return self.a(self.conv(x)), self.b(self.conv(-x)), self.conv(x * x), self.a(self.tied(x)), self.conv.weight

    model = module(forward, conv=nn.Conv2d(4, 6, 1), tied=nn.Conv2d(4, 6, 1), a=norm(), b=norm(seed=7))
    model.tied.weight = model.conv.weight
    fast = optimized(model, IMAGE)
    assert "batch_norm" not in kinds(fast)
    np.testing.assert_array_equal(fast.conv.weight, model.conv.weight)


def test_half_precision_is_folded_unless_the_weights_would_not_fit():
    conv, x = nn.Conv2d(4, 6, 1, dtype="float16"), IMAGE.astype("float16")
    assert kinds(optimized(nn.Sequential(conv, norm()), x)) == ["conv"]
    for factor in (1e7, 1e-7):
        extreme = norm()
        extreme.weight = extreme.weight * factor
        assert "batch_norm" in kinds(optimized(nn.Sequential(conv, extreme), x))


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: 1 + x - weights(6) + 2.5, 1),
        (lambda x: 3 * x / 7 * weights(6), 1),
        (lambda x: x.astype("uint8") + 200 - 3 + 100, 2),
        (lambda x: 2 / (x * 3) * 2, 3),
        (lambda x: 2 - (x + 3), 2),
        (lambda x: np.log(np.ones_like(x) - 1 + 1e-9), 4),
        (lambda x: x + 2.0**23 - 2.0**23, 2),
        (lambda x: x * 1e30 * 1e30 * 0, 3),
        (lambda x: x * 1e-30 * 1e-30 * 1e30 * 1e30, 4),
        (lambda x: np.floor(np.round(x * 50) / 49 * 49), 5),
        (lambda x: x[:, :1] + weights(6) + weights(5, 1, 1), 3),
        (lambda x: x.astype("float16") + 1000 - 990, 3),
    ],
)
def test_constants_are_merged_where_that_keeps_the_answer(function, left):
    with np.errstate(all="ignore"):
        fast = optimized(function, np.abs(X), "FuseAddMul")
    assert len(kinds(fast)) == left


@pytest.mark.parametrize(
    "after",
    [
        np.sin,
        np.cos,
        np.tan,
        lambda t: np.exp(1j * t),
        lambda t: np.exp(t / 400),
        lambda t: (t / 27646) ** 900,
        lambda t: t - 27000,
        lambda t: t - t[::-1],
        lambda t: t.astype("float16"),
        lambda t: F.softmax(t.reshape(-1, 4)),
        lambda t: np.sin(t[:, None] @ np.float32([[1, 2]])),
        tm.wrap(lambda t: np.sin(t), name="tests.optimize.sine"),
    ],
)
def test_arithmetic_stays_before_an_op_that_magnifies_its_rounding(after):
    traced = tm.trace_module(lambda n: after(n / 16000 * 440 * 2 * np.pi), np.arange(8, dtype="float32"))
    times = np.arange(159_000, 160_000, dtype="float32")
    np.testing.assert_array_equal(tm.optimize(traced)(times), traced(times))


def test_a_short_filter_keeps_its_batch_norm_before_a_sine():
    model = nn.Sequential(nn.Conv2d(4, 6, 1), norm(), module(lambda self, x: np.sin(x)))
    assert "batch_norm" in kinds(optimized(model, IMAGE))


def test_a_step_in_another_module_keeps_the_arithmetic_before_it():
    scale, step = module(lambda self, x: x / 49 * 49), module(lambda self, x: x.astype("int32"))
    optimized(nn.Sequential(scale, step), np.arange(200.0).reshape(1, -1))


@pytest.mark.parametrize(
    ("forward", "left"),
    [
        (lambda self, x: self.a(x) * weights(6, 1, 1) + weights(1, 6, 1, 1), 0),
        (lambda self, x: F.relu(self.a(x) + self.b(x)).reshape(x.shape[0], -1) / 3, 0),
        (lambda self, x: F.relu(self.a(x)) * -2, 1),
        (lambda self, x: (F.relu(self.a(x) * 2) * 3, self.a(-x) * 2, self.a(x * 1) * 2), 1),
        (lambda self, x: self.a(x) + 2.0**23 - 2.0**23, 0),
        (lambda self, x: self.a(x) * weights(6), 1),
        (lambda self, x: self.a(x) * np.ones((1, 1, 1, 1, 1), "f4"), 1),
        (lambda self, x: self.a(x).transpose(0, 2, 1, 3) * weights(6, 1, 1), 1),
        (lambda self, x: (self.a(x) + 1) * 2 + self.a(-x), 0),
        (lambda self, x: (self.a(x) + x[:, :1]) * 2, 1),
        (lambda self, x: (self.a(x) + self.a(-x)) * 2, 0),
        (lambda self, x: (self.a(x) + self.one(x)) * weights(6, 1, 1), 1),
    ],
)
def test_a_scale_is_folded_backward(forward, left):
    model = module(forward, a=nn.Conv2d(4, 6, 1), b=nn.Conv2d(4, 6, 3, padding=1), one=nn.Conv2d(4, 1, 1))
    assert sum(kind in ("multiply", "divide") for kind in kinds(optimized(model, IMAGE))) == left


def test_constants_are_folded_and_the_old_state_no_longer_loads():
    model = module(lambda self, x: (x + np.exp(self.w * 2), F.tile(self.w, (5000,))), w=weights(6))
    fast = optimized(model, X)
    assert kinds(fast) == ["add", "tile"] and len(fast.state_dict()) == 2
    with pytest.raises(tm.GraphError):
        fast.load_state_dict(model.state_dict())


def test_duplicates_and_dead_code_go_but_guards_and_separate_results_stay():
    def model(x):
        F.sin(x), int(x.shape[1])
        return F.exp(x) + F.exp(x), x + 0.0, x + 0.0, x * 0.0, x * -0.0

    fast = optimized(model, X)
    assert [len(calls_of(fast, op)) for op in (F.sin, F.exp, F.guard, F.multiply)] == [0, 1, 1, 2]
    assert not np.shares_memory(*fast(X)[1:3])


def test_an_unknown_pass_is_named():
    with pytest.raises(ValueError, match="FuseConvBN.*FuseConvBn"):
        tm.optimize(tm.trace_module(F.relu, X), ["FuseConvBN"])


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["expect"] == "run"])
def test_a_megengine_model_keeps_its_answers(name):
    model = tm.load(path_of(name))
    for changed in (tm.optimize(model), model.flatten()):
        assert_as_recorded(changed, name, 0)
        assert_as_recorded(reloaded(changed), name, 1)
