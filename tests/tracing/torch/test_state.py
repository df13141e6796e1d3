import copy
import types
from collections import deque

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, line_with, rand, trace  # noqa: E402
from tracedmodule.runtime.state import first_values  # noqa: E402

CHUNKS = [rand(2, 3), rand(2, 3).cos() * 4, rand(5, 3), rand(1, 3), rand(4, 3), rand(2, 3), rand(3, 3)]


def through_a_view(self, x):
    self.norm.running_mean[1:] += x.mean(0)[1:]
    return self.norm(x)


def by_statistics(self, x):
    norm = self.norm
    nn.functional.batch_norm(torch.cat([x, x + 1]), norm.running_mean, norm.running_var, training=True)
    return norm(x)


def rebinds_a_buffer(self, x):
    self.norm.running_mean = self.norm.running_mean * 0.5 + x.sum(0)
    return x - self.norm.running_mean


def counts(self, x):
    self.count += len(x)
    return x * self.count


def acts_on_the_first_call(self, x):
    if self.count == 0:
        x = x * 2
    self.count += 1
    return x


def toggles(self, x):
    self.flag = not self.flag
    return x.sin() if self.flag else x.cos()


def sets_a_flag_once(self, x):
    scale, self.flag = 2 if self.flag else 1, True
    return x * scale


def switches_a_string(self, x):
    self.mode = "b" if self.mode == "a" else "a"
    return x + (self.mode == "a")


def remembers_the_first_size(self, x):
    if self.nothing is None:
        self.nothing = len(x)
    return x / self.nothing


def keeps_a_pair(self, x):
    out, self.nothing = self.lstm(x[:, None], self.nothing)
    return out


def uses_a_helper(self, x):
    self.helper.inner["total"] = self.helper.inner["total"] + x.sum()
    return x + self.helper.inner["total"]


def makes_a_helper(self, x):
    if not hasattr(self, "made"):
        self.made = types.SimpleNamespace(peak=x.max())
    self.made.peak = torch.maximum(self.made.peak, x.max())
    return x / self.made.peak


def keeps_a_window(self, x):
    self.window.append(x.sum(0))
    return torch.stack(list(self.window)).mean(0)


def changes_rank(self, x):
    self.empty = x.sum(0, keepdim=True) if self.empty.dim() == 1 else torch.cat([self.empty, x])
    return self.empty.sum(0)


def has_a_stateful_child(self, x):
    return self.child(x) + self.child(x * 2)


def model_for(forward):
    torch.manual_seed(0)
    members = {"count": 0, "flag": False, "mode": "a", "nothing": None, "empty": torch.zeros(0), "log": []}
    helper = types.SimpleNamespace(inner={"total": torch.zeros(())})
    children = {"norm": nn.BatchNorm1d(3), "lstm": nn.LSTM(3, 2), "child": Net(counts, count=0)}
    return Net(forward, helper=helper, window=deque(maxlen=3), **members, **children)


def assert_streams(traced, model):
    for chunk in CHUNKS:
        assert_same(traced, model, chunk)


@pytest.mark.parametrize(
    "forward",
    [
        through_a_view, by_statistics, rebinds_a_buffer, counts, acts_on_the_first_call, toggles, sets_a_flag_once,
        switches_a_string, remembers_the_first_size, keeps_a_pair, uses_a_helper, makes_a_helper, keeps_a_window,
        changes_rank, has_a_stateful_child,
    ],
)  # fmt: skip
def test_state_is_found_and_the_model_is_left_as_it_was(forward):
    model = model_for(forward)
    traced = trace(model, torch.zeros(2, 3) + 0.5)
    assert_streams(traced, model)
    tm.reset_state(traced)
    assert_streams(traced, model_for(forward))


def test_what_is_written_and_never_read_is_not_state():
    def forward(self, x):
        self.nothing, self.empty = x * 2, x + 1
        self.log.append(x.sum())
        return counts(self, x)

    model = model_for(forward)
    traced = trace(model, rand(2, 3))
    assert (model.log, model.nothing) == ([], None)
    assert list(first_values(traced)) == ["count"]
    assert_streams(traced, model)


@pytest.mark.parametrize("warm", [None, (2, 3), (4, 3)])
def test_a_cache_that_is_keyed_on_sizes_is_not_state(warm):
    def forward(self, x):
        if self.empty.shape != x.shape[:1]:
            self.empty = torch.arange(len(x)) / len(x)
        return x + self.empty[:, None]

    model = model_for(forward)
    if warm:
        model(rand(*warm))
    traced = trace(model, rand(2, 3))
    assert not first_values(traced)
    assert_streams(traced, model)


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.hidden, self.frames, self.gain = nn.LSTM(3, 2), None, 0, 1.0
        self.register_buffer("total", torch.zeros(2))
        self.eval()

    def forward(self, x):
        self.last, self.hidden = self.lstm(x[:, None], self.hidden)
        self.frames += len(x)
        self.total += self.last.sum((0, 1))
        return self.last * self.gain

    def reset(self):
        self.hidden, self.frames = None, 0
        self.total.zero_()

    def mean(self):
        return self.total / max(self.frames, 1)

    def louder(self):
        self.gain *= 2

    def latest(self):
        return getattr(self, "last", self.total)


@pytest.mark.parametrize("calls_before", [0, 2])
def test_methods_that_reset_and_read_the_state_can_be_added(calls_before):
    model = Stream()
    traced, fresh = tm.trace_module(model, rand(2, 3)), copy.deepcopy(model)
    with torch.no_grad():
        for chunk in CHUNKS[:calls_before]:
            model(chunk)
    tm.add_trace(traced, model.reset)
    tm.add_trace(traced, model.mean)
    traced = tm.loads(tm.dumps(traced))
    for _ in range(2):
        traced.reset(), fresh.reset()
        assert_same(traced.mean, fresh.mean)
        assert_streams(traced, fresh)
        assert_same(traced.mean, fresh.mean)


def test_a_method_cannot_change_what_an_earlier_trace_took_as_fixed():
    model = Stream()
    traced = tm.trace_module(model, rand(2, 3))
    before = tm.dumps(traced)
    with pytest.raises(tm.TraceError, match=f"{line_with('gain', Stream.louder)}.*self.gain.*as fixed"):
        tm.add_trace(traced, model.louder)
    assert (tm.dumps(traced), model.gain) == (before, 1.0)


def test_a_method_cannot_read_what_an_earlier_trace_did_not_keep():
    model = Stream()
    with pytest.raises(tm.TraceError, match="self.last"):
        tm.add_trace(tm.trace_module(model, rand(2, 3)), model.latest)


def test_state_that_shares_memory_with_another_attribute_is_refused():
    def forward(self, x):
        result = x + self.head
        self.whole += x.sum()
        return result

    whole = torch.zeros(4)
    with pytest.raises(tm.TraceError, match="self.whole"):
        tm.trace_module(Net(forward, whole=whole, head=whole[:3]), torch.zeros(2, 3))
    assert not whole.any()
