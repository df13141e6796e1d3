import gc
import gzip
import io
import json
import os
import pickle
import random
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import tracedmodule as tm
from tests.fuzz import tm_mutations
from tests.models import Net, X, assert_same, chain, traced_net
from tests.serialization.by_the_book import File


@pytest.fixture(scope="module")
def good():
    return tm.dumps(traced_net(), examples=[((X,), {})])


def test_every_flipped_bit_cut_and_extension_is_refused():
    small, rng = tm.dumps(tm.trace_module(lambda x: x * X[0], X)), random.Random(0)
    for position in range(len(small)):
        flipped = bytearray(small)
        flipped[position] ^= 1 << rng.randrange(8)
        for bad in (flipped, small[:position]):
            with pytest.raises(tm.FormatError):
                tm.loads(bad)
    with pytest.raises(tm.CorruptFileError, match="bytes after its end"):
        tm.loads(small + b"\0")


def test_an_error_names_the_file_and_the_damaged_tensor(tmp_path, good):
    bad = bytearray(good)
    bad[8 + int.from_bytes(good[:8], "little")] ^= 1
    (tmp_path / "model.tm").write_bytes(bad)
    with pytest.raises(tm.CorruptFileError, match="model.tm: it is damaged.*'head'"):
        tm.load(tmp_path / "model.tm")
    assert tm.load(tmp_path / "model.tm", verify=False).state_dict().keys() == Net().state_dict().keys()
    assert tm.inspect(tmp_path / "model.tm").name == "Net"


def zipped(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, "x")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("data", "naming"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\n <!DOCTYPE html><title>404</title>", "HTML"),
        (safetensors.numpy.save({"w": X}), "bare safetensors"),
        (safetensors.numpy.save({"w": X}, {"format": "pt"}), "bare safetensors"),
        (zipped("model/data.pkl"), "compat.torch.load_weights"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "compat.torch.load_weights"),
        (b"\x08\x09\x12\x07pytorch\x1a\x032.1", "ONNX"),
        (zipped("x.npy"), "zip archive"),
        (gzip.compress(b"model"), "gzip"),
        (b"just some text\n", "neither a .tm file nor a MegEngine pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "data",  # archives hold the time at which they were made
)
def test_a_foreign_file_is_named_for_what_it_is(data, naming):
    with pytest.raises(tm.FormatError, match=naming):
        tm.loads(data)


@pytest.mark.parametrize("length", [3, 8, 40, 2000, -1])
def test_a_cut_file_is_named_as_cut(good, length):
    with pytest.raises(tm.CorruptFileError, match="cut short"):
        tm.loads(good[:length])


def test_a_header_whose_length_looks_like_a_pickle_is_still_ours():
    traced = tm.trace_module(np.tanh, X)
    sized = (tm.dumps(traced, metadata={"pad": "x" * count}) for count in range(0, 1200, 32))
    data = next(data for data in sized if data[1] == 3 and data[0] > 0x70)
    np.testing.assert_array_equal(tm.loads(data)(X), np.tanh(X))


def test_formats_can_shut_pickles_out(good):
    with pytest.raises(tm.FormatError, match="does not allow 'megengine'"):
        tm.loads(pickle.dumps({}), formats=("tm",))
    with pytest.raises(tm.FormatError, match="does not allow 'tm'"):
        tm.loads(good, formats="megengine")


def test_streams_work_or_say_what_to_change(tmp_path, good):
    class Unseekable(io.RawIOBase):
        source = io.BytesIO(good)

        def read(self, size):
            return self.source.read(min(size, 1000))

    prefixed = io.BytesIO(b"prefix" + good)
    prefixed.seek(6)
    for stream in (Unseekable(), prefixed):
        assert_same(tm.load(stream)(X), Net()(X))
        assert not stream.closed
    with pytest.raises(tm.FormatError, match=r"seek\(0\)"):
        tm.load(prefixed)
    (tmp_path / "a.tm").write_bytes(good)
    with open(tmp_path / "a.tm") as text, pytest.raises(tm.FormatError, match="a.tm.*text mode.*'rb'"):
        tm.load(text)
    with pytest.raises(TypeError, match="tm.loads"):
        tm.load(good)


def test_a_member_of_a_streamed_archive_loads(tmp_path, good):
    (tmp_path / "net.tm").write_bytes(good)
    with tarfile.open(tmp_path / "net.tar", "w") as archive:
        archive.add(tmp_path / "net.tm", "net.tm")
    with tarfile.open(tmp_path / "net.tar", "r|") as archive:
        assert_same(tm.load(archive.extractfile(archive.next()))(X), Net()(X))


def test_the_operating_systems_errors_pass_through(tmp_path):
    with pytest.raises(FileNotFoundError):
        tm.load(tmp_path / "absent.tm")
    with pytest.raises(IsADirectoryError):
        tm.load(tmp_path)


class Big(tm.nn.Module):
    def __init__(self, value):
        super().__init__()
        self.inner = tm.nn.Embedding(1, 1)
        self.inner.weight = np.full((5 * 2**20, 1), value, "f4")

    def forward(self, x):
        return self.inner(x)


@pytest.fixture
def big(tmp_path):
    tm.save(tm.trace_module(Big(1), np.arange(2)), tmp_path / "big.tm")
    os.utime(tmp_path / "big.tm", (0, 0))
    return tmp_path / "big.tm"


def test_a_mapped_file_is_copy_on_write_and_can_be_saved_over(big):
    before, model = big.read_bytes(), tm.load(big)
    model.inner.weight[0] = 5
    assert big.read_bytes() == before
    tm.save(model, big)
    tm.save(tm.trace_module(Big(2), np.arange(2)), big)
    assert model(np.arange(2)).tolist() == [[5], [1]]


def test_damage_in_a_later_chunk_is_found(big):
    with big.open("r+b") as file:
        file.seek(2**24 + 5000)
        file.write(b"\1")
    with pytest.raises(tm.CorruptFileError, match="inner.weight"):
        tm.load(big)


def test_writing_over_a_mapped_file_is_an_error_and_not_a_crash(big):
    mapped, read = tm.load(big), tm.load(big, mmap=False)
    derived = mapped.flatten()
    big.write_bytes(b"short")
    ids = np.arange(2)
    for use in (lambda: mapped(ids), lambda: derived(ids), lambda: mapped.inner(ids), mapped.state_dict):
        with pytest.raises(tm.CorruptFileError, match="big.tm was overwritten"):
            use()
    for copy in (tm.dumps, pickle.dumps, tm.optimize, lambda m: pickle.dumps(m.inner), lambda m: m.graph.eval(ids)):
        with pytest.raises(tm.CorruptFileError, match="overwritten"):
            copy(mapped)
    assert read(ids).tolist() == [[1], [1]]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="open files are counted through /proc")
