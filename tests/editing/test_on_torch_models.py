"""Edits of imported models, against the same change made to the original with hooks."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.editing.checks import assert_gives, refused, reloaded
from tests.models import assert_same

torch = pytest.importorskip("torch")
zoo = pytest.importorskip("tests.zoo")


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", zoo.CASES)
def test_optimize_and_flatten_keep_the_answers(name):
    case, traced = zoo.traced(name)
    allowed = [inputs for i, inputs in enumerate(case.others) if i not in zoo.MAY_REFUSE.get(name, ())]
    for changed in (tm.optimize(traced), traced.flatten()):
        assert_gives(changed, case.model(**allowed[-1]), **allowed[-1])
        guards = [
            model.flatten().graph.get_function_by_type(tm.functional.guard).as_count() for model in (traced, changed)
        ]
        assert guards[0] == guards[1]


@pytest.mark.parametrize("name", ["gpt2", "unet", "mlp", "tied_lm", "lstm", "inplace_view"])
def test_every_site_is_what_a_hook_sees(name):
    case, traced = zoo.traced(name)
    inputs, modules, called = case.others[1], dict(case.model.named_modules()), {}
    hooks = [m.register_forward_hook(lambda *_, p=p: called.update({p: None})) for p, m in modules.items() if p]
    case.model(**inputs)
    for hook in hooks:
        hook.remove()

    def bent(value):
        if isinstance(value, tuple):
            return bent(value[0]), *value[1:]
        return value * 0.5 + 0.25 if "float" in str(getattr(value, "dtype", "")) else value

    def once(function):
        calls = iter([function])
        return lambda *seen: next(calls, lambda _: None)(seen[-1])

    for path in list(called)[:: 1 + len(called) // 16]:
        with modules[path].register_forward_pre_hook(once(bent)), modules[path].register_forward_hook(once(bent)):
            want = case.model(**inputs)
        with tm.intervene(traced, **inputs) as run:
            run[path].input, run[path].output = bent(run[path].input), bent(run[path].output)
        assert_same(run.result, want)


def test_a_site_that_a_value_bypasses_can_be_read_but_not_edited():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.act, self.attention = torch.nn.ReLU(inplace=True), torch.nn.MultiheadAttention(4, 1)

        def forward(self, x):
            y = x * 2
            z = self.act(y) + y
            return self.attention(z, z, z)[0]

    x = torch.linspace(-1, 1, 12).reshape(3, 4)
    model = Model().eval()
    traced = tm.trace_module(model, x)
    for side in ("input", "output"):
        with refused(traced, "bypasses"), tm.edit(traced) as edit:
            setattr(edit["act"], side, 0)
    with tm.intervene(traced, x) as run:
        seen = run["act"].output.save()
        run["attention"].input = run["attention"].input * 3
    model.attention.register_forward_pre_hook(lambda _, args: (args[0] * 3, *args[1:]))
    assert_same((seen.value, run.result), (torch.relu(x * 2), model(x)))


@pytest.mark.parametrize(
    ("name", "cut", "arguments"),
    [
        ("resnet", ["resnet.encoder.stages.0"], []),
        ("unet", ["down.0", "down.1", "down.2"], []),
        ("gpt2", ["transformer.ln_f"], []),
        ("gpt2", ["transformer.h.0"], ["input_ids", "attention_mask"]),
    ],
)
def test_the_halves_of_a_model_chain_at_other_sizes(name, cut, arguments):
    case, traced = zoo.traced(name)
    first, second = reloaded(tm.extract(traced, cut)), reloaded(tm.extract(traced, [""], inputs=cut + arguments))
    assert not any(key.startswith(f"{path}.") for path in cut for key in second.state_dict())
    for inputs in case.others:
        assert_same(second(**first(**inputs), **{key: inputs[key] for key in arguments})[""], case.model(**inputs))


def test_a_branch_on_a_size_after_the_cut_is_guarded_in_the_second_half():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = torch.nn.AvgPool1d(2)

        def forward(self, x):
            x = self.pool(x)
            return x * 2 if x.shape[2] > 4 else x

    second = tm.extract(tm.trace_module(Model().eval(), torch.ones(2, 3, 16)), [""], inputs=["pool"])
    assert_same(second(np.ones((1, 3, 5), "f4"))[""], np.full((1, 3, 5), 2, "f4"))
    with pytest.raises(tm.GuardError):
        second(np.ones((1, 3, 4), "f4"))


@pytest.mark.parametrize("layer", [torch.nn.Identity, torch.nn.Flatten])
def test_a_site_whose_memory_is_written_later_cannot_be_edited(layer):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.view = layer()

        def forward(self, x):
            y = x * 2
            self.view(y).add_(1)
            return y

    traced = tm.trace_module(Model().eval(), torch.ones(2, 3, 4))
    for side in ("input", "output"):
        with refused(traced, "bypasses"), tm.edit(traced) as edit:
            setattr(edit["view"], side, 0)
