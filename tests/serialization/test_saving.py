import copy
import errno
import functools
import io
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tracedmodule as tm
from tests.models import Net, X, assert_same, traced_net, weights
from tests.serialization.by_the_book import File
from tracedmodule.ops import dtypes
from tracedmodule.utils.atomic_write import atomic_write


class Holder(tm.nn.Module):
    def __init__(self, **members):
        super().__init__()
        vars(self).update(members)

    def forward(self, x):
        return x


def holding(**members):
    return tm.trace_module(Holder(**members), X)


def test_a_loaded_model_gives_the_answer_at_another_size():
    other = weights(9, 6, seed=5)
    assert_same(tm.loads(tm.dumps(traced_net()))(other), Net()(other))


def test_state_dict_has_the_sources_keys_values_and_ties():
    want, got = Net().state_dict(), tm.loads(tm.dumps(traced_net())).state_dict()
    assert got.keys() == want.keys() and "offset" not in got
    assert all(np.array_equal(got[key], want[key]) for key in want)
    assert got["head"] is got["blocks.0.project.weight"]


@pytest.mark.parametrize("name", dtypes.NAMES)
def test_every_dtype_keeps_its_bits_and_is_aligned(name):
    dtype = dtypes.from_name(name)
    weight = np.random.default_rng(0).integers(0, 2 if name == "bool" else 256, 3 * dtype.itemsize, "u1").view(dtype)
    loaded = tm.loads(tm.dumps(holding(odd=np.ones(3, "u1"), weight=weight)))
    assert (loaded.weight.dtype, loaded.weight.tobytes()) == (dtype, weight.tobytes())
    assert loaded.weight.flags.aligned and loaded.weight.flags.writeable


@pytest.mark.parametrize(
    "weight", [X.T, X[::-2], np.broadcast_to(X[0], (3, 6)), X.astype(">f4"), X[:0], np.array(2.5), X[:1, :1]]
)
def test_odd_layouts_keep_their_values(weight):
    traced = holding()
    traced.weight = weight
    np.testing.assert_array_equal(tm.loads(tm.dumps(traced)).weight, weight)


def test_half_weights_stay_half_sized():
    file = File(tm.dumps(holding(weight=np.ones(1000, ml_dtypes.bfloat16))))
    assert (file.header["weight"]["dtype"], len(file.data)) == ("BF16", 2000)


def test_equal_weights_stay_apart_and_equal_constants_are_stored_once():
    loaded = tm.loads(tm.dumps(holding(a=X.copy(), b=X.copy())))
    assert not np.shares_memory(loaded.a, loaded.b)
    assert len(File(tm.dumps(tm.trace_module(lambda x: x * X.copy() + X.copy(), X + 1))).data) == X.nbytes


def test_safetensors_reads_the_weights_and_the_metadata(tmp_path):
    tm.save(holding(weight=X, waves=X * 1j, __metadata__=X + 1), tmp_path / "a.tm", metadata={"note": "héllo"})
    with safetensors.safe_open(tmp_path / "a.tm", "np") as file:
        np.testing.assert_array_equal(file.get_tensor("weight"), X)
        np.testing.assert_array_equal(file.get_tensor("waves").view("c8")[..., 0], X * 1j)
        assert file.metadata()["note"] == "héllo"


def test_the_bytes_depend_on_the_model_alone():
    script = "import sys, tracedmodule as tm, tests.models as m; sys.stdout.buffer.write(tm.dumps(m.traced_net()))"
    elsewhere = subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": "7"})
    assert elsewhere == tm.dumps(traced_net()) == tm.dumps(tm.loads(elsewhere))


def test_metadata_and_examples_are_kept_until_an_edit_drops_the_examples():
    loaded = tm.loads(tm.dumps(traced_net(), metadata={"a": "b"}, examples=[((X,), {}), ((), {"x": X[:1]})]))
    assert tm.verify(io.BytesIO(tm.dumps(loaded))).examples == 2
    assert tm.inspect(io.BytesIO(tm.dumps(loaded, metadata={}, examples=[]))).metadata == {}
    loaded.load_state_dict({key: value + 1 for key, value in loaded.state_dict().items()})
    info = tm.verify(io.BytesIO(tm.dumps(loaded)))
    assert (info.examples, info.metadata) == (0, {"a": "b"})


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"metadata": {"epoch": 3}}, TypeError),
        ({"metadata": {"tracedmodule": "9"}}, ValueError),
        ({"metadata": {"a": "\ud800"}}, tm.FormatError),
        ({"examples": [X]}, TypeError),
        ({"examples": [((X[0, 0],), {})]}, tm.GuardError),
    ],
)
def test_a_refused_save_leaves_the_old_file(tmp_path, options, error):
    (tmp_path / "a.tm").write_bytes(b"old")
    with pytest.raises(error):
        tm.save(traced_net(), tmp_path / "a.tm", **options)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a.tm", b"old")]


def test_what_a_file_cannot_hold_is_named():
    with pytest.raises(TypeError, match="trace_module"):
        tm.dumps(Net())
    traced = traced_net()
    traced.callback = print
    with pytest.raises(tm.FormatError, match="builtin_function_or_method"):
        tm.dumps(traced)


def test_mode_umask_and_links_are_respected(tmp_path):
    path, link = tmp_path / "a.tm", tmp_path / "latest.tm"
    link.symlink_to(path)
    before = os.umask(0o027)
    try:
        tm.save(holding(weight=X), link)
        assert path.stat().st_mode & 0o777 == 0o640
        path.chmod(0o604)
        tm.save(holding(weight=-X), link)
    finally:
        os.umask(before)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o604
    np.testing.assert_array_equal(tm.load(path).weight, -X)


