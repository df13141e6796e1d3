"""The .pt2 fixtures, and ways to change an archive."""

import contextlib
import io
import json
import warnings
import zipfile
from pathlib import Path

import tracedmodule as tm
from tracedmodule.graph import verifier

FOLDER = Path(__file__).parents[3] / "fixtures/pt2"
NAMES = sorted(path.stem for path in FOLDER.glob("*.pt2"))
_NUMBERS = [0, 1, -1, 2, 3, -2, 7, 64, 65, 10**6, 2**31, -(2**31), 2**62, 2**64]
_VALUES = [*_NUMBERS, 0.5, -1e300, float("nan"), None, True, False, "", "x", "a.b", "s0*s0", "__class__", [], {}]


def entries_of(file):
    with zipfile.ZipFile(FOLDER / f"{file}.pt2" if isinstance(file, str) else file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(entries, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return stream.getvalue()


def with_program(name, change):
    """A fixture's bytes, after `change(program)` has edited its JSON in place."""
    entries = entries_of(name)
    [key] = [key for key in entries if key.endswith(("program.json", "models/model.json"))]
    program = json.loads(entries[key])
    change(program)
    return zipped(entries | {key: json.dumps(program)})


def _places(value):
    keys = value.keys() if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def _mutate_json(data, chooser):
    root = json.loads(data)
    places = list(_places(root))
    for _ in range(chooser.randint(1, 3) if places else 0):
        holder, key = chooser.choice(places)
        alike = [other[at] for other, at in places if at == key or type(other[at]) is type(holder[key]) is str]
        choices = chooser.choice([_VALUES, alike, alike, _NUMBERS if type(holder[key]) is int else alike])
        holder[key] = json.loads(json.dumps(chooser.choice(choices)))
    return json.dumps(root).encode()


def _mutate_bytes(data, chooser):
    changed = bytearray(data)
    for _ in range(chooser.randint(1, 3)):
        at = chooser.randrange(len(changed) + 1)
        source = chooser.randrange(len(changed) + 1)
        new = chooser.choice([bytes([chooser.randrange(256)]), b"\xff", b"\0", changed[source : source + 4]])
        changed[at : at + chooser.choice([0, 1, 1, len(new)])] = new
    return bytes(changed)


def mutated(data, chooser):
    """A changed file. Most changes are inside an entry and keep its CRC right, so that they reach the readers."""
    try:
        entries = entries_of(io.BytesIO(data))
        names = [name for name in entries if name.endswith((".json", ".pkl", ".pt")) and "inputs" not in name]
        name = chooser.choices(names, [len(entries[name]) for name in names])[0]
        change = _mutate_json if name.endswith(".json") else mutated if name.endswith(".pt") else _mutate_bytes
        if chooser.random() < 0.95:
            return zipped(entries | {name: change(entries[name], chooser)})
    except Exception:  # it is no archive, or an earlier change broke it
        pass
    return _mutate_bytes(data, chooser)


def check(data):
    """Whatever the bytes are, the readers give a sound result or one of our errors."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "the archive was exported in training mode")
        with contextlib.suppress(tm.FormatError):
            verifier.verify(tm.loads(data, strict=False, formats=["pt2"]))
        with contextlib.suppress(tm.FormatError):
            tm.compat.torch.load_weights(io.BytesIO(data))
