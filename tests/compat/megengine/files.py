"""The MegEngine fixtures, and a way to write a changed one back as a pickle."""

import json
import pickle
import struct
from pathlib import Path

import numpy as np

from tracedmodule.compat.megengine.placeholders import Placeholder, StoredTensor
from tracedmodule.compat.megengine.unpickler import unpickle
from tracedmodule.compat.pickled_arrays import PickledArray, PickledDType
from tracedmodule.compat.unpickler import Global

FIXTURES = Path(__file__).resolve().parents[3] / "fixtures/megengine"
CASES = {
    case["name"]: case
    for manifest in sorted(FIXTURES.glob("*/manifest.json"))
    for case in json.loads(manifest.read_text())["cases"]
}


def path_of(name):
    return next(FIXTURES.glob(f"*/{name}.pkl"))


def recorded(name, prefix):
    """The arrays `in0`, `out1` and so on of a case."""
    with np.load(path_of(name).with_suffix(".npz")) as data:
        return [data[f"{prefix}_{i}"] for i in range(sum(key.startswith(f"{prefix}_") for key in data))]


def leaves(value, path=""):
    if isinstance(value, dict | tuple | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {place: leaf for key, item in items for place, leaf in leaves(item, f"{path}[{key!r}]").items()}
    return {path: value}


def assert_as_recorded(model, name, run):
    case, got = CASES[name], leaves(model(*recorded(name, f"in{run}")))
    assert sorted(got) == sorted(case["outputs"])
    for place, want in zip(case["outputs"], recorded(name, f"out{run}"), strict=True):
        np.testing.assert_allclose(got[place], want, case["rtol"], case["atol"], err_msg=place, strict=True)


def stored(name):
    """The placeholders of a fixture, for a test to change."""
    return unpickle(path_of(name).read_bytes()).value


def clone(placeholder, **changes):
    other = type(placeholder)(placeholder.name)
    other.state = placeholder.state | changes
    return other


def graph_of(module):
    return next(iter(module.state["argdef_graph_map"].values()))


def exprs_of(module, kind):
    return [expr for expr in graph_of(module).state["_exprs"] if expr.kind == kind]


def named(name):
    return pickle.GLOBAL + "{}\n{}\n".format(*name.rsplit(".", 1)).encode()


def pickled(root):
    """A pickle of placeholders and plain data, which may be of any depth and may share or contain their own parts."""
    out, memo, pending = [pickle.PROTO + b"\x03"], {}, [root]

    def remember(value):
        memo[id(value)] = pickle.LONG_BINGET + struct.pack("<I", len(memo)), value
        return pickle.LONG_BINPUT + struct.pack("<I", len(memo) - 1)

    while pending:
        value = pending.pop()
        if callable(value):
            out.append(value())
        else:
            parts = [_raw(memo[id(value)][0])] if id(value) in memo else _parts(value, lambda v=value: remember(v))
            pending += reversed(parts)
    return b"".join(out) + pickle.STOP


def _raw(opcodes):
    return lambda: opcodes


def _parts(value, remember):
    """The values and, as functions, the opcodes that make up `value`."""
    match value:
        case list():
            return [_raw(pickle.EMPTY_LIST), remember, _raw(pickle.MARK), *value, _raw(pickle.APPENDS)]
        case dict():
            items = [part for pair in value.items() for part in pair]
            return [_raw(pickle.EMPTY_DICT), remember, _raw(pickle.MARK), *items, _raw(pickle.SETITEMS)]
        case tuple():
            return [_raw(pickle.MARK), *value, _raw(pickle.TUPLE), remember]
        case Global():
            return [_raw(named(value.name)), remember]
        case PickledDType(quantised=quantised):
            state = (4, "|", None, None, None, -1, -1, 0, {"mgb_dtype": quantised and quantised._asdict()})
            made = [_raw(named("numpy.dtype")), (value.plain.str[1:],), _raw(pickle.REDUCE), remember]
            return [*made, state, _raw(pickle.BUILD)] if quantised else made
        case Placeholder(name="builtins.set" | "builtins.slice" | "builtins.range") | Placeholder(kind="QuantMode"):
            return [_raw(named(value.name)), value.args, _raw(pickle.REDUCE), remember]
        case PickledArray(array=array):
            parts = (array.tobytes(), PickledDType(array.dtype.str[1:]), array.shape, "C")
            return [_raw(named("numpy.core.numeric._frombuffer")), parts, _raw(pickle.REDUCE), remember]
        case Placeholder():
            args = _tensor_args(value) if isinstance(value, StoredTensor) else value.args
            return [_raw(named(value.name)), args, _raw(pickle.NEWOBJ), remember, value.state, _raw(pickle.BUILD)]
    atom = pickle.dumps(value, 3)[2:-1]
    return [_raw(atom.removesuffix(pickle.BINPUT + b"\0") if isinstance(value, str | bytes) else atom)]


def _tensor_args(tensor):
    data, dtype = PickledArray(), PickledDType(tensor.array.dtype.str[1:])
    data.array, dtype.quantised = tensor.array, tensor.quantised
    return data, dtype
