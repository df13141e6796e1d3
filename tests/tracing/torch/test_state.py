import copy
import types
from collections import OrderedDict, deque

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


def assert_same_in_a_row(make, shapes):
    traced, model = trace(make(), rand(*shapes[0])), make()
    for shape in shapes:
        assert_same(traced, model, rand(*shape))


def test_a_branch_that_only_a_later_call_takes_is_followed():
    def forward(self, x):
        self.calls += 1
        if self.calls % 3 == 0:
            self.level = x.mean()
        self.window = torch.cat([self.window, x])
        if len(self.window) > 9:
            self.window = self.window[-9:]
        return self.window.sum() + self.level

    assert_same_in_a_row(lambda: Net(forward, calls=0, level=torch.zeros(()), window=torch.zeros(0)), [(2,)] * 20)


def test_a_model_with_state_takes_both_sides_of_a_branch_on_size_one():
    def forward(self, x):
        self.total = self.total + x.sum()
        return self.total + (x - x.mean(0) if len(x) > 1 else x)

    assert_same_in_a_row(lambda: Net(forward, total=torch.zeros(())), [(3, 2), (1, 2), (4, 2), (1, 2)])


@pytest.mark.parametrize(("scale", "shapes"), [(lambda n: n, [(6,), (4,), (6,)]), (lambda n: 2, [(6,), (9,), (4,)])])
def test_a_growing_cache_is_state_only_if_its_rows_depend_on_its_length(scale, shapes):
    def forward(self, x):
        if len(x) > self.length:
            self.length, self.table = len(x), torch.arange(len(x)) / scale(len(x))
        return x * self.table[: len(x)]

    assert_same_in_a_row(lambda: Net(forward, length=0, table=None), shapes)


def scaled_by_the_longest(self, x):
    self.length = max(self.length, len(x))
    return x * self.length


def scaled_by_the_last(self, x):
    last, self.length = self.length, len(x)
    return x * last


@pytest.mark.parametrize("forward", [scaled_by_the_longest, scaled_by_the_last])
def test_a_size_that_a_later_call_reads_is_state_and_no_cache(forward):
    assert_same_in_a_row(lambda: Net(forward, length=4), [(4,), (9,), (2,), (4,)])


def test_a_write_to_a_view_that_an_earlier_call_left_is_refused():
    def forward(self, x):
        self.head.add_(x.max() > 9)
        self.whole = self.whole * 2
        self.head = self.whole[:1]
        return x + self.whole.sum()

    with pytest.raises(tm.TraceError, match=r"test_state\.py:\d+: .*self\.head.*shares its memory"):
        trace(Net(forward, whole=torch.zeros(3), head=torch.zeros(1)), rand(2))


@pytest.mark.parametrize("table", [dict, OrderedDict])
@pytest.mark.parametrize("key_of", [lambda x: x.size(0), lambda x: (x.size(0), x.dtype), lambda x: x.shape[:1]])
@pytest.mark.parametrize("step", [0, 1])
def test_a_dict_with_sizes_for_keys_holds_for_the_examples_size(table, key_of, step):
    def forward(self, x):
        key = key_of(x)
        if key not in self.tables:
            self.tables[key] = torch.arange(x.size(0)) / x.size(0)
        if step:
            self.calls += step
        return x + self.tables[key] + self.calls

    assert_same_in_a_row(lambda: Net(forward, tables=table(), calls=0), [(4,)] * 3)
    with pytest.raises(tm.GuardError, match=line_with("not in", forward)):
        trace(Net(forward, tables=table(), calls=0), rand(4))(rand(5))


def test_state_in_a_dict_with_sizes_for_keys_holds_for_the_examples_size():
    def forward(self, x):
        self.totals[x.size(0)] = self.totals.get(x.size(0), 0) + x
        return self.totals[x.size(0)]

    assert_same_in_a_row(lambda: Net(forward, totals={}), [(4,)] * 4)
    with pytest.raises(tm.GuardError):
        trace(Net(forward, totals={}), rand(4))(rand(5))


def test_a_set_of_the_sizes_seen_is_no_cache():
    def forward(self, x):
        self.seen.add(x.size(0))
        return x * len(self.seen)

    with pytest.raises(tm.TraceError, match=r"self\.seen"):
        trace(Net(forward, seen=set()), rand(4))


def test_a_cache_keeps_the_other_guards_on_the_line_that_tests_its_key():
    def forward(self, x):
        self.table = self.table if self.length == x.size(0) else torch.ones(1) * (2 if x.size(0) == 7 else 3)
        self.length = x.size(0)
        return x * self.table

    assert_same_in_a_row(lambda: Net(forward, length=0, table=None), [(4,), (5,)])
    with pytest.raises(tm.GuardError, match="!= 7"):
        trace(Net(forward, length=0, table=None), rand(4))(rand(7))


def test_a_cache_whose_key_leaves_out_a_size_is_state_also_for_a_square_example():
    def forward(self, x):
        if self.rows != x.size(0):
            self.rows, self.scale = x.size(0), torch.ones(()) * x.size(1)
        return x * self.scale

    assert_same_in_a_row(lambda: Net(forward, rows=0, scale=None), [(3, 3), (3, 7), (3, 2)])
