"""Mutations of our own files that keep the digests right, and the promise that must hold for each."""

import copy
import io
import pickle

import tracedmodule as tm
from fixtures import coverage, models
from tests.models import traced_net
from tests.serialization.by_the_book import File
from tracedmodule.graph import verifier
from tracedmodule.graph.module_base import graphs_of
from tracedmodule.nn.module import LAYERS
from tracedmodule.ops.table import OPS
from tracedmodule.testing.op_suite import cases

ODD = [
    *(None, True, False, 0, 1, -1, 2, 7, 65, 2**31, 2**62, 2**63 - 1, 2**64 - 1, -(2**63), 0.5, float("nan"), 1e300),
    *(
        "",
        "x",
        "forward",
        "__class__",
        "_graphs",
        "__call__",
        "cond",
        "Linear",
        "module",
        "user",
        "int",
        "\x1b[2J",
        b"b",
    ),
    *([], {}, [[]], ["slot", 0], ["slot", 1], ["slot", 99], ["ref", 0], ["tuple"], ["tuple", 2**40, 2**40]),
    *(["module", 0], ["tensor", 0], ["graph", 0], ["dtype", "complex64"], ["int", "f" * 5000], ["dict", ["list"], 1]),
    *(["record", "R", ["tuple", ["tuple", "a"], ["tuple"]], 1], ["registered", "T", None], ["token", "t", True]),
    *(["scalar", "int8", 1000], ["complex", 1.0, 1.0], ["slice", None, 1, None], ["ellipsis"], ["list", 1]),
]


def seeds():
    """The two frozen files with the most structure, and a small file for each op and layer."""
    frozen = [(coverage.FROZEN / name).read_bytes() for name in ("structure-1.tm", "host-1.tm")]
    ops = [cases(op)[0].module(dynamic=len(name) % 2) for name, op in OPS.items() if not op.host]
    layers = [models.of_layers([name])[0] for name in LAYERS]
    return [*frozen * 20, *[tm.dumps(traced_net())] * 20, *map(tm.dumps, ops + layers)]


def places(value, found):
    """Every (container, key) in nested plain data."""
    keys = value.keys() if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        found.append((value, key))
        places(value[key], found)
    return found


def mutate(raw, rng):
    file = File(raw)
    spots = places(file.header if rng.random() < 0.05 else file.record, [])
    for holder, key in rng.choices(spots, k=rng.choice((1, 1, 1, 2, 3))):
        if key not in (holder if isinstance(holder, dict) else range(len(holder))):
            continue
        value, choice = holder[key], rng.random()
        if choice < 0.3:
            holder[key] = copy.deepcopy(rng.choice(ODD))
        elif choice < 0.45 and type(value) is int:
            holder[key] = max(-(2**63), min(2**63, value + rng.choice((-2, -1, 1, 2))))
        elif choice < 0.8:  # a value from a like place is likely to get far
            like = [h[k] for h, k in spots if k == key and isinstance(h, dict) and k in h] or ODD
            holder[key] = copy.deepcopy(rng.choice(like))
        elif choice < 0.9:
            del holder[key]
        elif isinstance(holder, list):
            holder.insert(rng.randrange(len(holder) + 1), copy.deepcopy(value))
        else:
            holder[rng.choice([odd for odd in ODD if isinstance(odd, str)])] = holder.pop(key)
    try:
        return bytes(file)
    except TypeError:  # bytes in the JSON header
        return raw


def check(raw):
    """Loading gives one of our errors, or a verified module that can be described, saved and loaded again."""
    try:
        model = tm.loads(raw, strict=False)
    except tm.TracedModuleError:
        return False
    for module in verifier.verify(model):
        repr(module)
        for graph in graphs_of(module):
            assert str(graph).replace("\n", "").isprintable()
    model.state_dict()
    tm.inspect(io.BytesIO(raw))
    saved = tm.dumps(model)
    assert tm.dumps(tm.loads(saved, strict=False)) == saved
    pickle.loads(pickle.dumps(model))
    return True
