"""Each limit at its edge. Files are loaded in a process whose memory and processor time are capped."""

import copy
import json
import subprocess
import sys

import msgpack
import numpy as np
import pytest

import tracedmodule as tm
from tests.models import X
from tests.serialization.by_the_book import File

CAPPED = """
import json, resource, sys, time, tracedmodule as tm
tm.load, tm.inspect
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[1]) * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + int(sys.argv[2]) + 1,) * 2)
try:
    tm.load(sys.argv[3])
    print("opened")
except tm.FormatError as error:
    print(error)
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")


@pytest.fixture
def outcome(tmp_path):
    def load(data, megabytes=200, seconds=2, size=None):
        with open(tmp_path / "a.tm", "wb") as file:
            file.write(bytes(data))
            file.truncate(size)
        command = [sys.executable, "-c", CAPPED, str(megabytes), str(seconds), tmp_path / "a.tm"]
        return subprocess.check_output(command, text=True).strip()

    yield load
    (tmp_path / "a.tm").unlink()


class Scale(tm.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = X[0].copy(), X[1].copy()

    def forward(self, x):
        return x * self.first


class Wrapper(tm.nn.Module):
    def __init__(self, inner, calls):
        super().__init__()
        self.inner, self.calls = inner, calls

    def forward(self, x):
        for _ in range(self.calls):
            x = self.inner(x)
        return x


def simple():
    return File(tm.dumps(tm.trace_module(Scale(), X)))


def tower(*calls):
    """Wrappers round a Scale, from the inside out. Each calls the one below it this many times."""
    file = simple()
    modules, graphs, exprs = (file.record[table] for table in ("modules", "graphs", "exprs"))
    levels = {count: File(tm.dumps(tm.trace_module(Wrapper(Scale(), count), X))).record for count in set(calls)}
    for count in calls:
        level = copy.deepcopy(levels[count])
        graphs.append({**level["graphs"][-1], "exprs": [len(exprs) + index for index in level["graphs"][-1]["exprs"]]})
        exprs += level["exprs"]
        modules.append({**level["modules"][-1], "refs": [["graph", len(modules)], ["module", len(modules) - 1]]})
    return file


def test_a_header_at_the_limit_opens_and_a_longer_one_is_refused_unread(outcome):
    file = simple()
    file.header["__metadata__"]["pad"] = ""
    file.header["__metadata__"]["pad"] = "x" * (100_000_000 - 8 - int.from_bytes(bytes(file)[:8], "little"))
    assert 100_000_000 - 64 < int.from_bytes(bytes(file)[:8], "little") <= 100_000_000
    assert outcome(file, megabytes=700, seconds=20) == "opened"
    assert "over the limit of 100,000,000" in outcome((100_000_001).to_bytes(8, "little") + b"{", size=2**27)
    assert "over the limit" in outcome((2**63).to_bytes(8, "little") + b'{"__metadata__"')


def test_a_record_at_the_limit_opens_and_a_longer_one_is_refused_unread(outcome):
    file = simple()
    file.record["extra"] = {"pad": bytes(2**16)}
    file.record["extra"] = {"pad": bytes(256_000_000 - len(msgpack.packb(file.record)) + 2**16)}
    assert len(msgpack.packb(file.record)) == 256_000_000
    assert outcome(file, megabytes=1200, seconds=20) == "opened"
    length = 256_000_001 + 8
    entry = {"dtype": "U8", "shape": [length], "data_offsets": [0, length]}
    header = json.dumps({"__metadata__": {"tracedmodule": "1"}, "__graph__": entry}).encode()
    head = len(header).to_bytes(8, "little") + header
    assert "over the limit of 256,000,000" in outcome(head, size=len(head) + length)


def test_modules_nest_100_deep_and_no_deeper(outcome):
    np.testing.assert_array_equal(tm.loads(bytes(tower(*[1] * 100)))(X), X * X[0])
    assert "deeper than the limit of 100" in outcome(tower(*[1] * 101))


def test_values_nest_100_deep_and_no_deeper(outcome):
    file = simple()
    graph = file.record["graphs"][0]
    for _ in range(100):
        graph["result"] = ["list", graph["result"]]
    assert outcome(file) == "opened"
    graph["result"] = ["list", graph["result"]]
    assert "deeper than the limit of 100" in outcome(file)
    assert "not valid msgpack" in outcome(file.assemble(b"\x91" * 10**6 + b"\0"))
    header = b'{"__metadata__":' + b"[" * 10**6
    assert "not valid JSON" in outcome(len(header).to_bytes(8, "little") + header)


def test_calls_may_expand_to_five_million_exprs_and_no_more(outcome):
    def expanded(*calls):
        count = 2
        for times in calls:
            count = 1 + times * (1 + count)
        return count

    assert expanded(118, 118, 119) <= 5_000_000 < expanded(118, 119, 119)
    assert outcome(tower(118, 118, 119)) == "opened"
    assert "limit of 5,000,000 Exprs" in outcome(tower(118, 119, 119))
    assert "limit of 5,000,000 Exprs" in outcome(tower(*[2] * 90))


def test_a_module_tree_that_doubles_at_each_level_is_refused(outcome):
    file = tower(*[1] * 60)
    for module in file.record["modules"][1:]:
        module["members"] = {**module["members"], "twin": module["members"]["inner"]}
    assert "limit of 5,000,000 paths" in outcome(file)


def test_cycles_are_refused(outcome):
    file = tower(1, 1)
    file.record["modules"][1]["refs"][1] = ["module", 2]
    assert "a cycle" in outcome(file)
    file = tower(1)
    file.record["graphs"][-1]["operands"][-2] = 0
    assert "calls itself" in outcome(file)


@pytest.mark.parametrize("offsets", [[0, 24], [12, 36], [-24, 0], [2**63, 2**63 + 24], [2**70, 2**70 + 24]])
def test_offsets_that_overlap_or_overflow_are_refused(outcome, offsets):
    file = simple()
    file.header["second"]["data_offsets"] = offsets
    assert "overlaps another" in outcome(file)


@pytest.mark.parametrize("shape", [[2**32, 2**32], [2**62, 4, 6], [0, 2**40, 2**40], [-2, -3], [1] * 65])
def test_shapes_that_overflow_are_refused(outcome, shape):
    file = simple()
    file.record["tensors"][0][2] = file.header["first"]["shape"] = shape
    assert outcome(file).endswith("impossible shape")


def test_lengths_that_a_record_only_claims_allocate_nothing(outcome):
    claims = (b"\xdd" + (2**20).to_bytes(4, "big")) * 500 + bytes(2**20)
    assert "not valid msgpack" in outcome(simple().assemble(claims))
