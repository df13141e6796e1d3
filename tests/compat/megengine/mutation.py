"""Small pickles, and changes that leave them readable, so that they reach the placeholders and the adapters."""

import contextlib
import io
import pickle
import pickletools

import tracedmodule as tm
from tests.compat.megengine.files import CASES, clone, graph_of, path_of, pickled, stored
from tracedmodule.compat.megengine import adapters, load_weights  # noqa: F401  (the adapters fill the tables)
from tracedmodule.compat.megengine.adapters.registry import FORWARDS, FUNCTIONS, METHODS, OPDEFS
from tracedmodule.compat.megengine.placeholders import StoredGraph, StoredModule, StoredTree, dotted
from tracedmodule.compat.unpickler import Global
from tracedmodule.graph import verifier

_TABLES = [sorted({name.rpartition(".")[2] for name in table}) for table in (FUNCTIONS, METHODS, OPDEFS, FORWARDS)]
_TABLE_OF = {name: table for table in _TABLES for name in table}
_NUMBERS = [0, 1, -1, 2, 3, -2, 7, 64, 65, 10**6, 2**31 - 1, -(2**31), 2**62, 2**64 - 1]
_VALUES = [*_NUMBERS, 0.0, 0.5, -1e300, float("nan"), float("inf"), None, True, False, "", "x", "max", "int8", b"a"]
_VALUES += [(), [], {}, (1,), (2**40, 2**40), [[1, 2], [3]], ("a", "b"), "1.6.0", "__class__", "_graphs", "forward"]
_SCALARS = ("BININT", "BININT1", "BININT2", "BINFLOAT", "NONE", "NEWTRUE", "NEWFALSE")
_STRINGS = ("SHORT_BINUNICODE", "BINUNICODE")
_GETS = ("BINGET", "LONG_BINGET")


def _tree(kind, *children):
    tree = StoredTree("megengine.traced_module.pytree.TreeDef")
    tree.state = {"type": Global(f"builtins.{kind}"), "aux_data": (), "children_defs": list(children)}
    return tree


def _calls_of(module):
    """For each call in a traced module and below, its name and a model that makes that call alone."""
    graph = graph_of(module)
    own, leaf = graph.state["_inputs"][0], StoredTree("megengine.traced_module.pytree.LeafDef")
    leaf.state, held, fetches = {"type": (Global("megengine.traced_module.node.TensorNode"),)}, {own: module}, {}
    for expr in graph.state["_exprs"]:
        inputs, outputs = expr.state["inputs"], expr.state["outputs"]
        for node in inputs + outputs:
            node.state = {key: node.state[key] for key in ("_name", "_dtype", "_shape") if key in node.state}
        if expr.kind == "GetAttr" and inputs[0] in held:
            found = held[inputs[0]]
            for name in expr.state["name"].split("."):
                found = found.state[name]
            held[outputs[0]], fetches[outputs[0]] = found, clone(expr, inputs=[own], name="child")
        elif expr.kind not in ("GetAttr", "Constant") and inputs:
            child = held[inputs[0]] if inputs[0].kind == "ModuleNode" and inputs[0] in fetches else None
            if child and child.is_traced:
                yield from _calls_of(child)
                continue
            tensors = [node for node in dict.fromkeys(inputs) if node.kind == "TensorNode"]
            exprs = [fetches[inputs[0]], expr] if child else [expr]
            arg_def = _tree("tuple", _tree("tuple", leaf, *[leaf] * len(tensors)), _tree("dict"))
            model, alone = StoredModule(module.name), StoredGraph(graph.name)
            alone.state = {"_name": "Alone", "_inputs": [own, *tensors], "_exprs": exprs, "_outputs": outputs}
            model.state = {"_forward_hooks": {}, "child": child, "argdef_graph_map": {arg_def: alone}}
            model.state["argdef_outdef_map"] = {arg_def: _tree("list", *[leaf] * len(outputs))}
            called = expr.state.get("func") or expr.state.get("opdef_state", {}).get("opdef_type")
            yield child.name if child else dotted(called) if called else expr.state["method"], model


def seeds(largest):
    """The fixtures of at most `largest` bytes, and as small a model for each thing that any fixture calls."""
    whole = [path_of(name).read_bytes() for name in CASES]
    calls = {}
    for root in map(stored, CASES):
        if getattr(root, "is_traced", False):
            calls |= _calls_of(root)
    cut = [pickletools.optimize(pickled(model)) for model in calls.values()]
    return [data for data in whole + cut if len(data) <= largest]


def _pushing(value):
    """The opcodes that push `value` and leave the memo alone."""
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, 3)
    pickler.fast = True
    pickler.dump(value)
    return stream.getvalue()[2:-1]


def mutated(data, random):
    """`data` with a few opcodes replaced, as the `random.Random` chooses."""
    try:
        opcodes = list(pickletools.genops(data))
    except (ValueError, DeprecationWarning):
        return data
    starts = [position for _, _, position in opcodes]
    pieces = [data[start:stop] for start, stop in zip(starts, [*starts[1:], len(data)], strict=True)]
    scalars, strings, gets = (
        [place for place, (opcode, _, _) in enumerate(opcodes) if opcode.name in names] or [0]
        for names in (_SCALARS, _STRINGS, _GETS)
    )
    names = [place for place in strings if opcodes[place][1] in _TABLE_OF]
    for _ in range(random.choice((1, 1, 1, 2, 4))):
        chance = random.random()
        if chance < 0.3 and names:  # another function, method, OpDef or module gets the same arguments
            place = random.choice(names)
            pieces[place] = _pushing(random.choice(_TABLE_OF[opcodes[place][1]]))
        elif chance < 0.6:
            pieces[random.choice(scalars)] = _pushing(random.choice(random.choice((_NUMBERS, _VALUES))))
        elif chance < 0.7:
            pieces[random.choice(strings)] = random.choice(
                (_pushing(random.choice(_VALUES)), pieces[random.choice(strings)])
            )
        elif chance < 0.95:  # another object, perhaps one that holds this one
            place = random.choice(random.choice((gets, gets, scalars)))
            pieces[place] = pieces[random.choice([get for get in gets if get < place] or gets)]
        else:
            pieces[random.randrange(len(pieces))] = random.choice((b"", random.choice(pieces), random.randbytes(2)))
    return b"".join(pieces)


def check(data):
    """Whether `data` opens. If so it is a verified module that can be saved, and if not the error is one of ours."""
    with contextlib.suppress(tm.FormatError):
        load_weights(io.BytesIO(data))
    try:
        model = tm.loads(data, strict=False)
    except tm.FormatError:
        return False
    verifier.verify(model)
    tm.loads(tm.dumps(model), strict=False)
    return True