def test_a_stream_that_takes_a_little_at_a_time_gets_everything_and_stays_open():
    class Slow(io.RawIOBase):
        taken = b""

        def write(self, data):
            self.taken += bytes(data[:100])
            return min(len(data), 100)

    stream = Slow()
    tm.save(traced_net(), stream)
    assert stream.taken == tm.dumps(traced_net()) and not stream.closed
    with pytest.raises(tm.FormatError, match="text mode.*'wb'"):
        tm.save(traced_net(), io.StringIO())


def save_in_a_process(path, preparation):
    """Save a model of 400 kB over `path` in a new process, after running `preparation` there."""
    script = textwrap.dedent(f"""
        import os, resource, signal, numpy as np, tracedmodule as tm
        model = tm.TracedModule()
        model.weight = np.ones(100_000, "f4")
        tm.dumps(model)
        {preparation}
        try:
            tm.save(model, {path.name!r})
        except OSError as error:
            print(error.errno, error.filename)
    """)
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=path.parent)


@pytest.fixture
def old(tmp_path):
    tm.save(holding(weight=X), tmp_path / "a.tm")
    yield tmp_path / "a.tm"
    np.testing.assert_array_equal(tm.load(tmp_path / "a.tm").weight, X)


def test_a_writer_killed_midway_leaves_the_old_file(old):
    limit = "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))"
    assert save_in_a_process(old, f"resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); {limit}").returncode < 0


def test_a_writer_killed_just_before_the_rename_leaves_the_old_file(old):
    killed = save_in_a_process(old, "os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)")
    assert killed.returncode == -signal.SIGKILL


def test_running_out_of_room_leaves_the_old_file_and_no_debris(old):
    full = save_in_a_process(old, "resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))")
    assert full.stdout.startswith(str(errno.EFBIG)) and list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_fault_while_syncing_leaves_the_old_file_and_no_debris(old, monkeypatch, fault):
    def fail(descriptor):
        raise fault

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        tm.save(traced_net(), old)
    assert list(old.parent.iterdir()) == [old]


def test_a_fault_that_only_an_early_sync_reports_is_not_lost(old, monkeypatch):
    reported = threading.Event()

    def fail_once(descriptor):
        if not reported.is_set():
            reported.set()
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(OSError, match="Input/output"), atomic_write(old):
        assert reported.wait(60)
    assert list(old.parent.iterdir()) == [old]


def test_a_read_only_folder_is_reported_under_the_files_own_name(old):
    old.parent.chmod(0o555)
    refused = save_in_a_process(old, "os.geteuid() or os.setuid(65534)")  # root may write anywhere
    old.parent.chmod(0o755)
    assert refused.stdout.split() == [str(errno.EACCES), "a.tm"] and list(old.parent.iterdir()) == [old]


def test_two_writers_at_once_leave_one_whole_file(tmp_path):
    models = [holding(weight=np.full(200_000, value, "f4")) for value in (1, 2)]

    def save_and_read(turn):
        tm.save(models[turn % 2], tmp_path / "a.tm")
        return tuple(np.unique(tm.load(tmp_path / "a.tm").weight))

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(save_and_read, range(20))) <= {(1,), (2,)}
    assert [path.name for path in tmp_path.iterdir()] == ["a.tm"]


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), 1)


def endless():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("name", "value", "naming"),
    [
        ("eval", True, "method 'eval'"),
        ("__x", 1, "method '__x'"),
        ("notes", nested(102), "nested deeper"),
        ("notes", nested(5000), "nested deeper"),
        ("notes", endless(), "nested deeper"),
        ("notes", np.ma.ones(2), "MaskedArray"),
    ],
    ids=range(6),
)
def test_an_attribute_that_could_not_be_loaded_is_not_saved(name, value, naming):
    traced = holding(layer=tm.nn.ReLU())
    setattr(traced.layer, name, value)
    with pytest.raises(tm.TracedModuleError, match=naming):
        tm.dumps(traced)


def test_the_deepest_attribute_that_is_saved_loads():
    traced = holding()
    traced.notes = nested(101)
    assert tm.loads(tm.dumps(traced)).notes == nested(101)


def test_a_layer_that_lacks_an_attribute_is_not_saved():
    traced = holding(unused=tm.nn.Linear(1, 1))
    del traced.unused.bias
    with pytest.raises(tm.FormatError, match="lacks"):
        tm.dumps(traced)


def test_a_stream_is_flushed(tmp_path):
    with open(tmp_path / "open.tm", "wb") as stream:
        tm.save(holding(), stream)
        assert_same(tm.load(stream.name)(X), X)


def test_a_folder_that_does_not_exist_does_not_become_a_file(tmp_path):
    with pytest.raises(OSError, match="models"):
        tm.save(holding(), f"{tmp_path}/models/")
    assert not list(tmp_path.iterdir())


def test_a_source_file_whose_name_is_not_unicode_can_be_saved():
    double = eval(compile("lambda x: x * 2 if x.any() else x", "caf\udce9.py", "eval"))
    assert_same(tm.loads(tm.dumps(tm.trace_module(double, X)))(X), X * 2)


def test_edits_leave_nothing_that_a_file_cannot_hold():
    traced = tm.trace_module(lambda x: x * (len(x) * 2**70 % 7), X)
    traced.graph.outputs[0].name = np.str_("scaled")
    with pytest.raises(tm.GraphError, match="no tensor has the shape"):
        traced.graph.add_input_node((2**63,))
    assert_same(copy.deepcopy(traced).flatten()(X), X * (4 * 2**70 % 7))
