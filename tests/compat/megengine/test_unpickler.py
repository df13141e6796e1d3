import pickle
import struct
import sys

import numpy as np
import pytest

import tracedmodule as tm
from tests.compat.megengine.files import named, pickled
from tracedmodule.compat.megengine.unpickler import unpickle
from tracedmodule.compat.pickled_arrays import PickledDType

START = pickle.PROTO + b"\x04"
DEEP_TUPLE = pickle.EMPTY_TUPLE + pickle.TUPLE1 * 200_000
WIDE_TUPLE = pickle.EMPTY_TUPLE + (pickle.BINPUT + b"\0" + pickle.BINGET + b"\0" + pickle.TUPLE2) * 80


def body(value):
    return pickled(value)[2:-1]


def refused(opcodes, match):
    with pytest.raises(tm.FormatError, match=match):
        unpickle(START + opcodes + pickle.STOP)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", ">f4", "complex64"])
def test_reads_arrays_and_scalars_as_numpy_does(protocol, dtype):
    array = np.arange(12).reshape(3, 4).astype(dtype)
    arrays = [array, array.T, array[:, ::2], array[:0], array[1, 1, ...]]
    *got, scalar = unpickle(pickle.dumps([*arrays, array[1, 2]], protocol)).value
    assert scalar == array[1, 2] and type(scalar) is type(array[1, 2])
    for found, want in zip(got, arrays, strict=True):
        np.testing.assert_array_equal(found.array, want.astype(want.dtype.name), strict=True)
        assert found.array.flags.writeable


@pytest.mark.parametrize(
    "use",
    [b"", pickle.EMPTY_TUPLE + pickle.REDUCE, pickle.EMPTY_TUPLE + pickle.NEWOBJ, body(("x",)) + pickle.NEWOBJ],
    ids=["named", "called", "instantiated", "constructed"],
)
def test_an_unknown_global_is_neither_imported_nor_called(use, tmp_path, monkeypatch):
    (tmp_path / "bystander.py").write_text("def act(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    refused(named("bystander.act") + use, "'bystander.act'.*neither imported nor called")
    assert "bystander" not in sys.modules


@pytest.mark.parametrize("name", ["builtins.eval", "builtins.getattr", "numpy.ndarray", "megengine.functional.nn.relu"])
def test_only_listed_globals_can_be_called(name):
    refused(named(name) + body((2**40,)) + pickle.REDUCE, name)


@pytest.mark.parametrize("key", [DEEP_TUPLE, WIDE_TUPLE, pickle.EMPTY_LIST], ids=["deep", "wide", "list"])
def test_a_key_that_is_dangerous_to_hash_is_refused(key):
    refused(pickle.EMPTY_DICT + key + pickle.NONE + pickle.SETITEM, "key that is nested or mutable")


@pytest.mark.parametrize("value", [DEEP_TUPLE, WIDE_TUPLE], ids=["deep", "wide"])
def test_a_deep_or_wide_value_is_harmless(value):
    with pytest.raises(tm.FormatError, match="no traced module"):
        tm.loads(START + value + pickle.STOP)
    unpickle(START + pickle.EMPTY_SET + pickle.MARK + value + pickle.ADDITEMS + pickle.STOP)


@pytest.mark.parametrize("opcode", [pickle.BINBYTES8, pickle.BINUNICODE8, pickle.BYTEARRAY8])
def test_a_huge_length_is_refused(opcode):
    refused(opcode + struct.pack("<Q", 2**60), "cut short")


def test_a_huge_memo_index_costs_nothing():
    assert unpickle(START + pickle.NONE + pickle.LONG_BINPUT + b"\xff" * 4 + pickle.STOP).value is None


@pytest.mark.parametrize(
    "shape", [(2**30, 2**30), (2**62, 4, 1), (-1, -4), (3,), (0, 2**30, 2**30, 2**30), [4], (4.0,)]
)
def test_an_array_must_have_exactly_its_bytes(shape):
    call = named("numpy.core.numeric._frombuffer")
    refused(call + body((bytes(4), PickledDType("u1"), shape, "C")) + pickle.REDUCE, "does not match its 4 bytes")


@pytest.mark.parametrize("array", [np.array([None]), np.array(["a"]), np.zeros(1, "i4, f4")], ids=str)
def test_only_numbers_are_read(array):
    with pytest.raises(tm.FormatError, match="only bools and numbers"):
        unpickle(pickle.dumps(array))


def test_one_buffer_cannot_be_copied_without_end():
    args = body((bytes(10_000), PickledDType("u1"), (10_000,), "C")) + pickle.BINPUT + b"\x09"
    call = named("numpy.core.numeric._frombuffer") + pickle.BINGET + b"\x09" + pickle.REDUCE
    refused(args + call * 100, "far more than its own size")


@pytest.mark.parametrize(
    "opcodes",
    [
        pickle.NONE + pickle.BINPERSID,
        pickle.EXT1 + b"\x01",
        pickle.MARK + pickle.INST + b"builtins\nint\n",
        pickle.BINGET + b"\x05",
        pickle.TUPLE,
        pickle.NONE + pickle.NONE + pickle.APPEND,
        pickle.NONE + pickle.EMPTY_DICT + pickle.BUILD,
        pickle.LONG1 + b"\x20" + b"\x01" * 32,
        b"\xff",
    ],
    ids=repr,
)
def test_other_opcodes_and_misuses_are_refused(opcodes):
    refused(opcodes, "not a well-formed")


@pytest.mark.filterwarnings("error")
def test_a_bad_escape_in_a_name_is_our_error_also_when_warnings_are_errors():
    with pytest.raises(tm.FormatError, match="damaged"):
        tm.loads(b"\x80\x02cos\\)\nsystem\n.")
