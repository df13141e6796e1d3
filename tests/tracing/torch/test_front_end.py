import gc
import json
import weakref

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import assert_same, line_with, rand, trace  # noqa: E402
from tracedmodule.aten import binding, registry  # noqa: E402
from tracedmodule.graph.module_base import graphs_of  # noqa: E402


class Coder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(4, 2), nn.Tanh())
        self.decoder = nn.Linear(2, 4)

    def encode(self, x, scale=1):
        return self.encoder(x) * scale

    def forward(self, x, noisy=False):
        return self.decoder(self.encode(x)) + (torch.randn_like(x) if noisy else 0)


def test_add_trace_adds_methods_and_signatures_on_the_same_weights():
    model = Coder().eval()
    traced = trace(model, rand(2, 4))
    tm.add_trace(traced, model.encode, rand(2, 4))
    tm.add_trace(traced, model.encode, rand(2, 4), scale=3)
    nn.init.ones_(model.encoder[0].weight)
    traced.load_state_dict(model.state_dict())
    traced = tm.loads(tm.dumps(traced))
    assert len(graphs_of(traced.encoder)) == 1
    assert_same(traced, model, rand(5, 4))
    for scale in (1, 3):
        assert_same(traced.encode, model.encode, rand(5, 4), scale)


def test_a_failed_add_trace_changes_nothing():
    model = Coder().eval()
    traced = tm.trace_module(model, rand(2, 4))
    before = tm.dumps(traced)
    with pytest.raises(tm.TraceError, match="random"):
        tm.add_trace(traced, model, rand(2, 4), noisy=True)
    with pytest.raises(tm.TraceError, match=r"encoder\.0\.weight differs"):
        tm.add_trace(traced, Coder().eval(), rand(2, 4))
    assert tm.dumps(traced) == before


def test_the_expr_checker_names_the_op_that_differs(monkeypatch):
    def model(x):
        return x.cos().sin()

    monkeypatch.setitem(registry.ADAPTERS, ("aten::sin", "default"), registry.Adapter(tm.functional.tan, False))
    monkeypatch.setattr(binding, "_plan", binding._plan.__wrapped__)  # it remembers the adapter
    with tm.enable_expr_checker(), pytest.raises(tm.TraceError, match=rf"{line_with('sin', model)}: .*for sin"):
        tm.trace_module(model, rand(2))


def test_the_same_model_gives_the_same_bytes():
    model = Coder().eval()
    assert tm.dumps(tm.trace_module(model, rand(2, 4))) == tm.dumps(tm.trace_module(model, rand(2, 4)))


def test_nothing_keeps_the_source_alive():
    model, x = Coder().eval(), rand(2, 4)
    traced = tm.trace_module(model, x)
    references = [weakref.ref(held) for held in (model, model.decoder.weight, x)]
    del model, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
    assert traced(rand(3, 4)).shape == (3, 4)


def test_a_model_that_acts_otherwise_under_export_is_traced_as_it_really_runs():
    def model(x):
        return x + torch.compiler.is_compiling()

    assert_same(trace(model, rand(2)), model, rand(5))


def test_the_replay_finds_what_no_proxy_can_hide():
    def model(x):
        return x + (type(x.shape[0]) is int)

    with pytest.raises(tm.TraceError, match="does not give the original model's answer"):
        tm.trace_module(model, rand(2))


def test_sizes_that_torch_cannot_take_as_proxies_are_fixed_with_a_note():
    def model(x):
        return x + json.loads(json.dumps(x.shape[1]))

    traced = trace(model, rand(2, 6))
    assert traced.graph.inputs[1].shape == (None, 6)
    assert_same(traced, model, rand(5, 6))
    assert any("test_front_end.py" in note for note in traced.graph.signature.notes)


def test_a_torch_that_is_too_old_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.3.1")
    with pytest.raises(tm.TraceError, match="torch 2.4 or later"):
        tm.trace_module(nn.Identity().eval(), rand(2))
