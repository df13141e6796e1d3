"""Changes to a pickle that leave it readable, so that they reach the stand-ins and the adapters."""

import contextlib
import io
import pickle
import pickletools

import tracedmodule as tm
from tracedmodule.compat.megengine import adapters, load_weights  # noqa: F401  (the adapters fill the tables)
from tracedmodule.compat.megengine.adapters.registry import FORWARDS, FUNCTIONS, METHODS, OPDEFS
from tracedmodule.graph import verifier

_TABLES = [sorted({name.rpartition(".")[2] for name in table}) for table in (FUNCTIONS, METHODS, OPDEFS, FORWARDS)]
_NUMBERS = [0, 1, -1, 2, 3, -2, 7, 64, 65, 10**6, 2**31 - 1, -(2**31), 2**62, 2**64 - 1]
_VALUES = [*_NUMBERS, 0.0, 0.5, -1e300, float("nan"), float("inf"), None, True, False, "", "x", "max", "int8", b"a"]
_VALUES += [(), [], {}, (1,), (2**40, 2**40), [[1, 2], [3]], ("a", "b"), "1.6.0", "__class__", "_graphs", "forward"]
_SCALARS = ("BININT", "BININT1", "BININT2", "BINFLOAT", "NONE", "NEWTRUE", "NEWFALSE")
_STRINGS = ("SHORT_BINUNICODE", "BINUNICODE")
_GETS = ("BINGET", "LONG_BINGET")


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
    except ValueError:
        return data
    starts = [position for _, _, position in opcodes]
    pieces = [data[start:stop] for start, stop in zip(starts, [*starts[1:], len(data)], strict=True)]
    scalars, strings, gets = (
        [place for place, (opcode, _, _) in enumerate(opcodes) if opcode.name in names] or [0]
        for names in (_SCALARS, _STRINGS, _GETS)
    )
    names = [(place, table) for place in strings for table in _TABLES if opcodes[place][1] in table]
    for _ in range(random.choice((1, 1, 1, 2, 4))):
        chance = random.random()
        if chance < 0.3 and names:  # another function, method, OpDef or module gets the same arguments
            place, table = random.choice(names)
            pieces[place] = _pushing(random.choice(table))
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