def test_a_dropped_model_closes_its_file(big):
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(5):
        tm.load(big)
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) == before


def test_inspect_reads_no_weights_and_gives_plain_data(big):
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            self.count += size
            return super().read(size)

    stream = Counting(big.read_bytes())
    info = tm.inspect(stream)
    assert stream.count < 10_000
    assert json.loads(json.dumps(info))["modules"][1] == {
        "path": "inner",
        "type": "Embedding",
        "weights": {"weight": {"dtype": "float32", "shape": [5 * 2**20, 1]}},
        "elements": 5 * 2**20,
        "bytes": 20 * 2**20,
    }
    assert info.signatures[0]["inputs"] == [{"name": "x", "dtype": "int64", "shape": [None]}]


def test_verify_replays_the_examples(good):
    file = File(good)
    file.exprs(name="tanh")[0]["name"] = "sin"
    with pytest.raises(tm.FormatError, match=r"example 0 .*output\['logits'\] is off by"):
        tm.verify(io.BytesIO(bytes(file)))


def test_a_file_cannot_name_code_to_import(good):
    file = File(good)
    file.exprs(name="tanh")[0].update(target="function", name="colorsys.rgb_to_hsv", result=["slot", 0])
    next(m for m in file.record["modules"] if m["category"] == "layer").update(category="user", name="this.Module")
    sys.modules.pop("colorsys", None)
    with pytest.raises(tm.MissingDefinitionError, match="(?s)colorsys.rgb_to_hsv.*this.Module"):
        tm.loads(bytes(file))
    assert not {"colorsys", "this"} & sys.modules.keys()
    lenient = tm.loads(bytes(file), strict=False)
    assert File(tm.dumps(lenient)).record == file.record
    with pytest.raises(tm.MissingDefinitionError):
        lenient(X)


def layer(file):
    return next(module for module in file.record["modules"] if module["category"] == "layer")


