"""A traced model as a torch module: its tree, its gradients and its way back."""

import copy
import pickle

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import Block, X, assert_same, traced_net

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
zoo = pytest.importorskip("tests.zoo")
TENSOR = torch.from_numpy(X)


@pytest.mark.parametrize("name", ["mlp", "tied_lm", "lstm"])
def test_names_roles_results_and_gradients_are_the_sources(name):
    case, traced = zoo.traced(name)
    model, source = tm.to_torch(traced), case.model
    assert list(model.state_dict()) == list(source.state_dict())
    assert dict(model.named_modules()).keys() == dict(source.named_modules()).keys()
    assert dict(model.named_parameters()).keys() == dict(source.named_parameters()).keys()
    assert dict(model.named_buffers()).keys() >= dict(source.named_buffers()).keys()
    results = [each(**case.others[1]) for each in (model, source)]
    assert_same(*results)
    for result in results:
        sum(x.square().mean() for x in torch.utils._pytree.tree_leaves(result)).backward()
    assert_same(*({path: weight.grad for path, weight in each.named_parameters()} for each in (model, source)))


def test_fine_tuned_model_gives_the_tuned_answer_on_numpy(tmp_path):
    case, traced = zoo.traced("tied_lm")
    tokens = case.example["tokens"]
    untuned = traced(tokens)["logits"]
    model, losses = tm.to_torch(traced).train(), []
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(10):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(tokens)["logits"][:, :-1].mT, tokens[:, 1:])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    np.testing.assert_array_equal(traced(tokens)["logits"], untuned)
    traced.load_state_dict(model.state_dict())
    tm.save(traced, tmp_path / "tuned.tm")
    assert_same(tm.load(tmp_path / "tuned.tm")(tokens), model(tokens))


def test_frozen_weights_and_detach_are_kept():
    class Source(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.frozen, self.cut, self.free = (torch.nn.Linear(6, 6) for _ in range(3))
            self.frozen.requires_grad_(False)

        def forward(self, x):
            return self.free(self.frozen(x) + self.cut(x).detach())

    model = tm.to_torch(tm.trace_module(Source().eval(), TENSOR))
    model(TENSOR).sum().backward()
    assert [path for path, x in model.named_parameters() if not x.requires_grad] == ["frozen.weight", "frozen.bias"]
    assert [path for path, x in model.named_parameters() if x.grad is not None] == ["free.weight", "free.bias"]


def test_lists_ties_and_buffers_of_a_numpy_model():
    traced = traced_net()
    model = tm.to_torch(traced)
    assert model.head is model.blocks[0].project.weight
    assert model.state_dict().keys() == traced.state_dict().keys()
    assert list(dict(model.named_buffers())) == ["offset", "blocks.0.scale", "blocks.1.scale"]
    assert_same(model(X[:2]), traced(X[:2]))
    assert_same(model.blocks[1](TENSOR), traced.blocks[1](X))
    assert_same(model.blocks[1].project(TENSOR), traced.blocks[1].project(X))


def test_member_may_hide_an_attribute_of_torchs():
    class Source(tm.nn.Module):
        def __init__(self):
            self.to, self.type = Block(1), np.float32([2])

        def forward(self, x):
            return self.to(x) * self.type

    model = tm.to_torch(tm.trace_module(Source(), X)).to("cpu")
    assert_same(model(TENSOR), Source()(X))
    assert "to.scale" in model.state_dict()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copy_has_weights_of_its_own(duplicate):
    traced = traced_net()
    model = tm.to_torch(traced)
    model(TENSOR)
    other = duplicate(model)
    with torch.no_grad():
        other.head.mul_(2)
    assert_same(model(TENSOR), traced(X))
    traced.head[...] *= 2
    assert_same(other(TENSOR), traced(X))


def test_later_edits_of_the_traced_model_do_not_reach_it():
    traced = traced_net()
    model, want = tm.to_torch(traced), traced(X)
    traced.load_state_dict({key: value * 0 for key, value in traced.state_dict().items()})
    assert_same(model(TENSOR), want)


def test_no_device_is_frozen():
    def source(x):
        return x + np.arange(x.shape[1], dtype="f4") * X[0] + np.ones((x.shape[0], 1), "f4")

    for traced in (tm.trace_module(source, X), traced_net()):
        model = tm.to_torch(traced)
        model(TENSOR)
        results = torch.utils._pytree.tree_leaves(model.to("meta")(TENSOR.to("meta")))
        assert {x.device.type for x in results if x is not None} == {"meta"}


def test_hooks_and_replaced_children_take_effect():
    case, traced = zoo.traced("mlp")
    head = torch.nn.Sequential(torch.nn.Linear(32, 2))
    for model in (models := tm.to_torch(traced), case.model):
        model[2].register_forward_hook(lambda module, args, output: output * 2)
        model[-1] = head
    assert_same(models(**case.example), case.model(**case.example))


def test_guards_and_dtypes_are_checked():
    model = tm.to_torch(traced_net())
    for bad, message in [((TENSOR[:, :5],), "6"), ((TENSOR.double(),), "dtype"), ((TENSOR, 3), "gain is 3")]:
        with pytest.raises(tm.GuardError, match=message):
            model(*bad)
    with pytest.raises(tm.GuardError, match="is now torch.float16"):
        model.half()(TENSOR)


def test_writing_to_a_result_changes_nothing_else():
    model = tm.to_torch(tm.trace_module(lambda x: (x.T, tm.functional.transpose(X)), X))
    x = TENSOR.clone()
    for result in model(x):
        result.zero_()
    assert_same(model(x), (X.T, X.T))


def test_inference_mode_does_not_spoil_later_training():
    model = tm.to_torch(tm.trace_module(lambda x: x * X, X))
    with torch.inference_mode():
        model(TENSOR)
    x = TENSOR.clone().requires_grad_()
    model(x).sum().backward()
    assert_same(x.grad, X)


def test_other_traced_methods_come_along():
    class Source(Block):
        def encode(self, x):
            return self.project(x) + 1

    source = Source(1)
    traced = tm.add_trace(tm.trace_module(source, X), source.encode, X)
    assert_same(tm.to_torch(traced).encode(TENSOR), source.encode(X))


def test_users_code_runs_but_never_drops_a_gradient_silently():
    sinc = tm.wrap(np.sinc, name="tests.to_torch.sinc")
    result = tm.to_torch(tm.trace_module(lambda x: sinc(x) + x, X))(TENSOR.clone().requires_grad_())
    assert_same(result, np.sinc(X) + X)
    with pytest.raises(tm.BackendError, match="tests.to_torch.sinc is NumPy code"):
        result.sum().backward()

    @tm.register_as_builtin(name="tests.to_torch.Opaque")
    class Opaque(Block):
        pass

    with pytest.raises(tm.BackendError, match="cannot train or move its weights"):
        tm.to_torch(tm.trace_module(tm.nn.Sequential(Opaque(1)), X))