FORGERIES = {
    "used before any Expr makes it": lambda f: f.record["graphs"][0]["exprs"].reverse(),
    "a name of their own": lambda f: f.record["graphs"][0]["node_names"].__setitem__(1, "self"),
    "negative place": lambda f: f.record["graphs"][0]["operands"].__setitem__(-1, -1),
    "more Nodes or operands": lambda f: f.record["graphs"][0]["operands"].append(0),
    "Expr that is not there": lambda f: f.record["graphs"][0]["exprs"].__setitem__(-1, -1),
    "impossible number of inputs": lambda f: f.exprs(name="tanh")[0].update(inputs=2**62),
    "unknown fields": lambda f: f.exprs()[0].update(surprise=1),
    "wrong type": lambda f: f.exprs()[0].update(line="7"),
    "not float64": lambda f: f.exprs(name="tanh")[0]["outputs"][0].__setitem__(0, "float64"),
    "does not have the arguments": lambda f: f.exprs(name="tanh")[0]["kwargs"].update(y=1),
    "slots of a call": lambda f: f.exprs(name="tanh")[0]["kwargs"].update(x=["slot", 3]),
    "does not run tanh": lambda f: f.exprs(name="tanh")[0].update(kind="CallMethod", method="__class__"),
    "no weight or child called '__class__'": lambda f: f.exprs(kind="GetAttr")[0].update(name="__class__"),
    "would replace its method": lambda f: layer(f)["members"].update(forward=1),
    "lacks .'bias'.": lambda f: layer(f)["members"].pop("bias"),
    "a cycle": lambda f: layer(f)["refs"].__setitem__(0, ["module", len(f.record["modules"]) - 1]),
    "no graph number 5": lambda f: f.exprs(graph=0)[0].update(graph=5),
    "does not match its dtype and shape": lambda f: f.record["tensors"][0].__setitem__(2, [6, 5]),
    "list other tensors": lambda f: f.header.update(stray=f.header["head"]),
    "example is malformed": lambda f: f.record["examples"][0][1].pop(),
    "limit of 4096 bits": lambda f: layer(f)["members"].update(in_features=["int", "f" * 5000]),
    "holds no module": lambda f: f.record["modules"].clear(),
}


@pytest.mark.parametrize("naming", FORGERIES)
def test_a_file_with_right_digests_is_still_validated(good, naming):
    file = File(good)
    FORGERIES[naming](file)
    with pytest.raises(tm.FormatError, match=naming):
        tm.loads(bytes(file))


def test_exprs_that_do_the_same_share_a_state_unless_it_is_large():
    def scaled(x):
        for factor in (1, 1.0, True, -0.0, 0.0, 1, 1.0):
            x = x * factor
        return x

    file = File(tm.dumps(tm.trace_module(scaled, X)))
    assert [repr(state["kwargs"]["y"]) for state in file.exprs(name="multiply")] == ["1", "1.0", "True", "-0.0", "0.0"]
    model = tm.loads(bytes(file))
    calls = model.graph.get_method_by_type("__mul__").as_list()
    calls[0].set_arg("y", 7)
    assert [call.named_args["y"] for call in calls] == [7, 1, 1, 0, 0, 1, 1]
    file.exprs(name="multiply")[0]["file"] = "long" * 256
    with pytest.raises(tm.FormatError, match="too large to be shared"):
        tm.loads(bytes(file))
    for call in calls:
        call.source = ("long" * 256, 1)
    assert len(File(data := tm.dumps(model)).exprs(name="multiply")) == 7
    assert str(tm.loads(data).graph) == str(model.graph)


def test_mutated_files_give_a_verified_module_or_one_of_our_errors():
    seeds, rng = tm_mutations.seeds(), random.Random(0)
    opened = sum(tm_mutations.check(tm_mutations.mutate(rng.choice(seeds), rng)) for _ in range(800))
    assert 20 < opened < 700


def test_a_chain_of_100_000_exprs_works_at_the_default_recursion_limit():
    x = np.zeros(2)
    model = pickle.loads(pickle.dumps(tm.loads(tm.dumps(tm.trace_module(chain(100_000), x)))))
    assert model.graph.get_method_by_type("__add__").as_count() == 100_000
    assert model(x).tolist() == [100_000, 100_000]


def test_loading_and_running_import_no_extra(tmp_path, good):
    (tmp_path / "a.tm").write_bytes(good)
    script = (
        "import sys, numpy as np, tracedmodule as tm; tm.load('a.tm')(np.ones((2, 6), 'f4'));"
        "print(*{'torch', 'onnx', 'ml_dtypes', 'click', 'tracedmodule.tracing'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == ""
